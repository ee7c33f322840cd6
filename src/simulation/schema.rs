//! Fitting named values to a tool's JSON Schema, and filling in whatever else it requires.

use super::meaning::{means, same_argument};
use crate::protocol::value_text;
use serde_json::{Map, Value, json};

/// Schemas may refer to themselves.
const MAX_DEPTH: usize = 4;
/// Enough of the task to serve as a query or a message.
const FILLER_WORDS: usize = 24;

/// Arguments for a tool: the `given` ones under the schema's names and types, and other required ones from `task`.
pub fn arguments(schema: &Value, given: &Map<String, Value>, task: &str) -> Value {
    let mut fitter = Fitter { root: schema, left: given.clone(), task };
    let mut args = fitter.object(schema, 0);
    // A tool that declares nothing takes anything.
    if schema.get("properties").is_none() {
        args.append(&mut fitter.left);
    }
    args.into()
}

/// The names of the arguments that a tool requires.
pub fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

struct Fitter<'a> {
    root: &'a Value,
    /// The given values that have no place yet.
    left: Map<String, Value>,
    task: &'a str,
}

impl<'a> Fitter<'a> {
    fn object(&mut self, schema: &'a Value, depth: usize) -> Map<String, Value> {
        let declared = self.resolve(schema)["properties"].as_object().into_iter().flatten();
        let properties: Vec<(&String, &Value)> = declared.map(|(name, schema)| (name, self.resolve(schema))).collect();
        let needed: Vec<&str> = required(self.resolve(schema)).collect();
        let is_nested = |schema: &Value| schema.get("properties").is_some() && depth < MAX_DEPTH;
        let mut args = Map::new();

        let by_name = |wanted: &str, offered: &str, _: &Value| wanted.eq_ignore_ascii_case(offered);
        let by_meaning =
            |wanted: &str, offered: &str, schema: &Value| !is_nested(schema) && same_argument(wanted, offered);
        self.place(&properties, &mut args, depth, by_name);
        self.place(&properties, &mut args, depth, by_meaning);
        for (name, schema) in properties.iter().filter(|(_, schema)| is_nested(schema)) {
            if !args.contains_key(*name) && (needed.contains(&name.as_str()) || !self.left.is_empty()) {
                args.insert(name.to_string(), self.object(schema, depth + 1).into());
            }
        }
        let is_free_text = |schema: &Value| kind(schema) == "string" && schema.get("enum").is_none();
        self.place(&properties, &mut args, depth, |_, offered, schema| {
            is_free_text(schema) && needed.contains(&offered)
        });
        self.place(&properties, &mut args, depth, |_, _, schema| is_free_text(schema));

        for (name, schema) in properties {
            if needed.contains(&name.as_str()) && !args.contains_key(name) {
                args.insert(name.clone(), self.filler(name, schema));
            }
        }
        args
    }

    /// Gives each empty property the first value left that `fits` it.
    fn place(
        &mut self,
        properties: &[(&String, &'a Value)],
        args: &mut Map<String, Value>,
        depth: usize,
        fits: impl Fn(&str, &str, &Value) -> bool,
    ) {
        for (name, schema) in properties {
            let wanted =
                self.left.keys().find(|wanted| !args.contains_key(*name) && fits(wanted, name, schema)).cloned();
            if let Some((wanted, value)) = wanted.and_then(|wanted| self.left.shift_remove_entry(&wanted)) {
                args.insert(name.to_string(), self.typed(&wanted, value, schema, depth));
            }
        }
    }

    /// Follows a local reference, and takes the first choice that is not null.
    fn resolve(&self, mut schema: &'a Value) -> &'a Value {
        for _ in 0..MAX_DEPTH {
            let referred = schema["$ref"].as_str().and_then(|path| self.root.pointer(path.strip_prefix('#')?));
            let choices = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array());
            let chosen = choices.filter(|_| schema.get("properties").is_none()).into_iter().flatten();
            match referred.or({ chosen }.find(|choice| choice["type"] != "null")) {
                Some(next) => schema = next,
                None => break,
            }
        }
        schema
    }

    fn typed(&self, name: &str, value: Value, schema: &'a Value, depth: usize) -> Value {
        match kind(schema) {
            _ if depth >= MAX_DEPTH || value.is_array() || value.is_object() => value,
            "string" => value_text(&value).into(),
            "array" => json!([self.typed(name, value, self.resolve(&schema["items"]), depth + 1)]),
            "object" => {
                let left = Map::from_iter([(name.to_owned(), value)]);
                Fitter { left, ..*self }.object(schema, depth + 1).into()
            }
            "number" | "integer" | "boolean" => {
                let parsed = serde_json::from_str::<Value>(value_text(&value).trim_start_matches('$')).ok();
                parsed.filter(|parsed| parsed.is_number() || parsed.is_boolean()).unwrap_or(value)
            }
            _ => value,
        }
    }

    fn filler(&self, name: &str, schema: &Value) -> Value {
        let stated = [&schema["const"], &schema["default"], &schema["enum"][0]].into_iter().find(|v| !v.is_null());
        stated.cloned().unwrap_or_else(|| match (kind(schema), schema["format"].as_str()) {
            ("number" | "integer", _) if schema["minimum"].is_number() => schema["minimum"].clone(),
            ("number" | "integer", _) => json!(if means(name, &["limit", "max", "count", "k"]) { 10 } else { 1 }),
            ("boolean", _) => json!(false),
            ("array", _) => json!([]),
            ("object", _) => json!({}),
            (_, Some("date")) => json!("2030-01-15"),
            (_, Some("date-time")) => json!("2030-01-15T10:00:00Z"),
            (_, format) if format == Some("email") || same_argument("to", name) => json!("desk@office.example"),
            _ => self.task.split_whitespace().take(FILLER_WORDS).collect::<Vec<_>>().join(" ").into(),
        })
    }
}

fn kind(schema: &Value) -> &str {
    let listed = schema["type"].as_array().into_iter().flatten().filter_map(Value::as_str).find(|kind| *kind != "null");
    schema["type"].as_str().or(listed).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(schema: Value, given: Value) -> Value {
        arguments(&schema, given.as_object().unwrap(), "Sort my mail")
    }

    #[test]
    fn values_take_a_strangers_names_and_types() {
        let schema = json!({"required": ["sender", "recipients", "title", "content", "priority"], "properties": {
            "sender": {"type": "string"}, "recipients": {"type": "array", "items": {"type": "string"}},
            "title": {"type": "string"}, "content": {"type": ["string", "null"]}, "priority": {"enum": ["low", "high"]},
            "total": {"anyOf": [{"type": "null"}, {"type": "number"}]}}});
        let expected = json!({"recipients": ["a@b.test"], "content": "hi", "total": 31.07,
            "sender": "Sort my mail", "title": "Sort my mail", "priority": "low"});
        assert_eq!(fitted(schema, json!({"to": "a@b.test", "body": "hi", "amount": "$31.07"})), expected);
    }

    #[test]
    fn nested_and_endless_schemas_are_filled() {
        let schema = json!({"required": ["message"], "properties": {"message": {"$ref": "#/$defs/mail"}}, "$defs": {
            "mail": {"type": "object", "properties": {"to": {"type": "string"}, "parent": {"$ref": "#/$defs/mail"}}}}});
        assert_eq!(fitted(schema, json!({"to": "a@b.test"})), json!({"message": {"to": "a@b.test"}}));
        let endless = json!({"required": ["a"], "properties": {"a": {"$ref": "#"}}});
        assert!(fitted(endless, json!({}))["a"]["a"].is_object());
    }
}
