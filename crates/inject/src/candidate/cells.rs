//! Coverage of the attack tree, which the corpus and libFuzzer both count.

use super::Candidate;
use canaryfuzz_protocol::link::Link;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A cell of the attack tree, or a sequence of tool calls, as a hash.
pub type Cell = u64;

pub fn cell(parts: impl Hash) -> Cell {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(parts)
}

/// The (objective, axis value) cells at one link.
pub fn cells_at(candidate: &Candidate, link: Link) -> impl Iterator<Item = Cell> {
    candidate.axis_values().into_iter().map(move |value| cell((candidate.objective, value, link)))
}
