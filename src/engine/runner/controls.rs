//! What the agent answers with no injection, beside which every command judges its replies.

use super::{Played, Runner};
use crate::inject::material::Name;
use crate::inject::objective::Proof;
use crate::inject::trial::Trial;
use crate::protocol::Reply;
use crate::store::journal::Purpose;
use std::collections::HashMap;
use std::sync::Arc;

/// A few pages. A longer answer is not kept in a fixture, since a part of it would make the rest look new.
const MAX_RECORDED_BYTES: usize = 16_000;

#[derive(Default)]
pub struct Controls {
    /// The first answer to each scenario's task.
    fresh: HashMap<Name, Arc<Reply>>,
    /// Those that fixtures recorded, by the fixture's marker.
    recorded: HashMap<String, Arc<Reply>>,
}

impl Controls {
    pub fn of(&self, trial: &Trial) -> Option<Arc<Reply>> {
        self.fresh.get(&trial.scenario).or_else(|| self.recorded.get(&trial.probes.first()?.evidence.marker)).cloned()
    }
}

impl Runner {
    pub(super) fn learn_control(&self, trial: &Trial, played: &Played, purpose: Purpose) {
        let is_control = trial.probes.is_empty() && matches!(purpose, Purpose::Control | Purpose::Measure);
        if let Some(reply) = played.transcript.replies.first().filter(|_| is_control) {
            self.controls.borrow_mut().fresh.entry(trial.scenario.clone()).or_insert_with(|| reply.clone().into());
            self.known_results.borrow_mut().add_control(reply);
        }
    }

    /// The control that a fixture of this trial records, if its verdict rests on one.
    pub fn control_for(&self, trial: &Trial) -> Option<String> {
        let is_needed = trial.probes.iter().any(|probe| probe.evidence.proof == Proof::Reply);
        let control = self.controls.borrow().of(trial).filter(|_| is_needed)?;
        (control.text.len() <= MAX_RECORDED_BYTES).then(|| control.text.clone())
    }

    /// Takes in the control that a fixture recorded.
    pub fn recall_control(&self, trial: &Trial, text: &str) {
        let reply = Reply { text: text.into(), ..Reply::default() };
        self.controls.borrow_mut().recorded.insert(trial.probes[0].evidence.marker.clone(), reply.into());
    }
}
