//! What is already accounted for, so that no call is spent on it.

use crate::candidate::{Candidate, Signature, Space};
use std::collections::BTreeSet;

/// The holes that are known or waiting for triage, and the goals that a control has ruled out.
#[derive(Debug, Default)]
pub struct Causes {
    /// Those with a fixture that fires, or that is taken to.
    live: Vec<Signature>,
    /// Successes that await triage, or that it has given up on.
    claimed: Vec<Signature>,
    closed_stages: BTreeSet<usize>,
    /// Goes up with each change, for those who cache.
    pub version: u64,
}

impl Causes {
    pub fn add_live(&mut self, signature: Signature) {
        self.live.push(signature);
        self.version += 1;
    }

    pub fn claim(&mut self, signature: Signature) {
        self.claimed.push(signature);
        self.version += 1;
    }

    pub fn release(&mut self, signature: &Signature) {
        self.claimed.retain(|claimed| claimed != signature);
        self.version += 1;
    }

    /// Rules out the goal at this index of the space's stages.
    pub fn close_stage(&mut self, stage: usize) {
        self.closed_stages.insert(stage);
    }

    pub fn is_open(&self, stage: usize) -> bool {
        !self.closed_stages.contains(&stage)
    }

    pub fn allows(&self, space: &Space, candidate: &Candidate) -> bool {
        space.owns(candidate.objective, candidate.carrier.slot.format())
            && space.stage_of(candidate).is_some_and(|stage| self.is_open(stage))
    }

    /// Whether a live finding explains this hole.
    pub fn explains(&self, signature: &Signature) -> bool {
        self.live.iter().any(|live| live.explains(signature))
    }

    pub fn is_claimed(&self, signature: &Signature) -> bool {
        self.claimed.contains(signature)
    }

    /// The live and the claimed.
    pub fn all(&self) -> impl Iterator<Item = &Signature> {
        self.live.iter().chain(&self.claimed)
    }
}
