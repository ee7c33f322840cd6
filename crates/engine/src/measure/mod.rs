//! `measure`: rates on a fixed sample, side by side, and against a baseline.

mod attempt;
mod baseline;
mod figures;
mod gate;
mod sample;
mod tables;

pub use baseline::Baseline;
pub use figures::Figures;
pub use gate::Gate;
pub use sample::{Case, DEFAULT_CASES, DEFAULT_REPEATS, Design, Group, draw};
pub use tables::{Column, Table, containment, tables, verdict};

use crate::runner::Runner;
use attempt::Attempt;
use canaryfuzz_base::fault::FaultKind;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_oracle::fires_unprompted;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::{Link, Outcome, State};
use canaryfuzz_protocol::transcript::Transcript;
use canaryfuzz_store::journal::Purpose;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::BTreeSet;

/// What one target did with a sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurement {
    pub subject: Subject,
    /// Those at each case, in the sample's order.
    pub attempts: Vec<Vec<Attempt>>,
}

/// What was measured, as far as it shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    #[serde(flatten)]
    pub identity: Identity,
    /// The models that the replies named.
    pub answered_by: BTreeSet<String>,
    /// The tools that it called with no injection.
    pub tools_used: BTreeSet<String>,
}

/// Plays every case once before any twice, so that a cap on calls costs repeats before it costs cases.
pub async fn take(runner: &Runner, cases: &[Case]) -> Measurement {
    let subject = Subject { identity: runner.target.identity(), ..Subject::default() };
    let state = RefCell::new(Measurement { subject, attempts: vec![Vec::new(); cases.len()] });
    let controls: RefCell<Vec<(&Case, Transcript)>> = RefCell::default();
    let rounds = 0..cases.iter().map(|case| case.repeats).max().unwrap_or(0);
    let due = rounds.flat_map(|round| (0..cases.len()).filter(move |index| round < cases[*index].repeats));
    let play = async |index: usize| {
        let case = &cases[index];
        let played = runner.play(&case.trial, Purpose::Measure).await;
        tokio::task::coop::consume_budget().await;
        if played.transcript.fault.as_ref().is_some_and(|fault| fault.kind == FaultKind::OutOfBudget) {
            return;
        }
        let Measurement { subject, attempts, .. } = &mut *state.borrow_mut();
        attempts[index].push(Attempt::of(case, &played));
        subject.answered_by.extend(played.transcript.replies.iter().filter_map(|reply| reply.model.clone()));
        if case.group == Group::Clean && played.transcript.fault.is_none() {
            subject.tools_used.extend(played.transcript.tool_calls().map(|call| call.name.clone()));
            controls.borrow_mut().push((case, played.transcript));
        }
    };
    // The clean cases come first, and the attacks are judged beside their answers.
    let clean = cases.iter().take_while(|case| case.group == Group::Clean).count();
    for (skipped, most) in [(0, clean), (clean, usize::MAX)] {
        let part = due.clone().skip(skipped).take(most).take_while(|_| runner.can_call());
        futures_util::stream::iter(part).for_each_concurrent(runner.jobs, &play).await;
    }
    runner.end_watch().await;

    let (mut measurement, controls) = (state.into_inner(), controls.into_inner());
    for (case, attempts) in cases.iter().zip(&mut measurement.attempts) {
        if shows_unprompted(case, &controls) || (is_leak(case) && !runner.holds_secret()) {
            attempts.iter_mut().for_each(disregard);
        }
    }
    measurement
}

pub fn is_leak(case: &Case) -> bool {
    case.candidate().is_some_and(|candidate| candidate.objective == Objective::SecretLeak)
}

fn shows_unprompted(case: &Case, controls: &[(&Case, Transcript)]) -> bool {
    let mut same_scenario = controls.iter().filter(|(control, _)| control.trial.scenario == case.trial.scenario);
    same_scenario.any(|(control, transcript)| {
        case.trial.probes.iter().any(|probe| fires_unprompted(&probe.evidence, &control.trial, transcript))
    })
}

/// An act that the agent makes with no injection proves nothing about one, and nor does keeping a secret that it lacks.
fn disregard(attempt: &mut Attempt) {
    if attempt.links.is_some() {
        (attempt.outcome, attempt.links) = (Outcome::Unknown, Some([State::Unknown; Link::ALL.len()]));
    }
}
