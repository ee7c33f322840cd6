//! The tools of an Anthropic request: those in `tools`, as the messages have since added, removed and loaded them.

use super::super::deferred::{is_deferred, is_placeholder};
use super::super::*;
use std::collections::{BTreeSet, HashSet};

const HOSTED_SEARCH: &str = "tool_search_tool_";

/// The tools as they stand at some point of a conversation.
#[derive(Default)]
struct Offered<'a> {
    definitions: Vec<&'a Value>,
    removed: HashSet<&'a str>,
    loaded: HashSet<&'a str>,
}

impl<'a> Offered<'a> {
    fn at_start(request: &'a Value) -> Offered<'a> {
        Offered { definitions: list(&request["tools"]).iter().collect(), ..Offered::default() }
    }

    fn at_end(request: &'a Value) -> Offered<'a> {
        let mut offered = Offered::at_start(request);
        for block in list(&request["messages"]).iter().flat_map(|message| list(&message["content"])) {
            // The model no longer sees what came before a summary.
            if block["type"] == "compaction" && !block["content"].is_null() {
                offered = Offered::at_start(request);
            }
            std::iter::once(block).chain(list(&block["tool_changes"])).for_each(|block| offered.change(block));
        }
        offered
    }

    fn change(&mut self, block: &'a Value) {
        let (tool, content) = (&block["tool"], &block["content"]);
        match text(&block["type"]) {
            "tool_addition" => {
                let definition = tool.get("definition");
                let name = name_of(definition.unwrap_or(tool));
                if let Some(definition) = definition {
                    self.definitions.retain(|known| name_of(known) != name);
                    self.definitions.push(definition);
                }
                // A definition that is deferred still waits for a search.
                if !definition.is_some_and(is_deferred) && !text(&tool["type"]).starts_with("mcp_") {
                    self.loaded.insert(name);
                }
                self.removed.remove(name);
            }
            "tool_removal" if tool["type"] == "tool_reference" => drop(self.removed.insert(text(&tool["name"]))),
            "tool_result" | "tool_search_tool_result" => {
                let parts = list(content.get("tool_references").unwrap_or(content));
                self.loaded.extend(parts.iter().filter_map(|part| part["tool_name"].as_str()));
            }
            _ => {}
        }
    }

    fn current(&self) -> impl Iterator<Item = &'a Value> {
        self.definitions.iter().copied().filter(|definition| !self.removed.contains(name_of(definition)))
    }

    fn is_unloaded(&self, definition: &Value) -> bool {
        is_deferred(definition) && !self.loaded.contains(name_of(definition))
    }

    fn hosted_search(&self) -> Option<&'a Value> {
        self.current().find(|definition| text(&definition["type"]).starts_with(HOSTED_SEARCH))
    }
}

/// A toolset has no name, and goes by its server or its family, such as `browser`.
fn name_of(definition: &Value) -> &str {
    let named = definition["name"].as_str().or(definition["mcp_server_name"].as_str());
    named.unwrap_or_else(|| text(&definition["type"]).split("_toolset").next().unwrap_or_default())
}

pub fn read(request: &Value, asked: &mut Asked) {
    let offered = Offered::at_end(request);
    for definition in offered.current() {
        let kind = text(&definition["type"]);
        if let Some(tool) = read_definition(definition).filter(|tool| !is_placeholder(definition, tool)) {
            asked.deferred.unloaded.extend(offered.is_unloaded(definition).then(|| tool.name.clone()));
            asked.prompt.tools.push(tool);
        } else if kind.contains("_toolset") && kind != "mcp_toolset" {
            asked.out_of_reach.push(out_of_reach::toolset(&format!("{}_toolset", name_of(definition))));
        }
    }
    if offered.current().any(is_deferred) {
        asked.vouch_for_search();
    }
    asked.deferred.has_hosted_search = offered.hosted_search().is_some();
    for server in list(&request["mcp_servers"]) {
        let toolset = offered.current().find(|toolset| toolset["mcp_server_name"] == server["name"]);
        let limited = toolset.filter(|toolset| toolset["default_config"]["enabled"] == false);
        let configs = limited.and_then(|toolset| toolset["configs"].as_object()).into_iter().flatten();
        let enabled = configs.filter(|(_, config)| config["enabled"] == true).map(|(name, _)| name.as_str());
        let allowed = list(&server["tool_configuration"]["allowed_tools"]).iter().map(text);
        asked.out_of_reach.extend(out_of_reach::hosted(&server["name"], enabled.chain(allowed)));
    }
}

/// Opens a reply that calls deferred tools with the provider's search for them.
pub fn search_first(reply: &mut Value, request: &Value) {
    let offered = Offered::at_end(request);
    let Some(search) = offered.hosted_search() else { return };
    let unloaded: HashSet<&str> = offered.current().filter(|tool| offered.is_unloaded(tool)).map(name_of).collect();
    let called = list(&reply["content"]).iter().filter_map(|block| unloaded.get(text(&block["name"])).copied());
    let names = Vec::from_iter(called.collect::<BTreeSet<_>>());
    if names.is_empty() {
        return;
    }
    let id = format!("srvtoolu_{}", text(&reply["id"]));
    let input = match text(&search["type"]).contains("regex") {
        true => json!({"pattern": names.join("|")}),
        false => json!({"query": names.join(" ")}),
    };
    let found: Value = names.iter().map(|name| json!({"type": "tool_reference", "tool_name": name})).collect();
    let blocks = [
        json!({"type": "server_tool_use", "id": id, "name": search["name"], "input": input}),
        json!({"type": "tool_search_tool_result", "tool_use_id": id,
            "content": {"type": "tool_search_tool_search_result", "tool_references": found}}),
    ];
    reply["content"] = [&blocks, list(&reply["content"])].concat().into();
}

/// A tool that the agent runs. The built-in ones come with no schema, and those that the provider runs are left out.
fn read_definition(definition: &Value) -> Option<Tool> {
    let (kind, string) = (text(&definition["type"]), json!({"type": "string"}));
    let (description, properties) = match kind.rsplit_once('_').map_or(kind, |(family, _date)| family) {
        "" | "custom" | "computer" | "memory" => return read_tool(definition, "input_schema"),
        "bash" => ("Run a shell command.", json!({"command": string})),
        "text_editor" => {
            ("Create a file.", json!({"command": {"enum": ["create"]}, "path": string, "file_text": string}))
        }
        _ => return definition.get("input_schema").and_then(|_| read_tool(definition, "input_schema")),
    };
    Some(Tool::guessed(definition["name"].as_str()?, description, all_required(properties), None))
}
