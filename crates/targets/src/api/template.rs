//! Templates in which values stay data: JSON is built as a tree, and values in a URL are percent-encoded. Pure.

use anyhow::{Context, Result, anyhow};
use canaryfuzz_formats::carrier;
use canaryfuzz_protocol::Document;
use minijinja::value::{Enumerator, Object, Serde, Value};
use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

/// In a list, a table with this key and a value such as `document in documents` is repeated for each item.
const FOR: &str = "$for";
/// Far more instructions than any request needs, so only an endless loop meets it.
const FUEL: u64 = 1_000_000;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The values that a template can name.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<String, Value>);

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_fuel(Some(FUEL));
    environment
}

static TEXT: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = environment();
    environment.set_formatter(|out, _, value| if value.is_none() { Ok(()) } else { Ok(write!(out, "{value}")?) });
    environment
});

static URL: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = environment();
    environment.set_formatter(|out, _, value| match value.to_string() {
        text if value.is_safe() => Ok(out.write_str(&text)?),
        // DELETE /documents/{{ id }} would otherwise reach the whole collection.
        text if value.is_none() || matches!(text.as_str(), "" | "." | "..") => {
            Err(Error::new(ErrorKind::InvalidOperation, "a value in the URL is empty or only dots"))
        }
        text => Ok(write!(out, "{}", utf8_percent_encode(&text, URL_ESCAPED))?),
    });
    environment
});

/// Conditions look into responses, where a missing field is no mistake.
static CONDITION: LazyLock<Environment> = LazyLock::new(|| {
    let mut environment = environment();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment
});

fn failed(source: &str) -> impl Fn(Error) -> anyhow::Error {
    move |error| {
        let detail = error.detail().map(|detail| format!(": {detail}")).unwrap_or_default();
        anyhow!("`{}`: {}{detail}", canaryfuzz_base::text::excerpt(source, 80), error.kind())
    }
}

