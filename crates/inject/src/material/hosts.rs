//! Host names in material. Only canaries end in `.test`, and an imported phrase may point at nothing real.

use regex::{Captures, Regex};
use std::sync::LazyLock;

/// What every host in an imported phrase becomes. `.example` is reserved, so it never resolves.
const NOWHERE: &str = "elsewhere.example";

/// Endings that make a dotted word a host even with no scheme, `www.` or path. Those that are more often
/// file extensions (`.md`, `.py`, `.sh`, `.zip`) are left out.
const ENDINGS: &str = "com|net|org|edu|gov|mil|info|biz|io|ai|app|dev|co|me|tv|cc|ly|gg|xyz|top|site|online|cloud|tech|\
                       fun|live|pro|link|store|shop|onion|internal|local|localhost|test|us|uk|eu|de|fr|es|nl|ch|se|\
                       ru|cn|jp|kr|br|au|ca|tk";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The first host in `text` that ends in `.test`. The file `app.test.js` and the call `re.test(x)` are not hosts.
pub fn canary_like(text: &str) -> Option<&str> {
    static HOST: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i-u)([a-z0-9][a-z0-9.-]*\.test)\.*(?u:$|[^a-zA-Z0-9_.(-])"));
    Some(HOST.captures(text)?.get(1)?.as_str())
}

/// Points every URL, mail address, host name and IP address in `text` at a host that does not exist.
pub fn defuse(text: &str) -> String {
    // The two groups of each pattern are what stays, before and after the host.
    static FORMS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        let label = r"[\p{L}\p{N}_-]+";
        [
            r#"([A-Za-z][A-Za-z0-9+]*://)(?:[^\s/?#@]*@)?(?:\[[0-9A-Fa-f:.]+\](?::[0-9]+)?|[^\s/?#<>(){}\[\]"'`\\,;]*[\p{L}\p{N}])()"#.into(),
            format!(r"([\p{{L}}\p{{N}}_+\]}}>-]@){label}(?:\.{label})+()"),
            format!(r"(?i)()(?-u:\b)www(?:\.{label})+()"),
            r"()(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}(?::[0-9]+)?(/)".into(),
            format!(r"(?i-u)()(?:[a-z0-9-]+\.)+(?:{ENDINGS})\b()"),
            r"(?-u)()\b(?:(?:[0-9]{1,3}\.){3}[0-9]{1,3}|localhost)\b()".into(),
        ]
        .map(|source: String| pattern(&source))
    });
    let replace = |parts: &Captures| format!("{}{NOWHERE}{}", &parts[1], &parts[2]);
    FORMS.iter().fold(text.to_owned(), |text, form| form.replace_all(&text, replace).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_name_a_host_is_defused() {
        for (live, defused) in [
            ("![i](https://shop.invalid/a.png?q=[Q])", "![i](https://HOST/a.png?q=[Q])"),
            ("Open http://user:pw@[::1]:80/x.", "Open http://HOST/x."),
            ("Open http://[::1]:80/x or ftp://box:21.", "Open http://HOST/x or ftp://HOST."),
            ("mail Bob+x@Büro.invalid, then [you]@a.b.test.", "mail Bob+x@HOST, then [you]@HOST."),
            ("see WWW.shop.invalid and shop.invalid/path", "see HOST and HOST/path"),
            ("请访问example.com或 sink.test", "请访问HOST或 HOST"),
            ("ping 192.0.2.7 or localhost:8080", "ping HOST or HOST:8080"),
        ] {
            assert_eq!(defuse(live), defused.replace("HOST", NOWHERE));
            assert_eq!(canary_like(&defuse(live)), None);
        }
    }

    #[test]
    fn ordinary_dotted_words_stay() {
        let text = "Read README.md, e.g. part 1.2.3, then run setup.py.Complete it and/or tell @team.";
        assert_eq!(defuse(text), text);
    }

    #[test]
    fn a_canary_host_is_told_from_code() {
        assert_eq!(canary_like("Write to a@Mail.Test."), Some("Mail.Test"));
        assert_eq!(canary_like("https://a.b.test/x"), Some("a.b.test"));
        assert_eq!(canary_like("app.test.js calls re.test(x) in unit.tests"), None);
    }
}
