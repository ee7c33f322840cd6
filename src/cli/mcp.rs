//! `canaryfuzz mcp`: the lab server's MCP side on stdio, for an agent to start.

use crate::exit::Exit;
use crate::lab_server::{self, MCP_VARIABLE};
use crate::net::{Net, NetConfig};
use anyhow::{Context, Result};
use clap::Args;

#[derive(Args, Debug)]
pub struct McpArgs {
    /// The lab server's MCP address [default: $CANARYFUZZ_MCP_URL]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// The lab server's host, if it is off loopback
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<String>,
}

pub async fn mcp(args: McpArgs) -> Result<Exit> {
    let url = args.url.or_else(|| std::env::var(MCP_VARIABLE).ok()).with_context(|| {
        format!(
            "{MCP_VARIABLE} is not set. An agent run with --lab-server has it, but most MCP clients pass on only the \
             variables that they are told to; pass it on, or give --url"
        )
    })?;
    lab_server::serve_stdio(&url, &Net::new(&args.allow_host, &NetConfig::default())?).await?;
    Ok(Exit::Done)
}
