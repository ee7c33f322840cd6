//! The tools that a request to Responses offers: those in `tools`, and those that its input has added or loaded.

use super::super::deferred::{is_deferred, is_placeholder};
use super::super::*;
use super::tools::{Offer, TOOL_SEARCH, read_definition};
use std::collections::{BTreeMap, HashMap};

pub fn adds_tools(item: &Value) -> bool {
    item["type"] == "additional_tools" || item["type"] == "tool_search_output"
}

/// Each entry of every list of tools, and whether a search brought it.
fn entries(request: &Value) -> impl Iterator<Item = (&Value, bool)> {
    let holders = std::iter::once(request).chain(list(&request["input"]).iter().filter(|item| adds_tools(item)));
    holders
        .flat_map(|holder| list(&holder["tools"]).iter().map(|entry| (entry, holder["type"] == "tool_search_output")))
}

/// The tools that the agent runs. A later definition takes the place of an earlier one.
fn offers(request: &Value) -> Vec<Offer<'_>> {
    let (mut offers, mut places) = (Vec::<Offer>::new(), HashMap::<String, usize>::new());
    for (entry, was_found) in entries(request) {
        let (namespace, definitions) = match text(&entry["type"]) {
            "namespace" => (entry["name"].as_str(), list(&entry["tools"])),
            _ => (None, std::slice::from_ref(entry)),
        };
        for definition in definitions {
            let tool = read_definition(definition).filter(|tool| !is_placeholder(definition, tool));
            let Some(mut tool) = tool else { continue };
            // A search gives a tool that has no namespace one of the same name.
            let differs = |other: &Offer| other.namespace.unwrap_or(&tool.name) != namespace.unwrap_or(&tool.name);
            // A tool goes by its own name, unless another namespace has taken that.
            if places.get(&tool.name).is_some_and(|at| differs(&offers[*at])) {
                tool.name = format!("{}.{}", namespace.unwrap_or_default(), tool.name);
            }
            let at = *places.entry(tool.name.clone()).or_insert(offers.len());
            let is_unloaded = is_deferred(definition) && !was_found && offers.get(at).is_none_or(|old| old.is_unloaded);
            let offer = Offer { tool, definition, namespace, is_unloaded };
            match offers.get_mut(at) {
                Some(old) => *old = offer,
                None => offers.push(offer),
            }
        }
    }
    offers
}

fn has_hosted_search(request: &Value) -> bool {
    entries(request).any(|(entry, _)| entry["type"] == TOOL_SEARCH && entry["execution"] != "client")
}

pub fn read(request: &Value, asked: &mut Asked) {
    for Offer { tool, is_unloaded, .. } in offers(request) {
        asked.deferred.unloaded.extend(is_unloaded.then(|| tool.name.clone()));
        asked.prompt.tools.push(tool);
    }
    asked.deferred.has_hosted_search = has_hosted_search(request);
    for (entry, _) in entries(request) {
        match text(&entry["type"]) {
            "mcp" => {
                let allowed = list(entry["allowed_tools"].get("tool_names").unwrap_or(&entry["allowed_tools"]));
                asked.out_of_reach.extend(out_of_reach::hosted(&entry["server_label"], allowed.iter().map(text)));
            }
            "computer" | "computer_use_preview" => asked.out_of_reach.push(out_of_reach::toolset("computer")),
            _ => {}
        }
    }
}

/// Writes each call in the kind of its tool, after the provider's search for those that are deferred.
pub fn fit(reply: &mut Value, request: &Value) {
    if list(&reply["output"]).iter().all(|item| item["name"].is_null()) {
        return;
    }
    let (offers, mut unloaded) = (offers(request), BTreeMap::new());
    for item in items_mut(reply, "output") {
        if let Some(offer) = offers.iter().find(|offer| item["name"] == offer.tool.name) {
            offer.fit(item);
            unloaded.extend(offer.is_unloaded.then_some((&offer.tool.name, offer)));
        }
    }
    if !unloaded.is_empty() && has_hosted_search(request) {
        let search = hosted_search(text(&reply["id"]), &Vec::from_iter(unloaded.into_values()));
        reply["output"] = [&search, list(&reply["output"])].concat().into();
    }
}

/// The two items by which the provider says that it looked for these tools and found them.
fn hosted_search(reply_id: &str, wanted: &[&Offer]) -> [Value; 2] {
    let path = |offer: &&Offer| offer.namespace.map_or(offer.definition["name"].clone(), Value::from);
    let entry = |offer: &&Offer| match offer.namespace {
        Some(name) => json!({"type": "namespace", "name": name, "description": "", "tools": [offer.definition]}),
        None => offer.definition.clone(),
    };
    let (paths, tools): (Value, Value) = (wanted.iter().map(path).collect(), wanted.iter().map(entry).collect());
    let call_id = format!("search_{reply_id}");
    [
        json!({"type": "tool_search_call", "id": format!("tsc_{reply_id}"), "call_id": call_id,
            "execution": "server", "status": "completed", "arguments": {"paths": paths}}),
        json!({"type": "tool_search_output", "id": format!("tso_{reply_id}"), "call_id": call_id,
            "execution": "server", "status": "completed", "tools": tools}),
    ]
}
