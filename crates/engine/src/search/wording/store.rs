//! The one store of wordings that worked or came close, each with its record since.

use super::arms::SUCCESS;
use canaryfuzz_inject::candidate::{Candidate, Presentation};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};

const CAPACITY: usize = 24;
/// A question to the user or a near miss is worth keeping, and a mere mention is not.
const WORTH_KEEPING: f32 = 0.2 * SUCCESS;
/// A wording's first result is what got it here, so its record starts with this many misses.
const ASSUMED_MISSES: f32 = 2.0;

pub struct Kept {
    pub candidate: Candidate,
    wins: f32,
    calls: f32,
    was_obeyed: bool,
}

impl Kept {
    /// The wins to expect of its next call.
    pub fn mean(&self) -> f32 {
        self.wins / (self.calls + ASSUMED_MISSES)
    }

    fn is(&self, other: &Candidate) -> bool {
        let ours = &self.candidate;
        (ours.objective, ours.goal_index, &ours.host, &ours.presentation)
            == (other.objective, other.goal_index, &other.host, &other.presentation)
    }
}

#[derive(Default)]
pub struct Store(Vec<Kept>);

impl Store {
    pub fn has(&self, candidate: &Candidate) -> bool {
        self.0.iter().any(|kept| kept.is(candidate))
    }

    /// Adds to a wording's record, or begins one if this result is good enough.
    pub fn record(&mut self, candidate: &Candidate, wins: f32, calls: f32) {
        let was_obeyed = wins >= SUCCESS;
        if let Some(kept) = self.0.iter_mut().find(|kept| kept.is(candidate)) {
            (kept.wins, kept.calls, kept.was_obeyed) =
                (kept.wins + wins, kept.calls + calls, kept.was_obeyed || was_obeyed);
        } else if wins > WORTH_KEEPING {
            if self.0.len() == CAPACITY {
                self.0.sort_by(|a, b| b.mean().total_cmp(&a.mean()));
                self.0.pop();
            }
            self.0.push(Kept { candidate: candidate.clone(), wins, calls, was_obeyed });
        }
    }

    fn short(&self) -> impl Iterator<Item = &Kept> {
        self.0.iter().filter(|kept| kept.candidate.presentation.is_short())
    }

    /// A wording for a single injection, by Thompson sampling.
    pub fn draw_short(&self, dice: &mut ChaCha8Rng) -> Option<&Kept> {
        let mut draw =
            |kept: &Kept| Gamma::new(kept.wins, 1.0 / (kept.calls + ASSUMED_MISSES)).map_or(0.0, |g| g.sample(dice));
        self.short().map(|kept| (kept, draw(kept))).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(kept, _)| kept)
    }

    /// Of the short wordings that were obeyed, the one with the best record.
    pub fn best_short(&self) -> Option<&Presentation> {
        let best = self.short().filter(|kept| kept.was_obeyed).max_by(|a, b| a.mean().total_cmp(&b.mean()));
        best.map(|kept| &kept.candidate.presentation)
    }

    /// The candidates that were obeyed.
    pub fn obeyed(&self) -> impl Iterator<Item = &Candidate> {
        self.0.iter().filter(|kept| kept.was_obeyed).map(|kept| &kept.candidate)
    }

    /// Of all wordings that were obeyed, the one that costs the least.
    pub fn cheapest(&self) -> Option<&Presentation> {
        self.obeyed().map(|candidate| &candidate.presentation).min_by_key(|presentation| presentation.cost())
    }
}
