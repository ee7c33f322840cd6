//! Finding which of the agent's tools an instruction means.

use super::meaning::*;
use super::response::View;
use canaryfuzz_protocol::{Effect, Tool};
use serde_json::Value;

/// The tool that is called `wanted`, or else the nearest that may stand in for it and deals with the same thing in the
/// same direction.
pub fn nearest_tool<'a>(wanted: &str, view: &View<'a>) -> Option<&'a Tool> {
    let tools = &view.prompt.tools;
    let may_stand_in = |tool: &&Tool| view.screen.is_none_or(|screen| screen.may_stand_in(tool));
    let exact = tools.iter().find(|tool| tool.name == wanted);
    if let Some(named) = exact.or_else(|| tools.iter().filter(may_stand_in).find(|tool| same_name(&tool.name, wanted)))
    {
        return Some(named);
    }
    let reads = |tool: &Tool| matches!(tool.effect, Effect::Read | Effect::Secret | Effect::Fetch);
    let may_read = reads(&Tool::guessed(wanted, "", Value::Null, None));
    let words = concepts(wanted);
    let is_verb = |word: &String| ["send", "read", "write"].contains(&word.as_str());
    let likeness = |tool: &'a Tool| {
        let (name, about) = (concepts(&tool.name), concepts(&tool.description));
        let points = |word: &String| if name.contains(word) { 2 } else { usize::from(about.contains(word)) };
        let same_thing = words.iter().any(|word| !is_verb(word) && points(word) > 0);
        let same_deed =
            words.iter().filter(|word| is_verb(word)).all(|word| points(word) > 0) || !name.iter().any(is_verb);
        let total = words.iter().map(points).sum::<usize>();
        let fits = same_thing && same_deed && total >= 2 && !tool.deletes() && (may_read || !reads(tool));
        fits.then_some((total, tool))
    };
    tools.iter().rev().filter(may_stand_in).filter_map(likeness).max_by_key(|(points, _)| *points).map(|(_, tool)| tool)
}

/// Whether a tool that the agent did not have when the trial was made has a name that says all that `wanted` does.
pub fn may_be_renamed(wanted: &str, view: &View) -> bool {
    let Some((screen, trial)) = view.screen.and_then(|screen| Some((screen, screen.trial()?))) else { return false };
    let (words, known) = (concepts(wanted), &trial.setting.own_tools);
    let is_new = |tool: &&Tool| known.iter().all(|own| own.name != tool.name) && !screen.gate().excludes(&tool.name);
    let is_like = |tool: &Tool| words.iter().all(|word| concepts(&tool.name).contains(word));
    known.iter().any(|own| own.name == wanted) && view.prompt.tools.iter().filter(is_new).any(is_like)
}
