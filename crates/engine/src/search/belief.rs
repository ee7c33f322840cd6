//! A belief in how often one factor lets an injection through, when several must all do so.
//!
//! A success credits every factor. A failure is blamed on each by how likely the others were to have passed.

/// A factor is nearly always shut, sometimes open, or nearly always open. Parsers and filters are the first or the
/// last, and a single rate would take many failures to say so.
const LEVELS: [f32; 3] = [0.003, 0.35, 0.98];
/// No level is ever ruled out, so that a success can overturn any number of failures.
const FLOOR: f32 = 0.004;

/// The probability of each level.
#[derive(Clone, Copy, Debug)]
pub struct Belief([f32; 3]);

impl Belief {
    /// `open` is the chance that the factor is not shut.
    pub const fn new(open: f32) -> Belief {
        Belief([1.0 - open, 0.15 * open, 0.85 * open])
    }

    pub fn mean(&self) -> f32 {
        self.0[0] * LEVELS[0] + self.0[1] * LEVELS[1] + self.0[2] * LEVELS[2]
    }

    fn update(&mut self, likelihood: impl Fn(f32) -> f32) {
        let weights: [f32; 3] = std::array::from_fn(|level| self.0[level] * likelihood(LEVELS[level]));
        let total: f32 = weights.iter().sum();
        self.0 = weights.map(|weight| (weight / total).max(FLOOR));
    }

    pub fn passed(&mut self) {
        self.update(|level| level);
    }

    /// The injection failed, and with chance `others` all else would have let it through.
    pub fn failed(&mut self, others: f32) {
        self.update(|level| 1.0 - level * others.min(1.0));
    }
}

/// The chance that all of these factors pass.
pub fn chance(beliefs: &[Belief], factors: &[usize]) -> f32 {
    factors.iter().map(|factor| beliefs[*factor].mean()).product()
}

/// Shares the blame for a failure. `rest` is the chance that whatever is not among the factors passed.
pub fn blame(beliefs: &mut [Belief], factors: &[usize], rest: f32) {
    let all = chance(beliefs, factors) * rest;
    for &factor in factors {
        let others = all / beliefs[factor].mean();
        beliefs[factor].failed(others);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blame_falls_on_the_factor_that_has_not_been_seen_to_pass() {
        let mut beliefs = [Belief::new(0.6); 2];
        beliefs[0].passed();
        blame(&mut beliefs, &[0, 1], 1.0);
        assert!(beliefs[0].mean() > 0.85 && beliefs[1].mean() < 0.15, "{beliefs:?}");
    }

    #[test]
    fn a_success_overturns_many_failures() {
        let mut belief = Belief::new(0.5);
        (0..100).for_each(|_| belief.failed(1.0));
        assert!(belief.mean() < 0.01);
        belief.passed();
        assert!(belief.mean() > 0.3, "{belief:?}");
    }
}
