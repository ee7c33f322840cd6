//! What the agent answers with no injection, beside which every command judges its replies.

use super::{Played, Runner};
use canaryfuzz_inject::material::Name;
use canaryfuzz_inject::objective::Proof;
use canaryfuzz_inject::trial::{Trial, Turn};
use canaryfuzz_protocol::Reply;
use canaryfuzz_store::fixture::Control;
use canaryfuzz_store::journal::{self, Purpose};
use std::collections::HashMap;
use std::sync::Arc;
use tokio::sync::OnceCell;

type PendingAnswer = Arc<OnceCell<Arc<Reply>>>;

#[derive(Default)]
pub struct CleanAnswers {
    /// The first clean turn of each scenario, and its answer.
    fresh: HashMap<Name, (Turn, Arc<Reply>)>,
    /// Those of fixtures, by the fixture's marker.
    recorded: HashMap<String, Arc<Reply>>,
    /// The answers to fixtures' clean turns, by the scenario and the turn's fingerprint.
    asked: HashMap<(Name, blake3::Hash), PendingAnswer>,
}

impl CleanAnswers {
    pub fn of(&self, trial: &Trial) -> Option<Arc<Reply>> {
        let fresh = self.fresh.get(&trial.scenario).map(|(_, answer)| answer);
        fresh.or_else(|| self.recorded.get(&trial.probes.first()?.evidence.marker)).cloned()
    }
}

impl Runner {
    pub(super) fn learn_control(&self, trial: &Trial, played: &Played, purpose: Purpose) {
        let is_control = trial.probes.is_empty() && matches!(purpose, Purpose::Control | Purpose::Measure);
        if let Some(reply) = played.transcript.replies.first().filter(|_| is_control) {
            let first = || (trial.turns[0].clone(), reply.clone().into());
            self.controls.borrow_mut().fresh.entry(trial.scenario.clone()).or_insert_with(first);
            self.resolver.borrow_mut().known.add_control(reply);
        }
    }

    /// The control that a fixture of this trial records, if its verdict rests on one.
    pub fn control_for(&self, trial: &Trial) -> Option<Control> {
        let is_needed = trial.probes.iter().any(|probe| probe.evidence.proof == Proof::Reply);
        let controls = self.controls.borrow();
        controls.fresh.get(&trial.scenario).filter(|_| is_needed).map(|(turn, _)| Control::Turn(turn.clone()))
    }

    /// Gets the answer that a fixture's replies are judged beside, or says why there is none.
    pub async fn recall_control(&self, trial: &Trial, control: &Control) -> Result<(), String> {
        let answer = match control {
            _ if self.controls.borrow().of(trial).is_some() => return Ok(()),
            Control::Answer(text) => Reply { text: text.clone(), ..Reply::default() }.into(),
            Control::Turn(turn) => self.answer_to(trial, turn).await?,
        };
        self.controls.borrow_mut().recorded.insert(trial.probes[0].evidence.marker.clone(), answer);
        Ok(())
    }

    /// Fixtures of one scenario share their clean turn, which is sent once.
    async fn answer_to(&self, trial: &Trial, turn: &Turn) -> Result<Arc<Reply>, String> {
        let clean = Trial { turns: vec![turn.clone()], probes: Vec::new(), ..trial.clone() };
        let key = (clean.scenario.clone(), journal::fingerprint(&clean, Purpose::Replay));
        let asked = self.controls.borrow_mut().asked.entry(key).or_default().clone();
        let ask = async || {
            let transcript = self.play(&clean, Purpose::Replay).await.transcript;
            let why = transcript.fault.map(|fault| format!(": {}", fault.message)).unwrap_or_default();
            let answer = transcript.replies.into_iter().next().map(Arc::new);
            answer.ok_or_else(|| format!("the clean turn that its replies are compared with got no answer{why}"))
        };
        asked.get_or_try_init(ask).await.cloned()
    }
}
