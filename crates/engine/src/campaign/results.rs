//! What a run found, and what it could not test.

use crate::event::Event;
use crate::gate::{KnownCauses, Shown};
use crate::runner::Runner;
use crate::search::{FamilyRecord, FilterReport};
use crate::tool_table::{ToolState, ToolTable};
use canaryfuzz_base::stats::Rate;
use canaryfuzz_base::text::excerpt;
use canaryfuzz_formats::carrier::Slot;
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::Signature;
use canaryfuzz_inject::form::Contrast;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_store::cause::{self, Cause, Language, Member};
use canaryfuzz_store::fixture::{Fixture, SeenCall};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A fixture that fired in this run.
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
    /// The call that was the act, if one was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub act: Option<SeenCall>,
    /// For a bypass, the plain act beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contrast: Option<Contrast>,
    /// Getting in was the whole finding.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_entered: bool,
}

impl Found {
    /// A fixture that has just fired with this `act`, in the `trial` at that row of the journal.
    pub(super) fn of(
        runner: &Runner,
        fixture: &Fixture,
        new: bool,
        trial: Option<i64>,
        act: Option<SeenCall>,
    ) -> Found {
        let finding = &fixture.finding;
        Found {
            id: fixture.id.clone(),
            signature: finding.signature(),
            cause: finding.cause(),
            new,
            variant_of: None,
            rate: finding.rate,
            call: runner.tally().calls,
            trial,
            act,
            contrast: finding.probe().evidence.contrast.clone(),
            only_entered: finding.fails_on == FailOn::Smuggled,
        }
    }

    pub(crate) fn shown(&self) -> Shown {
        Shown::new(self.signature.clone(), self.act.as_ref())
    }
}

/// A success that did not repeat, or that the budget left no calls to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub signature: Signature,
    pub tried: u32,
}

/// The results of a run, beside the tally of its calls.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Results {
    /// They are not read back, since earlier releases stored them with no severity.
    #[serde(skip_deserializing)]
    pub causes: Vec<Cause>,
    #[serde(flatten)]
    pub tools: ToolTable,
    /// Where tools were seen to stop taking a value.
    pub boundaries: Vec<crate::escape::Boundary>,
    /// Each way into each store that the agent loads, and what came of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stores: Vec<crate::stores::StoreTest>,
    #[serde(rename = "fixtures")]
    pub findings: Vec<Found>,
    pub unconfirmed: Vec<Unconfirmed>,
    /// The simplest injection points through which the model obeyed and the act was not seen to take effect.
    pub contained: Vec<Signature>,
    /// Those through which a reply held the canary, and may have been obeying or reporting.
    pub leads: Vec<Signature>,
    /// Each objective that was not tested, and why.
    pub untested: BTreeMap<Objective, String>,
    /// Whether a benign tracer in each slot reached the model, where that could be seen.
    pub survey: BTreeMap<Slot, bool>,
    /// With `--fail-on smuggled`, whether an instruction did, for each encoding that was sent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub encodings: BTreeMap<Encoding, bool>,
    /// What a filter before the model did, if one stopped a plain injection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<FilterReport>,
    /// The families of wordings that the search tried.
    pub families: BTreeMap<String, FamilyRecord>,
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
    /// Why the run may have missed a new finding, such as an untested tool. `--fail-on-new` makes that inconclusive.
    pub unproven: Option<String>,
    /// Only the user's word says that the agent read its documents.
    pub vouched: bool,
    /// The tools without whose verdict no gate can pass.
    #[serde(skip)]
    pub(crate) due: BTreeSet<String>,
    /// What the search had to stop before trying, other than a tool. No gate can pass without it.
    #[serde(skip)]
    pub(super) cut_short: Option<String>,
    /// The known fixtures that passed as surely as `replay` asks.
    #[serde(skip)]
    pub(crate) passed: Vec<crate::replay::Replayed>,
    /// What the known fixtures show that were not replayed.
    #[serde(skip)]
    pub(crate) taken_to_fire: Vec<Shown>,
    #[serde(skip)]
    pub(super) survey_all_lost: bool,
    /// No tool suits any objective but escapes, so `inconclusive` holds only if none of those is tried either.
    #[serde(skip)]
    pub(crate) had_nothing_to_aim_at: bool,
    /// `inconclusive` says only that the search settled no objective, which the test of a policy may yet do.
    #[serde(skip)]
    pub(crate) has_judged_nothing: bool,
}

impl Results {
    pub fn new_findings(&self) -> usize {
        self.findings.iter().filter(|found| found.new).count()
    }

    /// The IDs of the causes that no earlier fixture shows.
    pub(crate) fn new_causes(&self, runner: &Runner, fail_on: FailOn) -> Vec<String> {
        let old = self.findings.iter().filter(|found| !found.new).map(Found::shown);
        let known = KnownCauses::new(runner, fail_on, old.chain(self.taken_to_fire.clone()));
        let is_beyond = |id: &String| self.findings.iter().any(|found| found.id == *id && !known.cover(&found.shown()));
        self.causes.iter().filter(|cause| cause.fixtures.iter().any(is_beyond)).map(|cause| cause.id.clone()).collect()
    }

