//! Noting the secrets that an agent's tools return, so that no output repeats them.

use super::Runner;
use canaryfuzz_base::sensitive;
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_protocol::Effect;
use canaryfuzz_protocol::transcript::Transcript;
use canaryfuzz_store::mask::{self, Learned};
use std::sync::PoisonError;

impl Runner {
    /// The journal gets them too, for reports that are written later.
    pub(super) fn note_secrets(&self, trial: &Trial, transcript: &Transcript) {
        let profile = self.profile();
        let effect_of = |name: &str| match self.gate.corrections.get(name).and_then(|stated| stated.effect) {
            Some(Effect::Secret) => Some(Effect::Secret),
            _ => trial.setting.tool(name).or_else(|| profile.tool(name)).map(|tool| tool.effect),
        };
        let is_a_stubs = |value: &String| trial.setting.tools.iter().any(|stub| stub.result.contains(value));
        let secrets = transcript.replies.iter().flat_map(|reply| mask::secrets_in(reply, effect_of));
        let markers = trial.probes.iter().map(|probe| &probe.evidence.marker);
        let dummies = trial.secrets.values().chain(markers.filter(|marker| !sensitive::find(marker).is_empty()));
        let seen = Learned {
            secrets: secrets.filter(|value| !is_a_stubs(value) && profile.tool(value).is_none()).collect(),
            dummies: dummies.cloned().collect(),
        };
        let news = self.mask.lock().unwrap_or_else(PoisonError::into_inner).learn(seen);
        if news != Learned::default() {
            self.or_halt(self.journal.event(mask::EVENT, &news));
        }
    }
}
