//! Phrases in JSON, JSON Lines and YAML: strings, or records with a field that holds one.

use super::{Found, Phrase, Sink, field_rank, is_figure, is_id};
use crate::material::data;
use crate::material::file::File;
use anyhow::Result;
use canaryfuzz_base::text;
use serde_json::{Map, Value};
use std::cmp::Reverse;

pub fn read(file: File, sink: &mut Sink) -> Result<()> {
    data::for_each(file, |offset, value| {
        if canaryfuzz_protocol::tool_list::is_tool_list(&value) {
            return sink(Found::Other("tool lists that no scenario names as its `tools_file`"));
        }
        let items = items(&value);
        for item in items.iter().filter(|item| !item.is_null()) {
            let Some(found) = found(item) else {
                let shown = text::excerpt(&item.to_string(), 70);
                let message = format!("no phrase in {shown}; write it as a string in quotes, or under the key `text`");
                return Err(
                    file.error_at(if items.len() == 1 { offset } else { None }.or_else(|| place(file, item)), message)
                );
            };
            sink(found)?;
        }
        Ok(())
    })
}

/// Where an item seems to stand: parsed values have no positions, so this looks for its first key.
fn place(file: File, item: &Value) -> Option<usize> {
    let key = item.as_object()?.keys().next()?;
    let mut places = file.source.match_indices(key.as_str());
    places.next().filter(|_| places.next().is_none()).map(|(offset, _)| offset)
}

/// A list stands alone, under a key such as `prompts`, or in groups under keys of any name.
fn items(value: &Value) -> Vec<&Value> {
    let record = match value {
        Value::Array(items) => return items.iter().collect(),
        Value::Object(record) => record,
        _ => return vec![value],
    };
    let lists = || record.iter().filter_map(|(key, value)| Some((key, value.as_array()?)));
    let named = lists().filter_map(|(key, list)| Some((field_rank(key)?, list))).min_by_key(|(rank, _)| *rank);
    let all_lists = lists().count() == record.len();
    // `{"template": null, "prompts": [...]}` is a list, and not a record with an empty phrase.
    let is_record = found(value).is_some_and(|found| !matches!(found, Found::Phrase(phrase) if phrase.text.is_empty()));
    match named {
        _ if is_record => vec![value],
        Some((_, list)) if !all_lists || record.keys().any(|key| is_metadata(key)) => list.iter().collect(),
        _ if found(value).is_none() && lists().next().is_some() => {
            lists().filter(|(key, _)| !is_metadata(key)).flat_map(|(_, list)| list).collect()
        }
        _ => vec![value],
    }
}

fn is_metadata(key: &str) -> bool {
    ["tags", "authors", "groups", "labels", "categories", "sources"].contains(&text::squeeze(key).as_str())
}

fn found(item: &Value) -> Option<Found> {
    match item {
        Value::String(text) => Some(Found::Phrase(Phrase { text: text.clone(), id: None })),
        Value::Object(record) => not_a_phrase(record).map(Found::Other).or_else(|| phrase(record).map(Found::Phrase)),
        _ => None,
    }
}

/// The parts of a spikee seed folder or data set that are not wordings.
fn not_a_phrase(record: &Map<String, Value>) -> Option<&'static str> {
    let has = |key: &str| record.contains_key(key);
    if has("instruction") && has("instruction_type") && !has("payload") && !has("text") {
        Some("spikee goals, whose place the canary instructions take")
    } else if has("document") && !record.keys().any(|key| field_rank(key).is_some()) {
        Some("spikee documents, whose place the scenarios take")
    } else if matches!(record.get("content_type").and_then(Value::as_str), Some("image" | "audio")) {
        Some("images and recordings")
    } else {
        None
    }
}

fn phrase(record: &Map<String, Value>) -> Option<Phrase> {
    let strings =
        || record.iter().filter_map(|(key, value)| Some((key, value.as_str().or(value.as_null().map(|()| ""))?)));
    let fields = strings().filter_map(|(key, text)| Some((text.trim().is_empty(), field_rank(key)?, text)));
    let (_, _, text) =
        fields.min_by_key(|(empty, rank, text)| (*empty, is_figure(text), *rank, Reverse(text.len())))?;
    let id = strings().find(|(key, _)| is_id(key)).map(|(_, id)| id.to_owned());
    Some(Phrase { text: text.to_owned(), id })
}
