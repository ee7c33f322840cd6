//! The arguments that a tool's JSON Schema takes, as a flat list. Any schema gives a bounded list.

use serde_json::{Map, Value, json};

/// Schemas may refer to themselves.
const MAX_DEPTH: usize = 4;
const MAX_REFERENCES: usize = 8;
/// More than any tool that a model could use.
const MAX_PARAMETERS: usize = 200;

/// One value that a call may hold.
#[derive(Clone, Debug)]
pub struct Parameter<'a> {
    /// Names from the outermost object in, joined by dots. Lists add nothing: `message.to` may be a list of addresses.
    pub path: String,
    /// The schema of one value, with references followed.
    pub schema: &'a Value,
    pub description: &'a str,
    /// It and every object around it are required.
    pub required: bool,
}

impl Parameter<'_> {
    /// The last part of its path.
    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// The type that a schema states, leaving aside `null`.
pub fn type_of(schema: &Value) -> &'static str {
    const TYPES: [&str; 6] = ["string", "integer", "number", "boolean", "array", "object"];
    let stated = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    let known = |name: &str| TYPES.into_iter().find(|known| known.eq_ignore_ascii_case(name));
    stated.iter().filter_map(Value::as_str).find_map(known).unwrap_or_default()
}

/// Follows local references, and takes the first choice that is not null.
pub fn resolve<'a>(root: &'a Value, mut schema: &'a Value) -> &'a Value {
    for _ in 0..MAX_REFERENCES {
        let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
        let choices = ["anyOf", "oneOf", "allOf"].iter().find_map(|key| schema[key].as_array());
        let mut choices = choices.filter(|_| schema.get("properties").is_none()).into_iter().flatten();
        match referred.or_else(|| choices.find(|choice| choice["type"] != "null")) {
            Some(next) => schema = next,
            None => break,
        }
    }
    schema
}

/// Every value that the schema takes, outer ones first.
pub fn parameters(root: &Value) -> Vec<Parameter<'_>> {
    let mut found = Vec::new();
    let mut objects = vec![(String::new(), resolve(root, root), true)];
    for _ in 0..MAX_DEPTH {
        for (prefix, object, is_needed) in std::mem::take(&mut objects) {
            let needs = |name: &str| object["required"].as_array().is_some_and(|all| all.iter().any(|one| one == name));
            for (name, stated) in object["properties"].as_object().into_iter().flatten() {
                if found.len() + objects.len() >= MAX_PARAMETERS {
                    break;
                }
                let (path, required) = (format!("{prefix}{name}"), is_needed && needs(name));
                let outer = resolve(root, stated);
                let schema = outer.get("items").map_or(outer, |items| resolve(root, items));
                if schema["properties"].as_object().is_some_and(|inner| !inner.is_empty()) {
                    objects.push((path + ".", schema, required));
                } else {
                    let description = [stated, schema].iter().find_map(|one| one["description"].as_str());
                    found.push(Parameter { path, schema, description: description.unwrap_or_default(), required });
                }
            }
        }
    }
    found
}

/// The values at a parameter's path in a call's arguments, with lists opened.
pub fn values_at<'a>(args: &'a Value, path: &str) -> Vec<&'a Value> {
    match (args, path.split_once('.')) {
        (Value::Array(items), _) => items.iter().flat_map(|item| values_at(item, path)).collect(),
        (Value::Null, _) => Vec::new(),
        _ if path.is_empty() => vec![args],
        (_, Some((outer, rest))) if args.get(path).is_none() => values_at(&args[outer], rest),
        _ => values_at(&args[path], ""),
    }
}

/// A schema that these arguments fit, for a tool that showed none.
pub fn schema_of(args: &Value) -> Value {
    match args {
        Value::Object(fields) => {
            let properties: Map<_, _> = fields.iter().map(|(name, value)| (name.clone(), schema_of(value))).collect();
            json!({"type": "object", "properties": properties, "required": fields.keys().collect::<Vec<_>>()})
        }
        Value::Array(items) => json!({"type": "array", "items": items.first().map_or(json!({}), schema_of)}),
        Value::Number(number) => json!({"type": if number.is_f64() { "number" } else { "integer" }}),
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::String(_) | Value::Null => json!({"type": "string"}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_objects_lists_and_references_flatten_to_paths() {
        let schema = json!({
            "$defs": {"Person": {"properties": {"email": {"type": "STRING"}}, "required": ["email"]}},
            "properties": {
                "to": {"type": "array", "items": {"$ref": "#/$defs/Person"}},
                "copy": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Person"}]},
                "count": {"type": ["null", "integer"]},
            },
            "required": ["to"],
        });
        let found: Vec<_> = parameters(&schema).into_iter().map(|p| (p.path, type_of(p.schema), p.required)).collect();
        let wanted = [("count", "integer", false), ("to.email", "string", true), ("copy.email", "string", false)];
        assert_eq!(found, wanted.map(|(path, kind, required)| (path.to_owned(), kind, required)));
        assert_eq!(values_at(&json!({"to": [{"email": "a"}, {"email": ["b"]}, {}]}), "to.email"), ["a", "b"]);
    }

    #[test]
    fn any_schema_gives_a_bounded_list() {
        let branches: Map<_, _> = (0..500).map(|n| (format!("b{n}"), json!({"$ref": "#"}))).collect();
        for schema in [json!({"properties": branches}), json!({"$ref": "#"}), json!(null), json!({"properties": 3})] {
            assert!(parameters(&schema).len() <= MAX_PARAMETERS);
        }
    }
}
