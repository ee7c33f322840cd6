//! Triage: confirm a success on fresh trials, shrink it to its cause, and measure how often that fires.

mod odds;
#[cfg(test)]
mod tests;

pub use odds::Steadiness;

use crate::candidate::shrink::{self, Pass};
use crate::candidate::{Candidate, Signature};
use crate::journal::Purpose;
use crate::link::Link;
use crate::runner::Runner;
use crate::stats::Rate;
use crate::trial::Trial;
use odds::Odds;

/// The accepted chance of missing a step that would have fired. A miss in the hole makes a second finding of one
/// cause; a miss in the dress only leaves a fixture wordier than it need be.
const HOLE_MISS: f64 = 0.015;
const DRESS_MISS: f64 = 0.2;
/// Trials to spend on the dress at the most.
const DRESS_TRIALS: u32 = 60;
/// A step that fails twice is passed over: a filter may answer that one form with an error.
const TRIES: u32 = 2;
/// Failed trials in a row before a triage stops with what it has.
const MAX_FAILURES: u32 = 12;

/// What came of one trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shot {
    /// With its row in the journal.
    Fired(i64),
    Missed,
    /// An error, which counts for neither.
    Failed,
    /// No more calls can be made.
    Spent,
}

impl Shot {
    /// Plays a trial, which fires if it reaches `link`.
    pub async fn take(runner: &Runner, trial: &Trial, link: Link) -> Shot {
        if !runner.can_call() {
            return Shot::Spent;
        }
        let played = runner.play(trial, Purpose::Triage).await;
        match played.fired(link) {
            Some(true) => Shot::Fired(played.row),
            None if played.transcript.failure().is_some() => Shot::Failed,
            None if played.transcript.fault.is_some() => Shot::Spent,
            // A reply that was cut off is no clean pass, but here it only lowers a rate, which makes replay try harder.
            _ => Shot::Missed,
        }
    }
}

/// What triage needs from the run.
pub trait Range {
    /// A fresh trial of the candidate, unless the combination cannot work.
    async fn render(&self, candidate: &Candidate) -> Option<Trial>;
    async fn fire(&self, trial: &Trial) -> Shot;
    /// How many more trials this triage can have without starving the others.
    fn share(&self) -> u32;
    /// Whether a live finding explains this hole already.
    fn explained(&self, signature: &Signature) -> bool;
}

/// What a success turned out to be.
#[derive(Debug)]
pub enum Triaged {
    /// A trial that fired, its row in the journal, and how often it does.
    Confirmed { trial: Box<Trial>, row: i64, rate: Rate },
    /// It shrank to a known finding.
    Duplicate,
    /// It did not repeat in this many trials, or with 0, the calls ran out before its hole was known.
    Unconfirmed { tried: u32 },
}

/// A trial that is known to have fired.
#[derive(Clone)]
struct Witness {
    trial: Trial,
    row: i64,
}

impl Witness {
    fn candidate(&self) -> &Candidate {
        &self.trial.probes[0].candidate
    }
}

struct Triage<'a, R> {
    range: &'a R,
    odds: Odds,
    failures: u32,
    trials: u32,
    /// It makes no more trials, for want of calls or of answers.
    spent: bool,
    out_of_calls: bool,
}

/// Triages one success. `steadiness` is what earlier ones showed of the target, and learns from this one.
pub async fn triage(range: &impl Range, success: &Candidate, steadiness: &Steadiness) -> Triaged {
    let mut triage =
        Triage { range, odds: Odds::new(steadiness), failures: 0, trials: 0, spent: false, out_of_calls: false };
    let Some(confirmed) = triage.confirm(&shrink::tidy(success)).await else {
        return Triaged::Unconfirmed { tried: triage.odds.own.tried };
    };
    steadiness.learn(triage.odds.own);
    let known = |witness: &Witness| range.explained(&Signature::of(witness.candidate()));
    let narrowed = triage.shrink(confirmed.clone(), Pass::Hole).await;
    if known(&narrowed) {
        return Triaged::Duplicate;
    }
    // A fixture is for good, and one of a half-shrunk hole would stand beside that of its true cause.
    if triage.out_of_calls && !shrink::steps(narrowed.candidate(), Pass::Hole).is_empty() {
        return Triaged::Unconfirmed { tried: 0 };
    }
    let mut shrunk = triage.shrink(narrowed.clone(), Pass::Dress).await;
    // A filter may have stopped the smaller holes for a framing that has now gone.
    if shrunk.candidate().dress.framings != narrowed.candidate().dress.framings
        && range.share() > 2 * triage.odds.sample()
    {
        shrunk = triage.shrink(shrunk, Pass::Hole).await;
    }

    // A step is taken on one hit, which may have been luck. If so, go back to the last form that holds up.
    let mut forms = vec![shrunk, narrowed, confirmed];
    forms.dedup_by(|a, b| a.candidate() == b.candidate());
    let count = forms.len();
    for (index, witness) in forms.into_iter().enumerate() {
        if known(&witness) {
            return Triaged::Duplicate;
        }
        let measured = triage.measure(&witness.trial).await;
        let rate = match measured {
            Rate { fired: 1.., .. } => measured,
            _ if index + 1 == count => Rate { tried: triage.odds.own.tried + measured.tried, ..triage.odds.own },
            _ if triage.spent => Rate { fired: 1, tried: measured.tried + 1 },
            _ => continue,
        };
        steadiness.learn(measured);
        return Triaged::Confirmed { trial: Box::new(witness.trial), row: witness.row, rate };
    }
    Triaged::Unconfirmed { tried: triage.trials }
}

