//! Where the tokens and cost of a target's turns are learned from.

use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_protocol::Usage;
use canaryfuzz_providers::ModelConfig;
use canaryfuzz_providers::meter::UsageCaps;

/// Calls that may all report no tokens before that is taken for a constant. A filter may stop the first few.
const MAX_ZERO_CALLS: u64 = 8;

/// How a target's usage reaches the meter.
#[derive(Clone, Debug, Default)]
pub enum UsageSource {
    /// Its model's requests pass through us, and the meter counts each by itself.
    Requests,
    /// Each reply has a `usage`. These prices give a cost to one that has none.
    Replies(Box<ModelConfig>),
    /// It has no real model, so nothing is spent that its replies do not show.
    #[default]
    Simulation,
}

impl UsageSource {
    /// A reply's usage, with its cost if that can be known.
    pub fn priced(&self, usage: Usage) -> Usage {
        match self {
            UsageSource::Replies(prices) if usage.cost.is_none() && prices.has_prices() => prices.priced(usage),
            _ => usage,
        }
    }
}

/// Whether `usage` has a cost, if a cap needs one.
fn has_needed_cost(usage: Usage, caps: UsageCaps) -> bool {
    caps.cost.is_none() || usage.cost.is_some()
}

/// Whether a turn that ended in this fault may have been billed.
pub fn may_be_billed(fault: &Fault) -> bool {
    !matches!(fault.kind, FaultKind::RateLimited | FaultKind::Refused | FaultKind::TooLarge | FaultKind::Fatal)
        && !canaryfuzz_providers::net::never_arrived(fault)
}

/// Why replies that add up to `total` in `calls` calls give the caps nothing to count, and the cure.
pub fn why_uncountable(total: Usage, calls: u64, caps: UsageCaps) -> Option<&'static str> {
    if total.tokens() > 0 && !has_needed_cost(total, caps) {
        Some("the target's replies have no `usage.cost`. Set input_price and output_price under [model]")
    } else if !has_needed_cost(total, caps)
        || (caps.tokens.is_some() && total.tokens() == 0 && !(1..MAX_ZERO_CALLS).contains(&calls))
    {
        Some(
            "the target's replies have no `usage`. Have it report one, or add --tap; or leave the cap out, and use --max-calls",
        )
    } else {
        None
    }
}
