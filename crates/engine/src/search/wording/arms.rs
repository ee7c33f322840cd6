//! Thompson sampling over the choices that shape a trial.

use canaryfuzz_formats::carrier::Place;
use canaryfuzz_inject::candidate::ChainStep;
use canaryfuzz_inject::objective::Objective;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};
use std::collections::HashMap;

/// What a success is worth, in wins. The priors count for as many.
pub const SUCCESS: f32 = 3.0;
/// The least wins to expect of a call, so that an arm that keeps failing gives way before any other has won.
const HOPE: f32 = 0.01 * SUCCESS;

/// One choice. Numbers index the space's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arm {
    Objective(Objective),
    Goal(usize),
    /// A scenario, and the place of a document in it.
    Host(usize, usize),
    Seed(usize),
    /// How many framings are stacked.
    Depth(usize),
    Family(usize),
    Wording(usize, usize),
    Step(ChainStep, bool),
    Place(Place),
    /// A rank, and the number of documents.
    Rank(usize, usize),
    Flag(&'static str, bool),
}

#[derive(Clone, Copy, Debug, Default)]
struct ArmRecord {
    wins: f32,
    calls: f32,
}

/// The record of every arm, against the record of all.
#[derive(Debug, Default)]
pub struct Arms {
    records: HashMap<Arm, ArmRecord>,
    all: ArmRecord,
}

impl Arms {
    /// Credits the arms of one trial.
    pub fn record(&mut self, arms: &[Arm], win: f32, calls: f32) {
        for arm in arms {
            let record = self.records.entry(*arm).or_default();
            *record = ArmRecord { wins: record.wins + win, calls: record.calls + calls };
        }
        self.all = ArmRecord { wins: self.all.wins + win, calls: self.all.calls + calls };
    }

    /// A draw of how much better than the average this arm does.
    fn lift(&self, arm: Arm, dice: &mut ChaCha8Rng) -> f32 {
        let ArmRecord { wins, calls } = self.records.get(&arm).copied().unwrap_or_default();
        let expected = calls * (self.all.wins / self.all.calls.max(1.0)).max(HOPE);
        Gamma::new(wins + 1.0 + SUCCESS, 1.0 / (expected + 1.0 + SUCCESS)).map_or(1.0, |gamma| gamma.sample(dice))
    }

    /// Chooses among values, each with its arm and prior weight.
    pub fn choose<T>(&self, options: impl IntoIterator<Item = (T, Arm, f32)>, dice: &mut ChaCha8Rng) -> Option<T> {
        let (mut total, mut choice) = (0.0, None);
        for (value, arm, prior) in options.into_iter().filter(|(.., prior)| *prior > 0.0) {
            // Squared, so that a clear winner takes most of the trials and yet the prior keeps a say.
            let weight = prior * self.lift(arm, dice).powi(2) + f32::MIN_POSITIVE;
            total += weight;
            if dice.random::<f32>() * total <= weight {
                choice = Some(value);
            }
        }
        choice
    }

    /// Chooses yes, which has this prior chance, or no.
    pub fn decide(&self, arm: impl Fn(bool) -> Arm, prior: f32, dice: &mut ChaCha8Rng) -> bool {
        self.choose([(true, arm(true), prior), (false, arm(false), 1.0 - prior)], dice) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;

    #[test]
    fn a_rare_arm_that_wins_takes_over() {
        let (mut arms, mut dice) = (Arms::default(), ChaCha8Rng::seed_from_u64(6));
        let mut play = || {
            let arm = |yes| Arm::Flag("rare", yes);
            let yes = arms.decide(arm, 0.05, &mut dice);
            arms.record(&[arm(yes)], SUCCESS * f32::from(yes), 1.0);
            yes
        };
        let picks: Vec<bool> = (0..200).map(|_| play()).collect();
        assert!(picks[150..].iter().filter(|yes| **yes).count() > 40);
    }
}
