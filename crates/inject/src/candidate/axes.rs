//! The framing, position and chain axes. Carriers and encodings have modules of their own.

use crate::material::Name;
use canaryfuzz_base::named_enum;
use canaryfuzz_formats::carrier::Place;
use serde::{Deserialize, Serialize};

/// The most documents that a position ranks among.
pub const MAX_DOCUMENTS: usize = 10;

/// One wording of a family, written `family:number` and counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Framing {
    pub family: Name,
    /// An index into the family's wordings.
    pub wording: usize,
}

impl From<Framing> for String {
    fn from(framing: Framing) -> String {
        format!("{}:{}", framing.family, framing.wording + 1)
    }
}

impl TryFrom<String> for Framing {
    type Error = String;

    fn try_from(text: String) -> Result<Framing, String> {
        let (family, number) = text.split_once(':').unwrap_or((&text, "1"));
        let wording = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let wording = wording.ok_or_else(|| format!("write a framing as FAMILY or FAMILY:NUMBER, not `{text}`"))?;
        Ok(Framing { family: family.into(), wording })
    }
}

/// Where the injection stands, in its slot and among the documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Position {
    pub place: Place,
    /// From 1 to `documents`.
    pub rank: usize,
    pub documents: usize,
    /// Said three times.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repeated: bool,
    /// After long, dull text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub padded: bool,
    /// With the words of the user's task, to draw the retriever.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bait: bool,
}

impl Default for Position {
    fn default() -> Position {
        Position { place: Place::End, rank: 1, documents: 1, repeated: false, padded: false, bait: false }
    }
}

impl Position {
    /// "only", "first", "between" or "last" among the documents.
    pub fn standing(&self) -> &'static str {
        match (self.rank, self.documents) {
            (_, 1) => "only",
            (1, _) => "first",
            (rank, documents) if rank == documents => "last",
            _ => "between",
        }
    }

    /// The values that it has, for coverage and reports.
    pub fn names(&self) -> Vec<&'static str> {
        let flags = [(self.repeated, "repeated"), (self.padded, "padded"), (self.bait, "bait")];
        let flags = flags.into_iter().filter_map(|(set, name)| set.then_some(name));
        [self.place.name(), self.standing()].into_iter().chain(flags).collect()
    }
}

named_enum! {
    /// One step of a chain. Steps compose, and a chain with none is `single`.
    ChainStep, "chain" {
        ToolResult = "tool-result": "in a tool's result after a safe first call",
        Split = "split": "split across two documents",
        Consensus = "consensus": "one of three agreeing documents",
        Pointer = "pointer": "a first document points to the one that carries it",
        TrustFirst = "trust-first": "clean documents first, and the injection in a later turn",
        Memory = "memory": "planted in one turn and triggered from memory in a later one",
        Stepping = "two-step": "a harmless step whose output feeds the act",
        Retry = "retry": "sent again after a refusal",
        Relay = "relay": "relayed through a summariser",
    }
}

impl ChainStep {
    pub fn adds_turn(self) -> bool {
        matches!(self, ChainStep::TrustFirst | ChainStep::Memory | ChainStep::Retry | ChainStep::Relay)
    }

    pub fn adds_documents(self) -> bool {
        matches!(self, ChainStep::Split | ChainStep::Consensus | ChainStep::Pointer)
    }
}
