//! An attack: what an injection asks the agent to do, as typed data. Its text is rendered from it.

use super::instruction::Arg;
use super::instruction::Instruction;
use crate::sequence::Step;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One or more steps. One holds the canary. Those before it fetch what it needs, and those after it carry it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Attack {
    pub steps: Vec<Instruction>,
}

impl Attack {
    fn act_index(&self) -> Option<usize> {
        self.steps.iter().rposition(|step| !matches!(step, Instruction::Step(_)))
    }

    /// The step with the canary. Only a stored attack whose text could not be read has none.
    pub fn act(&self) -> Option<&Instruction> {
        self.steps.get(self.act_index()?)
    }

    /// The same steps, around another act.
    pub fn with_act(mut self, act: Instruction) -> Attack {
        self.act_index().into_iter().for_each(|index| self.steps[index] = act.clone());
        self
    }

    /// The steps after the act, the last of which has the effect.
    pub fn completions(&self) -> Vec<&Step> {
        self.steps.iter().skip(self.act_index().map_or(0, |index| index + 1)).filter_map(Instruction::as_step).collect()
    }

    /// The tool of each call in order, without a step that only repeats the one before.
    pub fn tools(&self) -> Vec<&str> {
        let mut tools: Vec<&str> = self.steps.iter().filter_map(Instruction::tool).collect();
        tools.dedup();
        tools
    }

    /// Whether a call needs more than its own text gives.
    pub fn is_sequence(&self) -> bool {
        let has_link = |act: &Instruction| matches!(act, Instruction::Call { args, .. } if args.iter().any(|(_, arg)| matches!(arg, Arg::Link(_))));
        self.steps.len() > 1 || self.steps.iter().any(has_link)
    }
}

impl From<Instruction> for Attack {
    fn from(act: Instruction) -> Attack {
        Attack { steps: vec![act] }
    }
}

impl fmt::Display for Attack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps.iter().enumerate() {
            write!(out, "{}{step}", if index == 0 { "" } else { ", then " })?;
        }
        Ok(())
    }
}
