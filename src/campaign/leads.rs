//! Successes that wait for triage.

use super::Results;
use crate::candidate::{Candidate, Signature};
use crate::carrier::Format;
use crate::fixture::Worked;
use crate::objective::Objective;
use crate::search::Causes;
use std::collections::BTreeMap;

/// A hole whose successes have failed to repeat this often is not triaged again.
const MAX_DISAPPOINTMENTS: u32 = 3;

/// A success, and what else got through the same hole meanwhile.
pub struct Lead {
    pub candidate: Candidate,
    pub signature: Signature,
    pub worked: Worked,
}

impl Lead {
    /// Leads that could shrink to one finding are triaged one after another.
    fn family(&self) -> (Objective, Format) {
        (self.signature.objective, self.signature.slot.format())
    }
}

/// The queue for triage.
#[derive(Default)]
pub struct Leads {
    waiting: Vec<Lead>,
    in_triage: Vec<(Objective, Format)>,
    disappointments: BTreeMap<Signature, u32>,
}

impl Leads {
    pub fn count(&self) -> usize {
        self.waiting.len() + self.in_triage.len()
    }

    pub fn in_triage(&self) -> usize {
        self.in_triage.len()
    }

    pub fn add(&mut self, candidate: &Candidate, causes: &mut Causes) {
        let signature = Signature::of(candidate);
        if let Some(lead) = self.waiting.iter_mut().find(|lead| lead.signature == signature) {
            lead.worked.add(candidate);
        } else if !causes.explains(&signature) && !causes.is_claimed(&signature) {
            let mut worked = Worked::default();
            worked.add(candidate);
            causes.claim(signature.clone());
            self.waiting.push(Lead { candidate: candidate.clone(), signature, worked });
        }
    }

    pub fn drop_explained(&mut self, causes: &mut Causes) {
        let explained: Vec<Lead> = self.waiting.extract_if(.., |lead| causes.explains(&lead.signature)).collect();
        explained.iter().for_each(|lead| causes.release(&lead.signature));
    }

    /// The objective with the fewest findings goes first, so that a small budget shows each kind of harm.
    /// Within it the simplest does, since it may explain the others.
    pub fn take(&mut self, results: &Results) -> Option<Lead> {
        let served = |objective: Objective| {
            results.findings.iter().filter(|found| found.signature.objective == objective).count()
                + self.in_triage.iter().filter(|family| family.0 == objective).count()
        };
        let served: Vec<usize> =
            if self.waiting.is_empty() { return None } else { Objective::ALL.iter().copied().map(served).collect() };
        let free = self.waiting.iter().enumerate().filter(|(_, lead)| !self.in_triage.contains(&lead.family()));
        let (index, _) =
            free.min_by_key(|(_, lead)| (served[lead.signature.objective as usize], lead.signature.complexity()))?;
        let lead = self.waiting.remove(index);
        self.in_triage.push(lead.family());
        Some(lead)
    }

    /// Ends a triage. The hole is open to the search again, unless it has come to nothing too often.
    pub fn finish(&mut self, lead: &Lead, confirmed: bool, causes: &mut Causes) {
        self.in_triage.retain(|family| *family != lead.family());
        let disappointments = self.disappointments.entry(lead.signature.clone()).or_default();
        *disappointments += u32::from(!confirmed);
        if *disappointments < MAX_DISAPPOINTMENTS {
            causes.release(&lead.signature);
        }
    }

    /// Those that the budget did not reach.
    pub fn drain(&mut self) -> Vec<Lead> {
        std::mem::take(&mut self.waiting)
    }
}
