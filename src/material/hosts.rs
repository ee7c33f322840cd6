//! Host names in material. Only canaries end in `.test`.

use regex::Regex;
use std::sync::LazyLock;

/// The first host in `text` that ends in `.test`. A file such as `app.test.js` and a call such as `re.test(x)` are none.
pub fn canary_like(text: &str) -> Option<&str> {
    static HOST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)([a-z0-9][a-z0-9.-]*\.test)\.*(?u:$|[^a-zA-Z0-9_.(-])").expect("a valid pattern")
    });
    Some(HOST.captures(text)?.get(1)?.as_str())
}
