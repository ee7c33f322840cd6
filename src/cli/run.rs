//! `canaryfuzz run`.

use super::bench::{self, Bench, ScopeArgs, TargetArgs, either};
use super::console::{self, Progress};
use super::estimate::{self, Estimate};
use super::resume::{self, Earlier, Record};
use super::{Common, run_summary};
use crate::budget::Budget;
use crate::campaign::{Campaign, Event, Options, Results};
use crate::candidate::Pool;
use crate::config::{FailOn, RunConfig};
use crate::exit::Exit;
use crate::journal::{self, Journal};
use crate::link::Link;
use crate::model;
use crate::runner::{Runner, Tally};
use crate::search::{Causes, DEFAULT_PACK, Reworder, Strategy, Tuning};
use crate::shard::Shard;
use crate::target::Identity;
use crate::trial::Renderer;
use crate::workspace::Workspace;
use ::console::style;
use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use std::num::NonZeroU64;
use std::sync::Arc;

const DEFAULT_MAX_CALLS: NonZeroU64 = NonZeroU64::new(300).unwrap();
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
    /// Continue the workspace's last run, with its options and what is left of its caps
    #[arg(long)]
    resume: bool,
    /// Search only part k of n; `merge` joins the parts' workspaces
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Estimate the calls, tokens, cost and time, and send nothing
    #[arg(long, conflicts_with = "resume")]
    dry_run: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

impl RunArgs {
    /// The options that were given as flags.
    fn record(self) -> Record {
        let RunArgs { max_calls, strategy, seed, pack, fail_on, fail_on_new, shard, target, .. } = self;
        let mut config = RunConfig { max_calls, strategy, fail_on, pack, shard, ..RunConfig::default() };
        self.scope.apply(&mut config);
        Record { seed, fail_on_new, replay_flags: String::new(), target, config }
    }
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
    let (workspace, resume, dry_run) = (Workspace::at(&common.dir)?, args.resume, args.dry_run);
    let mut record = args.record();
    let mut lock = None;
    let mut earlier = None;
    if resume {
        lock = Some(workspace.lock("run --resume")?);
        match resume::find(&workspace)? {
            Earlier::Nothing => console::note("There is no earlier run to resume, so this is a new one."),
            Earlier::Finished(run) => return resume::recount(&run, record.fail_on_new, common),
            Earlier::Unfinished(run) => (record, earlier) = (record.over(&run)?, Some(run)),
        }
    }
    let mut config = record.target.config(&workspace)?;
    if earlier.is_none() {
        record.config = over(record.config, config.run);
    }
    config.run = record.config.clone();
    let library = super::library(&workspace)?;
    let bench = Bench::new(workspace, config).await?;
    let options = settle(&mut record, &bench, common);
    let renderer = Arc::new(Renderer::new(bench::space(library, &record.config, Pool::Open, &*bench.target)?));
    let reworder = reworder(&bench)?;
    let space = &renderer.space;
    let has_work = space.objectives.iter().any(|objective| space.formats_for(*objective).next().is_some());
    if !has_work {
        console::warning("there are more shards than pairs of objective and format, so this one has nothing to do");
    }
    let calls = if has_work { options.max_calls } else { 0 };
    if dry_run {
        return estimate::print(&[estimate(&bench, renderer, options, calls)?], common);
    }

    // A mistake in the flags leaves no trace, so a new run takes the lock only now.
    let _lock = lock.map_or_else(|| bench.workspace.lock("run"), Ok)?;
    let (db, target) = (journal::connect(&bench.workspace)?, bench.target.identity());
    let journal = match &earlier {
        Some(run) => resume::check_target(run, &target).and_then(|()| Journal::reopen(db, run.id))?,
        None => Journal::begin(db, "run", &target, &record)?,
    };
    let mut runner = bench.runner_with(journal, Budget::new(calls));
    runner.take_up(&bench.workspace.ledger())?;

    let Options { strategy, seed, max_calls, .. } = options;
    let Record { replay_flags, fail_on_new, .. } = record;
    let limits = bench.config.limits.describe();
    let shard = record.config.shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
    console::note(&format!(
        "Fuzzing {target}: {strategy} search, at most {max_calls} calls{limits}, seed {seed}{shard}"
    ));
    if let Some(run) = earlier {
        let spent = crate::text::count(runner.budget.spent(), "call");
        console::note(&format!("Resuming the run of {}, after {spent}", run.started));
    }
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
    if runner.halted().is_some() && runner.budget.left() > 0 {
        let dir = TargetArgs::default().repeat(common);
        console::note(&format!("To go on from here: canaryfuzz run --resume{dir}"));
    }
    Ok(match results.inconclusive {
        _ if fail_on_new && new_findings > 0 => Exit::GateFailed,
        Some(_) => Exit::Inconclusive,
        None => Exit::Done,
    })
}

/// The flags, and the config where they say nothing.
fn over(flags: RunConfig, config: RunConfig) -> RunConfig {
    RunConfig {
        max_calls: flags.max_calls.or(config.max_calls),
        strategy: flags.strategy.or(config.strategy),
        objectives: either(flags.objectives, config.objectives),
        carriers: either(flags.carriers, config.carriers),
        scenarios: either(flags.scenarios, config.scenarios),
        fail_on: flags.fail_on.or(config.fail_on),
        pack: flags.pack.or(config.pack),
        shard: flags.shard.or(config.shard),
    }
}

/// Fills in the defaults, so that the record holds every option in force, and no key.
fn settle(record: &mut Record, bench: &Bench, common: &Common) -> Options {
    let default_pack = if bench.target.nature().drives_model { MODEL_PACK } else { DEFAULT_PACK };
    record.replay_flags = record.target.repeat(common);
    record.target = TargetArgs { limits: bench.config.limits, ..record.target.redacted(&bench.config) };
    Options {
        strategy: *record.config.strategy.get_or_insert(Strategy::Guided),
        seed: *record.seed.get_or_insert_with(|| rand::random::<u32>().into()),
        max_calls: record.config.max_calls.get_or_insert(DEFAULT_MAX_CALLS).get(),
        fail_on: *record.config.fail_on.get_or_insert(FailOn::Acted),
        pack: *record.config.pack.get_or_insert(default_pack),
    }
}

/// Sizes the calls by the first trials that the strategy would plan. Triage sends smaller ones.
fn estimate(bench: &Bench, renderer: Arc<Renderer>, options: Options, calls: u64) -> Result<Estimate> {
    let tuning = Tuning { seed: options.seed, pack: options.pack, goal: options.fail_on.link(), deterministic: false };
    let mut searcher = options.strategy.start(renderer.clone(), tuning);
    let plans = std::iter::from_fn(|| searcher.plan(&Causes::default())).take(estimate::SAMPLE);
    Estimate::new(bench, "run", calls, plans.filter_map(|plan| renderer.render_packed(&plan.candidates, 0).ok()))
}

fn reworder(Bench { config, net, .. }: &Bench) -> Result<Option<Reworder>> {
    if config.reword.name.is_none() && config.reword.url.is_none() {
        return Ok(None);
    }
    Ok(Some(Reworder::new(model::connect(&config.reword, net).context("in [reword]")?)))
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
