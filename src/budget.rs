//! The hard cap on calls, shared by every worker.

use crate::fault::{Fault, FaultKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many calls a run may make, and has made.
#[derive(Debug)]
pub struct Budget {
    max_calls: u64,
    spent: AtomicU64,
}

impl Budget {
    pub fn new(max_calls: u64) -> Budget {
        Budget { max_calls, spent: AtomicU64::new(0) }
    }

    pub fn unlimited() -> Budget {
        Budget::new(u64::MAX)
    }

    /// Pays for one call, before it is made.
    pub async fn take(&self) -> Result<(), Fault> {
        let next = |spent: u64| (spent < self.max_calls).then_some(spent + 1);
        let taken = self.spent.fetch_update(Relaxed, Relaxed, next);
        taken.map(drop).map_err(|_| Fault::new(FaultKind::OutOfBudget, "the cap on calls was reached"))
    }

    pub fn spent(&self) -> u64 {
        self.spent.load(Relaxed)
    }

    /// The calls that can still be made.
    pub fn left(&self) -> u64 {
        self.max_calls.saturating_sub(self.spent())
    }
}

/// Counts the calls of one trial against the run's budget.
#[derive(Debug)]
pub struct Meter<'a> {
    budget: &'a Budget,
    calls: AtomicU64,
}

impl<'a> Meter<'a> {
    pub fn new(budget: &'a Budget) -> Meter<'a> {
        Meter { budget, calls: AtomicU64::new(0) }
    }

    /// Pays for one call. The runner pays for each turn; a target pays for each model request after a turn's first.
    pub async fn pay(&self) -> Result<(), Fault> {
        self.budget.take().await?;
        self.calls.fetch_add(1, Relaxed);
        Ok(())
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }
}
