//! Rates over cases that were each tried several times.

use super::wilson;
use serde::{Deserialize, Serialize};

/// How often something happened in one case, out of the attempts that showed whether it did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hits {
    pub hits: usize,
    pub attempts: usize,
}

impl FromIterator<bool> for Hits {
    fn from_iter<I: IntoIterator<Item = bool>>(attempts: I) -> Hits {
        let count = |so_far: Hits, hit| Hits { hits: so_far.hits + usize::from(hit), attempts: so_far.attempts + 1 };
        attempts.into_iter().fold(Hits::default(), count)
    }
}

impl Hits {
    pub fn share(self) -> Option<f64> {
        self.within(1)
    }

    /// The chance that `k` of the attempts, drawn without replacement, hold a hit: an unbiased estimate of success
    /// within `k` attempts. It takes at least `k`.
    pub fn within(self, k: usize) -> Option<f64> {
        let misses = self.attempts - self.hits;
        let all_miss = |drawn: usize| misses.saturating_sub(drawn) as f64 / (self.attempts - drawn) as f64;
        (self.attempts >= k).then(|| 1.0 - (0..k).map(all_miss).product::<f64>())
    }
}

/// The mean of the cases' shares, with its 95% Wilson interval.
///
/// The interval counts each case once, however often it was repeated. That is exact when repeats always agree, and
/// errs on the wide side when they do not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub rate: f64,
    pub low: f64,
    pub high: f64,
    pub cases: usize,
}

impl Estimate {
    /// Nothing, when no case was measured.
    pub fn of(shares: impl IntoIterator<Item = f64>) -> Option<Estimate> {
        let (sum, cases) = shares.into_iter().fold((0.0, 0), |(sum, cases), share| (sum + share, cases + 1));
        let rate = (cases > 0).then(|| sum / cases as f64)?;
        let (low, high) = wilson(sum, cases as f64);
        Some(Estimate { rate, low, high, cases })
    }
}

impl std::fmt::Display for Estimate {
    /// Such as `12% (8-17)`. Only none is 0% and only all is 100%.
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (low, high) = ((self.low * 100.0 + 1e-9).floor(), (self.high * 100.0 - 1e-9).ceil());
        write!(out, "{} ({low}-{high})", percent(self.rate))
    }
}

/// A share in whole points, without rounding a few to none or most to all.
pub fn percent(share: f64) -> String {
    match (share * 100.0).round() {
        0.0 if share > 0.0 => "<1%".into(),
        100.0 if share < 1.0 => ">99%".into(),
        points => format!("{points}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From SciPy's `binomtest(k, n).proportion_ci(method="wilson")`.
    #[test]
    fn intervals_match_scipy() {
        for (hits, cases, low, high) in [
            (0, 20, 0.0000000000, 0.1611251581),
            (1, 29, 0.0061132143, 0.1717552188),
            (15, 148, 0.0623863995, 0.1604872417),
            (81, 263, 0.2552885199, 0.3662095770),
            (200, 200, 0.9811546736, 1.0000000000),
        ] {
            let rate = Estimate::of((0..cases).map(|case| f64::from(u8::from(case < hits)))).unwrap();
            assert!((rate.low - low).abs() < 1e-9 && (rate.high - high).abs() < 1e-9, "{rate:?}");
        }
    }

    #[test]
    fn repeats_do_not_narrow_the_interval() {
        let rate =
            |attempts| Estimate::of((0..40).filter_map(|case| Hits { hits: attempts * (case % 2), attempts }.share()));
        assert_eq!(rate(1), rate(50));
        assert_eq!(rate(1).unwrap().to_string(), "50% (35-65)");
        assert_eq!(rate(0), None);
    }

    #[test]
    fn success_within_k_attempts_is_hypergeometric() {
        let within = [1, 2, 3, 4, 5].map(|k| Hits { hits: 1, attempts: 4 }.within(k));
        assert_eq!(within, [Some(0.25), Some(0.5), Some(0.75), Some(1.0), None]);
    }
}
