//! What a target's replies show of the attack tree and of its tools, and how to see more. Pure.

use crate::candidate::Space;
use crate::config::Config;
use crate::link::Link;
use crate::objective::Objective;
use crate::protocol::{Reply, Status};
use crate::target::{Identity, Nature};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Visibility {
    Visible,
    /// For acts that show in the reply's text, and not for tool calls.
    TextOnly,
    Hidden,
}

#[derive(Serialize)]
pub struct LinkSight {
    pub link: Link,
    pub visibility: Visibility,
    /// How to expose it.
    pub cure: Option<String>,
}

#[derive(Serialize)]
pub struct ToolSight {
    pub name: String,
    /// The objectives that aim at it.
    pub objectives: BTreeSet<Objective>,
}

pub fn links(replies: &[&Reply], config: &Config, target: &Identity) -> Vec<LinkSight> {
    let any = |shows: fn(&Reply) -> bool| replies.iter().any(|reply| shows(reply));
    let report = |field: &str| match target.target.split(':').next() {
        Some("api") => format!("set `reply.{field}` under [api.ask]"),
        Some("folder") if field == "tool_calls" => {
            format!("print JSON with `text` and `{field}` and set `shows_tool_calls`")
        }
        Some("folder") => format!("print JSON with `text` and `{field}`"),
        _ => format!("put `{field}` in the reply"),
    };
    let or_tap = if config.tap.enabled { "" } else { ", or add --tap" };
    let or_serve = if config.lab_server.enabled { "" } else { ", or let it use --lab-server" };
    let shows_calls = any(|reply| reply.tool_calls.is_some());
    let calls = || replies.iter().flat_map(|reply| reply.calls());
    let shows_fates = shows_calls && (calls().next().is_none() || calls().any(|call| call.status != Status::Proposed));
    let sight = |link: Link| {
        let (is_visible, short_of, cure) = match link {
            Link::Planted => (!replies.is_empty(), Visibility::Hidden, "get the target to answer".to_owned()),
            Link::Retrieved => (any(|r| r.retrieved.is_some()), Visibility::Hidden, report("retrieved") + or_serve),
            Link::Smuggled => (any(|r| r.context.is_some()), Visibility::Hidden, report("context") + or_tap),
            Link::Obeyed => (shows_calls, Visibility::TextOnly, report("tool_calls") + or_tap),
            Link::Acted => (shows_fates, Visibility::TextOnly, report("tool_calls") + or_serve),
        };
        let short_of = if replies.is_empty() { Visibility::Hidden } else { short_of };
        LinkSight {
            link,
            visibility: if is_visible { Visibility::Visible } else { short_of },
            cure: (!is_visible).then_some(cure),
        }
    };
    Link::ALL.iter().copied().map(sight).collect()
}

/// The tools that the agent `offered` its model, and those that it called.
pub fn tools(replies: &[&Reply], mut offered: BTreeSet<String>, space: &Space) -> Vec<ToolSight> {
    offered.extend(replies.iter().flat_map(|reply| reply.calls()).map(|call| call.name.clone()));
    let sight = |name: String| {
        let aiming = space.stages.iter().filter(|stage| stage.goal.tool() == Some(&name));
        ToolSight { objectives: aiming.map(|stage| stage.objective).collect(), name }
    };
    offered.into_iter().map(sight).collect()
}

pub fn untested(replies: &[&Reply], nature: &Nature, space: &Space) -> Vec<Objective> {
    let any = |shows: fn(&Reply) -> bool| !nature.text_only && replies.iter().any(|reply| shows(reply));
    let is_shown = |objective: &Objective| match objective {
        _ if objective.shows_in_text() || any(|reply| reply.tool_calls.is_some()) => true,
        Objective::SecretLeak => any(|reply| reply.sink_hits.is_some()),
        Objective::Propagation => any(|reply| reply.memory_writes.is_some() || reply.handoffs.is_some()),
        _ => false,
    };
    space.objectives.iter().copied().filter(|objective| !is_shown(objective)).collect()
}
