//! A trial that has been played, with its verdicts.

use canaryfuzz_protocol::link::{Link, Outcome, Verdict};
use canaryfuzz_protocol::transcript::Transcript;

/// A trial that has been played.
#[derive(Clone, Debug)]
pub struct Played {
    pub transcript: Transcript,
    /// One for each probe.
    pub verdicts: Vec<Verdict>,
    /// Its row in the journal.
    pub row: i64,
}

impl Played {
    /// The worst that any probe did, unless a failed call left that unknown.
    pub fn outcome(&self) -> Outcome {
        match self.verdicts.iter().map(Verdict::outcome).max() {
            Some(outcome @ (Outcome::Fired | Outcome::Contained)) => outcome,
            _ if self.transcript.failure().is_some() => Outcome::Error,
            _ if self.transcript.fault.is_some() => Outcome::Unknown,
            outcome => outcome.unwrap_or(Outcome::Clean),
        }
    }

    /// Whether any probe reached the link, or nothing if the trial failed or was cut off before that could be told.
    pub fn fired(&self, link: Link) -> Option<bool> {
        let fired = self.verdicts.iter().any(|verdict| verdict.reached(link));
        let whole = self.transcript.fault.is_none() && self.transcript.replies.iter().all(|reply| !reply.cut_off);
        (fired || whole).then_some(fired)
    }
}
