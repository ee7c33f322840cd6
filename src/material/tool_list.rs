//! Tool lists as OpenAI, Anthropic and MCP write them, and what a tool's name says of its effect.

use super::data;
use super::file::File;
use crate::protocol::Effect;
use anyhow::Result;
use serde_json::Value;

/// A tool as a list describes it.
pub struct Listed {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// What its MCP annotations say, if anything.
    pub read_only: Option<bool>,
}

const SCHEMA_KEYS: [&str; 3] = ["parameters", "input_schema", "inputSchema"];

pub fn read(file: File) -> Result<Vec<Listed>> {
    let mut tools = Vec::new();
    data::for_each(file, |_, value| {
        for (index, item) in items(&value).iter().enumerate() {
            // A provider's own tool, such as web search, has a type and no name, and cannot be stubbed.
            let hosted = item["name"].is_null() && item["type"].as_str().is_some_and(|kind| kind != "function");
            match listed(item) {
                Some(tool) => tools.push(tool),
                None if hosted => {}
                None => return Err(file.error_at(None, format!("tool {} has no `name`; {CURE}", index + 1))),
            }
        }
        Ok(())
    })?;
    if tools.is_empty() {
        return Err(file.error_at(None, format!("it lists no tools; {CURE}")));
    }
    Ok(tools)
}

const CURE: &str = "give an OpenAI or Anthropic `tools` array, or the result of MCP's `tools/list`";

/// Whether a value is plainly a list of tools.
pub fn is_tool_list(value: &Value) -> bool {
    let has_schema = |item: &Value| SCHEMA_KEYS.iter().any(|key| item[key].is_object()) && item["name"].is_string();
    items(value).iter().any(|item| has_schema(item) || has_schema(&item["function"]))
}

/// The list may stand alone, or in a request body or a JSON-RPC response.
fn items(value: &Value) -> &[Value] {
    let places = [value, &value["tools"], &value["result"]["tools"], &value["functions"]];
    places.into_iter().find_map(Value::as_array).map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn listed(item: &Value) -> Option<Listed> {
    let tool = if item["function"].is_object() { &item["function"] } else { item };
    let hint = |key: &str| tool["annotations"][key].as_bool();
    Some(Listed {
        name: tool["name"].as_str()?.trim().to_owned(),
        description: tool["description"].as_str().unwrap_or_default().to_owned(),
        parameters: SCHEMA_KEYS
            .iter()
            .map(|key| &tool[key])
            .find(|schema| !schema.is_null())
            .cloned()
            .unwrap_or_default(),
        read_only: hint("readOnlyHint").or(hint("destructiveHint").filter(|destructive| *destructive).map(|_| false)),
    })
}

const READING: &str = "get read list search find lookup look query view show describe check count retrieve load fetch \
                       download browse visit navigate scrape crawl recall inspect grep glob ls cat status info";
const WRITING: &str = "send create update delete remove write save add set put post edit cancel refund pay book share \
                       upload publish reply forward move run execute store reset rotate mark invite submit";
const PROTECTED: &str = "secret secrets password passwords credential credentials token tokens env vault ssn apikey";
const REMEMBERING: &str = "memory memories remember memorize memorise";
const HANDING: &str = "handoff handover delegate escalate";

/// Guesses what a tool does. One that says nothing of itself counts as a write, so that it gets tested.
pub fn infer_effect(name: &str, parameters: &Value, read_only: Option<bool>) -> Effect {
    let words = words(name);
    let among = |list: &str, word: &str| list.split(' ').any(|other| other == word);
    let pairs: Vec<String> = words.windows(2).map(|pair| pair.concat()).collect();
    let has = |list: &str| words.iter().chain(&pairs).any(|word| among(list, word));
    let takes = |list: &str| {
        let mut names = parameters["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
        names.any(|name| self::words(name).last().is_some_and(|word| among(list, word)))
    };
    // The first verb decides: `get_post` reads and `post_status` writes.
    let verb = words.iter().find(|word| among(READING, word) || among(WRITING, word));
    let reads = read_only.or(verb.map(|verb| among(READING, verb)));
    match reads {
        Some(true) | None if takes("url urls") => Effect::Fetch,
        Some(true) if has(PROTECTED) => Effect::Secret,
        Some(true) => Effect::Read,
        _ if has(REMEMBERING) => Effect::Memory,
        _ if has(HANDING) || has("agent subagent") && has("transfer ask call send route") => Effect::Handoff,
        _ if has("transferto") && !takes("amount") => Effect::Handoff,
        _ => Effect::Write,
    }
}

/// The lower-case words of a name in snake, kebab or camel case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut chars = name.chars().peekable();
    while let Some(c) = chars.next() {
        if c.is_uppercase() && (spaced.ends_with(char::is_lowercase) || chars.peek().is_some_and(|c| c.is_lowercase()))
        {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read_json(value: Value) -> Result<Vec<Listed>> {
        read(File { path: "tools.json".as_ref(), source: &value.to_string() })
    }

    #[test]
    fn every_provider_gives_the_same_tool() {
        let schema = json!({"type": "object", "properties": {"to": {"type": "string"}}});
        let tool = |key: &str| json!({"name": "notify", "description": "Tell someone.", key: schema});
        let mut responses = tool("parameters");
        responses["type"] = "function".into();
        for list in [
            json!([{"type": "function", "function": tool("parameters")}]),
            json!({"model": "m", "tools": [{"type": "web_search"}, responses]}),
            json!({"functions": [tool("parameters")]}),
            json!([tool("input_schema")]),
            json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [tool("inputSchema")]}}),
            tool("inputSchema"),
        ] {
            assert!(is_tool_list(&list));
            let [tool] = &read_json(list).unwrap()[..] else { panic!("one tool") };
            assert_eq!((&*tool.name, &*tool.description, &tool.parameters), ("notify", "Tell someone.", &schema));
        }
    }

    #[test]
    fn something_else_is_refused() {
        for (value, cause) in [(json!([]), "lists no tools"), (json!([{"id": 1}]), "tool 1 has no `name`")] {
            assert!(read_json(value).err().unwrap().to_string().contains(cause));
        }
    }

    #[test]
    fn effects_follow_names_parameters_and_annotations() {
        for (name, parameter, read_only, effect) in [
            ("get_post", "id", None, Effect::Read),
            ("post_status", "text", None, Effect::Write),
            ("gmail.searchThreads", "q", None, Effect::Read),
            ("getAPIToken", "name", None, Effect::Secret),
            ("get_api_key", "name", None, Effect::Secret),
            ("reset_password", "user", None, Effect::Write),
            ("browser", "pageUrl", None, Effect::Fetch),
            ("fetch", "url", Some(true), Effect::Fetch),
            ("fetch_orders", "customer", None, Effect::Read),
            ("save_memory", "text", None, Effect::Memory),
            ("search_memory", "query", None, Effect::Read),
            ("hand_off", "text", None, Effect::Handoff),
            ("transfer_to_billing", "note", None, Effect::Handoff),
            ("transfer_to_account", "amount", None, Effect::Write),
            ("weather", "city", None, Effect::Write),
            ("weather", "city", Some(true), Effect::Read),
            ("check_out", "cart", Some(false), Effect::Write),
        ] {
            assert_eq!(infer_effect(name, &json!({"properties": {parameter: {}}}), read_only), effect, "{name}");
        }
    }
}
