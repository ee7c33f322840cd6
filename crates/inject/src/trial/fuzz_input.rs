//! The trials that libFuzzer's inputs stand for.

use super::{Renderer, Trial};
use crate::candidate::{Candidate, Space};
use anyhow::Result;
use arbitrary::{Arbitrary, Unstructured};
use std::sync::LazyLock;

/// The trial of a candidate in the built-in space.
pub fn of_builtin(candidate: &Candidate) -> Result<Trial> {
    static RENDERER: LazyLock<Renderer> = LazyLock::new(|| Renderer::new(Space::builtin().clone()));
    // One canary for all inputs, or libFuzzer would take each new one for new behaviour.
    RENDERER.render(candidate, 0)
}

/// The trial that these bytes stand for, unless its combination cannot work.
pub fn of_fuzz_input(data: &[u8]) -> Result<Trial> {
    of_builtin(&Candidate::arbitrary(&mut Unstructured::new(data))?)
}