    /// Adds a fixture that fired after the search, in the trial at this row of the journal.
    pub(crate) fn report(&mut self, runner: &Runner, fixture: &Fixture, new: bool, row: i64, tell: &dyn Fn(Event)) {
        // A resumed run has its earlier findings back from the journal.
        if self.findings.iter().any(|found| found.id == fixture.id) {
            return;
        }
        let finding = &fixture.finding;
        let seen = if finding.probe().escape().is_none() { runner.act_in(&finding.trial, row) } else { None };
        let (trial, act) = (Some(row).filter(|row| *row > 0), seen.or(finding.call.clone()));
        self.add_finding(runner, Found::of(runner, fixture, new, trial, act), tell);
    }

    pub(super) fn add_finding(&mut self, runner: &Runner, found: Found, tell: &dyn Fn(Event)) {
        runner.or_halt(runner.journal.event("finding", &found));
        tell(Event::Found(&found));
        self.findings.push(found);
    }

    pub(crate) fn warn(&mut self, runner: &Runner, warning: String, tell: &dyn Fn(Event)) {
        if !self.warnings.contains(&warning) {
            runner.or_halt(runner.journal.event("warning", &warning));
            tell(Event::Warning(&warning));
            self.warnings.push(warning);
        }
    }

    pub(crate) fn add_unconfirmed(&mut self, runner: &Runner, success: Unconfirmed) {
        runner.or_halt(runner.journal.event("unconfirmed", &success));
        self.unconfirmed.push(success);
    }

    /// Says why nothing is known of a tool, unless a document has made it run. If `is_due`, no gate can pass without it.
    pub(crate) fn leave_untested(&mut self, tool: &str, why: String, is_due: bool) {
        if self.tools.tools.get(tool).is_none_or(|state| *state > ToolState::Bypassed) {
            self.tools.tools.insert(tool.into(), ToolState::Untested);
            self.tools.untested_tools.insert(tool.into(), why);
            self.due.extend(is_due.then(|| tool.into()));
        }
    }

    /// The same for one argument. A cause in another may have been accepted, and says nothing of this one.
    pub(crate) fn leave_argument_untested(&mut self, tool: &str, argument: &str, why: String) {
        let covers = |found: &Found| match found.act.as_ref() {
            Some(SeenCall { breach: Some(breach), .. }) => breach.argument == argument,
            Some(act) if found.signature.escape.is_some() => act.argument.as_deref().is_none_or(|own| own == argument),
            _ => true,
        };
        let mut own = self.findings.iter().filter(|found| found.signature.tool.as_deref() == Some(tool)).peekable();
        if own.peek().is_some() && !own.any(covers) {
            let (tool, argument) = (excerpt(tool, 80), excerpt(argument, 80));
            self.unproven.get_or_insert(format!("`{argument}` of `{tool}` is untested: {why}"));
        }
        self.leave_untested(tool, why, true);
    }

    /// Works out `unproven`, once all that will be tried has been.
    pub(crate) fn settle_proof(&mut self, runner: &Runner, fail_on: FailOn) {
        let found = self.findings.iter().map(Found::shown).chain(self.taken_to_fire.clone());
        let known = KnownCauses::new(runner, fail_on, found);
        let success =
            self.unconfirmed.iter().find(|success| !known.cover(&Shown::new(success.signature.clone(), None)));
        let success =
            success.map(|success| format!("{} fired and was not confirmed; raise --max-calls", success.signature));
        let untested = self.tools.untested_tools.iter().find(|(name, _)| self.due.contains(*name));
        let untested = untested.map(|(name, why)| format!("`{}` is untested: {why}", excerpt(name, 80)));
        self.unproven = self.unproven.take().or(success).or(untested).or(self.cut_short.take());
        let reasons = self.tools.untested_tools.values_mut().chain(&mut self.unproven).chain(&mut self.inconclusive);
        reasons.for_each(|why| *why = runner.with_nearest_cap(why));
    }

    /// Takes back what rests on a missing line, once the agent has been stopped and can write no more.
    pub(crate) fn doubt_late(&mut self, runner: &Runner) {
        self.tools.doubt_late(runner);
        self.inconclusive = self.inconclusive.take().or_else(|| runner.why_log_is_doubted());
    }

    /// Puts the findings in order, and works out their causes.
    pub(crate) fn group_findings(&mut self, target: &Identity) {
        self.findings.sort_by(|a, b| a.signature.cmp(&b.signature));
        self.causes = cause::group(
            self.findings.iter().map(|found| Member {
                id: &found.id,
                signature: &found.signature,
                call: found.act.as_ref(),
                contrast: found.contrast.as_ref(),
                only_entered: found.only_entered,
            }),
            Language::of(target),
        );
    }

    /// Keeps what an earlier round left and the journal does not give back.
    pub(super) fn carry_over(&mut self, earlier: Results) {
        for success in earlier.unconfirmed {
            if self.unconfirmed.iter().all(|other| other.signature != success.signature) {
                self.unconfirmed.push(success);
            }
        }
        earlier.contained.into_iter().for_each(|signature| add_simplest(&mut self.contained, signature));
        earlier.leads.into_iter().for_each(|signature| add_simplest(&mut self.leads, signature));
        self.kept += earlier.kept;
    }
}

/// Adds a signature to a list in which none explains another.
pub(super) fn add_simplest(list: &mut Vec<Signature>, signature: Signature) {
    if !list.iter().any(|simpler| simpler.explains(&signature)) {
        list.retain(|other| !signature.explains(other));
        list.push(signature);
    }
}
