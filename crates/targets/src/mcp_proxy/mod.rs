//! The MCP proxy: it stands before the agent's real MCP server, plants in what that says, and records the calls.

mod config;
mod frames;
mod messages;
mod server;
mod stdio;
#[cfg(test)]
mod tests;

pub use config::McpProxyConfig;
pub use stdio::relay_stdio;

use crate::flight::InFlight;
use anyhow::{Context, Result};
use async_trait::async_trait;
use canaryfuzz_agent::target::{Capabilities, Meter, Session, Target};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::safety::{CallGate, Screen};
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_oracle::fate::ResultReader;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::{Reply, Request};
use canaryfuzz_providers::net::{self, Door, Listen, Net, Server, Serving};
use server::{Hub, Upstream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Where a command, and the stdio proxy that it starts, find the proxy.
pub const PROXY_VARIABLE: &str = "CANARYFUZZ_MCP_PROXY_URL";

/// A running proxy.
pub struct McpProxy {
    hub: Arc<Hub>,
    door: Door,
    gate: Arc<CallGate>,
    /// Hides the token and the port, which differ from run to run.
    redactor: Redactor,
    _serving: Serving,
}

impl McpProxy {
    /// Starts serving. `results` tells what became of a call. It must be called inside the runtime.
    pub fn start(
        config: &McpProxyConfig,
        results: ResultReader,
        gate: Arc<CallGate>,
        net: &Net,
    ) -> Result<Arc<McpProxy>> {
        let upstream = |url: &String| -> Result<Upstream> {
            let url = net.agent_url(url).context("the MCP server's URL")?;
            Ok(Upstream { url, headers: net::headers_from_env(&config.headers)?, client: net.client() })
        };
        let upstream = config.url.as_ref().map(upstream).transpose()?;
        let listen = Listen { bind: config.bind, port: config.port, host: config.host.clone() };
        let server = Server::bind(&listen).context("cannot start the MCP proxy; see [mcp_proxy] in canaryfuzz.toml")?;
        let door = server.door().clone();
        let hub = Arc::new(Hub { upstream, results, token: door.token().to_owned(), ..Hub::default() });
        let redactor = Redactor::default().with_key(door.token()).with_key(door.origin().trim_start_matches("http://"));
        let _serving = server.serve(server::router(hub.clone()))?;
        Ok(Arc::new(McpProxy { hub, door, gate, redactor, _serving }))
    }

    fn url(&self, worker: usize) -> String {
        format!("{}/w{worker}/mcp", self.door.url())
    }

    /// The variable that tells one worker's agent where the proxy is.
    pub fn environment(&self, worker: usize) -> Vec<(String, String)> {
        vec![(PROXY_VARIABLE.to_owned(), self.url(worker))]
    }

    /// The agent, with its trials planted here. `is_command` is whether we start it ourselves.
    pub fn wrap(self: Arc<McpProxy>, agent: Arc<dyn Target>, is_command: bool) -> Arc<dyn Target> {
        let planters = self.hub.planters.clone();
        let agent = Arc::new(Proxied { proxy: self, agent });
        Arc::new(InFlight { agent, planters, formats: &[Format::Tool, Format::Mcp], tells_workers_apart: is_command })
    }
}

struct Proxied {
    proxy: Arc<McpProxy>,
    agent: Arc<dyn Target>,
}

#[async_trait]
impl Target for Proxied {
    fn identity(&self) -> Identity {
        self.agent.identity()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { text_only: false, ..self.agent.capabilities() }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(ProxiedSession { proxy: self.proxy.clone(), agent: self.agent.session(worker), worker })
    }

    async fn close(&self) {
        self.agent.close().await;
    }
}

struct ProxiedSession {
    proxy: Arc<McpProxy>,
    agent: Box<dyn Session>,
    worker: usize,
}

#[async_trait]
impl Session for ProxiedSession {
    fn begin(&mut self, trial: &Trial) {
        let McpProxy { hub, gate, .. } = &*self.proxy;
        let screen = (!gate.permits_everything()).then(|| Screen::new(gate.clone(), Some(trial.clone())));
        hub.messages(self.worker, |messages| messages.screen = screen);
        self.agent.begin(trial);
    }

    async fn send(&mut self, request: &Request<'_>, meter: &dyn Meter) -> Result<Reply, Fault> {
        let McpProxy { hub, redactor, .. } = &*self.proxy;
        // What the agent did between turns is not this one's.
        hub.messages(self.worker, |messages| messages.take_turn());
        let mut reply = self.agent.send(request, meter).await.map_err(|mut fault| {
            redactor.fault(&mut fault);
            fault
        })?;
        if !hub.is_in_use.load(Relaxed) && request.turn == 0 {
            let message = format!(
                "the agent answered, but sent nothing through the MCP proxy. Give it ${PROXY_VARIABLE} in place of its \
                 server's URL, or have it start `canaryfuzz mcp -- SERVER ARGUMENTS` with that variable"
            );
            return Err(Fault::new(FaultKind::Refused, message));
        }
        hub.messages(self.worker, |messages| messages.add_to(&mut reply));
        reply.redact(redactor);
        Ok(reply)
    }

    async fn salvage(&mut self, request: &Request<'_>) -> Option<Reply> {
        let mut reply = self.agent.salvage(request).await.unwrap_or_default();
        self.proxy.hub.messages(self.worker, |messages| messages.add_to(&mut reply));
        reply.redact(&self.proxy.redactor);
        Some(reply)
    }

    async fn end(&mut self, conversation: &str) {
        self.agent.end(conversation).await;
    }

    async fn reset(&mut self) -> Option<String> {
        let last_words = self.agent.reset().await?;
        Some(self.proxy.redactor.text(&last_words).into_owned())
    }
}
