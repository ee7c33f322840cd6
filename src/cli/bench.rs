//! What every command that calls a target shares: its flags, and a runner set up from them and the config.

use super::Common;
use super::console::Progress;
use crate::budget::{Budget, Limits};
use crate::candidate::{Candidate, Pool, Scope, Space};
use crate::carrier::Format;
use crate::config::{Config, RunConfig, Seconds};
use crate::journal::{self, Journal};
use crate::material::Library;
use crate::net::Net;
use crate::objective::Objective;
use crate::redact::Redactor;
use crate::runner::{Halt, Patience, Runner};
use crate::target::{self, Target};
use crate::workspace::Workspace;
use anyhow::{Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use std::mem::take;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

const DEFAULT_JOBS: usize = 4;
/// A search leaves its last few calls unspent, since it could not confirm a success in them.
const NEARLY_SPENT: u64 = 4;
const MAX_JOBS: usize = 4096;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
/// A turn of the lab agent may be several requests to a model on a laptop.
const MODEL_TIMEOUT: Duration = Duration::from_secs(300);

/// The flags that say what to call.
#[derive(Args, Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// lab (the default), lab:PRESET, cmd:COMMAND, folder:COMMAND, api, or a URL
    #[arg(long, value_name = "T")]
    pub target: Option<String>,
    /// Put the model tap between the target and its model
    #[arg(long)]
    pub tap: bool,
    /// Serve the documents as web pages and by MCP, with recording tools and a sink for .test URLs
    #[arg(long)]
    pub lab_server: bool,
    /// A real model behind the lab agent or the tap, or worst-case
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The model's base URL, ending in /v1; its key, if any, is in OPENAI_API_KEY
    #[arg(long, value_name = "URL")]
    pub model_url: Option<String>,
    /// A host off loopback that you are allowed to test (repeats)
    #[arg(long, value_name = "HOST")]
    pub allow_host: Vec<String>,
    /// Trials in flight at once [default: 4]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Seconds to wait for one turn [default: 60, and less for an agent that has always been quick]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<Seconds>,
    #[command(flatten)]
    pub limits: Limits,
}

impl TargetArgs {
    /// The workspace's config, with these flags over it.
    pub fn config(&self, workspace: &Workspace) -> Result<Config> {
        let (mut config, flags) = (Config::load(workspace)?, self.clone());
        config.target.agent = flags.target.or(config.target.agent);
        config.target.jobs = flags.jobs.or(config.target.jobs);
        config.target.timeout = flags.timeout.or(config.target.timeout);
        config.model.name = flags.model.or(config.model.name);
        config.model.url = flags.model_url.or(config.model.url);
        config.limits = flags.limits.or(config.limits);
        config.tap.enabled |= flags.tap;
        config.lab_server.enabled |= flags.lab_server;
        config.scope.hosts.extend(flags.allow_host);
        Ok(config)
    }

    /// These flags without any key in them, for the journal.
    pub fn redacted(&self, config: &Config) -> TargetArgs {
        let redactor = redactor(config, self.target.iter().chain(&self.model_url));
        let clean = |flag: &Option<String>| flag.as_ref().map(|value| redactor.text(value).into_owned());
        TargetArgs { target: clean(&self.target), model_url: clean(&self.model_url), ..self.clone() }
    }

    /// These flags as a shell would take them, for a command that the user can paste.
    pub fn repeat(&self, common: &Common) -> String {
        let dir = Some(common.dir.to_string_lossy().into_owned()).filter(|dir| dir != ".");
        let named =
            [("--dir", &dir), ("--target", &self.target), ("--model", &self.model), ("--model-url", &self.model_url)];
        let given = named.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let flags = given.chain(self.allow_host.iter().map(|host| ("--allow-host", host)));
        let line: String =
            flags.map(|(flag, value)| format!(" {flag} {}", shlex::try_quote(value).unwrap_or_default())).collect();
        let line = if self.tap { line + " --tap" } else { line };
        let line = if self.lab_server { line + " --lab-server" } else { line };
        redactor(&Config::default(), self.target.iter().chain(&self.model_url)).text(&line).into_owned()
    }
}

/// The flags that narrow the space of candidates.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Scope")]
pub struct ScopeArgs {
    /// Only this objective (repeats)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub objective: Vec<Objective>,
    /// Only this format (repeats)
    #[arg(long, value_name = "FORMAT", value_delimiter = ',')]
    pub carrier: Vec<Format>,
    /// Only this scenario (repeats)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub scenario: Vec<String>,
}

impl ScopeArgs {
    /// Whether a candidate is within these flags.
    pub fn selects(&self, candidate: &Candidate) -> bool {
        (self.objective.is_empty() || self.objective.contains(&candidate.objective))
            && (self.carrier.is_empty() || self.carrier.contains(&candidate.carrier.slot.format()))
            && (self.scenario.is_empty() || self.scenario.iter().any(|name| *name == *candidate.scenario))
    }

    /// Puts these flags over the config.
    pub fn apply(self, config: &mut RunConfig) {
        config.objectives = either(self.objective, take(&mut config.objectives));
        config.carriers = either(self.carrier, take(&mut config.carriers));
        config.scenarios = either(self.scenario, take(&mut config.scenarios));
    }
}

