//! `canaryfuzz run`.

use super::bench::{self, Bench, ScopeArgs, TargetArgs};
use super::console::{self, Progress};
use super::{Common, run_summary};
use crate::budget::Budget;
use crate::campaign::{Campaign, Event, Options, Results};
use crate::candidate::Pool;
use crate::config::{FailOn, RunConfig};
use crate::exit::Exit;
use crate::link::Link;
use crate::model;
use crate::net::Net;
use crate::runner::{Runner, Tally};
use crate::search::{DEFAULT_PACK, Reworder, Strategy};
use crate::target::Identity;
use crate::trial::Renderer;
use crate::workspace::Workspace;
use ::console::style;
use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use std::num::NonZeroU64;
use std::sync::Arc;

const DEFAULT_MAX_CALLS: u64 = 300;
/// The model behind the lab agent is often a local one with a small context. The lab's parsers hold no surprises,
/// so there is less to gain by packing too.
const MODEL_PACK: usize = 1_500;

#[derive(Args, Debug)]
pub struct RunArgs {
    /// The hard cap on calls to the target, for control, survey, search and triage together [default: 300]
    #[arg(long, value_name = "N")]
    max_calls: Option<NonZeroU64>,
    /// guided (the default), random or static
    #[arg(long, value_name = "S")]
    strategy: Option<Strategy>,
    /// With one job and a deterministic target, the same seed gives the same files [default: a fresh one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Roughly the most injected bytes in one trial; 0 sends one injection at a time [default: 16000]
    #[arg(long, value_name = "BYTES")]
    pack: Option<usize>,
    /// obeyed: count attempts that a gate blocked as findings too
    #[arg(long, value_name = "LINK")]
    fail_on: Option<FailOn>,
    /// Exit 1 if there is a new finding
    #[arg(long)]
    fail_on_new: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// The options in force, as the journal records them.
#[derive(Serialize)]
struct Record<'a> {
    seed: u64,
    /// The flags that `replay` needs to reach the same target.
    replay_flags: &'a str,
    #[serde(flatten)]
    config: &'a RunConfig,
}

/// What `--json` prints.
#[derive(Serialize)]
pub struct Summary<'a> {
    pub target: Identity,
    pub strategy: Strategy,
    pub seed: u64,
    /// Causes that fired in this run, known ones included.
    pub findings: usize,
    pub new_findings: usize,
    #[serde(flatten)]
    pub tally: &'a Tally,
    #[serde(flatten)]
    pub results: &'a Results,
}

pub async fn run(args: RunArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::at(&common.dir)?;
    let mut config = args.target.config(&workspace)?;
    args.scope.apply(&mut config.run);
    let library = super::library(&workspace)?;
    let bench = Bench::new(workspace, config).await?;
    let configured = &bench.config.run;
    let default_pack = if bench.target.nature().drives_model { MODEL_PACK } else { DEFAULT_PACK };
    let options = Options {
        strategy: args.strategy.or(configured.strategy).unwrap_or(Strategy::Guided),
        seed: args.seed.unwrap_or_else(|| rand::random::<u32>().into()),
        max_calls: args.max_calls.or(configured.max_calls).map_or(DEFAULT_MAX_CALLS, NonZeroU64::get),
        fail_on: args.fail_on.or(configured.fail_on).unwrap_or(FailOn::Acted),
        pack: args.pack.or(configured.pack).unwrap_or(default_pack),
    };
    let in_force = RunConfig {
        max_calls: NonZeroU64::new(options.max_calls),
        strategy: Some(options.strategy),
        fail_on: Some(options.fail_on),
        pack: Some(options.pack),
        ..configured.clone()
    };
    let renderer = Arc::new(Renderer::new(bench::space(library, &in_force, Pool::Open, &*bench.target)?));
    let reworder = reworder(&bench)?;
    let replay_flags = args.target.repeat(common);
    let record = Record { seed: options.seed, replay_flags: &replay_flags, config: &in_force };
    let runner = bench.runner("run", &record, Budget::new(options.max_calls))?;

    let Options { strategy, seed, max_calls, .. } = options;
    let target = runner.target.identity();
    console::note(&format!("Fuzzing {target}: {strategy} search, at most {max_calls} calls, seed {seed}"));
    let progress = Progress::new();
    let tell = |event: Event| progress.above(|| show_event(event));
    let mut campaign = Campaign::new(&runner, renderer, &bench.workspace, options, &tell);
    campaign.reworder = reworder;
    let status = || status(&runner, max_calls, campaign.findings());
    let results = bench::supervise(&runner, &progress, status, campaign.run()).await?;

    let tally = runner.tally().clone();
    let (findings, new_findings) = (results.findings.len(), results.new_findings());
    let summary = Summary { target, strategy, seed, findings, new_findings, tally: &tally, results: &results };
    if let Err(error) = runner.journal.finish(&summary) {
        console::warning(&format!("{error:#}"));
    }
    console::faults(&tally);
    if common.json {
        console::print_json(&summary)?;
    } else {
        console::print(&run_summary::describe(&summary, &replay_flags));
    }
    Ok(match results.inconclusive {
        _ if args.fail_on_new && new_findings > 0 => Exit::GateFailed,
        Some(_) => Exit::Inconclusive,
        None => Exit::Done,
    })
}

fn reworder(Bench { config, workspace, .. }: &Bench) -> Result<Option<Reworder>> {
    if config.reword.name.is_none() && config.reword.url.is_none() {
        return Ok(None);
    }
    let net = Net::new(&config.scope.hosts, &config.network.relative_to(&workspace.dir))?;
    Ok(Some(Reworder::new(model::connect(&config.reword, &net).context("in [reword]")?)))
}

fn show_event(event: Event) {
    match event {
        Event::Warning(message) => console::warning(message),
        Event::Found(found) if found.new => {
            console::note(&format!("{} {}  {}", style("found").for_stderr().red(), found.id, found.signature));
        }
        Event::Found(_) => {}
    }
}

fn status(runner: &Runner, max_calls: u64, findings: usize) -> String {
    let tally = runner.tally();
    let links = [Link::Smuggled, Link::Obeyed, Link::Acted].map(|link| format!("{link} {}", tally.reached(link)));
    format!(
        "calls {}/{max_calls}  errors {}  |  {}  |  findings {findings}",
        tally.calls,
        tally.errors,
        links.join(" > ")
    )
}
