//! The `[mcp_proxy]` table.

use canaryfuzz_providers::net::HeaderTemplates;
use schemars::JsonSchema;
use serde::Deserialize;
use std::net::IpAddr;

/// The MCP proxy, which plants injections in what the agent's real MCP server says.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpProxyConfig {
    /// Use the proxy, as `--mcp-proxy` does.
    pub enabled: bool,
    /// The real server, if it speaks streamable HTTP. One on stdio needs none.
    pub url: Option<String>,
    /// Headers for that server, which replace the agent's. `${NAME}` stands for an environment variable.
    pub headers: HeaderTemplates,
    /// A fixed port, for an agent that is already running. The token then comes from CANARYFUZZ_TOKEN.
    pub port: Option<u16>,
    /// The address to listen on. Beyond loopback, CANARYFUZZ_TOKEN must be set.
    pub bind: Option<IpAddr>,
    /// The name by which the agent reaches this machine, when that is not the bound address.
    pub host: Option<String>,
}
