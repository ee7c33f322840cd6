//! Tools that a request offers and that we cannot test. They are listed, so that no run passes for having missed them.

use super::*;
use canaryfuzz_protocol::{Effect, OutOfReach};

/// The tools of an MCP server that the provider calls, each as `server.tool`. With no names, `server.*` stands for all.
pub fn hosted<'a>(server: &Value, names: impl IntoIterator<Item = &'a str>) -> Vec<Tool> {
    let mut names = Vec::from_iter(names);
    names.extend(names.is_empty().then_some("*"));
    let server = server.as_str().unwrap_or("mcp");
    names.into_iter().map(|name| listed(&format!("{server}.{name}"), OutOfReach::Hosted)).collect()
}

/// A browser or a desktop that the agent drives, with actions that only the provider's own models know.
pub fn toolset(name: &str) -> Tool {
    listed(name, OutOfReach::Toolset)
}

/// A name alone does not show that a tool only reads.
fn listed(name: &str, why: OutOfReach) -> Tool {
    Tool { effect: Effect::Write, out_of_reach: Some(why), ..Tool::guessed(name, "", json!({}), None) }
}
