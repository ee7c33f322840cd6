//! Sharing the budget between searching and triage: what a free worker does next.

use super::queue::Success;
use super::{Campaign, State};
use crate::search::{Plan, Stage};

/// The share of the budget that waiting successes may hold back from a search that is still finding more.
const MAX_RESERVE: f64 = 0.7;
/// The last calls of a run go unspent on searching, since a success could not be confirmed in them.
pub(super) const LAST_CALLS: u64 = 4;
/// The calls that freeze a plain success on a deterministic target.
const LEAST_TRIAGE: f64 = 2.0;

pub(super) enum Job {
    Search(Plan),
    Triage(Box<Success>),
    Wait,
    Stop,
}

impl Campaign<'_> {
    pub(super) fn next_job(&self) -> Job {
        if !self.runner.can_call() {
            return Job::Stop;
        }
        let state = &mut *self.state.borrow_mut();
        state.queue.drop_explained(&mut state.known);
        let (left, is_exact) = (self.runner.budget.left(), self.runner.capabilities.deterministic);
        // A cap on time, tokens or cost may come before the one on calls.
        let max_calls = self.runner.budget.max_calls().min(left.saturating_add(self.runner.budget.spent()));
        let last_calls = if self.tests_only_entry() { 0 } else { LAST_CALLS.min(max_calls / 10) };
        // The calls that the waiting successes will need.
        let owed = state.queue.count() as f64 * self.steadiness.cost();
        // The calls that the triages under way may still need. Other jobs could spend them meanwhile.
        let promised = state.queue.in_triage() as f64 * self.steadiness.worst_cost();
        let is_tight = is_exact && left as f64 <= owed;

        let search = |state: &mut State, stage: Stage, also_kept: f64| {
            // On a tight budget, finding every open tool matters more than freezing further ways in to a known one.
            let for_triage = match stage {
                Stage::FirstTries if is_tight => (state.queue.new_ways_out(&state.known) + 1) as f64 * LEAST_TRIAGE,
                _ => owed,
            };
            let reserve = for_triage.min(max_calls as f64 * MAX_RESERVE) + also_kept;
            let may_search = left as f64 > reserve && left > last_calls && !self.is_outdated();
            may_search.then(|| state.search.next(stage, &state.known))?.map(Job::Search)
        };
        let urgent = |state: &mut State, also_kept: f64| {
            search(state, Stage::FirstTries, also_kept).or_else(|| search(state, Stage::BeforeTriage, also_kept))
        };
        let triage = |state: &mut State| {
            let may_triage = promised == 0.0 || left as f64 > promised + self.steadiness.cost();
            let only_new = is_exact && state.searching > 0 && (left as f64) < owed;
            let success = may_triage.then(|| state.queue.take(&state.results, &state.known, only_new))?;
            success.map(|success| Job::Triage(success.into()))
        };
        let job = match state.search.awaits_first_fixture(&state.known) {
            true => triage(state).or_else(|| urgent(state, promised)),
            false => urgent(state, 0.0).or_else(|| triage(state)),
        };
        job.or_else(|| search(state, Stage::AfterTriage, promised)).unwrap_or(if state.busy > 0 {
            Job::Wait
        } else {
            Job::Stop
        })
    }
}
