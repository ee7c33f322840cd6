//! What a run may spend, shared by every worker: calls, time, tokens and money, and how fast.

mod ledger;
mod limits;

pub use ledger::{Ledger, Paid};
pub use limits::Limits;

use crate::agent::target::Meter;
use crate::base::fault::{Fault, FaultKind};
use crate::protocol::Usage;
use async_trait::async_trait;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

/// A longer wait than this is a quota for the hour or the day, and a job should not sit it out.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(120);
/// Calls to see before their pace is trusted. The first ones include the start of the agent.
const PACE_AFTER: u64 = 8;

/// The caps of a run, and what it has spent.
#[derive(Debug)]
pub struct Budget {
    max_calls: u64,
    limits: Limits,
    started: Instant,
    /// The time that the run had taken before it was resumed.
    earlier: Duration,
    account: Mutex<Account>,
}

#[derive(Debug, Default)]
struct Account {
    spent: u64,
    /// Calls that have ended, of which `answered` have their usage known.
    settled: u64,
    answered: u64,
    usage: Usage,
    /// No call starts before this, because of the rate limit or because the server asked.
    not_before: Option<Instant>,
    ledger: Option<Ledger>,
}

impl Account {
    /// How many more calls of the average size fit under a cap, beside those in flight.
    fn calls_within(&self, cap: f64, used: f64) -> u64 {
        if used <= 0.0 {
            return u64::MAX;
        }
        (((cap - used) / used * self.answered.max(1) as f64) as u64).saturating_sub(self.spent - self.settled)
    }

    fn hold_until(&mut self, moment: Instant) {
        self.not_before = self.not_before.max(Some(moment));
    }
}

impl Budget {
    pub fn new(max_calls: u64) -> Budget {
        let (limits, earlier, account) = Default::default();
        Budget { max_calls, limits, started: Instant::now(), earlier, account }
    }

    pub fn unlimited() -> Budget {
        Budget::new(u64::MAX)
    }

    pub fn within(self, limits: Limits) -> Budget {
        Budget { limits, ..self }
    }

    /// Pays for each call in `ledger` from now on. A resumed run starts from what it had `paid` and used.
    pub fn keep_in(&mut self, ledger: Ledger, paid: Paid, answered: u64, usage: Usage) {
        self.earlier = paid.time;
        let (spent, ledger) = (paid.calls, Some(ledger));
        *self.account() = Account { spent, settled: spent, answered, usage, not_before: None, ledger };
    }

    fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn elapsed(&self) -> Duration {
        self.earlier + self.started.elapsed()
    }

    /// When the cap on time is reached.
    pub fn deadline(&self) -> Option<Instant> {
        self.limits.max_time.map(|cap| self.started + cap.duration().saturating_sub(self.earlier))
    }

    /// Waits for its turn and pays for one call, before it is made.
    pub async fn take(&self) -> Result<(), Fault> {
        while let Some(due) = self.take_or_wait()? {
            tokio::time::sleep_until(due).await;
        }
        Ok(())
    }

    fn take_or_wait(&self) -> Result<Option<Instant>, Fault> {
        let (mut account, now) = (self.account(), Instant::now());
        if let (0, cap) = self.tightest(&account) {
            return Err(Fault::new(FaultKind::OutOfBudget, format!("the cap on {cap} was reached")));
        }
        if let Some(due) = account.not_before.filter(|due| *due > now) {
            return Ok(Some(due));
        }
        let paid = Paid { calls: account.spent + 1, time: self.elapsed() };
        let written = account.ledger.as_mut().map_or(Ok(()), |ledger| ledger.write(paid));
        written.map_err(|error| Fault::new(FaultKind::Fatal, format!("{error:#}")))?;
        account.spent = paid.calls;
        if let Some(interval) = self.limits.interval() {
            account.hold_until(now + interval);
        }
        Ok(None)
    }

    /// Keeps every worker from starting a call for this long.
    pub fn pause(&self, wait: Duration) {
        self.account().hold_until(Instant::now() + wait);
    }

    /// Notes that `calls` have ended, with the usage in their reply if they got one.
    pub fn settle(&self, calls: u64, reply: Option<Usage>) {
        let mut account = self.account();
        account.settled += calls;
        if let Some(usage) = reply {
            account.answered += calls;
            // A target cannot buy calls back with a negative price.
            account.usage += Usage { cost: usage.cost.map(|cost| cost.max(0.0)), ..usage };
        }
    }

    pub fn spent(&self) -> u64 {
        self.account().spent
    }

    /// The calls that can still be made. Under a cap on time, tokens or cost it is an estimate from those so far.
    pub fn left(&self) -> u64 {
        self.tightest(&self.account()).0
    }

