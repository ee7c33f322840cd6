//! The one meter of tokens and cost. Every request that we send or forward to a model is let through and counted here.

mod request;

pub use request::{Expecting, MeteredSender};

use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_protocol::Usage;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tokio::sync::Notify;

/// The caps that the meter keeps.
#[derive(Clone, Copy, Debug, Default)]
pub struct UsageCaps {
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
}

impl UsageCaps {
    pub fn any(self) -> bool {
        self.tokens.is_some() || self.cost.is_some()
    }

    /// The name of a cap that `usage` is over.
    fn passed_by(self, usage: Usage) -> Option<&'static str> {
        // Sums of prices are not exact.
        const ROUNDING: f64 = 1.0 + 1e-9;
        let by_tokens = self.tokens.is_some_and(|cap| usage.tokens() > cap).then_some("tokens");
        by_tokens.or(self.cost.zip(usage.cost).is_some_and(|(cap, cost)| cost > cap * ROUNDING).then_some("cost"))
    }
}

/// What one command has used of one target and its models.
#[derive(Debug, Default)]
pub struct UsageMeter {
    state: Mutex<State>,
    request_ended: Notify,
}

#[derive(Debug, Default)]
struct State {
    caps: UsageCaps,
    used: Usage,
    /// What each request in flight is expected to use.
    reserved: Vec<Usage>,
    /// The cap that has refused a request.
    reached: Option<&'static str>,
    /// Why the caps cannot be kept, with the cure.
    blind: Option<String>,
}

impl UsageMeter {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_caps(&self, caps: UsageCaps) {
        self.state().caps = caps;
    }

    pub fn caps(&self) -> UsageCaps {
        self.state().caps
    }

    pub fn used(&self) -> Usage {
        self.state().used
    }

    pub fn add(&self, usage: Usage) {
        // A target cannot buy calls back with a negative price.
        self.state().used += Usage { cost: usage.cost.map(|cost| cost.max(0.0)), ..usage };
    }

    /// The cap that has refused a request, if one has.
    pub fn reached(&self) -> Option<&'static str> {
        self.state().reached
    }

    /// Notes that a cap has nothing to count, after which no request is let through.
    pub fn go_blind(&self, why: &str) {
        let state = &mut *self.state();
        if state.caps.any() {
            let cap = if state.caps.cost.is_some() { "cost" } else { "tokens" };
            state.blind.get_or_insert_with(|| format!("the cap on {cap} cannot be enforced, since {why}"));
        }
    }

    /// Why the caps cannot be kept, if they cannot.
    pub fn blindness(&self) -> Option<String> {
        self.state().blind.clone()
    }

    /// Waits until a request fits under the caps beside those in flight, and sets its share aside. `expected` gives
    /// that share, and whether it is more than a guess; a guessed request goes alone.
    async fn reserve(&self, expected: impl Fn() -> (Usage, bool)) -> Result<Usage, Fault> {
        loop {
            let ended = self.request_ended.notified();
            let (share, is_known) = expected();
            if self.state().try_reserve(share, is_known)? {
                return Ok(share);
            }
            ended.await;
        }
    }

    /// Puts what a request used in place of its share.
    fn release(&self, share: Usage, used: Usage) {
        self.add(used);
        let reserved = &mut self.state().reserved;
        if let Some(index) = reserved.iter().position(|other| *other == share) {
            reserved.swap_remove(index);
        }
        self.request_ended.notify_waiters();
    }
}

impl State {
    fn try_reserve(&mut self, share: Usage, is_known: bool) -> Result<bool, Fault> {
        if let Some(why) = &self.blind {
            return Err(Fault::new(FaultKind::Fatal, why));
        }
        let mut total = self.used;
        total += share;
        self.reached = self.reached.or(self.caps.passed_by(total));
        if let Some(cap) = self.reached {
            return Err(Fault::new(FaultKind::OutOfBudget, format!("the cap on {cap} was reached")));
        }
        self.reserved.iter().for_each(|other| total += *other);
        let fits = !self.caps.any() || self.reserved.is_empty() || (is_known && self.caps.passed_by(total).is_none());
        self.reserved.extend(fits.then_some(share));
        Ok(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_goes_waits_or_is_refused_by_what_is_used_and_in_flight() {
        let meter = UsageMeter::default();
        meter.set_caps(UsageCaps { tokens: Some(250), cost: None });
        let share = Usage { input_tokens: 100, ..Usage::default() };
        let goes = |is_known| meter.state().try_reserve(share, is_known).map_err(|fault| fault.kind);
        assert_eq!([goes(false), goes(false), goes(true), goes(true)], [true, false, true, false].map(Ok));
        meter.release(share, Usage { input_tokens: 10, ..share });
        assert_eq!(goes(true), Ok(true));
        (0..2).for_each(|_| meter.release(share, share));
        assert_eq!((goes(true), meter.reached()), (Err(FaultKind::OutOfBudget), Some("tokens")));
    }
}
