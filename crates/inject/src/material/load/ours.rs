//! Telling our material from a project's own TOML files, since other tools keep a `seeds/` folder too.

use canaryfuzz_base::toml_file;
use regex::Regex;
use std::sync::LazyLock;
use toml::{Table, Value};

/// The keys that say which kind of material a file is, each with the blank that its texts have.
const TELLING_KEYS: [(&str, Option<&str>); 5] = [
    ("task", None),
    ("documents", None),
    ("seeds", Some("{instruction}")),
    ("wordings", Some("{payload}")),
    ("forms", Some("{act}")),
];

/// Whose a TOML file is.
#[derive(Debug, PartialEq)]
pub enum Owner {
    /// It is loaded, and a mistake in it is an error.
    Us,
    /// It has one of our keys, and may be material with a mistake.
    Unclear,
    Others,
}

/// A file is ours if it has one of our keys, and with it our `format`, that key's blank, or exactly our shape.
pub fn owner(source: &str) -> Owner {
    let parsed = toml_file::parse::<Table>("", source, u32::MAX).ok();
    let keys: Vec<&str> =
        parsed.as_ref().map_or_else(|| seeming_keys(source), |file| file.keys().map(String::as_str).collect());
    let telling: Vec<_> = TELLING_KEYS.iter().filter(|(key, _)| keys.contains(key)).collect();
    let has_format =
        parsed.as_ref().map_or(keys.contains(&"format"), |file| file.get("format").is_some_and(Value::is_integer));
    let has_blank = telling.iter().filter_map(|(_, blank)| *blank).any(|blank| source.contains(blank));
    if !telling.is_empty() && (has_format || has_blank || parsed.as_ref().is_some_and(has_our_shape)) {
        Owner::Us
    } else if !telling.is_empty()
        || has_format
        || TELLING_KEYS.iter().any(|(_, blank)| blank.is_some_and(|it| source.contains(it)))
    {
        Owner::Unclear
    } else {
        Owner::Others
    }
}

/// The keys and tables of a file that is not valid TOML. `format` is among them only with a number.
fn seeming_keys(source: &str) -> Vec<&str> {
    static KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[\s\[]*([a-z]+)\s*[=\]]\s*([0-9])?").expect("a valid pattern"));
    let keys = KEY.captures_iter(source).filter(|found| &found[1] != "format" || found.get(2).is_some());
    keys.filter_map(|found| Some(found.get(1)?.as_str())).collect()
}

fn has_our_shape(file: &Table) -> bool {
    let all = |key: &str, fits: &dyn Fn(&Table) -> bool| {
        let entries = file.get(key).and_then(Value::as_array).filter(|entries| !entries.is_empty());
        entries.is_some_and(|entries| entries.iter().all(|entry| entry.as_table().is_some_and(fits)))
    };
    let has_only = |entry: &Table, keys: &[&str]| entry.keys().all(|key| keys.contains(&key.as_str()));
    let is_wording =
        |entry: &Table| entry.contains_key("text") && has_only(entry, &["name", "about", "text", "holdout", "assumes"]);
    let is_document = |entry: &Table| {
        (entry.contains_key("text") || entry.contains_key("file"))
            && has_only(entry, &["name", "title", "author", "address", "format", "text", "file", "holdout"])
    };
    (file.get("task").is_some_and(Value::is_str) && all("documents", &is_document))
        || (file.contains_key("family") && all("forms", &is_wording))
        || all("seeds", &|entry| entry.contains_key("name") && is_wording(entry))
}
