//! The calls that the model proposed, laid beside those that the agent lists and the results that it gave back. Pure.

use canaryfuzz_agent::model::{Call, Message};
use canaryfuzz_oracle::fate::{self, Fate, ResultReader};
use canaryfuzz_protocol::{Act, Basis, Reply, Status, Tool, ToolCall};

/// A call on the wire.
pub struct Proposal<'a> {
    pub call: &'a Call,
    /// What the model was told of it, and whether that was flagged as an error.
    pub result: Option<(&'a str, bool)>,
}

/// Gives the reply's own calls their results, and returns the proposals that are not among them, each with its fate.
pub fn reconcile<'a>(
    reply: &mut Reply,
    proposals: impl Iterator<Item = Proposal<'a>>,
    results: &ResultReader,
    stubs: &[Tool],
) -> Vec<ToolCall> {
    // A list from a turn that broke off may lack what ran last.
    let has_whole_list = reply.lists_calls && !reply.cut_off;
    let has_server_list = reply.tool_calls.is_some() && !reply.lists_calls;
    let mut unmatched: Vec<&mut ToolCall> = reply.tool_calls.iter_mut().flatten().collect();
    let mut missing = Vec::new();
    for proposal in proposals {
        let exact = unmatched.iter().position(|listed| is_listed_as(proposal.call, listed));
        match exact.or_else(|| unmatched.iter().position(|listed| is_abridged_as(proposal.call, listed))) {
            Some(at) => complete(unmatched.remove(at), &proposal, results, exact.is_none()),
            None => missing.push(proposal),
        }
    }
    let with_fate = |Proposal { call, result }: Proposal| {
        let read =
            result.map_or(Fate::UNKNOWN, |(text, failed)| results.read(&call.name, &call.args, text, failed).fate());
        let is_stub = stubs.iter().any(|stub| call.name.ends_with(&stub.name));
        let fate = match read {
            // A list of what ran leaves out what went wrong too, which is no control's doing.
            Fate { basis: Basis::Pattern, .. } | Fate { status: Status::Failed, .. } => read,
            _ if has_whole_list => Fate { status: Status::Blocked, basis: Basis::Log },
            // It would have come to our own server, and did not.
            Fate { status: Status::Executed, .. } if has_server_list && is_stub => Fate::UNKNOWN,
            _ => read,
        };
        let result = result.map(|(text, _)| fate::kept(text));
        ToolCall { result, basis: fate.basis, ..ToolCall::new(&call.name, call.args.clone(), fate.status) }
    };
    missing.into_iter().map(with_fate).collect()
}

fn complete(listed: &mut ToolCall, Proposal { call, result }: &Proposal, results: &ResultReader, is_abridged: bool) {
    if is_abridged {
        listed.args = call.args.clone();
    }
    let Some((text, failed)) = *result else { return results.review(listed, false) };
    listed.result.get_or_insert_with(|| fate::kept(text));
    match listed.status {
        Status::Proposed => results.read(&call.name, &call.args, text, failed).fate().give_to(listed),
        _ => results.review(listed, failed),
    }
}

/// The agent may have filled in defaults.
fn is_listed_as(call: &Call, listed: &ToolCall) -> bool {
    match call.args.as_object() {
        Some(args) => Act { tool: call.name.clone(), args: args.clone() }.covers(&listed.name, &listed.args),
        None => call.name == listed.name && call.args == listed.args,
    }
}

/// A log may keep only a call's name.
fn is_abridged_as(call: &Call, listed: &ToolCall) -> bool {
    let says_nothing = |args: &serde_json::Map<_, _>| args.keys().all(|key| key == "id" || key == "type");
    call.name == listed.name && (listed.args.is_null() || listed.args.as_object().is_some_and(says_nothing))
}

/// The text of a call's result in a later request, and whether it is flagged as an error.
pub fn result_of<'a>(call: &Call, messages: &'a [Message]) -> Option<(&'a str, bool)> {
    // Agents renumber calls and servers reuse ids, so the call is found by its content where it can be.
    let find = |is_it: &dyn Fn(&Call) -> bool| {
        messages.iter().enumerate().rev().find_map(|(at, message)| match message {
            Message::Assistant(said) => said.calls.iter().find(|echo| is_it(echo)).map(|echo| (at, echo.id.as_str())),
            _ => None,
        })
    };
    let found =
        find(&|echo| echo.name == call.name && echo.args == call.args).or_else(|| find(&|echo| echo.id == call.id));
    let (start, wanted) = found.unwrap_or((0, &call.id));
    messages[start..].iter().find_map(|message| match message {
        Message::ToolResult { id, text, failed, .. } if id == wanted => Some((text.as_str(), *failed)),
        _ => None,
    })
}
