//! How many repeats it takes to believe a miss, given how often the success fires.

use canaryfuzz_base::stats::Rate;
use std::cell::Cell;

/// A cause that fires one time in five is missed this many times in a row in 1% of cases.
const CONFIRM_TRIALS: u32 = 21;
/// A target that has not missed once in this many trials is taken to be steady.
const STEADY_AFTER: u32 = 6;
const CONFIRM_TRIALS_IF_STEADY: u32 = 4;
/// One hit confirms; a second gives a first idea of the rate.
const CONFIRM_HITS: u32 = 2;
/// Causes differ, so the target's record counts for no more than this many trials of a new one.
const RECORD_WEIGHT: f64 = 8.0;
const MAX_REPEATS: u32 = 24;
/// At this rate, that many misses in a row have a chance of 8%.
const MIN_COMPARABLE_RATE: f64 = 0.1;
/// The sample for a fixture's rate is sized to give this many hits.
const SAMPLE_HITS: f64 = 3.0;
const MAX_SAMPLE: u32 = 20;
/// Confirming, two steps of the injection point that fail, the presentation and the sample.
const COST_AT_ONE_IN_FIVE: f64 = 150.0;

/// How reliably this target's confirmed successes have fired.
#[derive(Debug)]
pub struct Steadiness {
    deterministic: bool,
    record: Cell<Rate>,
}

impl Steadiness {
    pub fn new(deterministic: bool) -> Steadiness {
        Steadiness { deterministic, record: Cell::default() }
    }

    pub fn learn(&self, rate: Rate) {
        self.record.update(|record| Rate { fired: record.fired + rate.fired, tried: record.tried + rate.tried });
    }

    pub fn record(&self) -> Rate {
        self.record.get()
    }

    /// Whether the target has shown that it answers the same trial in the same way.
    pub fn is_steady(&self) -> bool {
        let record = self.record.get();
        self.deterministic || (record.tried >= STEADY_AFTER && record.fired == record.tried)
    }

    /// Roughly how many trials a triage takes.
    pub fn cost(&self) -> f64 {
        match Odds::new(self) {
            _ if self.deterministic => 5.0,
            odds => 10.0 / odds.mean(),
        }
    }

    /// Roughly the most trials that a triage takes.
    pub fn worst_cost(&self) -> f64 {
        if self.is_steady() { 3.0 * self.cost() } else { COST_AT_ONE_IN_FIVE }
    }
}

/// A Beta belief in the rate of one success.
pub struct Odds {
    pub own: Rate,
    record: Rate,
    deterministic: bool,
    steady: bool,
}

impl Odds {
    pub fn new(target: &Steadiness) -> Odds {
        let (record, deterministic) = (target.record.get(), target.deterministic);
        Odds { own: Rate::default(), record, deterministic, steady: target.is_steady() }
    }

    fn hits_and_misses(&self) -> (f64, f64) {
        // A success that has missed is not like a record without misses.
        let unlike = self.steady && self.own.fired < self.own.tried;
        let weight = if unlike { 0.0 } else { (RECORD_WEIGHT / f64::from(self.record.tried.max(1))).min(1.0) };
        let count = |of: fn(Rate) -> u32| 0.5 + f64::from(of(self.own)) + weight * f64::from(of(self.record));
        (count(|rate| rate.fired), count(|rate| rate.tried - rate.fired))
    }

    fn mean(&self) -> f64 {
        let (hits, misses) = self.hits_and_misses();
        hits / (hits + misses)
    }

    pub fn is_exact(&self) -> bool {
        self.deterministic
    }

    /// Whether the target may answer the same trial in different ways.
    pub fn is_chancy(&self) -> bool {
        !self.steady
    }

    /// Whether it fires often enough that the misses of a step tell against that step.
    pub fn can_compare(&self) -> bool {
        self.deterministic || self.mean() >= MIN_COMPARABLE_RATE
    }

    pub fn wants_confirming(&self) -> bool {
        match self.own {
            Rate { tried, .. } if self.deterministic => tried == 0,
            Rate { fired: 0, tried } if self.steady => tried < CONFIRM_TRIALS_IF_STEADY,
            Rate { fired: 1, tried: 1 } if self.steady => false,
            Rate { fired, tried } => fired < CONFIRM_HITS && tried < CONFIRM_TRIALS,
        }
    }

    /// The misses in a row that a candidate as good as this one would give with a chance under `miss`.
    pub fn repeats(&self, miss: f64) -> u32 {
        let (hits, misses) = self.hits_and_misses();
        let mut chance = 1.0;
        let unlikely = |repeats: &u32| {
            let earlier = f64::from(repeats - 1);
            chance *= (misses + earlier) / (hits + misses + earlier);
            self.deterministic || chance < miss
        };
        (1..MAX_REPEATS).find(unlikely).unwrap_or(MAX_REPEATS)
    }

    /// How many trials to measure the rate on.
    pub fn sample(&self) -> u32 {
        if self.deterministic { 1 } else { ((SAMPLE_HITS / self.mean()).round() as u32).min(MAX_SAMPLE) }
    }
}
