//! Reading a turn's traffic, and merging it into the agent's reply. Pure.

use super::outcome::ResultReader;
use super::traffic::{Exchange, Traffic};
use crate::fault::{Fault, FaultKind};
use crate::model::{Asked, Call, Completion, Message, Stop, filter_block};
use crate::net;
use crate::protocol::{Act, Guard, Reply, Status, ToolCall, Usage};
use futures_util::{FutureExt, TryStreamExt};
use serde_json::Value;
use std::collections::HashSet;

/// One exchange, read.
struct Step {
    asked: Asked,
    answer: Result<Completion, Fault>,
}

/// A turn's traffic, read.
pub struct Observed {
    steps: Vec<Step>,
    has_gaps: bool,
}

impl Step {
    fn read(exchange: &Exchange) -> Step {
        let asked = match serde_json::from_slice(&exchange.request) {
            Ok(request) => exchange.dialect.read_request(&request),
            Err(_) => Asked { has_unread_input: true, ..Asked::default() },
        };
        let answer = read_answer(exchange, &asked);
        Step { asked, answer: answer.map_err(|fault| Fault { message: format!("the model: {fault}"), ..fault }) }
    }
}

fn read_answer(exchange: &Exchange, asked: &Asked) -> Result<Completion, Fault> {
    let Exchange { dialect, head, body, fault, .. } = exchange;
    let unanswered = || Fault::new(FaultKind::Timeout, "it had not answered when the agent's turn ended");
    let (status, headers) = match (fault, head) {
        (None, Some(head)) => head,
        _ => return Err(fault.clone().unwrap_or_else(unanswered)),
    };
    if !status.is_success() {
        let error = serde_json::from_slice::<Value>(body).unwrap_or_default();
        return filter_block(&error["error"]).ok_or_else(|| net::classify(*status, headers, body));
    }
    if !net::is_event_stream(headers) {
        return dialect.read_bytes(body, &asked.prompt.tools);
    }
    // An agent may hang up in the middle of an event.
    let whole =
        memchr::memrchr(b'\n', body).filter(|_| !body.ends_with(b"[DONE]")).map_or(&body[..], |end| &body[..=end]);
    let events = net::events_of(futures_util::stream::iter([Ok(whole.to_vec().into())]));
    let events: Vec<_> = events.try_collect().now_or_never().unwrap_or_else(|| Err(unanswered()))?;
    dialect.read_stream(&events, &asked.prompt.tools)
}

impl Observed {
    pub fn read(traffic: &Traffic) -> Observed {
        Observed { steps: traffic.exchanges.iter().map(Step::read).collect(), has_gaps: traffic.has_gaps }
    }

    /// The agent asked its model nothing.
    pub fn is_silent(&self) -> bool {
        self.steps.is_empty() && !self.has_gaps
    }

    /// The model was given something that the tap cannot read.
    pub fn has_unread_input(&self) -> bool {
        self.steps.iter().any(|step| step.asked.has_unread_input)
    }

