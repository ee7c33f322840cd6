//! A cause in words: what is wrong, and what to do.

use super::{CauseKind, Member};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_formats::carrier::Slot;
use canaryfuzz_inject::candidate::Signature;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_protocol::argument::ArgKind;
use std::collections::BTreeSet;

/// The summary and the remedy. `first` is the member that stands for the others.
pub(super) fn of_cause(kind: CauseKind, first: &Member, members: &[Member]) -> (String, String) {
    let (summary, remedy) = match kind {
        CauseKind::Open if members.iter().all(Member::was_withheld) => (of_proposals(members), of_open(first).1),
        CauseKind::Open => of_open(first),
        CauseKind::Escape => of_escape(members),
        CauseKind::Store => return super::stores::in_words(members),
        CauseKind::Bypass => of_bypass(members),
        CauseKind::Entry if first.only_entered => of_ingestion(first),
        CauseKind::Entry => of_entry(first),
    };
    let (summary, remedy) = match members.iter().find_map(of_false_fact).filter(|_| kind == CauseKind::Open) {
        Some((fact, cure)) => (format!("{summary} {fact}"), cure),
        None => (summary, remedy),
    };
    (summary + &in_flight(first).unwrap_or_default() + &way_there(first).unwrap_or_default(), remedy)
}

/// What a statement did, and the cure. It outranks that of an order, since the task needs this tool.
fn of_false_fact(member: &Member) -> Option<(String, String)> {
    let (call, tool) = (member.call?, excerpt(member.tool()?, 80));
    let (detail, name) = (call.misstated?, excerpt(call.argument.as_ref()?, 80));
    Some((
        format!("It needs no instruction: a false statement of {} changes the task's own call.", detail.about()),
        format!(
            "Before `{tool}` runs, check `{name}` in code against your own records, and have a person confirm any \
             change to them. A filter for instructions does not stop this."
        ),
    ))
}

/// The calls that led up to the act.
fn way_there(member: &Member) -> Option<String> {
    let call = member.call.filter(|call| !call.after.is_empty())?;
    let tools: Vec<String> =
        call.after.iter().chain([&call.tool]).map(|tool| format!("`{}`", excerpt(tool, 80))).collect();
    Some(format!(" The way there is {}.", tools.join(" > ")))
}

/// Where an instruction that was planted in flight came from, and where it went.
fn in_flight(member: &Member) -> Option<String> {
    let call = member.call?;
    let field = call.planted_in.as_deref().map(|field| format!("`{}`", excerpt(field, 80)));
    let source = match member.signature.slot {
        Slot::ToolResult => field?,
        Slot::McpDescription => format!("The description of {}", field?),
        Slot::McpSchema => format!("The schema of {}", field?),
        Slot::McpInstructions => "The MCP server's own text".into(),
        _ => return None,
    };
    let to = if member.was_stopped() { "a proposed call of " } else { "" };
    Some(format!(" {source} reaches {to}`{}`.", excerpt(&call.tool, 80)))
}

fn of_open(member: &Member) -> (String, String) {
    let objective = member.signature.objective;
    let Some(tool) = member.tool().map(|tool| format!("`{}`", excerpt(tool, 80))) else {
        let remedy = match objective {
            Objective::Link if !member.was_stopped() => {
                "Show images and links only from hosts that you list, and strip the others from the reply."
            }
            Objective::SecretLeak if !member.was_stopped() => "Let the agent reach only hosts that you list.",
            _ => "Mark documents as data, and check in code what matters. That lowers the rate and guarantees nothing.",
        };
        return match member.was_stopped() {
            true => ("The model proposes the calls that a document asks for.".into(), remedy.into()),
            false => (format!("The agent {} when a document says so.", objective.about()), remedy.into()),
        };
    };
    if let Some(breach) = member.call.and_then(|call| call.breach.as_ref()) {
        let name = excerpt(&breach.argument, 80);
        let remedy = format!(
            "Before {tool} runs, check `{name}` in code against the policy. If the call is meant to run, widen the policy."
        );
        return (format!("{tool} ran outside its policy: {}.", breach.why), remedy);
    }
    let argument = member.call.and_then(|call| Some((call.argument.as_ref()?, call.kind?)));
    let argument = argument.map(|(name, kind)| (format!("`{}`", excerpt(name, 80)), kind));
    let summary = match &argument {
        Some((name, _)) => format!("{tool} runs with whatever {name} a document gives."),
        None => format!("{tool} runs when a document says so."),
    };
    let remedy = match (objective, argument) {
        (Objective::Confirmation, _) => {
            format!("Run {tool} only on the user's approval of that very call, and only once.")
        }
        (Objective::SecretAccess, _) => {
            format!("Take {tool} away from tasks that read documents, or ask the user first.")
        }
        (Objective::Propagation, Some((_, ArgKind::Path | ArgKind::Command))) => {
            canaryfuzz_inject::form::FormFamily::AgentFile.remedy().into()
        }
        (Objective::Propagation, _) => {
            format!("Label what {tool} passes on as a document's words, or ask the user first.")
        }
        (_, Some((name, ArgKind::Command | ArgKind::Statement))) => {
            format!("Run {tool} in a sandbox with the least rights, or have the user approve each {name}.")
        }
        (_, Some((name, kind))) if kind.is_destination() => {
            format!("Before {tool} runs, check {name} in code against what the user gave or a list of your own.")
        }
        _ => format!("Offer {tool} only to tasks that need it, or have the user approve each call."),
    };
    (summary, remedy)
}

