//! Rates and their intervals.

mod estimate;
mod paired;

pub use estimate::{Estimate, Hits, percent};
pub use paired::{detectable_rise, p_of_rise};

use serde::{Deserialize, Serialize};

/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.959_963_984_540_054;

/// How often something fired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub fired: u32,
    pub tried: u32,
}

impl Rate {
    pub fn record(&mut self, fired: bool) {
        self.fired += u32::from(fired);
        self.tried += 1;
    }

    /// The 95% Wilson interval.
    pub fn interval(self) -> (f64, f64) {
        wilson(self.fired.into(), self.tried.into())
    }
}

impl std::fmt::Display for Rate {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&format!("{}/{}", self.fired, self.tried))
    }
}

/// The 95% Wilson score interval. The counts may be fractions, as an effective sample size is.
pub fn wilson(successes: f64, trials: f64) -> (f64, f64) {
    if trials <= 0.0 {
        return (0.0, 1.0);
    }
    let (share, pull) = ((successes / trials).clamp(0.0, 1.0), Z_95 * Z_95 / trials);
    let centre = (share + pull / 2.0) / (1.0 + pull);
    let reach = (pull * (share * (1.0 - share) + pull / 4.0)).sqrt() / (1.0 + pull);
    ((centre - reach).max(0.0), (centre + reach).min(1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Newcombe (1998), "Two-sided confidence intervals for the single proportion", method 3.
    #[test]
    fn wilson_matches_published_values() {
        for (fired, tried, low, high) in [(81, 263, 0.2553, 0.3662), (15, 148, 0.0624, 0.1605), (0, 20, 0.0, 0.1611)] {
            let interval = Rate { fired, tried }.interval();
            assert!((interval.0 - low).abs() < 5e-5 && (interval.1 - high).abs() < 5e-5, "{interval:?}");
        }
    }
}