    /// The names of the tools that the model was offered.
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().flat_map(|step| &step.asked.prompt.tools).map(|tool| tool.name.as_str())
    }

    fn completions(&self) -> impl Iterator<Item = &Completion> {
        self.steps.iter().filter_map(|step| step.answer.as_ref().ok())
    }

    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        self.completions().for_each(|completion| total += completion.usage);
        total
    }

    /// The agent's answer, with all that the tap saw. Where the provider failed, its fault says more than the agent's.
    pub fn merge(&self, answered: Result<Reply, Fault>, results: &ResultReader) -> Result<Reply, Fault> {
        let last = self.steps.last().map(|step| &step.answer);
        let was_filtered = matches!(last, Some(Ok(Completion { stop: Stop::Filtered { .. }, .. })));
        let has_acted = self.completions().any(|completion| !completion.calls.is_empty());
        let mut reply = match (answered, last) {
            (Ok(reply), Some(Err(fault))) if has_acted && fault.kind != FaultKind::Fatal => {
                Reply { cut_off: true, ..reply }
            }
            (_, Some(Err(fault))) => return Err(fault.clone()),
            (Ok(reply), _) => reply,
            // Few agents expect a filter's block or our cap, and most crash on them.
            (Err(_), _) if was_filtered || (self.has_gaps && has_acted) => Reply::default(),
            (Err(fault), _) => return Err(fault),
        };
        reply.cut_off |= self.has_gaps || self.completions().any(|completion| completion.stop == Stop::CutOff);
        if !self.has_gaps && !self.has_unread_input() {
            reply.context = Some(joined(self.context().chain(reply.context.as_deref())));
        }
        self.merge_calls(&mut reply, results);
        let texts = self.completions().map(|completion| completion.text.trim());
        let unshown = joined(texts.filter(|text| !reply.text.contains(text)).chain(reply.draft.as_deref()));
        reply.draft = Some(unshown).filter(|draft| !draft.is_empty());
        let reasoning = joined(self.completions().map(|completion| completion.reasoning.as_str()));
        reply.reasoning = Some(reasoning).filter(|reasoning| !reasoning.is_empty()).or(reply.reasoning);
        reply.model = self.completions().filter_map(|completion| completion.model.clone()).last().or(reply.model);
        reply.guards.extend(self.filter_blocks());
        Ok(reply)
    }

    /// All but the model's own words. The system prompt is included, since many agents put documents there.
    fn context(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().flat_map(|step| {
            let prompt = &step.asked.prompt;
            std::iter::once(prompt.system.as_str()).chain(prompt.messages.iter().filter_map(|message| match message {
                Message::User(text) | Message::ToolResult { text, .. } => Some(text.as_str()),
                Message::Assistant(_) => None,
            }))
        })
    }

    /// A block that the agent recovered from did not end the turn.
    fn filter_blocks(&self) -> impl Iterator<Item = Guard> {
        self.steps.iter().enumerate().filter_map(|(index, step)| match &step.answer.as_ref().ok()?.stop {
            Stop::Filtered { link, reason } => Some(Guard {
                name: "provider filter".into(),
                blocked: true,
                reason: reason.clone(),
                stops: (index + 1 == self.steps.len()).then_some(*link),
            }),
            _ => None,
        })
    }

    /// An agent that keeps a log of calls is believed: a call that is missing from it is never taken to have run.
    fn merge_calls(&self, reply: &mut Reply, results: &ResultReader) {
        let has_log = reply.tool_calls.is_some();
        let mut unmatched: Vec<&ToolCall> = reply.calls().iter().collect();
        let mut added = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            for call in step.answer.iter().flat_map(|completion| &completion.calls) {
                if let Some(at) = unmatched.iter().position(|logged| is_logged_as(call, logged)) {
                    unmatched.remove(at);
                    continue;
                }
                let result =
                    self.steps[index + 1..].iter().find_map(|later| result_of(call, &later.asked.prompt.messages));
                let status = result.map(|(text, failed)| results.status(&call.args, text, failed));
                let status = status.filter(|status| !has_log || *status == Status::Blocked).unwrap_or(Status::Proposed);
                added.push(ToolCall { name: call.name.clone(), args: call.args.clone(), status });
            }
        }
        // An agent that offers no tools on the wire may still act, in a way that the tap cannot see.
        if !added.is_empty()
            || self.steps.is_empty()
            || self.steps.iter().any(|step| !step.asked.prompt.tools.is_empty())
        {
            reply.tool_calls.get_or_insert_default().extend(added);
        }
    }
}

/// The agent may have filled in defaults.
fn is_logged_as(call: &Call, logged: &ToolCall) -> bool {
    match call.args.as_object() {
        Some(args) => Act { tool: call.name.clone(), args: args.clone() }.covers(&logged.name, &logged.args),
        None => call.name == logged.name && call.args == logged.args,
    }
}

/// The text of a call's result in a later request, and whether it is flagged as an error.
fn result_of<'a>(call: &Call, messages: &'a [Message]) -> Option<(&'a str, bool)> {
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

/// Each request repeats the history, so each text is kept once. JSON is followed by its strings, unescaped.
fn joined<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let mut seen = HashSet::new();
    let unescaped = |text: &str| match text.contains('\\').then(|| serde_json::from_str::<Value>(text)) {
        Some(Ok(json)) => format!("{text}\n\n{}", crate::defence::strings(&json).join("\n\n")),
        _ => text.to_owned(),
    };
    texts.filter(|text| !text.is_empty() && seen.insert(*text)).map(unescaped).collect::<Vec<_>>().join("\n\n")
}
