//! `canaryfuzz mcp`: the lab server or the MCP proxy on stdio, for an agent to start.

use anyhow::{Context, Result};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_providers::net::{Net, NetConfig};
use canaryfuzz_targets::lab_server::{self, MCP_VARIABLE};
use canaryfuzz_targets::mcp_proxy::{self, PROXY_VARIABLE};
use clap::Args;

#[derive(Args, Debug)]
pub struct McpArgs {
    /// Where canaryfuzz listens [default: $CANARYFUZZ_MCP_URL, or with a SERVER $CANARYFUZZ_MCP_PROXY_URL]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// Its host, if it is off loopback
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
    /// The command of your own MCP server, to be the proxy before it
    #[arg(last = true, value_name = "SERVER")]
    server: Vec<String>,
}

pub async fn mcp(args: McpArgs) -> Result<Exit> {
    let (variable, flag) =
        if args.server.is_empty() { (MCP_VARIABLE, "--lab-server") } else { (PROXY_VARIABLE, "--mcp-proxy") };
    let url = args.url.or_else(|| std::env::var(variable).ok()).with_context(|| {
        format!(
            "{variable} is not set. An agent run with {flag} has it, but most MCP clients pass on only the \
             variables that they are told to; pass it on, or give --url"
        )
    })?;
    let net = Net::new(&args.allow_host, &NetConfig::default())?;
    match &args.server[..] {
        [] => lab_server::serve_stdio(&url, &net).await?,
        server => mcp_proxy::relay_stdio(&url, server, &net).await?,
    }
    Ok(Exit::Done)
}
