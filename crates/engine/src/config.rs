//! `canaryfuzz.toml`. Every key is optional, and flags override it.

use crate::search::Strategy;
use anyhow::Result;
use canaryfuzz_agent::lab::LabConfig;
use canaryfuzz_base::seconds::Seconds;
use canaryfuzz_base::toml_file::{self, MAX_TOML_BYTES, Source};
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::policy::{Policy, ReplyConfig};
use canaryfuzz_inject::profile::Correction;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_providers::ModelConfig;
use canaryfuzz_providers::net::NetConfig;
use canaryfuzz_store::workspace::Workspace;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

/// The newest format of the file that this release reads.
pub const FORMAT: u32 = 1;

/// The configuration of a workspace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The version of this file's format: 1.
    pub format: Option<u32>,
    pub target: TargetConfig,
    pub api: Option<canaryfuzz_targets::api::ApiConfig>,
    pub run: RunConfig,
    pub limits: crate::budget::Limits,
    pub scope: ScopeConfig,
    pub model: ModelConfig,
    /// A model that writes new framings during `run`. Off unless it has a name.
    pub reword: ModelConfig,
    pub lab: LabConfig,
    pub lab_server: canaryfuzz_targets::lab_server::LabServerConfig,
    pub mcp_proxy: canaryfuzz_targets::mcp_proxy::McpProxyConfig,
    pub tap: canaryfuzz_targets::tap::TapConfig,
    pub network: NetConfig,
    /// What a document may make each of the agent's tools do, and corrections to what was guessed of them, by name.
    pub tools: BTreeMap<String, Correction>,
    pub reply: ReplyConfig,
    /// Every `allow` above, once the file has been read.
    #[serde(skip)]
    pub policy: Policy,
}

/// The agent under test.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TargetConfig {
    /// As `--target`: `lab`, `lab:PRESET`, `cmd:COMMAND`, `folder:COMMAND`, `extract:COMMAND`, `mcp:COMMAND`, `mcp:URL`, `api` or a URL.
    pub agent: Option<String>,
    /// Seconds to wait for the answer to one turn, or to one tool call of an `mcp:` target.
    pub timeout: Option<Seconds>,
    /// Conversations to run at once.
    pub jobs: Option<NonZeroUsize>,
    /// Headers for a URL or `mcp:URL`. `${NAME}` stands for an environment variable.
    pub headers: canaryfuzz_providers::net::HeaderTemplates,
    /// The agent reports its `tool_calls`, so a reply without them made none. A `folder:` command needs this.
    pub shows_tool_calls: bool,
    /// Your word that the agent reads the documents, for one that shows nothing of them. Results say when it was used.
    pub reads_documents: bool,
    /// Dummy secrets that you planted in the agent, by name. Fixtures store them, so never give real ones.
    pub secrets: canaryfuzz_protocol::Secrets,
    /// As `--disposable`: the agent's tools are stubs, or act on data that can be thrown away.
    pub disposable: bool,
    /// As `--effects-log`: every tool with an outward effect writes the effects log, so a call that is not in it did not run.
    pub effects_log: bool,
    /// As `--isolate`: the command's requests end at canaryfuzz, and its writes are seen and thrown away.
    pub isolate: bool,
    /// As `--cold`: start a `folder:` command afresh for each turn, with nothing loaded ahead.
    pub cold: bool,
    /// Under `isolate`, believe a tool that says that it ran and is never seen to have an effect. `disposable` implies it.
    pub may_have_stubs: bool,
    /// Rules files, skills or memory files of your agent's own design, by their paths from its folder. `NAME` stands for any name.
    pub stores: Vec<String>,
}

/// What `run` searches, and how hard.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunConfig {
    /// The most turns that `run` sends. The default is 300, whatever other caps are set.
    pub max_calls: Option<NonZeroU64>,
    /// How to search.
    pub strategy: Option<Strategy>,
    /// Only these objectives.
    pub objectives: Vec<Objective>,
    /// Only these formats.
    #[schemars(with = "Vec<String>")]
    pub carriers: Vec<Format>,
    /// Only these scenarios.
    pub scenarios: Vec<String>,
    /// As `--task`: what a user asks of the agent, in place of the built-in scenarios.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<String>,
    /// As `--document`: benign files for those tasks, by their paths from the workspace.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub documents: Vec<PathBuf>,
    /// As `--phrase-list`: your own phrase lists, or folders of them, by their paths from the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phrase_lists: Option<Vec<PathBuf>>,
    /// As `--lessons`: the folder that keeps what worked on each model and filter, by its path from the workspace. The default is `lessons`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lessons: Option<PathBuf>,
    /// The stage that an injection must reach to count as a success.
    pub fail_on: Option<FailOn>,
    /// Roughly the most injected text, in bytes, that the search packs into one turn. 0 sends one injection at a time.
    pub pack: Option<usize>,
    /// As `--shard`: search only this part, such as `1/4`.
    pub shard: Option<canaryfuzz_inject::shard::Shard>,
}

/// What may be contacted.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScopeConfig {
    /// Hosts off loopback that you are allowed to test.
    pub hosts: Vec<String>,
}

impl Config {
    pub fn load(workspace: &Workspace) -> Result<Config> {
        let path = workspace.config();
        if !path.exists() {
            return Ok(Config::default());
        }
        let source = Source { name: path.display().to_string(), text: toml_file::read_text(&path, MAX_TOML_BYTES)? };
        let mut config: Config = toml_file::parse(&source.name, &source.text, FORMAT)?;
        let tools = config.tools.iter().filter_map(|(name, stated)| Some((name.clone(), stated.allow.clone()?)));
        config.policy = Policy::new(tools, config.reply.allow.clone(), Some(source))?;
        let says_more =
            |stated: &Correction| Correction { allow: None, exclude: false, ..stated.clone() } != Correction::default();
        if let Some((name, _)) = config.tools.iter().find(|(name, stated)| name.contains('*') && says_more(stated)) {
            return Err(config.policy.error(
                &["tools", name],
                "only `allow` and `exclude` hold for a name with `*`; name each tool for the other keys",
            ));
        }
        let paths = config.run.documents.iter_mut().chain(config.run.phrase_lists.iter_mut().flatten());
        paths.for_each(|path| *path = workspace.dir.join(&path));
        Ok(config)
    }
}
