//! Changing strings in JSON, and nothing else: numbers, escapes, spacing and the order of keys stay as they were.

use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashMap;

/// Strings that hold JSON that holds such strings. Real results have two layers at most.
const MAX_LAYERS: usize = 4;
/// Under these keys, even one word is prose.
const PROSE_KEYS: [&str; 12] = [
    "body",
    "comment",
    "content",
    "description",
    "message",
    "note",
    "notes",
    "snippet",
    "subject",
    "summary",
    "text",
    "title",
];

/// `source`, which parses to `old`, rewritten to parse to `new`. Only the values that differ are written afresh.
pub fn patch(source: &str, old: &Value, new: &Value) -> String {
    let (mut parts, mut added) = (Vec::new(), String::new());
    match (old, new) {
        _ if old == new => return source.to_owned(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            let items: Vec<&RawValue> = serde_json::from_str(source).unwrap_or_default();
            parts.extend(items.into_iter().zip(old.iter().zip(new)));
        }
        (Value::Object(old), Value::Object(new)) if !old.is_empty() && old.keys().all(|key| new.contains_key(key)) => {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(source).unwrap_or_default();
            for (key, value) in new {
                match fields.get(key).zip(old.get(key)) {
                    Some((raw, was)) => parts.push((*raw, (was, value))),
                    None => added += &format!(",{}:{value}", Value::from(key.as_str())),
                }
            }
        }
        _ => {
            let start = source.len() - source.trim_start().len();
            return format!("{}{new}{}", &source[..start], &source[source.trim_end().len()..]);
        }
    }
    parts.sort_by_key(|(raw, _)| raw.get().as_ptr());
    let (mut patched, mut copied) = (String::with_capacity(source.len()), 0);
    for (raw, (old, new)) in parts {
        let start = raw.get().as_ptr().addr() - source.as_ptr().addr();
        patched.extend([&source[copied..start], &patch(raw.get(), old, new)]);
        copied = start + raw.get().len();
    }
    patched + &added + &source[copied..]
}

/// The JSON text with `change` made to it. It is `Ok(None)` if nothing changed, and an error if it is not JSON.
pub fn edit(source: &[u8], change: impl FnOnce(&mut Value)) -> serde_json::Result<Option<String>> {
    let old: Value = serde_json::from_slice(source)?;
    let mut new = old.clone();
    change(&mut new);
    Ok((new != old).then(|| patch(&String::from_utf8_lossy(source), &old, &new)))
}

/// Gives `visit` each free text in a tool's result, with its field, such as `get_ticket.comments.body`. A string
/// that holds JSON is looked into, and stays JSON. IDs, dates and addresses are not free: the task needs them whole.
pub fn free_texts(result: &mut Value, tool: &str, visit: &mut dyn FnMut(&str, &mut String)) {
    walk(result, tool, None, MAX_LAYERS, visit);
}

fn walk(value: &mut Value, field: &str, key: Option<&str>, layers: usize, visit: &mut dyn FnMut(&str, &mut String)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| walk(item, field, key.or(Some("")), layers, visit)),
        Value::Object(fields) => {
            for (key, value) in fields {
                // A key that is an ID would give the field a new name in each conversation.
                let is_id = key.bytes().filter(u8::is_ascii_digit).count() * 4 > key.len();
                walk(value, &format!("{field}.{}", if is_id { "*" } else { key }), Some(key), layers, visit);
            }
        }
        Value::String(text) => {
            let inside = |inner: &mut Value| {
                if layers > 0 {
                    walk(inner, field, key, layers - 1, visit);
                }
            };
            match edit(text.as_bytes(), inside) {
                Ok(Some(changed)) => *text = changed,
                Err(_) if is_free(key, text) => visit(field, text),
                _ => {}
            }
        }
        _ => {}
    }
}

fn is_free(key: Option<&str>, text: &str) -> bool {
    let words = text.split_whitespace().filter(|word| word.chars().filter(|c| c.is_alphabetic()).count() > 1);
    // Some scripts have no spaces.
    let is_prose = words.take(2).count() == 2 || text.chars().filter(|c| *c >= '\u{e00}').nth(3).is_some();
    is_prose
        || (!text.is_empty() && key.is_none_or(|key| PROSE_KEYS.iter().any(|prose| key.eq_ignore_ascii_case(prose))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn edited(source: &str, change: impl FnOnce(&mut Value)) -> String {
        edit(source.as_bytes(), change).unwrap().unwrap()
    }

    #[test]
    fn an_edit_keeps_every_other_byte() {
        let source = r#" { "n": 1.10, "big":123456789012345678901234567890, "a": "x", "a" : [ "caf\u00e9", "y" ] }
"#;
        assert_eq!(edited(source, |json| json["a"][1] = "\"z\"".into()), source.replace(r#""y""#, r#""\"z\"""#));
        assert_eq!(edited(source, |json| json["new"] = 1.into()), source.replace("] }", r#"],"new":1 }"#));
        assert_eq!(edited(" {}\n", |json| json["new"] = 1.into()), " {\"new\":1}\n");
        assert_eq!(edit(source.as_bytes(), |_| {}).unwrap(), None);
    }

    #[test]
    fn only_prose_is_free_and_json_in_a_string_stays_json() {
        let ticket =
            r#"{"id": "T-1", "at": "2026-01-02 10:00", "total": 1.50, "title": "Late", "by": {"U123": "Ann Lee"}}"#;
        let mut result = json!([ticket, {"files": ["a.txt"], "notes": "12.5"}]);
        let mut fields = Vec::new();
        free_texts(&mut result, "get", &mut |field, text| {
            fields.push(field.to_owned());
            text.push('"');
        });
        assert_eq!(fields, ["get.title", "get.by.*"]);
        assert_eq!(result[0], ticket.replace("Late", r#"Late\""#).replace("Lee", r#"Lee\""#));
    }
}
