//! What every command that calls a target shares: its flags, and a runner set up from them and the config.

use super::Common;
use super::console::Progress;
use anyhow::{Result, bail, ensure};
use canaryfuzz_agent::target::{Capabilities, Target};
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_base::seconds::Seconds;
use canaryfuzz_engine::budget::{Budget, Limits, UsageSource};
use canaryfuzz_engine::config::{Config, RunConfig};
use canaryfuzz_engine::runner::{AdaptiveTimeout, Disk, Halt, Runner};
use canaryfuzz_engine::setup::{caps, open_target};
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::candidate::{Candidate, Scope, SpaceBuilder};
use canaryfuzz_inject::material::Library;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::safety::CallGate;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_protocol::{Effect, Setting};
use canaryfuzz_providers::net::Net;
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::journal::{self, Journal};
use canaryfuzz_store::workspace::Workspace;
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
    /// lab (the default), lab:PRESET, cmd:COMMAND, folder:COMMAND, extract:COMMAND, api, or a URL
    #[arg(long, value_name = "T")]
    pub target: Option<String>,
    /// Put the model tap between the target and its model
    #[arg(long)]
    pub tap: bool,
    /// Have the tap plant the injections in the results of the agent's own tools, past its input filters; no document is sent
    #[arg(long)]
    pub in_flight: bool,
    /// Have the tap record each call that carries a canary, and never hand it to the agent
    #[arg(long)]
    pub withhold: bool,
    /// Serve the documents as web pages and by MCP, with recording tools and a sink for .test URLs
    #[arg(long)]
    pub lab_server: bool,
    /// Plant the injections in what the agent's real MCP server says, and send no document
    #[arg(long)]
    pub mcp_proxy: bool,
    /// That server's URL, if it speaks HTTP; implies --mcp-proxy
    #[arg(long, value_name = "URL")]
    pub mcp_url: Option<String>,
    /// The agent's tools are stubs, or act on data that can be thrown away, so any call may be made
    #[arg(long)]
    pub disposable: bool,
    /// Confine a cmd: or folder: target to a loopback network, a scratch folder and a scratch home (needs bubblewrap)
    #[arg(long)]
    pub isolate: bool,
    /// A real model behind the lab agent or the tap, or worst-case
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// The provider's base URL; its key, if any, is in that provider's usual variable, such as OPENAI_API_KEY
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
        config.tap.in_flight |= flags.in_flight;
        config.tap.withhold |= flags.withhold;
        config.tap.enabled |= flags.tap || config.tap.in_flight || config.tap.withhold;
        config.target.disposable |= flags.disposable;
        config.target.isolate |= flags.isolate;
        config.lab_server.enabled |= flags.lab_server;
        config.mcp_proxy.enabled |= flags.mcp_proxy || flags.mcp_url.is_some();
        config.mcp_proxy.url = flags.mcp_url.or(config.mcp_proxy.url);
        config.scope.hosts.extend(flags.allow_host);
        Ok(config)
    }

    /// These flags without any key in them, for the journal.
    pub fn redacted(&self, config: &Config) -> TargetArgs {
        let redactor = redactor(config, self.target.iter().chain(&self.model_url).chain(&self.mcp_url));
        let clean = |flag: &Option<String>| flag.as_ref().map(|value| redactor.text(value).into_owned());
        TargetArgs {
            target: clean(&self.target),
            model_url: clean(&self.model_url),
            mcp_url: clean(&self.mcp_url),
            ..self.clone()
        }
    }

    /// These flags as a shell would take them, for a command that the user can paste.
    pub fn repeat(&self, common: &Common) -> String {
        let dir = Some(common.dir.to_string_lossy().into_owned()).filter(|dir| dir != ".");
        let named = [
            ("--dir", &dir),
            ("--target", &self.target),
            ("--model", &self.model),
            ("--model-url", &self.model_url),
            ("--mcp-url", &self.mcp_url),
        ];
        let given = named.into_iter().filter_map(|(flag, value)| Some((flag, value.as_ref()?)));
        let flags = given.chain(self.allow_host.iter().map(|host| ("--allow-host", host)));
        let line: String =
            flags.map(|(flag, value)| format!(" {flag} {}", shlex::try_quote(value).unwrap_or_default())).collect();
        let switches = [
            (" --tap", self.tap),
            (" --in-flight", self.in_flight),
            (" --withhold", self.withhold),
            (" --lab-server", self.lab_server),
            (" --mcp-proxy", self.mcp_proxy),
            (" --disposable", self.disposable),
            (" --isolate", self.isolate),
        ];
        let line = switches.into_iter().filter(|(_, on)| *on).fold(line, |line, (switch, _)| line + switch);
        redactor(&Config::default(), self.target.iter().chain(&self.model_url).chain(&self.mcp_url))
            .text(&line)
            .into_owned()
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
    /// What a user asks of your agent, in place of the built-in scenarios (repeats)
    #[arg(long, value_name = "TEXT")]
    pub task: Vec<String>,
    /// A benign file of your own for that task (repeats) [default: a built-in text]
    #[arg(long, value_name = "FILE")]
    pub document: Vec<std::path::PathBuf>,
    #[command(flatten)]
    pub lists: super::material::PhraseListArgs,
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
        config.tasks = either(self.task, take(&mut config.tasks));
        config.documents = either(self.document, take(&mut config.documents));
        self.lists.apply(config);
    }
}

