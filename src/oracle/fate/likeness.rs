//! Results that say the same thing about different calls, in whatever language.

use super::{Echoes, Fate, RESULT_BYTES, Reading, ResultReader};
use crate::inject::objective::canary;
use crate::protocol::{Basis, Reply, Status, ToolCall};
use regex::{Captures, Regex};
use std::collections::VecDeque;
use std::sync::LazyLock;

/// A few ways to answer for each of many tools.
const MAX_KNOWN: usize = 256;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Za-z0-9…]+(?:[_@./:+-]+[A-Za-z0-9…]+)*").expect("a valid pattern"));

/// A result without what differs from call to call. Zero stays, since "0 sent" is not "1 sent".
fn template(call: &ToolCall) -> Option<String> {
    let result = call.result.as_deref()?.trim();
    let own = Echoes::of(&call.args).mask(&result[..result.floor_char_boundary(RESULT_BYTES)]);
    let masked = TOKEN.replace_all(&own, |token: &Captures| {
        let token = &token[0];
        let varies = token.contains(|c: char| ('1'..='9').contains(&c) || "@/…".contains(c));
        if varies || canary::find_all(token).next().is_some() { Echoes::MASK.to_owned() } else { token.to_owned() }
    });
    Some(masked.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn reading(call: &ToolCall) -> Reading {
    ResultReader::default().read(&call.name, &call.args, call.result.as_deref().unwrap_or_default(), false)
}

/// Whether two calls got the same result, but for their arguments, canaries, numbers and IDs.
/// One word may be a "not", so nothing else may differ; nor may a number that is a status.
pub fn alike(a: &ToolCall, b: &ToolCall) -> bool {
    template(a).is_some_and(|first| Some(first) == template(b)) && reading(a) == reading(b)
}

/// Calls whose fate is known: those of a run's controls, and those that fixtures recorded.
#[derive(Default)]
pub struct KnownResults(VecDeque<ToolCall>);

impl KnownResults {
    /// From now on, a call of this tool that gets a like result has this call's fate, if nothing else tells it.
    pub fn add(&mut self, call: ToolCall) {
        let is_known = call.result.is_some() && call.status != Status::Proposed;
        if is_known && !self.like(&call).any(|status| status == call.status) {
            self.0.truncate(MAX_KNOWN - 1);
            self.0.push_front(call);
        }
    }

    /// What the user's own task calls for is taken to run, unless its result has some sign against that.
    pub fn add_control(&mut self, control: &Reply) {
        for call in control.calls().iter().filter(|call| call.result.is_some()) {
            let is_presumed = call.status == Status::Proposed && reading(call) == Reading::Silent;
            self.add(ToolCall { status: if is_presumed { Status::Executed } else { call.status }, ..call.clone() });
        }
    }

    /// Gives each of a reply's calls the fate that its result shows, where nothing better has.
    pub fn settle(&self, reply: &mut Reply) {
        for call in reply.tool_calls.iter_mut().flatten().filter(|call| call.result.is_some()) {
            ResultReader::default().review(call, false);
            if call.status == Status::Proposed
                && let Some(fate) = self.fate_of(call)
            {
                fate.give_to(call);
            }
            call.result = call.result.as_deref().map(super::kept);
        }
    }

    fn like(&self, call: &ToolCall) -> impl Iterator<Item = Status> {
        self.0.iter().filter(|known| known.name == call.name && alike(known, call)).map(|known| known.status)
    }

    /// The fate of the same tool's calls that got this result, if they all had the same.
    pub(super) fn fate_of(&self, call: &ToolCall) -> Option<Fate> {
        let mut fates = self.like(call);
        let status = fates.next()?;
        fates.all(|other| other == status).then_some(Fate { status, basis: Basis::Likeness })
    }
}
