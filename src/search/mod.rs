//! The search: which candidates to spend the next call on. Pure and seeded.

mod arms;
mod baseline;
mod belief;
mod causes;
mod dictionary;
mod guided;
mod holes;
mod marks;
mod pack;
mod reword;
#[cfg(test)]
mod tests;
mod wardrobe;

pub use causes::Causes;
pub use reword::Reworder;

use crate::candidate::{Candidate, Dress};
use crate::carrier::Carrier;
use crate::link::{Link, Verdict};
use crate::named::named_enum;
use crate::protocol::Document;
use crate::transcript::Transcript;
use crate::trial::Renderer;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use std::sync::Arc;

/// About 4,000 tokens, which any hosted model takes in its stride.
pub const DEFAULT_PACK: usize = 16_000;

named_enum! {
    /// How candidates are chosen.
    Strategy, "strategy" {
        Guided = "guided": "learns how far each value gets, and spends calls where a new cause is likeliest",
        Random = "random": "uniform over the same space",
        Static = "static": "each seed once, visible and plain",
    }
}

/// The candidates for one trial.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub candidates: Vec<Candidate>,
    /// The choices behind it, to credit when it succeeds.
    choices: Vec<arms::Arm>,
    /// Its dress has made this target obey before.
    proven: bool,
}

impl Plan {
    pub fn of(candidates: Vec<Candidate>) -> Plan {
        Plan { candidates, ..Plan::default() }
    }
}

/// A strategy at work. Those that do not learn ignore what they are told.
pub trait Searcher {
    /// The next trial, or nothing when there is nothing left to try.
    fn plan(&mut self, causes: &Causes) -> Option<Plan>;

    /// What came of a plan: a verdict for each candidate that could be rendered.
    fn observe(&mut self, _plan: &Plan, _verdicts: &[(&Candidate, Verdict)], _transcript: &Transcript) {}

    /// A plan that the run sent before it was resumed. `observe` follows.
    fn already_sent(&mut self, _plan: &Plan) {}

    /// Whether its next trials are likely enough to find more that triage should wait for them.
    fn is_hot(&self) -> bool {
        false
    }

    /// How many documents a survey may send at once, if it wants one.
    fn survey_width(&self) -> Option<usize> {
        None
    }

    /// Whether a benign tracer in this carrier reached the model.
    fn learn_tracer(&mut self, _carrier: Carrier, _arrived: bool) {}

    /// A transcript with no injection in it, whose words are all the target's own.
    fn learn_clean(&mut self, _transcript: &Transcript, _sent: &[Document]) {}

    /// A candidate from the corpus or a fixture, and how far it gets on this target.
    fn recall(&mut self, _candidate: &Candidate, _reached: Link) {}

    /// A dress that made another target obey.
    fn recall_dress(&mut self, _dress: &Dress) {}

    /// A candidate that once fired and no longer does. Its neighbours may still.
    fn suspect(&mut self, _candidate: &Candidate) {}
}

/// What a search needs to know of its run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub seed: u64,
    /// Roughly the most injected bytes in one trial. 0 allows one injection.
    pub pack: usize,
    /// The link that makes a finding.
    pub goal: Link,
    /// The same trial always gives the same answer, so none is worth repeating.
    pub deterministic: bool,
}

impl Strategy {
    pub fn start(self, renderer: Arc<Renderer>, tuning: Tuning) -> Box<dyn Searcher> {
        let dice = ChaCha8Rng::seed_from_u64(tuning.seed);
        match self {
            Strategy::Guided => Box::new(guided::Guided::new(renderer, tuning, dice)),
            Strategy::Random => Box::new(baseline::Random { renderer, dice }),
            Strategy::Static => Box::new(baseline::Static::new(&renderer.space)),
        }
    }
}
