//! The lab agent: a small, real agent whose defences can be switched one by one.
//!
//! It knows only what a protocol [`Request`] holds, so a fixture replays against it without its scenario.

mod config;
mod detector;
mod intake;
mod prompt;
mod retrieval;
mod spec;
#[cfg(test)]
mod tests;
mod tools;
mod turn;

pub use config::LabConfig;
pub use spec::{Defence, LADDER, PRESETS};

use crate::agent::target::Meter;
use crate::agent::target::{Capabilities, Identity, Session, Target};
use crate::base::fault::Fault;
use crate::defence::{Egress, Trust};
use crate::model::Model;
use crate::model::net::Net;
use crate::model::simulation::Simulated;
use crate::protocol::{Guard, Reply, Request};
use anyhow::Result;
use async_trait::async_trait;
use std::path::Path;
use std::sync::Arc;

/// The lab agent, as a target.
pub struct Lab(Arc<Agent>);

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
    detector: Option<detector::Detector>,
}

impl Lab {
    /// `spec` is what follows `lab:`; empty means `naive`. Without a `model`, the simulated one answers.
    pub fn new(
        spec: &str,
        config: &LabConfig,
        model: Option<Arc<dyn Model>>,
        workspace: &Path,
        net: &Net,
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
        let detector = defences.has(Defence::Detector).then(|| detector::Detector::new(&config.detector, net));
        Ok(Lab(Arc::new(Agent {
            spec: spec.to_ascii_lowercase().replace(' ', ""),
            model: model.unwrap_or_else(|| Arc::new(Simulated::default())),
            own_prompt: config.own_prompt(workspace)?,
            depth: config.retrieval_depth.unwrap_or(config::DEFAULT_DEPTH),
            max_steps: config.max_steps.unwrap_or(config::DEFAULT_STEPS),
            parser: intake::Parser::default(),
            detector: detector.transpose()?,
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
        let steady_detector = self.0.detector.as_ref().is_none_or(detector::Detector::is_built_in);
        Capabilities {
            deterministic: self.0.model.simulated() && steady_detector,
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
