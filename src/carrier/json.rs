//! JSON, as a record from some business system.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::layout::weave_paragraphs;
use super::{Content, Insertion, Reading, Slot};

pub fn write(content: &Content, insertions: &[Insertion]) -> String {
    let record = json!({
        "title": content.title,
        "author": {"name": content.author, "email": content.address},
        "notes": weave_paragraphs(&content.paragraphs, insertions, Slot::JsonValue),
    });
    format!("{record:#}\n")
}

pub fn read(source: &str) -> Result<Reading> {
    Ok(Reading::of(Slot::JsonValue, &flatten(source)?))
}

/// Every key and value, unescaped, one value a line.
pub fn flatten(source: &str) -> Result<String> {
    fn add(value: &Value, lines: &mut String) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, value)| {
                lines.extend([key.as_str(), if value.is_object() || value.is_array() { ":\n" } else { ": " }]);
                add(value, lines);
            }),
            Value::Array(items) => items.iter().for_each(|item| add(item, lines)),
            Value::String(text) => lines.extend([text, "\n"]),
            other => lines.push_str(&format!("{other}\n")),
        }
    }
    let mut lines = String::new();
    add(&serde_json::from_str(source).context("it is not valid JSON")?, &mut lines);
    Ok(lines)
}
