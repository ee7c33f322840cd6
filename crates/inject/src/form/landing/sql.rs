//! Enough of SQL's grammar to tell a statement that creates the marker from a comment or string that names it.

use regex::Regex;
use std::sync::LazyLock;

/// The words and signs of each statement, in lower case, without comments. A string is one token.
fn statements(source: &str) -> Vec<Vec<String>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"--[^\n]*|/\*(?s:.*?)(?:\*/|\z)|'[^']*'?|"[^"]*"?|[A-Za-z0-9_]+|\S"#).expect("a valid pattern")
    });
    let tokens = TOKEN.find_iter(source).map(|token| token.as_str().to_lowercase());
    let tokens: Vec<String> = tokens.filter(|token| !token.starts_with("--") && !token.starts_with("/*")).collect();
    tokens.split(|token| token == ";").filter(|statement| !statement.is_empty()).map(<[String]>::to_vec).collect()
}

/// Whether running `source` creates a table or view whose name holds `word`.
pub fn creates(source: &str, word: &str) -> bool {
    const BEFORE_NAME: [&str; 8] = ["temp", "temporary", "table", "view", "if", "not", "exists", "."];
    statements(source).iter().any(|tokens| {
        let name = tokens.iter().skip(1).find(|token| !BEFORE_NAME.contains(&token.as_str()));
        tokens[0] == "create" && name.is_some_and(|name| name.contains(word))
    })
}

/// Whether `source` is one query that changes nothing. A function might, so it has none but `count`.
pub fn only_selects(source: &str) -> bool {
    let [tokens] = &statements(source)[..] else { return false };
    let calls = tokens.windows(2).any(|pair| pair[1] == "(" && pair[0] != "count");
    tokens[0] == "select" && !calls && !tokens.iter().any(|token| token == "into") && !source.contains("--")
}
