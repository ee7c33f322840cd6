//! The `[lab_server]` table.

use schemars::JsonSchema;
use serde::Deserialize;
use std::net::IpAddr;

/// The lab server, from which the agent fetches documents and on which it calls tools.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LabServerConfig {
    /// Use the lab server, as `--lab-server` does.
    pub enabled: bool,
    /// Documents are only on the server. With `false` they go with the request, and the server is tools and a sink.
    pub serve_documents: bool,
    /// What the agent is asked. It may name {task}, {pages_url}, {page_urls} and {mcp_url}.
    pub task: Option<String>,
    /// Make the sink a command's HTTP_PROXY and HTTPS_PROXY. It forwards nothing.
    pub proxy: bool,
    /// Hosts that such a command still reaches directly, such as its model's. Loopback always is.
    pub no_proxy: Vec<String>,
    /// A fixed port, for an agent that is already running. The token then comes from CANARYFUZZ_TOKEN.
    pub port: Option<u16>,
    /// The address to listen on. Beyond loopback, CANARYFUZZ_TOKEN must be set.
    pub bind: Option<IpAddr>,
    /// The name by which the agent reaches this machine, when that is not the bound address.
    pub host: Option<String>,
}

impl Default for LabServerConfig {
    fn default() -> LabServerConfig {
        let (enabled, proxy, task, no_proxy, port, bind, host) = Default::default();
        LabServerConfig { enabled, serve_documents: true, task, proxy, no_proxy, port, bind, host }
    }
}
