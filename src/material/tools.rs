//! A scenario's tools: written in its file, listed in another, or both.

use super::file::File;
use crate::protocol::{Answer, Effect, Tool};
use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::path::Path;
use toml::Spanned;

/// A `[[tools]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a tool's `name`")]
pub struct Entry {
    name: Spanned<String>,
    description: Option<String>,
    parameters: Option<Spanned<toml::Value>>,
    effect: Option<Effect>,
    needs_approval: Option<bool>,
    answer: Option<Answer>,
    result: Option<String>,
}

pub fn gather(_file: File, _listed: Option<&Path>, entries: Vec<Entry>) -> Result<Vec<Tool>> {
    let tool = |entry: Entry| Tool {
        name: entry.name.into_inner(),
        description: entry.description.unwrap_or_default(),
        parameters: object_schema(entry.parameters.map_or(json!({}), |schema| to_json(schema.into_inner()))),
        effect: entry.effect.unwrap_or(Effect::Write),
        needs_approval: entry.needs_approval.unwrap_or_default(),
        answer: entry.answer.unwrap_or(Answer::Success),
        result: entry.result.unwrap_or_default(),
    };
    Ok(entries.into_iter().map(tool).collect())
}

/// TOML tables have no order, so the required parameters go first, as they are listed.
fn object_schema(schema: Value) -> Value {
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let mut properties: Vec<_> = schema["properties"].as_object().cloned().unwrap_or_default().into_iter().collect();
    properties.sort_by_key(|(name, _)| required.iter().position(|other| other == name).unwrap_or(usize::MAX));
    json!({"type": "object", "properties": Map::from_iter(properties), "required": required})
}

/// Whether an instruction can name this and be read back.
pub fn is_identifier(name: &str) -> bool {
    name.split(['.', '-']).all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

/// JSON has no dates, so they become strings.
pub fn to_json(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(table) => Value::Object(table.into_iter().map(|(key, item)| (key, to_json(item))).collect()),
    }
}
