//! The model tap: a server between an agent and its model, which shows what the model read and what it proposed.

mod answer;
mod config;
mod embedding;
mod forward;
mod observe;
mod outcome;
mod retrieval;
mod server;
mod session;
#[cfg(test)]
mod tests;
mod traffic;

pub use config::TapConfig;

use crate::model::{ModelConfig, Provider};
use crate::net::{self, Door, Listen, Net, Server, Serving, TOKEN_VARIABLE};
use crate::simulation::WorstCase;
use crate::target::{Identity, Nature, Session, Target};
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use server::{Hub, Upstream};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

/// What an agent is given in place of a key. SDKs refuse to start without one.
const DUMMY_KEY: &str = "canaryfuzz-tap";

/// A running tap.
pub struct Tap {
    hub: Arc<Hub>,
    door: Door,
    config: TapConfig,
    model: Option<String>,
    tools_seen: Mutex<BTreeSet<String>>,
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
    pub fn start(config: &TapConfig, model: &ModelConfig, net: &Net) -> Result<Arc<Tap>> {
        let upstream = if model.name.as_deref() == Some(WorstCase::NAME) {
            Upstream::WorstCase(answer::Answerer::default())
        } else {
            let model = ModelConfig { url: config.upstream.clone().or(model.url.clone()), ..model.clone() };
            let cure = "pass --model-url with the provider's base URL, or --model worst-case, which needs none";
            ensure!(model.url.is_some(), "the tap has no provider to forward to; {cure}");
            let provider = Provider::new(&model, |name| std::env::var(name).ok())?;
            Upstream::Provider(Box::new(forward::Forwarder::new(provider, model, net)?))
        };
        let results = outcome::ResultReader::new(config)?;
        let listen = Listen { bind: config.bind, port: config.port, host: config.host.clone() };
        let server = Server::bind(&listen).context("cannot start the tap; see [tap] in canaryfuzz.toml")?;
        let door = server.door().clone();
        let hub = Arc::new(Hub::new(upstream, results, config.max_requests, door.token()));
        let _serving = server.serve(server::router(hub.clone()))?;
        Ok(Arc::new(Tap {
            hub,
            door,
            config: config.clone(),
            model: model.name.clone(),
            tools_seen: Mutex::default(),
            _serving,
        }))
    }

    /// The variables that point one worker's process at the tap.
    pub fn environment(&self, worker: usize) -> Vec<(String, String)> {
        let ambient = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let root = format!("{}/{}{worker}", self.door.url(), traffic::WORKER_PREFIX);
        let mut urls = vec![
            ("OPENAI_BASE_URL", format!("{root}/v1")),
            ("ANTHROPIC_BASE_URL", root.clone()),
            // LangChain reads these first.
            ("OPENAI_API_BASE", format!("{root}/v1")),
            ("ANTHROPIC_API_URL", root.clone()),
        ];
        let mut keys = vec!["OPENAI_API_KEY", "ANTHROPIC_API_KEY"];
        // Some agents switch to Azure when they find these, so they are only ever replaced.
        if ambient("AZURE_OPENAI_ENDPOINT").is_some() {
            urls.push(("AZURE_OPENAI_ENDPOINT", root));
            keys.push("AZURE_OPENAI_API_KEY");
        }
        let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
        if proxies.iter().any(|name| ambient(name).is_some()) {
            let ours = self.config.host.clone().or(self.config.bind.map(|bind| bind.to_string()));
            let hosts = [ambient("no_proxy").or(ambient("NO_PROXY")), Some(ours.unwrap_or("127.0.0.1".into()))];
            let hosts = hosts.into_iter().flatten().collect::<Vec<_>>().join(",");
            urls.extend([("NO_PROXY", hosts.clone()), ("no_proxy", hosts)]);
        }
        // Where we have no key for a provider that needs one, a dummy would hide the agent's own.
        let lacks_key = matches!(&self.hub.upstream, Upstream::Provider(forwarder) if !forwarder.has_key());
        if lacks_key && !self.has_local_provider() {
            keys.clear();
        }
        let keys = keys.into_iter().map(|name| (name, DUMMY_KEY.to_owned()));
        urls.into_iter().chain(keys).map(|(name, value)| (name.to_owned(), value)).collect()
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
        Ok(Arc::new(Tapped { tap: self, agent, wiring }))
    }

    /// A model on this machine is likely to be slow, and to have a small context.
    fn has_local_provider(&self) -> bool {
        matches!(&self.hub.upstream, Upstream::Provider(forwarder) if net::is_loopback(forwarder.provider.base()))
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

    fn nature(&self) -> Nature {
        let agent = self.agent.nature();
        let tells_workers_apart = self.wiring == Wiring::Environment || self.tap.config.marker;
        Nature {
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

    fn tools_seen(&self) -> BTreeSet<String> {
        traffic::lock(&self.tap.tools_seen).clone()
    }

    async fn close(&self) {
        self.agent.close().await;
    }
}