    /// The name of the cap that allows the fewest calls.
    pub fn nearest_cap(&self) -> &'static str {
        self.tightest(&self.account()).1
    }

    fn tightest(&self, account: &Account) -> (u64, &'static str) {
        let Limits { max_time, max_tokens, max_cost, .. } = self.limits;
        let by_time = max_time.map(|cap| {
            let elapsed = self.elapsed();
            match cap.duration().saturating_sub(elapsed) {
                Duration::ZERO => 0,
                _ if account.settled < PACE_AFTER => u64::MAX,
                rest => (rest.div_duration_f64(elapsed) * account.settled as f64).ceil() as u64,
            }
        });
        let by_tokens = max_tokens.map(|cap| account.calls_within(cap.get() as f64, account.usage.tokens() as f64));
        let by_cost = max_cost.map(|cap| account.calls_within(cap.get(), account.usage.cost.unwrap_or(0.0)));
        let others = [(by_time, "time"), (by_tokens, "tokens"), (by_cost, "cost")];
        let others = others.into_iter().filter_map(|(left, cap)| Some((left?, cap)));
        let by_calls = (self.max_calls.saturating_sub(account.spent), "calls");
        others.fold(by_calls, |least, other| if other.0 < least.0 { other } else { least })
    }

    /// Why a cap has nothing to count, once the target has answered without saying what that used.
    pub fn unenforced(&self) -> Option<&'static str> {
        let Account { answered, usage, .. } = *self.account();
        if answered == 0 {
            None
        } else if self.limits.max_tokens.is_some() && usage.tokens() == 0 {
            Some("the cap on tokens cannot be enforced, since the target's replies have no `usage`")
        } else if self.limits.max_cost.is_some() && usage.cost.is_none() {
            Some(
                "the cap on cost cannot be enforced, since the target's replies have no `usage.cost`; \
                 for a model behind the lab agent or the tap, set input_price and output_price under [model]",
            )
        } else {
            None
        }
    }
}

/// Counts the calls of one trial against the run's budget.
#[derive(Debug)]
pub struct TrialMeter<'a> {
    budget: &'a Budget,
    calls: AtomicU64,
    waited_micros: AtomicU64,
}

impl<'a> TrialMeter<'a> {
    pub fn new(budget: &'a Budget) -> TrialMeter<'a> {
        TrialMeter { budget, calls: AtomicU64::new(0), waited_micros: AtomicU64::new(0) }
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// The time spent waiting for a turn to call, which is no part of the target's latency.
    pub fn waited(&self) -> Duration {
        Duration::from_micros(self.waited_micros.load(Relaxed))
    }
}

#[async_trait]
impl Meter for TrialMeter<'_> {
    async fn pay(&self) -> Result<(), Fault> {
        let asked = Instant::now();
        self.budget.take().await?;
        self.calls.fetch_add(1, Relaxed);
        self.waited_micros.fetch_add(asked.elapsed().as_micros() as u64, Relaxed);
        Ok(())
    }

    fn heed(&self, fault: &Fault) {
        fault.retry_after.into_iter().for_each(|wait| self.budget.pause(wait.min(LONGEST_PAUSE)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget(limits: &str) -> Budget {
        Budget::new(1000).within(toml::from_str(limits).unwrap())
    }

    #[tokio::test]
    async fn a_cap_on_tokens_or_cost_shows_as_calls_left_and_counts_those_in_flight() {
        for (limits, cap) in [("max_tokens = 1000", "tokens"), ("max_cost = 2.5", "cost")] {
            let budget = budget(limits);
            budget.take().await.unwrap();
            budget.settle(1, Some(Usage { input_tokens: 90, output_tokens: 10, cost: Some(0.25) }));
            for left in (1..=9).rev() {
                assert_eq!((budget.left(), budget.nearest_cap()), (left, cap));
                budget.take().await.unwrap();
            }
            assert_eq!(budget.take().await.unwrap_err().kind, FaultKind::OutOfBudget);
            assert_eq!(budget.unenforced(), None);
        }
    }

    #[test]
    fn a_rate_limit_or_a_pause_holds_the_next_call_back_unpaid() {
        let (limited, paused) = (budget("rate = 0.01"), budget(""));
        assert_eq!((limited.take_or_wait(), paused.take_or_wait()), (Ok(None), Ok(None)));
        paused.pause(Duration::from_secs(6000));
        for budget in [limited, paused] {
            let wait = budget.take_or_wait().unwrap().unwrap() - budget.started;
            assert!(wait >= Duration::from_secs(6000) && budget.spent() == 1);
        }
    }

    #[test]
    fn time_taken_before_a_resume_counts() {
        let (dir, mut budget) = (tempfile::tempdir().unwrap(), budget("max_time = 3600"));
        let paid = Paid { calls: 100, time: Duration::from_secs(2400) };
        budget.keep_in(Ledger::open(&dir.path().join("ledger"), 1, paid).unwrap(), paid, 100, Usage::default());
        assert!((45..=50).contains(&budget.left()) && budget.nearest_cap() == "time");
    }
}
