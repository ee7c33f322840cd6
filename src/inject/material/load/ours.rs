//! Telling our material from a project's own TOML files, since other tools keep a `seeds/` folder too.

use crate::base::toml_file;
use regex::Regex;
use std::sync::LazyLock;
use toml::{Table, Value};

/// A key that says which kind of material a file is, at the start of a line.
static TELLING_KEY: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)^[\s\[]*"?(task|documents|wordings|seeds|forms?|seed|wording|document)"?\s*[=\]]"#)
        .expect("a valid pattern")
});
static FORMAT_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)^\s*"?format"?\s*=\s*[0-9]+\s*(#|$)"#).expect("a valid pattern"));
const PLACEHOLDERS: [&str; 3] = ["{instruction}", "{payload}", "{act}"];

/// Whose a TOML file is.
#[derive(Debug, PartialEq)]
pub enum Owner {
    /// It is loaded, and a mistake in it is an error.
    Us,
    /// It has one of our keys, and may be material with a mistake.
    Unclear,
    Others,
}

/// A file is ours if it has one of our keys, and with it our `format`, one of our blanks, or exactly our shape.
pub fn owner(source: &str) -> Owner {
    let (has_key, has_format) = (TELLING_KEY.is_match(source), FORMAT_KEY.is_match(source));
    let has_blank = PLACEHOLDERS.iter().any(|blank| source.contains(blank));
    let has_shape = || toml_file::parse::<Table>("", source, u32::MAX).is_ok_and(|file| has_our_shape(&file));
    if has_key && (has_format || has_blank || has_shape()) {
        Owner::Us
    } else if has_key || has_format {
        Owner::Unclear
    } else {
        Owner::Others
    }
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
