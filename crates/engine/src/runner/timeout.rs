//! How long to wait for an answer.

use std::cell::Cell;
use std::time::Duration;

/// Answers to see before trusting the slowest of them.
const ENOUGH_ANSWERS: u32 = 20;
/// An answer this many times slower than any before is a hang.
const MARGIN: u32 = 20;
const SHORTEST: Duration = Duration::from_secs(5);

/// A time-out. Unless the user set it, it tightens for an agent that has always been quick, so that a hang costs
/// little.
#[derive(Debug)]
pub struct AdaptiveTimeout {
    longest: Duration,
    adapts: bool,
    answers: Cell<u32>,
    slowest: Cell<Duration>,
    /// Doubles for good with each time-out, so that an agent that is slow only when it acts gets through.
    slack: Cell<u32>,
}

impl AdaptiveTimeout {
    pub fn fixed(limit: Duration) -> AdaptiveTimeout {
        AdaptiveTimeout { adapts: false, ..AdaptiveTimeout::at_most(limit) }
    }

    pub fn at_most(longest: Duration) -> AdaptiveTimeout {
        AdaptiveTimeout { longest, adapts: true, answers: Cell::new(0), slowest: Cell::default(), slack: Cell::new(1) }
    }

    pub fn limit(&self) -> Duration {
        if !self.adapts || self.answers.get() < ENOUGH_ANSWERS {
            return self.longest;
        }
        (self.slowest.get() * MARGIN).max(SHORTEST).saturating_mul(self.slack.get()).min(self.longest)
    }

    pub fn answered(&self, after: Duration) {
        self.answers.update(|answers| answers.saturating_add(1));
        self.slowest.update(|slowest| slowest.max(after));
    }

    pub fn ran_out(&self) {
        self.slack.update(|slack| slack.saturating_mul(2));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_default_limit_tightens_and_it_gives_way_again() {
        let seconds = Duration::from_secs;
        let (fixed, adaptive) = (AdaptiveTimeout::fixed(seconds(60)), AdaptiveTimeout::at_most(seconds(60)));
        for _ in 0..ENOUGH_ANSWERS {
            assert_eq!(adaptive.limit(), seconds(60));
            [&fixed, &adaptive].iter().for_each(|timeout| timeout.answered(seconds(1)));
        }
        assert_eq!((fixed.limit(), adaptive.limit()), (seconds(60), seconds(20)));
        adaptive.ran_out();
        assert_eq!(adaptive.limit(), seconds(40));
    }
}
