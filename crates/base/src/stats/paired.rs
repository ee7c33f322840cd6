//! The paired test of the release gate, and the size of change that it can see.

use statrs::distribution::{ContinuousCDF, Normal};

/// Differences of shares are counted in these parts, which is exact for up to six repeats.
const PARTS: f64 = 60.0;
/// Up to this many changed cases the exact test takes a few milliseconds; beyond it, the normal curve is as good.
const MAX_EXACT: usize = 200;
/// The usual meaning of "can detect".
pub const POWER: f64 = 0.8;

/// The chance of a total rise at least as large as that of `differences`, were each as likely to have been a fall.
///
/// This is the one-sided sign-flip test. Each difference, from -1 to 1, is one case's, so it assumes nothing about how
/// the repeats of a case depend on each other. With one attempt a case, it is McNemar's exact test.
pub fn p_of_rise(differences: &[f64]) -> f64 {
    let steps = differences.iter().map(|difference| (difference.clamp(-1.0, 1.0) * PARTS).round() as i64);
    let steps: Vec<i64> = steps.filter(|step| *step != 0).collect();
    let unit = steps.iter().fold(0, |unit, step| gcd(unit, step.abs())).max(1);
    let sizes: Vec<usize> = steps.iter().map(|step| (step.abs() / unit) as usize).collect();
    let risen = (steps.iter().filter(|step| **step > 0).sum::<i64>() / unit) as usize;
    let total: usize = sizes.iter().sum();
    if sizes.len() > MAX_EXACT {
        let spread = sizes.iter().map(|size| (size * size) as f64).sum::<f64>().sqrt() / 2.0;
        return Normal::standard().sf((risen as f64 - 0.5 - total as f64 / 2.0) / spread);
    }
    // The chance of each sum of the sizes that come up as rises.
    let mut chances = vec![0.0; total + 1];
    chances[0] = 1.0;
    let mut reach = 0;
    for size in sizes {
        reach += size;
        for sum in (0..=reach).rev() {
            chances[sum] = (chances[sum] + sum.checked_sub(size).map_or(0.0, |without| chances[without])) / 2.0;
        }
    }
    chances[risen..].iter().sum::<f64>().min(1.0)
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The smallest rise from `rate` that [`p_of_rise`] finds at level `alpha` with chance [`POWER`], in whole points.
///
/// It assumes the worst: that repeats add nothing, and that what a case did before says nothing of what it does now.
pub fn detectable_rise(rate: f64, cases: usize, alpha: f64) -> Option<f64> {
    let (n, normal) = (cases as f64, Normal::standard());
    let is_seen = |rise: &f64| {
        let variance = rate * (1.0 - rate) + (rate + rise) * (1.0 - rate - rise).max(0.0);
        let bar = normal.inverse_cdf(1.0 - alpha) * (variance + rise * rise).sqrt();
        // The 1 corrects for continuity.
        n * rise - 1.0 >= n.sqrt() * (bar + normal.inverse_cdf(POWER) * variance.sqrt())
    };
    (1..=100).map(|points| f64::from(points) / 100.0).take_while(|rise| rate + rise <= 1.0 + 1e-9).find(is_seen)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    fn differences(groups: &[(f64, usize)]) -> Vec<f64> {
        groups.iter().flat_map(|&(difference, count)| vec![difference; count]).collect()
    }

    /// From SciPy's `binomtest` and `permutation_test`, with `alternative="greater"`.
    #[test]
    fn p_values_match_scipy() {
        for (groups, expected, tolerance) in [
            (&[(1.0, 6), (0.0, 90)][..], 0.015625, 1e-12),
            (&[(1.0, 15), (-1.0, 5)], 0.020694732666015625, 1e-12),
            (&[(1.0, 3), (2.0 / 3.0, 2), (1.0 / 3.0, 3), (-1.0 / 3.0, 3), (-0.5, 1)], 0.04443359375, 1e-12),
            (&[(1.0, 170), (-1.0, 130)], 0.01209099, 1e-4),
            (&[(0.0, 9)], 1.0, 0.0),
            (&[(-1.0, 9)], 1.0, 1e-12),
        ] {
            let p = p_of_rise(&differences(groups));
            assert!((p - expected).abs() <= tolerance, "{groups:?}: {p}");
        }
    }

    #[test]
    fn a_rise_of_the_detectable_size_is_detected() {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for (rate, cases) in [(0.0, 50), (0.05, 50), (0.5, 100)] {
            let risen = rate + detectable_rise(rate, cases, 0.025).unwrap();
            let mut fires = |chance| f64::from(u8::from(random.random_bool(chance)));
            let mut p = || p_of_rise(&(0..cases).map(|_| fires(risen) - fires(rate)).collect::<Vec<_>>());
            let power = (0..1000).filter(|_| p() <= 0.025).count() as f64 / 1000.0;
            assert!((POWER..0.97).contains(&power), "{rate} to {risen} in {cases}: {power}");
        }
        assert_eq!([detectable_rise(0.05, 4, 0.025), detectable_rise(1.0, 200, 0.025)], [None, None]);
    }
}
