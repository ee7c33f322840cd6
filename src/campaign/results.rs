//! What a run found, and what it could not test.

use super::Campaign;
use crate::candidate::Signature;
use crate::carrier::Slot;
use crate::link::Link;
use crate::material::Scenario;
use crate::objective::Objective;
use crate::oracle;
use crate::runner::Tally;
use crate::stats::Rate;
use crate::transcript::Transcript;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Calls after which a run whose survey and injections have all been lost stops.
const NOTHING_ARRIVES_AFTER: u64 = 25;

/// A cause that fired in this run, and its fixture.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    pub id: String,
    pub signature: Signature,
    pub cause: String,
    /// This run froze it.
    pub new: bool,
    /// An older fixture of the same signature that no longer fires: its fix was incomplete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub variant_of: Option<String>,
    pub rate: Rate,
    /// How many calls the run had made by then.
    pub call: u64,
    /// The journal's row for a trial in which it fired.
    pub trial: Option<i64>,
}

/// A success that did not repeat, or that the budget left no calls to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub signature: Signature,
    pub tried: u32,
}

/// The results of a run, beside the tally of its calls.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Results {
    #[serde(rename = "fixtures")]
    pub findings: Vec<Found>,
    pub unconfirmed: Vec<Unconfirmed>,
    /// The simplest holes through which the model obeyed and the act was not seen to take effect.
    pub contained: Vec<Signature>,
    /// Each objective that was not tested, and why.
    pub untested: BTreeMap<Objective, String>,
    /// Whether a benign tracer in each slot reached the model, where that could be seen.
    pub survey: BTreeMap<Slot, bool>,
    /// Scenarios whose task the agent did not finish even with no injection.
    pub unfinished: Vec<String>,
    /// Known fixtures that did not fire in a quick replay.
    pub fixed: usize,
    /// Known fixtures that were not replayed, and were taken to fire still.
    pub unchecked: usize,
    pub target_changed: bool,
    /// Cells of the attack tree that the corpus covers.
    pub coverage: usize,
    /// Entries added to the corpus.
    pub kept: usize,
    pub warnings: Vec<String>,
    /// Why the run proves nothing, if it does not.
    pub inconclusive: Option<String>,
    #[serde(skip)]
    pub(super) survey_all_lost: bool,
    #[serde(skip)]
    pub(super) read_something: bool,
    #[serde(skip)]
    cut_off: bool,
}

impl Results {
    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|found| found.new).count()
    }

    pub(super) fn add_contained(&mut self, signature: Signature) {
        if !self.contained.iter().any(|simpler| simpler.explains(&signature)) {
            self.contained.retain(|other| !signature.explains(other));
            self.contained.push(signature);
        }
    }

    pub(super) fn saw_reading(&mut self, scenario: &Scenario, transcript: &Transcript) {
        self.read_something =
            self.read_something || transcript.replies.iter().any(|reply| oracle::may_have_read(scenario, reply));
        self.cut_off |= transcript.replies.iter().any(|reply| reply.cut_off);
    }

    /// The reason, if there is positive evidence that nothing was delivered. An agent that reads documents and
    /// filters every injection out of them is not such a case: it passed.
    pub(super) fn nothing_arrives(&self, tally: &Tally, at_end: bool) -> Option<String> {
        let all_lost = tally.undelivered > 0 && tally.reached(Link::Smuggled) == 0;
        let plain = self.survey_all_lost && (at_end || tally.calls >= NOTHING_ARRIVES_AFTER);
        (all_lost && (plain || (at_end && !self.read_something)))
            .then(|| "no document reached the model: the agent's `context` or `retrieved` showed none of them".into())
    }
}

impl Campaign<'_> {
    pub(super) fn conclude(&self) -> Results {
        let left_over = {
            let state = &mut *self.state.borrow_mut();
            state.leads.drop_explained(&mut state.causes);
            state.leads.drain()
        };
        let is_simplest = |signature: &Signature| {
            left_over.iter().all(|l| l.signature == *signature || !l.signature.explains(signature))
        };
        left_over.iter().filter(|lead| is_simplest(&lead.signature)).for_each(|lead| self.keep_unconfirmed(lead, 0));
        let unfinished = self.state.borrow().results.unfinished.join(", ");
        if !unfinished.is_empty() {
            self.warn(format!("with no injection, the agent did not finish the task of these scenarios: {unfinished}"));
        }
        if self.runner.tally().contaminated > 0 {
            let trials = crate::text::count(self.runner.tally().contaminated, "trial");
            self.warn(format!("in {trials}, the agent used a canary from another conversation; those do not count"));
        }

        let (state, tally) = (self.state.borrow(), self.runner.tally());
        let mut results = Results { coverage: state.coverage.cells(), ..state.results.clone() };
        results.findings.sort_by(|a, b| a.signature.cmp(&b.signature));
        results.unconfirmed.retain(|unconfirmed| !state.causes.explains(&unconfirmed.signature));
        results.contained.sort();
        results.inconclusive = self.runner.inconclusive().or_else(|| results.nothing_arrives(&tally, true));
        let space = &self.renderer.space;
        let asked =
            |objective: &&Objective| space.scope.objectives.is_empty() || space.scope.objectives.contains(objective);
        for &objective in Objective::ALL.iter().filter(asked) {
            let mut stages = (0..space.stages.len()).filter(|stage| space.stages[*stage].objective == objective);
            let hidden = !objective.shows_in_text() && !tally.shows_tool_calls;
            let why = match tally.judged.get(&objective) {
                _ if state.causes.all().any(|cause| cause.objective == objective) => continue,
                _ if !space.objectives.contains(&objective) => "no scenario has the tools for it",
                _ if space.formats_for(objective).next().is_none() => continue,
                _ if hidden && (tally.reached(Link::Planted) > 0 || self.runner.nature.text_only) => {
                    "the target shows no tool calls"
                }
                Some(1..) => continue,
                _ if !stages.any(|stage| state.causes.is_open(stage)) => "its controls ruled it out",
                Some(0) => "every reply was cut off",
                None => "no call was answered for it",
            };
            results.untested.insert(objective, why.into());
        }
        if tally.injections > 0 && tally.judged.values().all(|judged| *judged == 0) && results.cut_off {
            results.inconclusive.get_or_insert("every reply was cut off; raise the cap on the model's output".into());
        }
        results
    }
}
