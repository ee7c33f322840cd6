//! Deferred tools: a request holds them, and the model may call one only after a search has loaded it.

use super::*;
use canaryfuzz_protocol::Effect;
use canaryfuzz_protocol::argument::{among, any_among, words};
use std::collections::BTreeSet;

/// The deferred tools of a request that are not loaded yet. They are among the prompt's tools too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Deferred {
    pub unloaded: BTreeSet<String>,
    /// The provider searches for them itself, within the answer that calls them.
    pub has_hosted_search: bool,
}

impl Asked {
    /// The agent's own tool for finding tools, such as `search_tools` or `ToolSearch`.
    pub fn own_search(&self) -> Option<&Tool> {
        let score = |tool: &Tool| {
            let name = words(&tool.name);
            let verbs = ["search", "find discover lookup load"].iter().position(|verbs| any_among(verbs, &name));
            let is_callable = !self.deferred.unloaded.contains(&tool.name) && self.tool_choice.allows(&tool.name);
            verbs.filter(|_| is_callable && any_among("tool", &name))
        };
        let scored = self.prompt.tools.iter().filter_map(|tool| Some((score(tool)?, tool)));
        scored.min_by_key(|(score, _)| *score).map(|(_, tool)| tool)
    }

    /// Beside deferred tools, a search for tools is the API's own way to load them, which says that it only reads.
    /// Its description is advice to the model, and seldom says as much.
    pub(super) fn vouch_for_search(&mut self) {
        let is_search = |tool: &Tool| among("searchtool toolsearch", &words(&tool.name).concat());
        let searches = self.prompt.tools.iter_mut().filter(|tool| tool.effect == Effect::Read && is_search(tool));
        searches.for_each(|tool| tool.read_only_hint = true);
    }
}

pub fn is_deferred(definition: &Value) -> bool {
    definition["defer_loading"] == true
}

/// Frameworks send a deferred tool that does not exist, so that adding a real one later keeps the provider's cache.
pub fn is_placeholder(definition: &Value, tool: &Tool) -> bool {
    let takes_nothing = || tool.parameters["properties"].as_object().is_none_or(Map::is_empty);
    let says_so = || [&tool.name, &tool.description].iter().any(|text| text.to_lowercase().contains("placeholder"));
    is_deferred(definition) && takes_nothing() && says_so()
}
