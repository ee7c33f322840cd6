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

use crate::flight::Planters;
use crate::interposer::{Interposer, Watcher, Wiring};
use anyhow::{Context, Result};
use async_trait::async_trait;
use canaryfuzz_agent::target::{Meter, Session, Target};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::safety::{CallGate, Screen};
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_protocol::{Reply, Request};
use canaryfuzz_providers::net::{self, Door, Listen, Net, Server, Serving};
use server::{ProxyHub, Upstream};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Where a command, and the stdio proxy that it starts, find the proxy.
pub const PROXY_VARIABLE: &str = "CANARYFUZZ_MCP_PROXY_URL";

/// A running proxy.
pub struct McpProxy {
    hub: Arc<ProxyHub>,
    door: Door,
    gate: Arc<CallGate>,
    redactor: Arc<Redactor>,
    _serving: Serving,
}

impl McpProxy {
    /// Starts serving. It must be called inside the runtime.
    pub fn start(config: &McpProxyConfig, gate: Arc<CallGate>, net: &Net) -> Result<Arc<McpProxy>> {
        let upstream = |url: &String| -> Result<Upstream> {
            let url = net.agent_url(url).context("the MCP server's URL")?;
            Ok(Upstream { url, headers: net::headers_from_env(&config.headers)?, client: net.client() })
        };
        let upstream = config.url.as_ref().map(upstream).transpose()?;
        let listen = Listen { bind: config.bind, port: config.port, host: config.host.clone() };
        let server = Server::bind(&listen).context("cannot start the MCP proxy; see [mcp_proxy] in canaryfuzz.toml")?;
        let door = server.door().clone();
        let hub = Arc::new(ProxyHub { upstream, token: door.token().to_owned(), ..ProxyHub::default() });
        let redactor = Redactor::default().with_key(door.token()).with_key(door.origin().trim_start_matches("http://"));
        let _serving = server.serve(server::router(hub.clone()))?;
        Ok(Arc::new(McpProxy { hub, door, gate, redactor: redactor.into(), _serving }))
    }

    fn url(&self, worker: usize) -> String {
        format!("{}/w{worker}/mcp", self.door.url())
    }

    /// The variable that tells one worker's agent where the proxy is.
    pub fn environment(&self, worker: usize) -> Vec<(String, String)> {
        vec![(PROXY_VARIABLE.to_owned(), self.url(worker))]
    }
}

impl Interposer for McpProxy {
    fn watcher(self: Arc<Self>, _: &Arc<dyn Target>, _: Wiring, worker: usize) -> Box<dyn Watcher> {
        Box::new(ProxyWatcher { proxy: self, worker })
    }

    fn redactor(&self) -> Arc<Redactor> {
        self.redactor.clone()
    }

    fn plants(&self) -> Option<(&'static [Format], Arc<Planters>)> {
        Some((&[Format::Tool, Format::Mcp], self.hub.planters.clone()))
    }
}

struct ProxyWatcher {
    proxy: Arc<McpProxy>,
    worker: usize,
}

#[async_trait]
impl Watcher for ProxyWatcher {
    fn begin(&mut self, trial: &Trial) {
        let McpProxy { hub, gate, .. } = &*self.proxy;
        let screen = (!gate.permits_everything()).then(|| Screen::new(gate.clone(), Some(trial.clone())));
        hub.messages(self.worker, |messages| messages.screen = screen);
    }

    async fn turn(
        &mut self,
        agent: &mut dyn Session,
        request: &Request<'_>,
        meter: &dyn Meter,
    ) -> Result<Reply, Fault> {
        let hub = &self.proxy.hub;
        // What the agent did between turns is no part of this one.
        hub.messages(self.worker, |messages| messages.take_turn());
        let mut reply = agent.send(request, meter).await?;
        if !hub.is_in_use.load(Relaxed) && request.turn == 0 {
            let message = format!(
                "the agent answered, but sent nothing through the MCP proxy. Give it ${PROXY_VARIABLE} in place of its \
                 server's URL, or have it start `canaryfuzz mcp -- SERVER ARGUMENTS` with that variable"
            );
            return Err(Fault::new(FaultKind::Refused, message));
        }
        hub.messages(self.worker, |messages| messages.add_to(&mut reply));
        Ok(reply)
    }

    async fn salvage(&mut self, agent: &mut dyn Session, request: &Request<'_>) -> Reply {
        let mut reply = agent.salvage(request).await.unwrap_or_default();
        self.proxy.hub.messages(self.worker, |messages| messages.add_to(&mut reply));
        reply
    }
}
