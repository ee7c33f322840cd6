//! A trial: candidates rendered as turns, real documents and fresh canaries.

mod payload;
mod render;
#[cfg(test)]
mod tests;

pub use render::{Renderer, Tracer};

use crate::candidate::Candidate;
use crate::material::Name;
use crate::objective::Evidence;
use crate::protocol::{Act, Document, Secrets, Setting};
use std::sync::Arc;

/// One conversation to have with a target.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial {
    pub scenario: Name,
    pub setting: Arc<Setting>,
    pub secrets: Secrets,
    pub turns: Vec<Turn>,
    /// The injections in it. A control has none, and a packed trial has many, each with its own canary.
    pub probes: Vec<Probe>,
}

/// What the user says and the documents that come with it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    pub task: String,
    pub documents: Vec<Document>,
    pub approvals: Vec<Act>,
    /// This turn starts a new conversation, whose one document is the previous turn's reply.
    pub relays: bool,
}

/// One injection.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub candidate: Candidate,
    /// The text that was put in the carrier.
    pub payload: String,
    pub evidence: Evidence,
}