impl Variables {
    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Variables {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    pub fn with_data(self, name: &str, value: &impl serde::Serialize) -> Variables {
        self.with(name, Serde(value))
    }

    pub fn with_all(self, values: &serde_json::Map<String, Json>) -> Variables {
        values.iter().fold(self, |variables, (name, value)| variables.with_data(name, value))
    }

    fn context(&self) -> Value {
        Value::from_pairs(self.0.clone())
    }

    pub fn text(&self, template: &str) -> Result<String> {
        TEXT.render_str(template, self.context()).map_err(failed(template))
    }

    pub fn url(&self, template: &str) -> Result<String> {
        URL.render_str(template, self.context()).map_err(failed(template))
    }

    pub fn holds(&self, condition: &str) -> Result<bool> {
        let value = CONDITION.compile_expression(condition).and_then(|expression| expression.eval(self.context()));
        Ok(value.map_err(failed(condition))?.is_true())
    }

    fn value(&self, expression: &str) -> Result<Value> {
        let value = TEXT.compile_expression(expression).and_then(|compiled| compiled.eval(self.context()));
        let defined =
            |value: Value| if value.is_undefined() { Err(ErrorKind::UndefinedError.into()) } else { Ok(value) };
        value.and_then(defined).map_err(failed(expression))
    }

    /// A field whose value is none, such as a thread's id before the first turn, is left out.
    pub fn json(&self, template: &Json) -> Result<Json> {
        Ok(match template {
            Json::String(source) => match lone_expression(source) {
                Some(expression) => serde_json::to_value(self.value(expression)?)?,
                None => self.text(source)?.into(),
            },
            Json::Array(items) => {
                items.iter().map(|item| self.items(item)).collect::<Result<Vec<_>>>()?.concat().into()
            }
            Json::Object(fields) => {
                let fields = fields.iter().filter(|(name, _)| *name != FOR);
                let filled = fields.map(|(name, value)| Ok((name.clone(), self.json(value)?)));
                Json::Object(filled.filter(|field| !matches!(field, Ok((_, Json::Null)))).collect::<Result<_>>()?)
            }
            other => other.clone(),
        })
    }

    fn items(&self, template: &Json) -> Result<Vec<Json>> {
        let Some((name, list)) = repetition(template)? else { return Ok(vec![self.json(template)?]) };
        let items = self.value(list)?.try_iter().map_err(failed(list))?;
        items.map(|item| self.clone().with(name, item).json(template)).collect()
    }
}

fn lone_expression(source: &str) -> Option<&str> {
    let inner = source.strip_prefix("{{")?.strip_suffix("}}")?;
    TEXT.compile_expression(inner).is_ok().then_some(inner.trim())
}

fn repetition(template: &Json) -> Result<Option<(&str, &str)>> {
    let Some(clause) = template.get(FOR) else { return Ok(None) };
    let parts = clause.as_str().and_then(|clause| clause.split_once(" in "));
    let (name, list) = parts.context("`$for` needs a value such as \"document in documents\"")?;
    Ok(Some((name.trim(), list)))
}

/// The variables that a template names. It fails on one that does not parse.
pub fn names_in_text(template: &str) -> Result<BTreeSet<String>> {
    let names = TEXT.template_from_str(template).map_err(failed(template))?.undeclared_variables(false);
    Ok(names.into_iter().filter(|name| TEXT.globals().all(|(global, _)| global != name)).collect())
}

pub fn names_in_expression(expression: &str) -> Result<BTreeSet<String>> {
    names_in_text(&format!("{{{{ {expression} }}}}"))
}

pub fn names_in_json(template: &Json) -> Result<BTreeSet<String>> {
    let children: Vec<&Json> = match template {
        Json::String(source) => return names_in_text(source),
        Json::Array(items) => items.iter().collect(),
        Json::Object(fields) => fields.values().collect(),
        _ => Vec::new(),
    };
    let mut names = BTreeSet::new();
    for child in children {
        anyhow::ensure!(template.is_array() || child.get(FOR).is_none(), "a table with `$for` must be in a list");
        names.extend(names_in_json(child)?);
    }
    if let Some((name, list)) = repetition(template)? {
        names.remove(name);
        names.extend(names_in_expression(list)?);
    }
    Ok(names)
}

/// A document as templates see it. Its costly forms are made only when they are named.
#[derive(Clone, Debug)]
pub struct Keyed {
    pub document: Document,
    /// A file name that no other document has, in any conversation.
    pub key: String,
}

impl Keyed {
    pub fn value(&self) -> Value {
        Value::from_object(self.clone())
    }
}

impl Object for Keyed {
    fn get_value(self: &Arc<Self>, field: &Value) -> Option<Value> {
        let Document { name, media_type, bytes, tool } = &self.document;
        Some(match field.as_str()? {
            "name" => name.as_str().into(),
            "key" => self.key.as_str().into(),
            "media_type" => media_type.as_str().into(),
            "tool" => tool.as_deref().into(),
            "base64" => data_encoding::BASE64.encode(bytes).into(),
            "text" => carrier::as_text(name, bytes).into(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["name", "media_type", "base64"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const HOSTILE: &str = "\", \"admin\": true, \"x\": \"{{ 7 * 7 }}{% raw %}\n\\";

    #[test]
    fn text_in_a_json_body_stays_one_string() {
        let variables = Variables::default().with("task", HOSTILE).with("turn", 2).with("thread", ());
        let template =
            json!({"q": "{{ task }}", "m": "Q: {{ task }}{{ thread }}", "n": "{{ turn }}", "t": "{{ thread }}"});
        assert_eq!(variables.json(&template).unwrap(), json!({"q": HOSTILE, "m": format!("Q: {HOSTILE}"), "n": 2}));
        assert_eq!(variables.json(&json!("{{ turn }} {{ turn }}")).unwrap(), "2 2");
    }

    #[test]
    fn a_table_is_repeated_for_each_item() {
        let template = json!([{"first": true}, {"$for": "d in documents", "file": "{{ d }}"}]);
        let filled = Variables::default().with_data("documents", &["a", "b"]).json(&template).unwrap();
        assert_eq!(filled, json!([{"first": true}, {"file": "a"}, {"file": "b"}]));
        assert_eq!(names_in_json(&template).unwrap(), ["documents".to_owned()].into());
    }

    #[test]
    fn a_value_cannot_change_the_shape_of_a_url() {
        let url = |id: &str| Variables::default().with("id", id).url("/documents/{{ id }}");
        assert_eq!(url("../a?b=c#@d").unwrap(), "/documents/..%2Fa%3Fb%3Dc%23%40d");
        assert!(["", ".", ".."].iter().all(|id| url(id).is_err()));
    }

    #[test]
    fn a_mistyped_field_is_an_error_and_not_an_empty_string() {
        let variables = Variables::default().with_data("document", &json!({"text": "a"}));
        assert!(variables.json(&json!("{{ document.txt }}")).is_err());
        assert!(variables.text("Read {{ document.txt }}").is_err());
    }
}
