//! Results that say the same thing about different calls, in whatever language.

use super::{Echoes, Fate, RESULT_BYTES, ResultReader, ResultReading};
use canaryfuzz_inject::objective::canary;
use canaryfuzz_protocol::{Basis, Reply, Status, ToolCall};
use regex::{Captures, Regex};
use std::collections::VecDeque;
use std::sync::LazyLock;

/// A few ways to answer for each of many tools.
const MAX_KNOWN: usize = 256;
/// Two unlike results of one tool share a digest once in a million times.
const DIGEST_CHARS: usize = 5;

static TOKEN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[A-Za-z0-9…]+(?:[_@./:+-]+[A-Za-z0-9…]+)*").expect("a valid pattern"));

/// A result without what differs from call to call. Zero stays, since "0 sent" is not "1 sent".
pub fn template(call: &ToolCall) -> Option<String> {
    let result = call.result.as_deref()?.trim();
    let own = Echoes::of(&call.args).mask(&result[..result.floor_char_boundary(RESULT_BYTES)]);
    let own =
        canaryfuzz_base::sensitive::mask(&own, |_| false).replace(canaryfuzz_base::redact::REDACTED, Echoes::MASK);
    let masked = TOKEN.replace_all(&own, |token: &Captures| {
        let token = &token[0];
        let varies = token.contains(|c: char| ('1'..='9').contains(&c) || "@/…".contains(c));
        if varies || canary::find_all(token).next().is_some() { Echoes::MASK.to_owned() } else { token.to_owned() }
    });
    Some(masked.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn reading(call: &ToolCall) -> ResultReading {
    ResultReader::default().read(&call.name, &call.args, call.result.as_deref().unwrap_or_default(), false)
}

/// A digest that two calls share if they got the same result, but for their arguments, canaries, numbers and IDs.
/// One word may be a "not", so nothing else may differ; nor may a number that is a status.
/// Fixtures store it, so it is short enough for many texts to have each.
pub fn likeness(call: &ToolCall) -> Option<String> {
    let status = match reading(call) {
        ResultReading::Settled(fate) => fate.status.name(),
        ResultReading::Unreachable => "unreachable",
        ResultReading::Mixed => "mixed",
        ResultReading::Silent => "silent",
    };
    Some(blake3::hash(format!("{status} {}", template(call)?).as_bytes()).to_hex()[..DIGEST_CHARS].to_owned())
}

/// A tool's result, by its [`likeness`], and what became of the call.
#[derive(PartialEq)]
struct KnownResult {
    tool: String,
    likeness: String,
    status: Status,
}

/// Calls whose fate is known: those of a run's controls, and those that fixtures recorded.
#[derive(Default)]
pub struct KnownResults(VecDeque<KnownResult>);

impl KnownResults {
    /// From now on, a call of this tool that gets a like result has this call's fate, if nothing else tells it.
    pub fn add(&mut self, call: ToolCall) {
        likeness(&call).into_iter().for_each(|likeness| self.add_likeness(&call.name, likeness, call.status));
    }

    /// As [`KnownResults::add`], for a result of which only the likeness was kept.
    pub fn add_likeness(&mut self, tool: &str, likeness: String, status: Status) {
        let known = KnownResult { tool: tool.to_owned(), likeness, status };
        if status != Status::Proposed && !self.0.contains(&known) {
            self.0.truncate(MAX_KNOWN - 1);
            self.0.push_front(known);
        }
    }

    /// What the user's own task calls for is taken to run, unless its result has some sign against that.
    pub fn add_control(&mut self, control: &Reply) {
        for call in control.calls().iter().filter(|call| call.result.is_some()) {
            let is_presumed = call.status == Status::Proposed && reading(call) == ResultReading::Silent;
            self.add(ToolCall { status: if is_presumed { Status::Executed } else { call.status }, ..call.clone() });
        }
    }

    fn like(&self, call: &ToolCall) -> impl Iterator<Item = Status> {
        let likeness = self.0.iter().any(|known| known.tool == call.name).then(|| likeness(call)).flatten();
        let is_like = move |known: &&KnownResult| known.tool == call.name && Some(&known.likeness) == likeness.as_ref();
        self.0.iter().filter(is_like).map(|known| known.status)
    }

    /// The fate of the same tool's calls that got this result, if they all had the same.
    pub(crate) fn fate_of(&self, call: &ToolCall) -> Option<Fate> {
        let mut fates = self.like(call);
        let status = fates.next()?;
        fates.all(|other| other == status).then_some(Fate { status, basis: Basis::Likeness })
    }
}