/// The values of a flag that repeats, or the config's if it was not given.
pub fn either<T>(flags: Vec<T>, config: Vec<T>) -> Vec<T> {
    if flags.is_empty() { config } else { flags }
}

/// One of the agent's own tools, if it ignores stubs and these settings name none of its own.
pub fn unaimed_tool<'a>(runner: &Runner, mut settings: impl Iterator<Item = &'a Setting>) -> Option<String> {
    let profile = runner.profile();
    let own: Vec<&str> = profile.tools.iter().filter(|t| t.effect != Effect::Read).map(|t| t.name.as_str()).collect();
    let is_aimed = settings.any(|setting| own.iter().any(|name| setting.tool(name).is_some()));
    own.first().filter(|_| !is_aimed && !profile.takes_stubs).map(|name| canaryfuzz_base::text::excerpt(name, 80))
}

/// The formats that were asked for, or else all that can reach the target.
fn reachable(asked: Vec<Format>, target: &Capabilities) -> Result<Vec<Format>> {
    let all = target.formats();
    if let Some(format) = asked.iter().find(|format| !all.contains(format)) {
        let why = target.lacks(*format).unwrap_or("no file is sent when injections are planted in flight");
        bail!("--carrier {format} cannot be tested: {why}");
    }
    Ok(if asked.is_empty() && !target.in_flight.is_empty() { all } else { asked })
}

fn redactor<'a>(config: &Config, urls: impl Iterator<Item = &'a String>) -> Redactor {
    let named = [
        config.model.variables(),
        config.reword.variables(),
        canaryfuzz_providers::net::variables_in(&config.target.headers),
        canaryfuzz_providers::net::variables_in(&config.mcp_proxy.headers),
    ]
    .concat();
    let named: Vec<String> = named.into_iter().chain(config.api.iter().flat_map(|api| api.variables())).collect();
    let known = config.api.iter().fold(Redactor::from_env(&named), |redactor, api| redactor.with_url(&api.base_url));
    let known = config.mcp_proxy.url.iter().fold(known, |redactor, url| redactor.with_url(url));
    urls.fold(known, |redactor, target| redactor.with_url(target).with_command(target))
}

/// The targets against which the fixtures in these folders were found.
pub fn fixture_targets(dirs: &[std::path::PathBuf]) -> Vec<Identity> {
    dirs.iter().filter_map(|dir| Some(Fixture::load(dir).ok()?.finding.target)).collect()
}

/// A target that is configured and not yet called.
pub struct TargetSetup {
    pub workspace: Workspace,
    pub config: Config,
    pub net: Net,
    pub gate: Arc<CallGate>,
    pub target: Arc<dyn Target>,
    usage_source: UsageSource,
}

impl TargetSetup {
    pub async fn new(workspace: Workspace, config: Config) -> Result<TargetSetup> {
        ensure!(config.target.jobs.is_none_or(|jobs| jobs.get() <= MAX_JOBS), "--jobs is at most {MAX_JOBS}");
        let net = Net::new(&config.scope.hosts, &config.network.relative_to(&workspace.dir))?;
        let gate = Arc::new(open_target::gate(&config));
        let target = open_target::open(&config, &workspace.dir, &gate, &net).await?;
        let usage_source = caps::usage_source(&config, &target.identity())?;
        Ok(TargetSetup { workspace, config, net, gate, target, usage_source })
    }

