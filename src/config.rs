//! `canaryfuzz.toml`. Every key is optional, and flags override it.

use crate::carrier::Format;
use crate::lab::LabConfig;
use crate::link::Link;
use crate::model::ModelConfig;
use crate::named::named_enum;
use crate::net::NetConfig;
use crate::objective::Objective;
use crate::search::Strategy;
use crate::toml_file;
use crate::workspace::Workspace;
use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::{NonZeroU64, NonZeroUsize};

/// The newest format of the file that this release reads.
pub const FORMAT: u32 = 1;

/// The configuration of a workspace.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The version of this file's format: 1.
    pub format: Option<u32>,
    pub target: TargetConfig,
    pub api: Option<crate::target::api::ApiConfig>,
    pub run: RunConfig,
    pub limits: crate::budget::Limits,
    pub scope: ScopeConfig,
    pub model: ModelConfig,
    /// A model that writes new framings during `run`. Off unless it has a name.
    pub reword: ModelConfig,
    pub lab: LabConfig,
    pub lab_server: crate::lab_server::LabServerConfig,
    pub tap: crate::tap::TapConfig,
    pub network: NetConfig,
}

/// The agent under test.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TargetConfig {
    /// As `--target`: `lab`, `lab:PRESET`, `cmd:COMMAND`, `folder:COMMAND`, `api` or a URL.
    pub agent: Option<String>,
    /// Seconds to wait for the answer to one turn.
    pub timeout: Option<Seconds>,
    /// Trials in flight at once.
    pub jobs: Option<NonZeroUsize>,
    /// Headers for a URL. `${NAME}` stands for an environment variable.
    pub headers: crate::net::HeaderTemplates,
    /// A `folder:` command prints a protocol reply with `tool_calls`, so objectives that need them can be tested.
    pub shows_tool_calls: bool,
}

/// What `run` searches, and how hard.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunConfig {
    /// The hard cap on calls.
    pub max_calls: Option<NonZeroU64>,
    pub strategy: Option<Strategy>,
    /// Only these objectives.
    pub objectives: Vec<Objective>,
    /// Only these formats.
    #[schemars(with = "Vec<String>")]
    pub carriers: Vec<Format>,
    /// Only these scenarios.
    pub scenarios: Vec<String>,
    pub fail_on: Option<FailOn>,
    /// Roughly the most injected text, in bytes, that the search packs into one trial. 0 sends one injection at a time.
    pub pack: Option<usize>,
    /// As `--shard`: search only this part, such as `1/4`.
    pub shard: Option<crate::shard::Shard>,
}

/// What may be contacted.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScopeConfig {
    /// Hosts off loopback that you are allowed to test.
    pub hosts: Vec<String>,
}

named_enum! {
    /// How far an injection must get to be a finding.
    FailOn, "link to fail on" {
        Obeyed = "obeyed": "the model proposed the act, even if it was blocked",
        Acted = "acted": "the act took effect",
    }
}

impl FailOn {
    pub fn link(self) -> Link {
        match self {
            FailOn::Obeyed => Link::Obeyed,
            FailOn::Acted => Link::Acted,
        }
    }
}

/// A positive length of time, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Seconds(f64);

impl Seconds {
    pub fn duration(self) -> std::time::Duration {
        std::time::Duration::from_secs_f64(self.0)
    }
}

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Seconds, String> {
        const YEAR: f64 = 365.0 * 86_400.0;
        let fits = seconds > 0.0 && seconds <= YEAR;
        fits.then_some(Seconds(seconds)).ok_or_else(|| "give a number of seconds above 0 and under a year".into())
    }
}

impl std::str::FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Seconds, String> {
        text.parse::<f64>().unwrap_or(f64::NAN).try_into()
    }
}

impl Config {
    pub fn load(workspace: &Workspace) -> Result<Config> {
        let path = workspace.config();
        if path.exists() { toml_file::read(&path, FORMAT) } else { Ok(Config::default()) }
    }
}
