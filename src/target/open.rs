//! From `--target` and the configuration to a target.

use super::Target;
use super::api::ApiTarget;
use super::command::{CommandTarget, WorkerEnv};
use super::folder::FolderTarget;
use super::process::CommandLine;
use super::url::UrlTarget;
use crate::config::Config;
use crate::lab::Lab;
use crate::lab_server::LabServer;
use crate::model::{self, Model, ModelConfig};
use crate::net::{self, Net};
use crate::simulation::WorstCase;
use crate::tap::{Tap, Wiring};
use crate::text::excerpt;
use crate::workspace::Workspace;
use anyhow::{Context, Result, bail, ensure};
use std::path::Path;
use std::sync::Arc;

/// Builds the configured target without calling it. `dir` is the workspace, which paths in the config start from.
pub async fn open(config: &Config, dir: &Path, net: &Net) -> Result<Arc<dyn Target>> {
    let spec = config.target.agent.as_deref().unwrap_or(if config.api.is_some() { "api" } else { "lab" });
    let (kind, rest) = spec.split_once(':').unwrap_or((spec, ""));
    let kind = kind.to_ascii_lowercase();
    ensure!(
        kind == "lab" || config.tap.enabled || (config.model.name.is_none() && config.model.url.is_none()),
        "a model is only for the lab agent; to put it behind your own, add --tap"
    );
    // The lab agent shows every link already.
    let tap = (config.tap.enabled && kind != "lab").then(|| Tap::start(&config.tap, &config.model, net)).transpose()?;
    let server =
        (config.lab_server.enabled && kind != "lab").then(|| LabServer::start(&config.lab_server)).transpose()?;
    let env = environment(tap.clone(), server.clone());
    let agent: Arc<dyn Target> = match kind.as_str() {
        "lab" => Arc::new(Lab::new(rest, &config.lab, lab_model(&config.model, net)?, dir, net)?),
        "cmd" => Arc::new(CommandTarget { line: CommandLine::parse(rest)?, env }),
        "folder" => {
            let shows_tool_calls = config.target.shows_tool_calls;
            Arc::new(FolderTarget { line: CommandLine::parse(rest)?, env, shows_tool_calls })
        }
        "api" => {
            let cure = "`canaryfuzz init api` writes one to start from";
            let api = config.api.as_ref().with_context(|| format!("canaryfuzz.toml has no [api] table; {cure}"))?;
            Arc::new(ApiTarget::new(api, net, Workspace::at(dir)?, server.is_some().then_some(env))?)
        }
        "http" | "https" => {
            let headers = net::headers_from_env(&config.target.headers)?;
            Arc::new(UrlTarget { url: net.agent_url(spec)?, client: net.client(), headers })
        }
        _ => bail!(
            "unknown target `{}`; use lab, lab:PRESET, cmd:COMMAND, folder:COMMAND, api or an http(s) URL",
            excerpt(spec, 80)
        ),
    };
    let wiring = if matches!(kind.as_str(), "cmd" | "folder") { Wiring::Environment } else { Wiring::ByHand };
    let agent = server.into_iter().fold(agent, |agent, server| server.wrap(agent, wiring == Wiring::Environment));
    match tap {
        Some(tap) => tap.wrap(agent, wiring),
        None => Ok(agent),
    }
}

/// What tells each worker's agent where our servers are.
fn environment(tap: Option<Arc<Tap>>, server: Option<Arc<LabServer>>) -> WorkerEnv {
    Arc::new(move |worker| {
        let of_tap = tap.iter().flat_map(|tap| tap.environment(worker));
        of_tap.chain(server.iter().flat_map(|server| server.environment(worker))).collect()
    })
}

/// The model that is named, if any is.
fn lab_model(config: &ModelConfig, net: &Net) -> Result<Option<Arc<dyn Model>>> {
    Ok(match (config.name.as_deref(), &config.url) {
        (None | Some("simulated"), None) => None,
        (Some("worst-case"), _) => Some(Arc::new(WorstCase::default())),
        _ => Some(model::connect(config, net)?),
    })
}