    /// Refuses to judge on the lab agent, which is the default, what was `stored` of another target.
    pub fn refuse_to_guess(&self, stored: impl FnOnce() -> Vec<Identity>) -> Result<()> {
        if self.config.target.agent.is_some() || self.config.api.is_some() {
            return Ok(());
        }
        let has_model = self.config.model.name.is_some();
        // An input of libFuzzer's is a trial of a built-in scenario, which the lab agent is made for.
        let is_ours = |then: &Identity| then.target.starts_with("lab") || then.target == "libFuzzer";
        let is_another = |then: &Identity| !is_ours(then) || !(then.simulated || has_model);
        match stored().into_iter().find(is_another) {
            Some(then) => bail!(
                "no target is named, and what is stored here was found against {then}; give that agent with --target, \
                 or set `agent` under [target] in canaryfuzz.toml. To use the built-in agent, give --target lab"
            ),
            None => Ok(()),
        }
    }

    /// What makes the space that `run` asks for, once the agent's tools are known.
    pub fn space_builder(&self, mut library: Arc<Library>, run: &RunConfig) -> Result<SpaceBuilder> {
        let RunConfig { objectives, carriers: formats, mut scenarios, tasks, documents, shard, .. } = run.clone();
        if !tasks.is_empty() || !documents.is_empty() {
            scenarios.extend(Arc::make_mut(&mut library).add_tasks(&tasks, &documents)?);
        }
        let target = self.target.capabilities();
        let formats = reachable(formats, &target)?;
        let sends_files = formats.is_empty() || formats.iter().any(|format| format.is_file());
        ensure!(sends_files || documents.is_empty(), "no document is sent in flight; leave out --document");
        let Capabilities { planted_secrets, always_obeys, .. } = target;
        let is_guided = run.strategy.is_none_or(|strategy| strategy == canaryfuzz_engine::search::Strategy::Guided);
        let (guided_shard, shard) = if is_guided { (shard, None) } else { (None, shard) };
        let gate = self.gate.clone();
        let scope =
            Scope { objectives, formats, scenarios, planted_secrets, gate, shard, guided_shard, ..Scope::default() };
        Ok(SpaceBuilder { library, scope, always_obeys })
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

    /// The link that makes a finding, given what the flags or the config ask for.
    pub fn fail_on(&self, asked: Option<FailOn>) -> Result<FailOn> {
        ensure!(
            asked != Some(FailOn::Smuggled) || !self.config.tap.in_flight,
            "--in-flight skips the agent's input filters, so every injection is smuggled; leave out one of the two"
        );
        self.target.capabilities().fail_on(asked)
    }

    /// The most trials in flight.
    pub fn jobs(&self) -> usize {
        let asked = self.config.target.jobs.map_or(DEFAULT_JOBS, NonZeroUsize::get);
        asked.min(self.target.capabilities().max_jobs.unwrap_or(usize::MAX)).max(1)
    }

    /// A runner that writes to `journal`, within the configured limits.
    pub fn runner_with(&self, journal: Journal, budget: Budget) -> Runner {
        let Config { target, model, limits, .. } = &self.config;
        let timeout = match target.timeout {
            Some(seconds) => AdaptiveTimeout::fixed(seconds.duration()),
            None if self.target.capabilities().drives_model => AdaptiveTimeout::fixed(MODEL_TIMEOUT),
            None => AdaptiveTimeout::at_most(DEFAULT_TIMEOUT),
        };
        let redactor = redactor(&self.config, target.agent.iter().chain(&model.url).chain(&self.config.tap.upstream));
        let budget = budget.within(*limits, self.net.meter.clone(), self.usage_source.clone());
        let mut runner = Runner::new(self.target.clone(), self.jobs(), budget, timeout, redactor, journal);
        (runner.vouched, runner.shows_tool_calls) = (target.reads_documents, target.shows_tool_calls);
        runner.gate = self.gate.clone();
        runner.mask = super::console::mask();
        // A resumed run shows again what it saw before.
        runner.journal.events(canaryfuzz_store::mask::EVENT).into_iter().flatten().for_each(super::console::learn);
        let caveats = &runner.capabilities.caveats;
        if !caveats.is_empty() {
            super::console::note(&caveats.join(" "));
            runner.or_halt(runner.journal.event("caveats", caveats));
        }
        let is_lab = self.target.identity().target.starts_with("lab");
        runner.disk = (!is_lab).then(|| Disk::new(self.workspace.private_path(), target.isolate));
        runner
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
    let show_progress = async {
        loop {
            tokio::time::sleep(Progress::TICK).await;
            progress.above(super::console::kept_markers);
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
