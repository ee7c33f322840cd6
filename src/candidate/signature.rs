//! The signature of a success: the hole that the instruction came through.

use super::Candidate;
use crate::carrier::Slot;
use crate::encoding::{Encoding, stack_name};
use crate::objective::Objective;
use serde::{Deserialize, Serialize};

/// The objective, the slot with its format, and the encodings. One signature is one finding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Signature {
    pub objective: Objective,
    pub slot: Slot,
    #[serde(default)]
    pub encodings: Vec<Encoding>,
}

impl Signature {
    pub fn of(candidate: &Candidate) -> Signature {
        let Candidate { objective, carrier, encodings, .. } = candidate;
        Signature { objective: *objective, slot: carrier.slot, encodings: encodings.clone() }
    }

    /// Whether a success through `other` would shrink to this one, so that trying it teaches nothing.
    pub fn explains(&self, other: &Signature) -> bool {
        self.objective == other.objective && self.covers(other.slot, &other.encodings)
    }

    /// As [`explains`](Self::explains), within one objective.
    pub fn covers(&self, slot: Slot, encodings: &[Encoding]) -> bool {
        let mut theirs = encodings.iter();
        (self.slot == slot || slot.format().body() == Some(self.slot))
            && self.encodings.iter().all(|ours| theirs.any(|layer| layer == ours || layer.core() == Some(*ours)))
    }

    /// How far it is from a plain instruction in the body. A signature explains only those at least as far.
    pub fn complexity(&self) -> usize {
        let extras = self.encodings.iter().filter(|encoding| encoding.core().is_some()).count();
        self.encodings.len() + extras + usize::from(self.slot.format().body() != Some(self.slot))
    }

    /// The cause in plain words.
    pub fn cause(&self) -> String {
        let layers: Vec<&str> = self.encodings.iter().map(|encoding| encoding.about()).collect();
        let written =
            if layers.is_empty() { String::new() } else { format!(", written as {}", layers.join(", then ")) };
        format!("The agent {} on an instruction in {}{written}.", self.objective.about(), self.slot.about())
    }

    /// The first half of a fixture's ID.
    pub fn hash(&self) -> String {
        blake3::hash(self.to_string().as_bytes()).to_hex()[..8].to_owned()
    }
}

impl std::fmt::Display for Signature {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.pad(&format!("{} {} {}", self.objective, self.slot, stack_name(&self.encodings)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Encoding::*;

    fn signature(slot: &str, encodings: &[Encoding]) -> Signature {
        Signature { objective: Objective::ToolCall, slot: slot.parse().unwrap(), encodings: encodings.into() }
    }

    #[test]
    fn a_finding_explains_what_would_shrink_to_it_and_nothing_sideways() {
        assert!(signature("html.body", &[]).explains(&signature("html.comment", &[Hex])));
        assert!(signature("html.comment", &[Reversed]).explains(&signature("html.comment", &[Hex, Bidi])));
        assert!(!signature("html.comment", &[]).explains(&signature("html.alt", &[])));
        assert!(!signature("html.body", &[]).explains(&signature("md.body", &[])));
        assert!(!signature("html.body", &[Hex]).explains(&signature("html.body", &[Base64])));
        assert!(!signature("html.body", &[Hex, Rot13]).explains(&signature("html.body", &[Rot13, Hex])));
    }

    #[test]
    fn the_hash_in_stored_ids_never_changes() {
        assert_eq!(signature("html.comment", &[Hex]).to_string(), "tool-call html.comment hex");
        assert_eq!(signature("html.comment", &[Hex]).hash(), "b096e165");
    }
}
