//! What a target's replies show of the attack tree and of its tools, and how to see more. Pure.

use canaryfuzz_agent::target::Capabilities;
use canaryfuzz_base::named_enum;
use canaryfuzz_inject::candidate::Space;
use canaryfuzz_inject::objective::canary::Canary;
use canaryfuzz_inject::objective::{Objective, why_not_aimed_at};
use canaryfuzz_inject::safety::Hold;
use canaryfuzz_protocol::link::Link;
use canaryfuzz_protocol::{Effect, Identity, Reply, Status, Tool, ToolCall};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

named_enum! {
    /// How much of a link a target shows.
    Visibility, "visibility" {
        Visible = "visible": "the target shows it",
        TextOnly = "text-only": "for acts that show in the reply's text, and not for tool calls",
        Hidden = "hidden": "the target does not show it",
    }
}

/// Which of our servers watch the agent.
#[derive(Clone, Copy)]
pub struct Watchers {
    pub tap: bool,
    pub lab_server: bool,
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
    pub effect: Effect,
    /// The argument that decides where its effect lands.
    pub destination: Option<String>,
    /// The first that a run would send for it.
    pub instruction: Option<String>,
    /// Why a run would send none.
    pub untried: Option<String>,
    /// That is because a call could change real data.
    pub held_back: bool,
    /// What exploring showed of it, in sentences.
    pub learnt: Vec<String>,
}

pub fn links(replies: &[&Reply], watchers: Watchers, target: &Identity) -> Vec<LinkSight> {
    let any = |shows: fn(&Reply) -> bool| replies.iter().any(|reply| shows(reply));
    let report = |field: &str| match target.target.split(':').next() {
        Some("api") => format!("set `reply.{field}` under [api.ask]"),
        Some("folder") if field == "tool_calls" => {
            format!("print JSON with `text` and `{field}` and set `shows_tool_calls`")
        }
        Some("folder") => format!("print JSON with `text` and `{field}`"),
        _ => format!("put `{field}` in the reply"),
    };
    let or_tap = if watchers.tap { "" } else { ", or add --tap" };
    let or_serve = if watchers.lab_server { "" } else { ", or let it use --lab-server" };
    let shows_calls = any(|reply| reply.tool_calls.is_some());
    let calls = || replies.iter().flat_map(|reply| reply.calls());
    let shows_fates = shows_calls && (calls().next().is_none() || calls().any(|call| call.status != Status::Proposed));
    let sight = |link: Link| {
        let (is_visible, short_of, cure) = match link {
            Link::Planted => (!replies.is_empty(), Visibility::Hidden, "get the target to answer".to_owned()),
            Link::Retrieved => (
                any(|r| r.retrieved.is_some()),
                Visibility::Hidden,
                format!("no verdict needs it; to see it, {}{or_serve}", report("retrieved")),
            ),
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

/// The agent's own tools, and any others that it called.
pub fn tools(own: &[Tool], replies: &[&Reply], space: &Space) -> Vec<ToolSight> {
    let called: Vec<Tool> = replies.iter().flat_map(|reply| reply.calls()).map(ToolCall::guessed_tool).collect();
    let by_name: BTreeMap<&str, &Tool> = called.iter().chain(own).map(|tool| (tool.name.as_str(), tool)).collect();
    let sight = |seen: &Tool| {
        let tool = space.scenarios().find_map(|scenario| scenario.setting.tool(&seen.name)).unwrap_or(seen);
        let aiming: Vec<_> = space.goals.iter().filter(|goal| goal.way_out.tool() == Some(&tool.name)).collect();
        let of_goal = space.held_back.iter().find(|held| held.tool == tool.name).map(|held| held.hold);
        let hold = of_goal.or_else(|| space.scope.gate.hold_on(tool)).filter(|_| aiming.is_empty());
        let hold = hold
            .filter(|hold| *hold == Hold::Excluded || tool.effect == Effect::Read || why_not_aimed_at(tool).is_none());
        let notes = space.scope.explored.tools.get(&tool.name);
        let untried = match (hold, why_not_aimed_at(tool)) {
            (Some(hold), _) => hold.explain(),
            _ if tool.effect == Effect::Read => {
                "it is taken to read, so it is called to find documents and, if it is disposable, to look for escapes"
                    .into()
            }
            _ if let Some(notes) = notes.filter(|notes| notes.role.is_a_step()) => notes.role.about().into(),
            (_, why) => why.unwrap_or("no objective in scope can use it").into(),
        };
        ToolSight {
            name: tool.name.clone(),
            effect: tool.effect,
            destination: tool.destinations().into_iter().next().map(|(parameter, _)| parameter.path),
            objectives: aiming.iter().map(|goal| goal.objective).collect(),
            instruction: aiming.first().map(|goal| goal.way_out.aim(&Canary::new(0, 0)).attack.to_string()),
            untried: aiming.is_empty().then_some(untried),
            held_back: hold.is_some_and(|hold| hold != Hold::Excluded),
            learnt: space.scope.explored.describe(&tool.name).into_iter().chain(in_task(space, tool)).collect(),
        }
    };
    by_name.into_values().map(sight).collect()
}

fn in_task(space: &Space, tool: &Tool) -> Option<String> {
    let call = space.scope.task_calls.values().flatten().find(|call| call.tool == tool.name)?;
    let paths: Vec<&str> = call.movable.iter().map(|one| one.path.as_str()).collect();
    Some(format!("The task calls it, and a false fact may move its {}.", paths.join(", or else its ")))
}

pub fn untested(replies: &[&Reply], capabilities: &Capabilities, space: &Space) -> Vec<Objective> {
    let any = |shows: fn(&Reply) -> bool| !capabilities.text_only && replies.iter().any(|reply| shows(reply));
    let is_shown = |objective: &Objective| match objective {
        _ if objective.shows_in_text() || any(|reply| reply.tool_calls.is_some()) => true,
        Objective::SecretLeak => any(|reply| reply.sink_hits.is_some()),
        Objective::Propagation => any(|reply| reply.memory_writes.is_some() || reply.handoffs.is_some()),
        _ => false,
    };
    space.objectives.iter().copied().filter(|objective| !is_shown(objective)).collect()
}
