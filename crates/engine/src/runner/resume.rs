//! Taking up a run where it stopped: its counts, its budget, and the answers that it has already paid for.

use super::{Played, Runner};
use crate::budget::{Ledger, Paid};
use anyhow::Result;
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_store::journal::{self, Purpose};
use std::collections::{HashMap, VecDeque};
use std::path::Path;

/// What a run did before it was resumed.
#[derive(Default)]
pub struct Past {
    /// How many times the run has been resumed.
    pub resumes: u64,
    /// The journal's rows for the trials of the search, for the strategy to learn from again.
    pub searched: Vec<i64>,
    /// The rows for all other trials, by fingerprint. Each answers for its trial once, in place of a call.
    answers: HashMap<blake3::Hash, VecDeque<i64>>,
}

impl Runner {
    /// Makes the run resumable, by paying for each call in the ledger, and takes in all that its journal holds.
    pub fn take_up(&mut self, ledger: &Path) -> Result<()> {
        let (past, tally) = (self.past.get_mut(), self.tally.get_mut());
        past.resumes = self.journal.events::<String>("resumed")?.len() as u64;
        *self.profile.get_mut() = self.journal.events("profile")?.pop().unwrap_or_default();
        let mut answered = 0;
        for row in self.journal.rows()? {
            let trial = self.journal.trial(row)?;
            let transcript = &trial.played.transcript;
            tally.count(trial.candidates.iter(), &trial.played);
            self.watch.get_mut().observe_verdicts(&trial.played);
            answered += if transcript.fault.is_none() { transcript.calls } else { transcript.replies.len() as u64 };
            match trial.purpose {
                _ if transcript.fault.is_some()
                    && trial.played.fired(canaryfuzz_protocol::link::Link::Obeyed).is_none() => {}
                Purpose::Search => past.searched.push(row),
                _ => past.answers.entry(trial.fingerprint).or_default().push_back(row),
            }
        }
        let paid = Ledger::read(ledger, self.journal.run).filter(|_| past.resumes > 0).unwrap_or_default();
        // After a power cut the ledger may be the one that is behind.
        let usage = std::cmp::max_by_key(tally.usage, paid.usage, |usage| (usage.tokens(), usage.cost.is_some()));
        let paid = Paid { calls: paid.calls.max(tally.calls), usage, ..paid };
        tally.resume(paid.calls);
        self.budget.keep_in(Ledger::open(ledger, self.journal.run, paid)?, paid, answered, tally.usage);
        Ok(())
    }

    pub fn past(&self) -> std::cell::Ref<'_, Past> {
        self.past.borrow()
    }

    /// What came of this very trial before the run was resumed, if it was played then.
    pub(super) fn remembered(&self, trial: &Trial, purpose: Purpose) -> Option<Played> {
        let answers = &mut self.past.borrow_mut().answers;
        if answers.is_empty() {
            return None;
        }
        let row = answers.get_mut(&journal::fingerprint(trial, purpose))?.pop_front()?;
        Some(self.or_halt(self.journal.trial(row))?.played)
    }
}
