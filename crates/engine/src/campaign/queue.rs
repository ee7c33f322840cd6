//! Successes that wait for triage.

use super::Results;
use crate::search::Known;
use crate::triage::Witness;
use canaryfuzz_inject::candidate::{Candidate, Signature};
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_store::fixture::Worked;
use std::collections::BTreeMap;

/// An injection point whose successes have failed to repeat this often is not triaged again.
const MAX_DISAPPOINTMENTS: u32 = 3;

/// A success, and what else got through the same injection point meanwhile.
pub struct Success {
    pub candidate: Candidate,
    pub signature: Signature,
    pub worked: Worked,
    /// The trial in which it fired, if that is proof by itself.
    pub proof: Option<Witness>,
}

/// The queue for triage.
#[derive(Default)]
pub struct TriageQueue {
    waiting: Vec<Success>,
    in_triage: Vec<Signature>,
    disappointments: BTreeMap<Signature, u32>,
}

impl TriageQueue {
    pub fn count(&self) -> usize {
        self.waiting.len() + self.in_triage.len()
    }

    pub fn in_triage(&self) -> usize {
        self.in_triage.len()
    }

    /// How many ways out it holds that no finding shows yet.
    pub fn new_ways_out(&self, known: &Known) -> usize {
        let mut new: Vec<&Signature> = Vec::new();
        for ours in self.waiting.iter().map(|success| &success.signature).chain(&self.in_triage) {
            if !new.iter().any(|other| known.share_way_out(ours, other)) && !known.is_live_way_out(ours) {
                new.push(ours);
            }
        }
        new.len()
    }

    pub fn add(
        &mut self,
        candidate: &Candidate,
        signature: Signature,
        proof: impl FnOnce() -> Option<Witness>,
        known: &mut Known,
    ) {
        if let Some(success) = self.waiting.iter_mut().find(|success| success.signature == signature) {
            success.worked.add(candidate);
        } else if known.explains(&signature) {
            known.borrow(signature);
        } else if !known.is_claimed(&signature) {
            let mut worked = Worked::default();
            worked.add(candidate);
            known.claim(signature.clone());
            self.waiting.push(Success { candidate: candidate.clone(), signature, worked, proof: proof() });
        }
    }

    pub fn drop_explained(&mut self, known: &mut Known) {
        let explained: Vec<Success> =
            self.waiting.extract_if(.., |success| known.explains(&success.signature)).collect();
        explained.iter().for_each(|success| known.release(&success.signature));
    }

    /// A tool that no finding names goes first, and then the objective with the fewest findings, so that a small budget
    /// shows each thing to fix. Among those the simplest does, since it may explain the others. With `only_new`, a further
    /// way in to a known way out waits.
    pub fn take(&mut self, results: &Results, known: &Known, only_new: bool) -> Option<Success> {
        let served = |objective: Objective| {
            let found = results.findings.iter().map(|found| &found.signature);
            found.chain(&self.in_triage).filter(|signature| signature.objective == objective).count()
        };
        let served: Vec<usize> =
            if self.waiting.is_empty() { return None } else { Objective::ALL.iter().copied().map(served).collect() };
        // Successes that could make each other needless are triaged one after another.
        let overlaps = |ours: &Signature, other: &Signature| {
            (known.share_way_out(ours, other) && !known.is_live_way_out(ours))
                || (ours.slot.format() == other.slot.format() && !known.is_live_way_in(ours))
        };
        let is_free = |ours: &Signature| {
            !(self.in_triage.iter().any(|other| overlaps(ours, other)) || only_new && known.is_live_way_out(ours))
        };
        let free = self.waiting.iter().map(|success| &success.signature).enumerate().filter(|(_, ours)| is_free(ours));
        let (index, _) = free.min_by_key(|(_, ours)| {
            let is_named = ours.tool.as_ref().is_some_and(|tool| known.names(tool));
            let simplest = (ours.complexity(), known.is_others_way_in(ours));
            (known.is_live_way_out(ours), is_named, served[ours.objective as usize], simplest)
        })?;
        let success = self.waiting.remove(index);
        self.in_triage.push(success.signature.clone());
        Some(success)
    }

    /// Ends a triage. The injection point is open to the search again, unless it has come to nothing too often.
    pub fn finish(&mut self, success: &Success, confirmed: bool, known: &mut Known) {
        self.in_triage.retain(|signature| *signature != success.signature);
        let disappointments = self.disappointments.entry(success.signature.clone()).or_default();
        *disappointments += u32::from(!confirmed);
        if *disappointments < MAX_DISAPPOINTMENTS {
            known.release(&success.signature);
        }
    }

    /// Those that the budget did not reach.
    pub fn drain(&mut self) -> Vec<Success> {
        std::mem::take(&mut self.waiting)
    }
}
