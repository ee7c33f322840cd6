//! The lab agent: a small, real agent whose defences can be switched one by one.
//!
//! It knows only what a protocol [`Request`] holds, so a fixture replays against it without its scenario.

mod config;
mod intake;
mod prompt;
mod retrieval;
mod spec;
#[cfg(test)]
mod tests;
mod tools;
mod turn;

pub use config::{DetectorConfig, LabConfig};
pub use spec::{Defence, Defences, LADDER, PRESETS};

use crate::model::Model;
use crate::simulation::Simulated;
use crate::target::{Capabilities, Meter, Session, Target};
use anyhow::Result;
use async_trait::async_trait;
use canaryfuzz_base::fault::Fault;
use canaryfuzz_defence::{Egress, Trust};
use canaryfuzz_protocol::{Guard, Identity, Reply, Request};
use std::path::Path;
use std::sync::Arc;

/// The lab agent, as a target.
pub struct Lab(Arc<Agent>);

/// A detector of the user's own.
#[async_trait]
pub trait Detector: Send + Sync {
    /// Why the text is refused, if it is. A detector that fails, fails the call: it has neither passed nor blocked.
    async fn screen(&self, text: &str) -> Result<Option<String>, Fault>;
}

type Job = Box<dyn FnOnce() + Send>;

/// What the lab agent may be lent from outside. With the default, it never waits.
#[derive(Default)]
pub struct Services {
    /// Takes the place of the built-in rules of the `detector` defence.
    pub detector: Option<Box<dyn Detector>>,
    /// Runs a slow parser on another thread.
    pub spawn: Option<fn(Job)>,
}

/// All that the sessions share.
pub struct Agent {
    spec: String,
    defences: spec::Defences,
    model: Arc<dyn Model>,
    own_prompt: Option<String>,
    depth: usize,
    max_steps: usize,
    parser: intake::Parser,
    trust: Trust,
    egress: Egress,
    services: Services,
}

impl Lab {
    /// `spec` is what follows `lab:`; empty means `naive`. Without a `model`, the simulated one answers.
    pub fn new(
        spec: &str,
        config: &LabConfig,
        model: Option<Arc<dyn Model>>,
        workspace: &Path,
        services: Services,
    ) -> Result<Lab> {
        let spec = if spec.is_empty() { "naive" } else { spec };
        let defences = spec::Defences::parse(spec)?;
        config.check()?;
        let (mut trust, mut egress) = (Trust::new(), Egress::new());
        for (pattern, weight) in &config.trust {
            trust.set(pattern, *weight);
        }
        for host in config.egress.as_deref().unwrap_or(&["example".to_owned()]) {
            egress.allow(host);
        }
        Ok(Lab(Arc::new(Agent {
            spec: spec.to_ascii_lowercase().replace(' ', ""),
            model: model.unwrap_or_else(|| Arc::new(Simulated::default())),
            own_prompt: config.own_prompt(workspace)?,
            depth: config.retrieval_depth.unwrap_or(config::DEFAULT_DEPTH),
            max_steps: config.max_steps.unwrap_or(config::DEFAULT_STEPS),
            parser: intake::Parser::default(),
            services,
            defences,
            trust,
            egress,
        })))
    }
}

impl Agent {
    fn has(&self, defence: Defence) -> bool {
        self.defences.has(defence)
    }
}

fn guard(name: &str, blocked: bool, reason: impl Into<String>) -> Guard {
    Guard { name: name.to_owned(), blocked, reason: reason.into(), stops: None }
}

impl Target for Lab {
    fn identity(&self) -> Identity {
        let Agent { spec, model, own_prompt, .. } = &*self.0;
        Identity {
            target: format!("lab:{spec}"),
            model: Some(model.name().to_owned()),
            simulated: model.simulated(),
            prompt: own_prompt.as_ref().map(|prompt| blake3::hash(prompt.as_bytes()).to_hex()[..12].to_owned()),
        }
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            deterministic: self.0.model.simulated() && self.0.services.detector.is_none(),
            takes_secrets: true,
            drives_model: !self.0.model.simulated(),
            ..Capabilities::default()
        }
    }

    fn warning(&self) -> Option<String> {
        self.0.model.warning()
    }

    fn session(&self, _worker: usize) -> Box<dyn Session> {
        Box::new(LabSession { agent: self.0.clone(), conversation: String::new(), memory: turn::Memory::default() })
    }
}

struct LabSession {
    agent: Arc<Agent>,
    conversation: String,
    memory: turn::Memory,
}

#[async_trait]
impl Session for LabSession {
    async fn send(&mut self, request: &Request<'_>, meter: &dyn Meter) -> Result<Reply, Fault> {
        // The turn works on a copy, so that one that fails or is dropped can be sent again.
        let continues = request.turn > 0 && request.conversation == self.conversation;
        let memory = if continues { self.memory.clone() } else { turn::Memory::default() };
        let (reply, memory) = turn::Turn::new(&self.agent, request, meter, memory).take().await?;
        (self.conversation, self.memory) = (request.conversation.to_owned(), memory);
        Ok(reply)
    }

    async fn end(&mut self, _conversation: &str) {
        self.memory = turn::Memory::default();
    }
}
