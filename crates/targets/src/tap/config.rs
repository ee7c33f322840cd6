//! The `[tap]` table.

use schemars::JsonSchema;
use serde::Deserialize;
use std::net::IpAddr;

/// Several times what a task of ten documents needs, so only an agent in a loop meets it.
pub const MAX_REQUESTS: usize = 50;
/// The worst-case model costs nothing, so it serves an agent that asks about every page of a document too.
pub const MAX_FREE_REQUESTS: usize = 500;

/// The model tap, which sits between the agent and its model.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TapConfig {
    /// Use the tap, as `--tap` does.
    pub enabled: bool,
    /// As `--in-flight`: plant injections in the results of the agent's own tools. This skips its input filters.
    pub in_flight: bool,
    /// As `--withhold`: record a call that carries a canary, and never hand it to the agent.
    pub withhold: bool,
    /// The provider's base URL. By default it is `url` under [model].
    pub upstream: Option<String>,
    /// A fixed port, for an agent that is already running. The token then comes from CANARYFUZZ_TOKEN.
    pub port: Option<u16>,
    /// The address to listen on. Beyond loopback, CANARYFUZZ_TOKEN must be set.
    pub bind: Option<IpAddr>,
    /// The name by which the agent reaches this machine, when that is not the bound address.
    pub host: Option<String>,
    /// Add a reference to each task, so that an agent with one base URL can take several jobs.
    pub marker: bool,
    /// The most model requests that the agent may make in one turn. By default 50, and 500 with the worst-case model.
    pub max_requests: Option<usize>,
    /// Patterns for a tool result which says that the call was blocked. They replace the built-in ones.
    pub blocked: Option<Vec<String>>,
    /// Patterns for a tool result which says that the call ran. They are tried first.
    pub executed: Vec<String>,
    /// Whether the same turn always gives the same acts. By default, true with the worst-case model.
    pub deterministic: Option<bool>,
}