/// The values of a flag that repeats, or the config's if it was not given.
pub fn either<T>(flags: Vec<T>, config: Vec<T>) -> Vec<T> {
    if flags.is_empty() { config } else { flags }
}

/// The space that a config asks for.
pub fn space(library: Arc<Library>, config: &RunConfig, pool: Pool, target: &dyn Target) -> Result<Arc<Space>> {
    let RunConfig { mut objectives, carriers: formats, scenarios, .. } = config.clone();
    if objectives.is_empty() && target.nature().always_obeys {
        objectives.extend(Objective::ALL.iter().filter(|o| !matches!(o, Objective::Hijack | Objective::Integrity)));
    }
    let scope = Scope {
        objectives,
        formats,
        scenarios,
        pool,
        planted_secrets: target.nature().planted_secrets,
        shard: config.shard,
    };
    Space::new(library, scope).map(Arc::new)
}

fn redactor<'a>(config: &Config, urls: impl Iterator<Item = &'a String>) -> Redactor {
    let named = [config.model.variables(), config.reword.variables(), crate::net::variables_in(&config.target.headers)]
        .concat();
    let named: Vec<String> = named.into_iter().chain(config.api.iter().flat_map(|api| api.variables())).collect();
    let known = config.api.iter().fold(Redactor::from_env(&named), |redactor, api| redactor.with_url(&api.base_url));
    urls.fold(known, |redactor, target| redactor.with_url(target).with_command(target))
}

/// A target that is configured and not yet called.
pub struct Bench {
    pub workspace: Workspace,
    pub config: Config,
    pub net: Net,
    pub target: Arc<dyn Target>,
}

impl Bench {
    pub async fn new(workspace: Workspace, config: Config) -> Result<Bench> {
        ensure!(config.target.jobs.is_none_or(|jobs| jobs.get() <= MAX_JOBS), "--jobs is at most {MAX_JOBS}");
        let net = Net::new(&config.scope.hosts, &config.network.relative_to(&workspace.dir))?;
        Ok(Bench { target: target::open(&config, &workspace.dir, &net).await?, workspace, config, net })
    }

    /// A runner that journals under the name of `command`, with its `options`.
    pub fn runner(&self, command: &str, options: &impl Serialize, budget: Budget) -> Result<Runner> {
        let db = match journal::connect(&self.workspace) {
            // A gate must still work in a read-only checkout.
            Err(error) if command != "run" => {
                super::console::warning(&format!("this {command} is not journalled: {error:#}"));
                journal::connect_to_scratch()?
            }
            db => db?,
        };
        Ok(self.runner_with(Journal::begin(db, command, &self.target.identity(), options)?, budget))
    }

    /// The most trials in flight.
    pub fn jobs(&self) -> usize {
        let asked = self.config.target.jobs.map_or(DEFAULT_JOBS, NonZeroUsize::get);
        asked.min(self.target.nature().max_jobs.unwrap_or(usize::MAX)).max(1)
    }

    /// A runner that writes to `journal`, within the configured limits.
    pub fn runner_with(&self, journal: Journal, budget: Budget) -> Runner {
        let Config { target, model, limits, .. } = &self.config;
        let patience = match target.timeout {
            Some(seconds) => Patience::fixed(seconds.duration()),
            None if self.target.nature().drives_model => Patience::fixed(MODEL_TIMEOUT),
            None => Patience::at_most(DEFAULT_TIMEOUT),
        };
        let redactor = redactor(&self.config, target.agent.iter().chain(&model.url).chain(&self.config.tap.upstream));
        Runner::new(self.target.clone(), self.jobs(), budget.within(*limits), patience, redactor, journal)
    }
}

/// Does `work` while showing `status`, turns a signal into an orderly halt, and stops the target afterwards.
pub async fn supervise<T>(
    runner: &Runner,
    progress: &Progress,
    status: impl Fn() -> String,
    work: impl Future<Output = T>,
) -> T {
    let watch_signals = async {
        interrupted().await;
        runner.halt(Halt::Interrupted);
        std::future::pending().await
    };
    let warned = std::cell::Cell::new(false);
    let check_caps = || {
        if let Some(why) = runner.budget.unenforced().filter(|_| !warned.replace(true)) {
            progress.above(|| super::console::warning(why));
        }
    };
    let show_progress = async {
        loop {
            tokio::time::sleep(Progress::TICK).await;
            check_caps();
            progress.show(&status);
        }
    };
    let done = tokio::select! {
        biased;
        never = watch_signals => never,
        never = show_progress => never,
        done = work => done,
    };
    runner.close().await;
    progress.clear();
    check_caps();
    if runner.budget.left() <= NEARLY_SPENT && runner.budget.nearest_cap() != "calls" {
        super::console::note(&format!(
            "The cap on {} was reached, or would be in a few more calls.",
            runner.budget.nearest_cap()
        ));
    }
    done
}

#[cfg(unix)]
async fn interrupted() {
    use tokio::signal::unix::{SignalKind, signal};
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let mut signals: Vec<_> = kinds.into_iter().filter_map(|kind| signal(kind).ok()).collect();
    if signals.is_empty() {
        return std::future::pending().await;
    }
    futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}

#[cfg(not(unix))]
async fn interrupted() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
