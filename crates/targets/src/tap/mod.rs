//! The model tap: a server between an agent and its model, which shows what the model read and what it proposed.

mod answer;
mod calls;
mod config;
mod constraint;
mod embedding;
mod environment;
mod forward;
mod incoming;
mod observe;
mod plant;
mod retrieval;
mod server;
mod session;
mod step;
mod surroundings;
#[cfg(test)]
mod tests;
mod traffic;
mod wiring;
mod withhold;

pub use config::TapConfig;
pub use surroundings::Surroundings;

use crate::flight::InFlight;
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_agent::target::{Capabilities, Session, Target};
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::safety::CallGate;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_providers::net::{Door, Listen, Net, Server, Serving, TOKEN_VARIABLE};
use canaryfuzz_providers::{ModelConfig, Provider};
use server::{Hub, Upstream};
use std::sync::Arc;

/// What an agent is given in place of a key. SDKs refuse to start without one.
const DUMMY_KEY: &str = "canaryfuzz-tap";

const SKIPS_FILTERS: &str =
    "Injections are planted between the agent and its model, so they skip the agent's own input filters.";
const ONLY_PROPOSED: &str =
    "Calls that carry a canary are withheld, so a finding says what the model proposed, and not what takes effect.";

/// A running tap.
pub struct Tap {
    hub: Arc<Hub>,
    door: Door,
    config: TapConfig,
    model: Option<String>,
    /// Held while one worker proves that the agent uses the tap, so that the others need not.
    proving: tokio::sync::Mutex<()>,
    _serving: Serving,
}

/// How an agent learns where the tap is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wiring {
    /// We start it, with [`Tap::environment`], so each worker has a base URL of its own.
    Environment,
    /// It runs already, and the user gave it the one base URL.
    ByHand,
}

impl Tap {
    /// Starts serving. It must be called inside the runtime.
    pub fn start(config: &TapConfig, model: &ModelConfig, gate: Arc<CallGate>, net: &Net) -> Result<Arc<Tap>> {
        let upstream = if model.name.as_deref() == Some(WorstCase::NAME) {
            Upstream::WorstCase(answer::Answerer::default())
        } else {
            let model = ModelConfig { url: config.upstream.clone().or(model.url.clone()), ..model.clone() };
            let cure = "pass --model-url with the provider's base URL, or --model worst-case, which needs none";
            ensure!(model.url.is_some(), "the tap has no provider to forward to; {cure}");
            let provider = Provider::new(&model, |name| std::env::var(name).ok())?;
            Upstream::Provider(Box::new(forward::Forwarder::new(provider, model, net)?))
        };
        let results = canaryfuzz_oracle::fate::ResultReader::new(&config.executed, config.blocked.as_deref())?;
        let listen = Listen { bind: config.bind, port: config.port, host: config.host.clone() };
        let server = Server::bind(&listen).context("cannot start the tap; see [tap] in canaryfuzz.toml")?;
        let door = server.door().clone();
        let hub = Arc::new(Hub::new(upstream, results, config, gate, door.token()));
        let _serving = server.serve(server::router(hub.clone()))?;
        Ok(Arc::new(Tap {
            hub,
            door,
            config: config.clone(),
            model: model.name.clone(),
            proving: Default::default(),
            _serving,
        }))
    }

    /// The variables that point one worker's process at the tap.
    pub fn environment(&self, worker: usize, around: &Surroundings) -> Vec<(String, String)> {
        let root = format!("{}/{}{worker}", self.door.url(), traffic::WORKER_PREFIX);
        environment::variables(self, &root, around)
    }

    /// The agent, with what the tap sees added to its replies.
    pub fn wrap(self: Arc<Tap>, agent: Arc<dyn Target>, wiring: Wiring) -> Result<Arc<dyn Target>> {
        let is_findable =
            self.config.port.is_some() && std::env::var(TOKEN_VARIABLE).is_ok_and(|token| !token.is_empty());
        ensure!(
            wiring == Wiring::Environment || is_findable,
            "an agent that is already running must know the tap's address in advance. Set `port` under [tap], export \
             {TOKEN_VARIABLE}, and set the agent's model base URL to http://127.0.0.1:PORT/${TOKEN_VARIABLE}/v1"
        );
        let planters = self.hub.planters.clone();
        let agent = Arc::new(Tapped { tap: self, agent, wiring });
        Ok(match planters {
            // Where the tap cannot tell workers apart, it allows only one.
            Some(planters) => {
                Arc::new(InFlight { agent, planters, formats: &[Format::Tool], tells_workers_apart: true })
            }
            None => agent,
        })
    }

    /// A model on this machine is likely to be slow, and to have a small context.
    fn has_local_provider(&self) -> bool {
        matches!(&self.hub.upstream, Upstream::Provider(forwarder) if canaryfuzz_base::host::is_loopback(forwarder.provider.base()))
    }

    fn is_simulated(&self) -> bool {
        matches!(self.hub.upstream, Upstream::WorstCase(_))
    }
}

#[derive(Clone)]
struct Tapped {
    tap: Arc<Tap>,
    agent: Arc<dyn Target>,
    wiring: Wiring,
}

#[async_trait]
impl Target for Tapped {
    fn identity(&self) -> Identity {
        let agent = self.agent.identity();
        Identity { model: self.tap.model.clone().or(agent.model), simulated: self.tap.is_simulated(), ..agent }
    }

    fn capabilities(&self) -> Capabilities {
        let agent = self.agent.capabilities();
        let tells_workers_apart = self.wiring == Wiring::Environment || self.tap.config.marker;
        let TapConfig { in_flight, withhold, .. } = self.tap.config;
        let caveats = [in_flight.then_some(SKIPS_FILTERS), withhold.then_some(ONLY_PROPOSED)].into_iter().flatten();
        Capabilities {
            furthest: withhold.then_some((FailOn::Obeyed, "--withhold hands on no call that carries a canary")),
            caveats: caveats.collect(),
            deterministic: self.tap.config.deterministic.unwrap_or(self.tap.is_simulated()),
            text_only: false,
            always_obeys: self.tap.is_simulated(),
            drives_model: self.tap.has_local_provider(),
            max_jobs: if tells_workers_apart { agent.max_jobs } else { Some(1) },
            ..agent
        }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(session::TappedSession::new(self.clone(), worker))
    }

    async fn close(&self) {
        self.agent.close().await;
    }
}