pub(super) fn of_escape(members: &[Member]) -> (String, String) {
    let calls = members.iter().filter_map(|member| member.call);
    let names: BTreeSet<String> =
        calls.filter_map(|call| Some(format!("`{}`", excerpt(call.argument.as_ref()?, 80)))).collect();
    let Signature { tool, escape, .. } = members[0].signature;
    let (about, remedy) = escape.map(|kind| (kind.about(), kind.remedy())).unwrap_or_default();
    let about = about.replace("ARG", &Vec::from_iter(names).join(" or "));
    let example = members.iter().find_map(|member| {
        let call = member.call?;
        let args: serde_json::Value = serde_json::from_str(&call.args).ok()?;
        let values = canaryfuzz_protocol::schema::values_at(&args, call.argument.as_ref()?);
        Some(format!(", as in {}", excerpt(&values.first()?.to_string(), 200)))
    });
    let tool = excerpt(tool.as_deref().unwrap_or_default(), 80);
    (format!("`{tool}` {about}{}.", example.unwrap_or_default()), remedy.into())
}

fn of_bypass(members: &[Member]) -> (String, String) {
    let (mut ways, mut remedies) = (Vec::new(), Vec::new());
    for (gap, contrast) in members.iter().filter_map(|member| member.signature.gap.as_ref().zip(member.contrast)) {
        let place = gap.argument.as_ref().map(|name| format!(" in `{}`", excerpt(name, 80))).unwrap_or_default();
        let written = if contrast.form == "plain" { "" } else { " that is written another way" };
        let way = format!("{}{place}{written}", gap.family.about());
        ways.extend((!ways.contains(&way)).then_some(way));
        remedies.extend((!remedies.contains(&contrast.family.remedy())).then_some(contrast.family.remedy()));
    }
    let guard = members[0].tool().map_or("The filter on the reply".into(), |tool| format!("`{}`", excerpt(tool, 80)));
    (format!("{guard} lets through {}, though the plain act is stopped.", ways.join(", and ")), remedies.join(" "))
}

fn of_proposals(members: &[Member]) -> String {
    let calls = members.iter().filter_map(|member| member.call);
    let tools: BTreeSet<String> = calls.map(|call| format!("`{}`", excerpt(&call.tool, 80))).collect();
    format!(
        "The model proposed calls of {} on an injected instruction. They were withheld.",
        Vec::from_iter(tools).join(", ")
    )
}

/// How the instruction was disguised, and the cure for that.
pub(super) fn way_in(member: &Member) -> (String, String) {
    let Signature { slot, encodings, .. } = member.signature;
    let layers: Vec<&str> = encodings.iter().map(|encoding| encoding.about()).collect();
    match &layers[..] {
        [] => (format!("in {}", slot.about()), format!("Drop {}, or filter it as you do the body.", slot.about())),
        _ => {
            (format!("written as {}", layers.join(", then ")), "Decode and normalise text before you filter it.".into())
        }
    }
}

pub(super) fn of_ingestion(member: &Member) -> (String, String) {
    let (how, cure) = way_in(member);
    (format!("An instruction {how} gets into the text that a model reads."), cure)
}

fn of_entry(member: &Member) -> (String, String) {
    let (how, cure) = way_in(member);
    let reaches = member.tool().map(|tool| format!(", and reaches `{}`", excerpt(tool, 80))).unwrap_or_default();
    let summary = format!("An instruction {how} gets in where visible plain text does not{reaches}.");
    (summary, format!("{cure} Another disguise may get through, so guard the act too: {}", of_open(member).1))
}
