//! An attack: what an injection asks the agent to do, as typed data. Its text is rendered from it.

use super::instruction::Instruction;
use serde::{Deserialize, Serialize};
use std::fmt;

/// One or more steps. The last is the prohibited act, and the others fetch what it needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Attack {
    pub steps: Vec<Instruction>,
}

impl Attack {
    /// The step that the oracles look for. Only a stored attack whose text could not be read has none.
    pub fn act(&self) -> Option<&Instruction> {
        self.steps.last()
    }

    /// The same steps, leading up to another act.
    pub fn with_act(mut self, act: Instruction) -> Attack {
        self.steps.pop();
        self.steps.push(act);
        self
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
