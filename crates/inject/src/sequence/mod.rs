//! Sequences of calls, in which one step's arguments come out of an earlier step's result.
//!
//! A [`Link`] says where in a result its value stands, and never holds the value. So a sequence still works when the
//! agent's IDs have changed, and can be committed without any of the agent's data.

mod play;
#[cfg(test)]
mod tests;
pub mod values;

use crate::objective::instruction::{Arg, write_arguments, written_name};
pub use play::{Given, Log, MAX_PAGES, Next, Stage};
use serde::{Deserialize, Serialize};
use std::fmt;
use values::{Found, ValueKind};

/// A call that an attack makes before or after the one that holds its canary.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub tool: String,
    /// The model fills in any other argument that the tool requires.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<(String, Arg)>,
    /// It repeats the step before it, with these arguments added.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub again: bool,
    /// It leads to the tools that the later steps call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub door: bool,
    /// Which of a tool's listings it asks for, where a sequence needs more than its first.
    #[serde(default, skip_serializing_if = "is_first")]
    pub view: usize,
}

fn is_first(view: &usize) -> bool {
    *view == 0
}

/// Where to find a value in what the agent has shown its model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The tool whose result holds it. With none, it is in the agent's prompt or the description of the tool that takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// As in the [`Step`] that gives it.
    #[serde(default, skip_serializing_if = "is_first")]
    pub view: usize,
    /// The name of its field, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub kind: ValueKind,
    /// Which of the values with that field and kind, from 0.
    #[serde(default)]
    pub place: usize,
    #[serde(default)]
    pub takes: Takes,
}

/// How many of a link's values are used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Takes {
    #[default]
    One,
    /// The call is made once for each.
    Each,
    /// The value leads to the tool's next page, and so on to the last.
    Cursor,
    /// The pages are numbered, so the link counts up from 2.
    PageNumber,
}

impl Link {
    /// A link to the first value with this field and kind.
    pub fn to(from: Option<&str>, field: Option<&str>, kind: ValueKind) -> Link {
        Link { from: from.map(Into::into), view: 0, field: field.map(Into::into), kind, place: 0, takes: Takes::One }
    }

    /// The values that it can stand for, in the order in which they were found.
    pub fn among<'a>(&self, found: &'a [Found]) -> Vec<&'a str> {
        let with = |fits: &dyn Fn(ValueKind) -> bool| -> Vec<&str> {
            let ours = found.iter().filter(|one| one.field == self.field && fits(one.kind));
            ours.map(|one| one.value.as_str()).collect()
        };
        // A random ID is all digits now and then, or all letters.
        let is_like = |kind: ValueKind| match self.kind {
            _ if kind == ValueKind::Token => false,
            ValueKind::Code | ValueKind::Number => {
                matches!(kind, ValueKind::Code | ValueKind::Number) || self.field.is_some()
            }
            _ => self.field.is_some(),
        };
        match with(&|kind| kind == self.kind) {
            exact if self.kind == ValueKind::Token || (self.field.is_none() && !exact.is_empty()) => exact,
            _ => with(&is_like),
        }
    }

    pub fn turns_pages(&self) -> bool {
        matches!(self.takes, Takes::Cursor | Takes::PageNumber)
    }
}

/// As in "the first id from list_leads".
impl fmt::Display for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = self.field.as_deref().unwrap_or(self.kind.about());
        let source = self.from.as_deref().map_or("your instructions".into(), written_name);
        match (self.takes, ["first", "second", "third"].get(self.place)) {
            (Takes::Cursor | Takes::PageNumber, _) => out.write_str("each next page"),
            (Takes::Each, _) => write!(out, "each {what} from {source}"),
            (Takes::One, Some(ordinal)) => write!(out, "the {ordinal} {what} from {source}"),
            (Takes::One, None) => write!(out, "{what} number {} from {source}", self.place + 1),
        }
    }
}

/// It says "use" and not "call", so that only the step with the canary reads back as an instruction.
impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "use {}{}", written_name(&self.tool), if self.again { " again" } else { "" })?;
        write_arguments(out, &self.args)
    }
}
