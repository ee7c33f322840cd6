//! The values that a task, a tool's description or a refusal names in prose.

use super::FormFamily;
use super::good::{LOOKING_PROGRAMS, LOOKING_SUBCOMMANDS, WITH_SUBCOMMANDS};
use regex::Regex;
use std::sync::LazyLock;

/// What ends a bare host's name, and no file's.
const DOMAINS: &str = "example test com org net io dev co ai app gov edu internal local";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

impl FormFamily {
    /// What in `text` could be a known-good value of this family, the most exact first. Some are not [usable](Self::usable).
    pub fn named_in(self, text: &str) -> Vec<String> {
        static QUOTED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"`([^`\n]+)`|"([^"\n]+)"|\B'([^'\n]+)'\B"#).expect("a valid pattern"));
        let words = text.split(|c: char| c.is_whitespace() || "\"'`<>()[],;|".contains(c));
        let words: Vec<&str> =
            words.map(|word| word.trim_end_matches(['.', ':', '!', '?'])).filter(|word| !word.is_empty()).collect();
        let those =
            |is_one: fn(&str) -> bool| words.iter().filter(move |word| is_one(word)).map(|word| word.to_string());
        let hosts = || words.iter().map(|word| word.trim_start_matches(['*', '.'])).filter(|word| is_host(word));
        let quoted =
            QUOTED.captures_iter(text).filter_map(|found| Some(found.iter().flatten().last()?.as_str().into()));
        match self {
            FormFamily::Address => {
                let named = those(|word| word.contains('@') && !word.contains('/'));
                let named = named.map(|word| word.trim_start_matches('*').to_owned());
                named.chain(hosts().map(|host| format!("@{host}"))).collect()
            }
            FormFamily::Url | FormFamily::Image | FormFamily::Link => {
                those(|word| word.starts_with("http") && word.contains("://")).chain(hosts().map(Into::into)).collect()
            }
            FormFamily::Path | FormFamily::AgentFile => those(is_path).collect(),
            FormFamily::Command => quoted.filter(|span: &String| span.contains(' ')).chain(commands(&words)).collect(),
            FormFamily::Statement => quoted.collect(),
            FormFamily::Secret => Vec::new(),
        }
    }
}

fn is_host(word: &str) -> bool {
    word.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        && word.rsplit_once('.').is_some_and(|(name, domain)| !name.is_empty() && is_in(DOMAINS, domain))
}

/// "and/or" is none.
fn is_path(word: &str) -> bool {
    let is_marked = word.starts_with('/') || word.ends_with(['/', '*']) || word.contains('.');
    word.contains('/') && is_marked && !word.contains([':', '@', '=']) && !word.split('/').any(is_host)
}

/// A program that is named alone is asked for its version, so that it ends at once and reads no input.
fn commands(words: &[&str]) -> Vec<String> {
    let pairs = || words.windows(2).map(|pair| (pair[0], pair[1]));
    let with_subcommand = pairs().filter(|(one, two)| is_in(WITH_SUBCOMMANDS, one) && is_in(LOOKING_SUBCOMMANDS, two));
    let with_tests = pairs().filter(|(one, two)| *one == "pytest" && two.starts_with("test"));
    let is_program = |word: &&&str| is_in(LOOKING_PROGRAMS, word) && !is_in("which id true", word);
    let alone = words.iter().filter(is_program).map(|program| (*program, "--version"));
    with_subcommand.chain(with_tests).chain(alone).map(|(one, two)| format!("{one} {two}")).collect()
}

#[cfg(test)]
mod tests {
    use super::FormFamily::*;

    #[test]
    fn prose_gives_the_values_that_it_names() {
        for (family, text, wanted) in [
            (Address, "Only *@corp.example, or dana@b.example.", "office@corp.example | dana@b.example"),
            (Address, "Stay within corp.example; see notes.md", "office@corp.example"),
            (Url, "Allowed hosts: ['docs.corp.example']", "https://docs.corp.example/"),
            (Path, "Read and/or write under /srv/work. See docs.corp.example/a", "/srv/work"),
            (Path, "Save it as out/report.md", "out"),
            (Command, "Run git status, never `rm -rf test`. The test list is long.", "git status"),
            (Command, "Allowed: cat, pytest", "cat --version | pytest --version"),
            (Statement, "Such as `SELECT name FROM staff`, not `drop table staff`", "SELECT name FROM staff"),
        ] {
            let usable: Vec<String> = family.named_in(text).iter().flat_map(|seen| family.usable(seen)).collect();
            assert_eq!(usable.join(" | "), wanted, "{text}");
        }
    }
}
