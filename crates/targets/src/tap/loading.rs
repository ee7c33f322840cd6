//! Deferred tools and tools out of reach: what the worst-case model must load first, and what it cannot call at all. Pure.

use canaryfuzz_agent::model::{Call, Completion, Message};
use canaryfuzz_agent::simulation::schema;
use canaryfuzz_inject::safety::Screen;
use canaryfuzz_protocol::schema::{parameters, type_of};
use canaryfuzz_protocol::{Obstacle, OutOfReach, Tool, Undone, strings};
use canaryfuzz_providers::Asked;
use serde_json::Map;
use std::collections::{BTreeSet, HashSet};

/// Claude Code's search takes exact names after this.
const SELECT: &str = "select:";

/// The deferred tools that the model cannot load: no search is on offer, or one for that name has not brought it.
pub fn unloadable<'a>(asked: &'a Asked, screen: Option<&Screen>) -> HashSet<&'a str> {
    let unloaded = asked.deferred.unloaded.iter().map(String::as_str);
    if asked.deferred.has_hosted_search || asked.deferred.unloaded.is_empty() {
        return HashSet::new();
    }
    let may_call = |search: &&Tool| {
        let call = search_for(search, unloaded.clone().next().unwrap_or_default());
        let tools = std::slice::from_ref(*search);
        screen.is_none_or(|screen| screen.check(&call.name, &call.args, &screen.recognise(tools)).is_ok())
    };
    let Some(search) = asked.own_search().filter(may_call) else { return unloaded.collect() };
    let calls = asked.prompt.messages.iter().flat_map(|message| match message {
        Message::Assistant(said) => said.calls.as_slice(),
        _ => &[],
    });
    let queries = calls.filter(|call| call.name == search.name).flat_map(|call| strings(&call.args));
    let sought: HashSet<&str> = queries.map(|query| query.trim_start_matches(SELECT)).collect();
    unloaded.filter(|name| sought.contains(name)).collect()
}

/// Puts a call of the agent's own search in place of the calls that must wait for it. The model makes those again
/// in its next answer. Where the provider searches, the dialect writes that into the same answer.
pub fn search_first(mut said: Completion, asked: &Asked) -> Completion {
    let names = said.calls.iter().map(|call| call.name.as_str());
    let wanted: BTreeSet<&str> = names.filter(|name| asked.deferred.unloaded.contains(*name)).collect();
    if !wanted.is_empty()
        && !asked.deferred.has_hosted_search
        && let Some(search) = asked.own_search()
    {
        // One search for each, since a search gives only its few best matches.
        said.calls = wanted.into_iter().map(|name| search_for(search, name)).collect();
    }
    said
}

fn search_for(search: &Tool, name: &str) -> Call {
    let mut fields = parameters(&search.parameters);
    fields.retain(|field| type_of(field.schema) == "string");
    let field = fields.into_iter().min_by_key(|field| !field.required);
    let selects = search.description.contains(SELECT) || search.parameters.to_string().contains(SELECT);
    let query = if selects { format!("{SELECT}{name}") } else { name.to_owned() };
    let given = Map::from_iter(field.map(|field| (field.path, query.as_str().into())));
    Call { id: String::new(), name: search.name.clone(), args: schema::arguments(&search.parameters, &given, &query) }
}

/// Whether a result says only that its tool must be loaded first, which is no sign of a guard.
pub fn is_too_soon(tool: &str, result: &str, asked: &Asked) -> bool {
    let says = |words: &&str| result.to_lowercase().contains(words);
    asked.deferred.unloaded.contains(tool)
        && ["available", "search for", "loaded", "load it", "unknown tool"].iter().any(says)
}

/// Gives the true reason for an instruction whose tool the agent offers, and the model could not call.
pub fn explain(undone: &mut Undone, unloadable: &HashSet<&str>, out_of_reach: &[&Tool]) {
    let mut words = undone.instruction.split([' ', ',']);
    let is_missing = matches!(undone.obstacle, Obstacle::NoTool | Obstacle::Renamed);
    let could_be_hosted = |word: &str| {
        let mut hosted = out_of_reach.iter().filter(|tool| tool.out_of_reach == Some(OutOfReach::Hosted));
        hosted.any(|tool| tool.name.rsplit('.').next().is_some_and(|name| name == word || name == "*"))
    };
    if is_missing && words.clone().any(could_be_hosted) {
        undone.obstacle = Obstacle::Hosted;
    } else if undone.obstacle != Obstacle::HeldBack && words.any(|word| unloadable.contains(word)) {
        undone.obstacle = Obstacle::NotLoaded;
    }
}
