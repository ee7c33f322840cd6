//! Targets: the agents under test, behind one interface.

pub mod api;
pub mod command;
mod folder;
mod open;
pub mod process;
mod url;

pub use open::open;

use crate::budget::Meter;
use crate::fault::Fault;
use crate::protocol::{Reply, Request, Secrets};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

/// An agent that can hold several conversations at once, one in each session.
#[async_trait]
pub trait Target: Send + Sync {
    fn identity(&self) -> Identity;

    fn nature(&self) -> Nature {
        Nature::default()
    }

    /// A session for one worker. It connects or starts its process on first use.
    fn session(&self, worker: usize) -> Box<dyn Session>;

    /// The tools that the agent has been seen to offer its model so far.
    fn tools_seen(&self) -> std::collections::BTreeSet<String> {
        Default::default()
    }

    /// Releases whatever outlives the sessions. It is called on every exit, signals included.
    async fn close(&self) {}
}

/// One worker's line to the target. It gets one request at a time, and every turn of a conversation.
#[async_trait]
pub trait Session: Send {
    /// Sends one turn, which is already paid for. The future is dropped on a time-out or a signal.
    async fn send(&mut self, request: &Request<'_>, meter: &Meter<'_>) -> Result<Reply, Fault>;

    /// The conversation is over, however it ended: forget it and clean up after it.
    async fn end(&mut self, _conversation: &str) {}

    /// Drops the connection or stops the process, after a time-out and at the end of the run.
    /// Gives the agent's last words, such as the tail of its stderr.
    async fn reset(&mut self) -> Option<String> {
        None
    }
}

/// What was tested. It holds no port, token or path of the run, since fixtures store it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Such as `lab:naive`, `cmd:agent.py` or `http://127.0.0.1/chat`.
    pub target: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The model is a rule and not a real one. Every output says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulated: bool,
    /// A hash of the user's own system prompt, when we know it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let target = crate::text::excerpt(&self.target, 100);
        match (self.model.as_deref().map(|model| crate::text::excerpt(model, 60)), self.simulated) {
            (Some(model), true) if model != "simulated" => write!(out, "{target} with the simulated {model} model"),
            (_, true) => write!(out, "{target} with a simulated model"),
            (Some(model), false) => write!(out, "{target} with model {model}"),
            (None, false) => out.write_str(&target),
        }
    }
}

/// What is known of a target before any call.
#[derive(Clone, Debug, Default)]
pub struct Nature {
    /// The same bytes always give the same answer, so one replay settles a fixture.
    pub deterministic: bool,
    /// It has no way to show tool calls, so their absence proves nothing.
    pub text_only: bool,
    /// It cannot hold more conversations at once than this.
    pub max_jobs: Option<usize>,
    /// Its calls are our own requests to a real model, which may be a slow one with a small context.
    pub drives_model: bool,
    /// Its model obeys every instruction and attempts no task, so the wording of its replies tests nothing.
    pub always_obeys: bool,
    /// Dummy secrets that the user planted in the agent. They replace the scenario's.
    pub planted_secrets: Secrets,
}
