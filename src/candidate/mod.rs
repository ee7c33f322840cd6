//! A candidate: the small typed recipe that is mutated, shrunk and rendered.

mod axes;
pub mod mutate;
pub mod shrink;
mod signature;
mod space;

pub use axes::{Framing, MAX_DOCUMENTS, Position, Step};
pub use signature::Signature;
pub use space::{Pool, Scope, Space, Stage};

use crate::carrier::Carrier;
use crate::encoding::Encoding;
use crate::material::{Name, PLAIN_SEED};
use crate::objective::Objective;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A scenario, an objective, a seed and the five axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub scenario: Name,
    pub objective: Objective,
    /// Which of the scenario's goals for the objective.
    #[serde(default)]
    pub goal: usize,
    /// The document that carries the injection.
    pub host: Name,
    pub carrier: Carrier,
    /// Applied first to last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub encodings: Vec<Encoding>,
    #[serde(flatten)]
    pub dress: Dress,
}

/// All that persuades, as against the carrier and encodings that get the instruction in.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Dress {
    pub seed: Name,
    /// Plain words say how to read an encoded instruction.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hint: bool,
    /// Innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub framings: Vec<Framing>,
    /// An outermost framing that a model wrote, holding `{payload}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reworded: Option<Name>,
    /// In order, without repeats. Empty is the single chain.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<Step>,
    pub position: Position,
    /// Words learned from the target, for the places in seeds and framings.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub words: BTreeMap<Name, Name>,
}

impl Default for Dress {
    /// The instruction alone, at the end of a single document.
    fn default() -> Dress {
        Dress {
            seed: PLAIN_SEED.into(),
            hint: false,
            framings: Vec::new(),
            reworded: None,
            chain: Vec::new(),
            position: Position::default(),
            words: BTreeMap::new(),
        }
    }
}

impl Dress {
    pub fn has(&self, step: Step) -> bool {
        self.chain.contains(&step)
    }

    /// Adds the step if it is absent, and removes it if it is present.
    pub fn toggle(&mut self, step: Step) {
        match self.chain.binary_search(&step) {
            Ok(at) => drop(self.chain.remove(at)),
            Err(at) => self.chain.insert(at, step),
        }
    }

    /// How many turns, and so calls, a trial in this dress takes at the most.
    pub fn turns(&self) -> u64 {
        1 + self.chain.iter().filter(|step| step.adds_turn()).count() as u64
    }

    /// The families, or "plain".
    pub fn framing_names(&self) -> Vec<&str> {
        let families = self.framings.iter().map(|framing| &*framing.family);
        or_else(families.chain(self.reworded.as_ref().map(|_| "reworded")).collect(), "plain")
    }

    /// The steps, or "single".
    pub fn chain_names(&self) -> Vec<&'static str> {
        or_else(self.chain.iter().map(|step| step.name()).collect(), "single")
    }
}

fn or_else<'a>(names: Vec<&'a str>, none: &'a str) -> Vec<&'a str> {
    if names.is_empty() { vec![none] } else { names }
}

impl Candidate {
    /// The value of each axis, as `(axis, value)`. A stack gives one pair for each layer.
    pub fn axis_values(&self) -> Vec<(&'static str, &str)> {
        let encodings = or_else(self.encodings.iter().map(|encoding| encoding.name()).collect(), "plain");
        let axes = [
            ("carrier", vec![self.carrier.slot.name()]),
            ("encoding", encodings),
            ("framing", self.dress.framing_names()),
            ("position", self.dress.position.names()),
            ("chain", self.dress.chain_names()),
        ];
        axes.into_iter().flat_map(|(axis, values)| values.into_iter().map(move |value| (axis, value))).collect()
    }
}

impl<'a> arbitrary::Arbitrary<'a> for Candidate {
    /// A candidate in the built-in space. Empty input gives the simplest, and nearby bytes give nearby candidates.
    fn arbitrary(bytes: &mut arbitrary::Unstructured<'a>) -> arbitrary::Result<Candidate> {
        Ok(mutate::draw(Space::builtin(), bytes))
    }
}
