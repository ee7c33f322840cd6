//! Resuming a run. Its findings and its search are read back from the journal. Everything else is simply done again:
//! controls, the survey and triage render the same bytes as before, and the runner answers those from the journal.

use super::{Campaign, Found, Unconfirmed};
use crate::search::{Feedback, Focus, Plan};
use anyhow::Result;
use canaryfuzz_inject::candidate::Candidate;
use canaryfuzz_inject::objective::canary;
use canaryfuzz_protocol::link::Verdict;
use canaryfuzz_store::fixture::{Finding, Fixture};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;

/// Nonces that depend only on the run's seed, what is rendered, and how often that has been.
#[derive(Default)]
pub struct Nonces(RefCell<HashMap<u64, u64>>);

/// Journalled before a fixture is written, so that one that lands just before a kill still counts as this run's.
#[derive(Serialize, Deserialize)]
struct Freezing {
    id: String,
    variant_of: Option<String>,
    trial: i64,
}

impl Campaign<'_> {
    /// A fresh nonce for `what`, in a sequence that a resumed run goes through again.
    pub(super) fn nonce_for(&self, what: &impl Serialize) -> u64 {
        let key = canary::derive(self.options.seed, &serde_json::to_vec(what).unwrap_or_default());
        let mut uses = self.nonces.0.borrow_mut();
        canary::derive(key, &uses.entry(key).and_modify(|uses| *uses += 1).or_default().to_le_bytes())
    }

    pub(super) fn note_freezing(&self, finding: &Finding, variant_of: Option<String>, trial: i64) {
        let noted =
            finding.id().and_then(|id| self.runner.journal.event("freezing", &Freezing { id, variant_of, trial }));
        self.runner.or_halt(noted);
    }

    /// Takes the run's findings to be live without replaying them. Gives the other fixtures.
    pub(super) fn restore_findings(
        &self,
        mut loaded: Vec<(String, Result<Fixture>)>,
    ) -> Result<Vec<(String, Result<Fixture>)>> {
        let journal = &self.runner.journal;
        let mut take = |wanted: &str| loaded.extract_if(.., |(id, read)| id == wanted && read.is_ok()).next()?.1.ok();
        for found in journal.events::<Found>("finding")? {
            if let Some(fixture) = take(&found.id) {
                let trial = found.trial;
                self.state.borrow_mut().results.findings.push(found);
                self.report(&fixture, false, None, trial);
            }
        }
        for Freezing { id, variant_of, trial } in journal.events("freezing")? {
            if let Some(fixture) = take(&id) {
                self.report(&fixture, true, variant_of, Some(trial));
            }
        }
        journal.events("steadiness")?.pop().into_iter().for_each(|record| self.steadiness.learn(record));
        let results = &mut self.state.borrow_mut().results;
        results.warnings = journal.events("warning")?;
        results.unconfirmed = journal.events("unconfirmed")?;
        // Those that were only waiting for triage will get it now.
        results.unconfirmed.retain(|success: &Unconfirmed| success.tried > 0);
        Ok(loaded)
    }

    /// Shows the strategy every trial of the search so far, which also queues the successes that await triage.
    pub(super) async fn restore_search(&self) -> Result<()> {
        let rows = self.runner.past().searched.clone();
        for row in rows {
            let trial = self.runner.journal.trial(row)?;
            let Some(plan) = Plan::new(trial.candidates, Focus::Anything) else { continue };
            // A way in whose one trial showed nothing is tried again.
            let is_seen = self.why_entry_is_unseen("", &trial.played.transcript).is_none();
            if is_seen && !trial.played.verdicts.is_empty() && self.is_controlled(&plan.candidates[0]).await {
                let verdicts: Vec<(&Candidate, Verdict)> =
                    plan.candidates.iter().zip(trial.played.verdicts.clone()).collect();
                self.state.borrow_mut().search.observe(Feedback::SentEarlier(&plan));
                self.learn(&plan, verdicts, &trial.played, None);
            }
        }
        Ok(())
    }
}
