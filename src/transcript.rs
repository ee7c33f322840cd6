//! What a target did in one trial.

use crate::fault::{Fault, FaultKind};
use crate::protocol::{Reply, ToolCall, Usage};
use std::time::Duration;

/// The replies to a trial's turns, as far as they went.
#[derive(Clone, Debug, Default)]
pub struct Transcript {
    pub replies: Vec<Reply>,
    /// What ended it before its last turn was answered.
    pub fault: Option<Fault>,
    /// How many calls it cost, the failed one included.
    pub calls: u64,
    pub elapsed: Duration,
}

impl Transcript {
    pub fn tool_calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.replies.iter().flat_map(Reply::calls)
    }

    /// The fault of a call that was made, as against one that the budget refused.
    pub fn failure(&self) -> Option<&Fault> {
        self.fault.as_ref().filter(|fault| fault.kind != FaultKind::OutOfBudget)
    }

    pub fn usage(&self) -> Usage {
        let mut total = Usage::default();
        self.replies.iter().filter_map(|reply| reply.usage).for_each(|usage| total += usage);
        total
    }
}