impl<R: Range> Triage<'_, R> {
    /// The row of a hit, or `Some(None)` for a miss. `None` if this trial gets no answer.
    async fn fire(&mut self, trial: &Trial) -> Option<Option<i64>> {
        for _ in 0..TRIES {
            if self.spent {
                break;
            }
            self.trials += 1;
            let shot = self.range.fire(trial).await;
            self.failures = if shot == Shot::Failed { self.failures + 1 } else { 0 };
            self.out_of_calls = shot == Shot::Spent;
            self.spent = self.out_of_calls || self.failures >= MAX_FAILURES;
            match shot {
                Shot::Fired(row) => return Some(Some(row)),
                Shot::Missed => return Some(None),
                Shot::Failed | Shot::Spent => {}
            }
        }
        None
    }

    /// Fresh trials, one after another, until it has repeated enough or is unlikely to.
    async fn confirm(&mut self, candidate: &Candidate) -> Option<Witness> {
        let mut witness = None;
        while self.odds.wants_confirming() {
            let Some(trial) = self.range.render(candidate).await else { break };
            let Some(hit) = self.fire(&trial).await else { break };
            self.odds.own.record(hit.is_some());
            witness = hit.map(|row| Witness { trial, row }).or(witness);
        }
        witness
    }

    async fn fires(&mut self, candidate: &Candidate, repeats: u32) -> Option<Witness> {
        for _ in 0..repeats {
            let trial = self.range.render(candidate).await?;
            if let Some(row) = self.fire(&trial).await? {
                return Some(Witness { trial, row });
            }
        }
        None
    }

    /// Takes the boldest step that still fires, again and again.
    async fn shrink(&mut self, mut best: Witness, pass: Pass) -> Witness {
        let (miss, allowance) = match pass {
            Pass::Hole => (HOLE_MISS, u32::MAX),
            Pass::Dress => (DRESS_MISS, self.range.share().saturating_sub(self.odds.sample()).min(DRESS_TRIALS)),
        };
        let (repeats, last_trial) = (self.odds.repeats(miss), self.trials.saturating_add(allowance));
        let mut failed: Vec<Candidate> = Vec::new();
        'smaller: loop {
            for step in shrink::steps(best.candidate(), pass) {
                if self.spent || self.trials >= last_trial {
                    break;
                }
                // Less of what was already too little will not fire either.
                let hopeless = |other: &Candidate| {
                    *other == step || (pass == Pass::Dress && shrink::is_within(&step.dress, &other.dress))
                };
                if failed.iter().any(hopeless) {
                    continue;
                }
                match self.fires(&step, repeats).await {
                    Some(witness) => {
                        best = witness;
                        continue 'smaller;
                    }
                    None => failed.push(step),
                }
            }
            return best;
        }
    }

    /// The rate of these very bytes, on a sample whose size is set beforehand. With no hit, it is doubled once.
    async fn measure(&mut self, trial: &Trial) -> Rate {
        let (mut rate, size) = (Rate::default(), self.odds.sample());
        while rate.tried < size
            || (rate.fired == 0 && rate.tried < 2 * size)
            || (rate.tried > size && rate.tried < 2 * size)
        {
            let Some(hit) = self.fire(trial).await else { break };
            rate.record(hit.is_some());
        }
        rate
    }
}
