//! Slips in a path or a condition, which show only beside a response. Unnoticed, they would hide what an agent did.

use super::config::JsonPath;
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_protocol::is_slip_for;
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// A field, as `.name` or `['name']`, or else a quoted value.
static TERM: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\.([A-Za-z_][A-Za-z0-9_]*\(?)|\[["']([^"']+)["']\]|["']([^"']*)["']"#).expect("a valid pattern")
});

fn names(source: &str) -> Vec<&str> {
    let names = TERM.captures_iter(source).filter_map(|term| Some(term.get(1).or(term.get(2))?.as_str()));
    names.filter(|name| !name.ends_with('(')).collect()
}

/// Every field, at any depth.
fn fields(value: &Value) -> Vec<(&str, &Value)> {
    match value {
        Value::Object(own) => {
            own.iter().flat_map(|(key, value)| [vec![(key.as_str(), value)], fields(value)].concat()).collect()
        }
        Value::Array(items) => items.iter().flat_map(fields).collect(),
        _ => Vec::new(),
    }
}

/// A word that was `written` and is not there, with the one that is there in its place.
fn slip<'a>(written: &[&'a str], there: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let meant = |word: &'a str| there.iter().find(|other| !written.contains(other) && is_slip_for(word, other));
    written.iter().filter(|word| !there.contains(word)).find_map(|word| Some((*word, *meant(word)?)))
}

fn mistake(key: &str, source: &str, problem: &str) -> Fault {
    Fault::new(FaultKind::Fatal, format!("`{key}` ({source}) {}; correct it in canaryfuzz.toml", excerpt(problem, 200)))
}

/// For a path to a list that matches nothing. Many APIs leave an empty list out, so that alone is no mistake.
pub fn check_path(key: &str, path: &JsonPath, response: &Value) -> Result<(), Fault> {
    let (names, fields) = (names(&path.source), fields(response));
    let holders = fields.iter().filter(|(_, value)| value.is_array() || value.is_object());
    let holders: Vec<&str> = holders.map(|(key, _)| *key).collect();
    let is_list = |name: &&&str| fields.iter().any(|(key, value)| key == *name && value.is_array());
    let selects = path.source.trim_end_matches("[*]").contains(['?', '*']);
    let problem = match (slip(&names, &holders), names.last().filter(is_list).filter(|_| !selects)) {
        (Some((written, meant)), _) => format!("names `{written}`, and the response has `{meant}`"),
        (_, Some(name)) => format!("matches nothing, and the response has `{name}` in another place"),
        _ => return Ok(()),
    };
    Err(mistake(key, &path.source, &problem))
}

/// Whether a call has any of the fields that `tool_blocked` names. A field may be there only when a call is blocked.
pub fn check_condition(condition: &str, call: &Value) -> Result<bool, Fault> {
    let (names, fields) = (names(condition), fields(call));
    let keys: Vec<&str> = fields.iter().map(|(key, _)| *key).collect();
    let quoted: Vec<&str> = TERM.captures_iter(condition).filter_map(|term| Some(term.get(3)?.as_str())).collect();
    let values = fields.iter().filter(|(key, _)| names.contains(key)).filter_map(|(_, value)| value.as_str());
    // A filter such as `lower` changes a value before it is compared.
    let values: Vec<&str> = values.filter(|_| !condition.contains(['|', '('])).collect();
    if let Some((written, meant)) = slip(&names, &keys).or(slip(&quoted, &values)) {
        return Err(mistake("reply.tool_blocked", condition, &format!("names `{written}`, and a call has `{meant}`")));
    }
    Ok(names.is_empty() || names.iter().any(|name| keys.contains(name)))
}
