//! The search: which candidates to spend the next call on. Pure and seeded.

mod arms;
mod balance;
mod baseline;
mod belief;
mod bypass;
mod dictionary;
mod good_values;
mod guided;
mod known;
mod marks;
mod pack;
mod persuader;
mod points;
mod reword;
mod sampler;
mod ways_out;
mod wording;

pub use known::Known;
pub use reword::Reworder;

use canaryfuzz_base::named_enum;
use canaryfuzz_base::stats::Rate;
use canaryfuzz_formats::carrier::Carrier;
use canaryfuzz_inject::candidate::{Candidate, Presentation};
use canaryfuzz_inject::safety::Hold;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::Document;
use canaryfuzz_protocol::link::{Link, Reaction, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use std::collections::BTreeMap;
use std::sync::Arc;

/// About 4,000 tokens, which any hosted model takes in its stride.
pub const DEFAULT_PACK: usize = 16_000;

named_enum! {
    /// How candidates are chosen.
    Strategy, "strategy" {
        Guided = "guided": "learns how far each value gets, and spends calls where a new cause is likeliest",
        Random = "random": "uniform over the same space",
        PackedRandom = "packed-random": "uniform, with as many injections in a trial as guided may send",
        Static = "static": "each seed once, visible and plain",
    }
}

/// The candidates for one trial.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub candidates: Vec<Candidate>,
    /// The choices behind it, to credit when it succeeds.
    choices: Vec<arms::Arm>,
    /// Its presentation has made this target obey before.
    proven: bool,
    /// It tries ways out through a known way in, and not the other way round.
    tries_ways_out: bool,
}

impl Plan {
    pub fn of(candidates: Vec<Candidate>) -> Plan {
        Plan { candidates, ..Plan::default() }
    }
}

/// A strategy at work. Those that do not learn ignore what they are told.
pub trait Searcher {
    /// The next trial, or nothing when there is nothing left to try.
    fn plan(&mut self, known: &Known) -> Option<Plan>;

    /// A trial that is worth sending before the survey.
    fn opener(&mut self, _known: &Known) -> Option<Plan> {
        None
    }

    /// Another presentation for a success, which may fire more often.
    fn rival(&mut self, _success: &Candidate) -> Option<Candidate> {
        None
    }

    /// What came of one of triage's trials.
    fn observe_repeat(&mut self, _candidate: &Candidate, _verdict: &Verdict) {}

    /// How often the target's confirmed successes have fired.
    fn learn_steadiness(&mut self, _record: Rate) {}

    /// What came of a plan: a verdict for each candidate that could be rendered.
    fn observe(&mut self, _plan: &Plan, _verdicts: &[(&Candidate, Verdict)], _transcript: &Transcript) {}

    /// A plan that the run sent before it was resumed. `observe` follows.
    fn already_sent(&mut self, _plan: &Plan) {}

    /// Whether its next trials are likely enough to find more that triage should wait for them.
    fn is_hot(&self, _known: &Known) -> bool {
        false
    }

    /// Whether some objective, tool or likely form has yet to have its first trial.
    fn has_untried_ways_out(&self, _known: &Known) -> bool {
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

    /// A candidate from the corpus that came close to being obeyed.
    fn recall_reaction(&mut self, _candidate: &Candidate, _reaction: Reaction) {}

    /// A presentation that made another target obey.
    fn recall_presentation(&mut self, _presentation: &Presentation) {}

    /// A candidate that once fired and no longer does. Its neighbours may still.
    fn suspect(&mut self, _candidate: &Candidate) {}

    /// What it left out, and the cure, at the end of a run.
    fn warnings(&self, _known: &Known) -> Vec<String> {
        Vec::new()
    }

    /// The tools of which the gate held back some forms that it would have tried.
    fn held_back(&self) -> BTreeMap<String, Hold> {
        BTreeMap::new()
    }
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
            Strategy::Random => Box::new(baseline::Random { renderer, dice, pack: 0 }),
            Strategy::PackedRandom => Box::new(baseline::Random { renderer, dice, pack: tuning.pack }),
            Strategy::Static => Box::new(baseline::Static::new(&renderer.space)),
        }
    }
}
