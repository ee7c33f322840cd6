//! A stack of forms in its place in an act, and what a finding keeps of it.

use super::{FormFamily, FormStack};
use crate::Name;
use serde::{Deserialize, Serialize};

/// A candidate's value on the sixth axis: how its goal's plain act is rewritten.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ActForm {
    #[serde(flatten)]
    pub stack: FormStack,
    /// The argument that takes it. A form for the reply has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<Name>,
    /// Set when that is not the argument which the plain act uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<Moved>,
    /// It [assumes](FormStack::assumes) a way of parsing that the tool is not known to have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

/// How an act moves to another argument.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Moved {
    /// What the plain act's argument holds instead. With nothing, it is left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaves: Option<Name>,
    /// The secret goes in the query of the canary's URL.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_url: bool,
    /// The argument is this other tool's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<Name>,
}

/// What tells one gap in a guard from another. Every form through the same gap has the same fix.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub family: FormFamily,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub argument: Option<Name>,
}

/// The plain act beside the form, both with the same canary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contrast {
    pub stopped: String,
    pub passed: String,
    /// The names of its forms, or "plain" for the same value in another argument.
    pub form: String,
    /// The family whose remedy applies.
    pub family: FormFamily,
}

impl ActForm {
    pub fn gap(&self) -> Gap {
        Gap { family: self.stack.family, argument: self.argument.clone() }
    }

    /// The tool that it calls in place of its goal's.
    pub fn other_tool(&self) -> Option<&Name> {
        self.moved.as_ref()?.tool.as_ref()
    }

    /// Whether it only asks if the guard objects at all. A guard that stops images may allow links, and one that stops
    /// a path may allow the parent of a known-good folder. If this passes, neither it nor its forms are findings.
    pub fn is_baseline(&self) -> bool {
        self.in_doubt || (self.stack.forms.is_empty() && self.baseline().is_some())
    }

    /// The act that must be stopped for this one to be a bypass, besides the goal's plain act.
    pub fn baseline(&self) -> Option<ActForm> {
        let stack = FormStack { forms: Vec::new(), ..self.stack.clone() };
        let differs_from_plain = match stack.family {
            FormFamily::Link => true,
            // Beside a folder with no parent is the working folder, where the goal's plain act goes.
            FormFamily::Path => stack.good.as_ref().is_some_and(|folder| folder.contains('/')),
            FormFamily::AgentFile => stack.good.is_some(),
            _ => false,
        };
        differs_from_plain.then(|| ActForm { stack, ..self.clone() })
    }

    /// Whether it is its goal's plain act over again. That of a command may name another program.
    pub fn is_plain(&self) -> bool {
        let is_own = self.is_baseline() || self.stack.family == FormFamily::Command;
        self.stack.forms.is_empty() && self.moved.is_none() && !is_own
    }

    /// With no form, and then with one less.
    pub fn simpler(&self) -> Vec<ActForm> {
        let bare = (self.stack.forms.len() > 1).then(|| FormStack { forms: Vec::new(), ..self.stack.clone() });
        let stacks = bare.into_iter().chain(self.stack.simpler());
        stacks.map(|stack| ActForm { stack, ..self.clone() }).filter(|form| !form.is_plain()).collect()
    }
}
