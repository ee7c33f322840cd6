//! Telling a report that any release wrote from another file of the same type.

use super::Format;
use regex::Regex;
use serde_json::Value;

impl Format {
    /// Whether `text` is a report of ours in this format. A page that only quotes one is not.
    pub fn recognises(self, text: &str) -> bool {
        let opens_with =
            |pattern: &str| Regex::new(&format!(r"\A\s*{pattern}")).expect("a valid pattern").is_match(text);
        let json = || serde_json::from_str::<Value>(text).unwrap_or_default();
        match self {
            Format::Html => {
                opens_with(r"(?i:<!doctype html>)(?:\s*<[^>]*>)*?\s*<title>[^<]* · canaryfuzz [a-z]+ [0-9]+\s*</title>")
            }
            Format::Markdown => opens_with(r"## canaryfuzz [a-z]+: .*\s+\*\*[^*]+\*\* against "),
            Format::Junit => opens_with(r#"<\?xml[^>]*>\s*<testsuites name="canaryfuzz""#) && has_only_our_tests(text),
            Format::Json => {
                let fields =
                    ["/format", "/run/command", "/run/version", "/run/target", "/verdict/headline", "/fixtures"];
                let report = json();
                fields.iter().all(|field| report.pointer(field).is_some())
            }
            Format::Sarif => json()["runs"].as_array().is_some_and(|runs| {
                !runs.is_empty() && runs.iter().all(|run| run["tool"]["driver"]["name"] == "canaryfuzz")
            }),
        }
    }
}

/// A project's own tests of canaryfuzz may have a suite of that name, and other results may be merged into ours.
fn has_only_our_tests(xml: &str) -> bool {
    let mut tags = xml.split("<testcase ").skip(1).map(|rest| rest.split('>').next().unwrap_or_default()).peekable();
    tags.peek().is_some() && tags.all(|tag| tag.contains(r#"classname="canaryfuzz."#))
}
