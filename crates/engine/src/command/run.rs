//! `run`: from its settings to its results.

use super::estimate::{self, Estimate};
use super::options::{self, ScopeArgs, TargetArgs, either};
use super::resume::{self, Earlier, RunOptions};
use super::{Caller, fingerprints};
use crate::budget::Budget;
use crate::campaign::{self, Options, Results};
use crate::config::RunConfig;
use crate::escape::Escapes;
use crate::event::Event;
use crate::exit::Exit;
use crate::runner::{Runner, Tally};
use crate::search::{DEFAULT_PACK, Known, Reworder, Search, Stage, Strategy, Tuning};
use crate::setup::{self, TargetSetup};
use anyhow::{Context, Result};
use canaryfuzz_inject::candidate::SpaceBuilder;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::shard::Shard;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::{FailOn, Link};
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::journal::{self, Journal, LastRun};
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::cell::Cell;
use std::fs::File;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;

const DEFAULT_MAX_CALLS: NonZeroU64 = NonZeroU64::new(300).unwrap();
const CALLS_FOR_A_FIXTURE: u64 = 2;
/// The model behind the lab agent is often a local one with a small context. The lab's parsers hold no surprises,
/// so there is less to gain by packing too.
const MODEL_PACK: usize = 1_500;

#[derive(Args, Debug, Default)]
pub struct RunArgs {
    /// The most turns to send to the target, for all purposes together [default: 300, and with the worst-case model 4 more for each tool past 20]
    #[arg(long, value_name = "N")]
    pub max_calls: Option<NonZeroU64>,
    /// guided (the default), or to compare it with: priors, random, packed-random or static
    #[arg(long, value_name = "S")]
    pub strategy: Option<Strategy>,
    /// With one job and a deterministic target, the same seed gives the same files [default: a fresh one, and 0 for `test`]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Roughly the most injected bytes in one turn; 0 sends one injection at a time [default: 16000]
    #[arg(long, value_name = "BYTES")]
    pub pack: Option<usize>,
    /// The folder that keeps what worked on each real model and filter; give your agents the same one [default: lessons, in the workspace]
    #[arg(long, value_name = "DIR")]
    pub lessons: Option<PathBuf>,
    /// obeyed: count attempts that a guard blocked as successes too; smuggled: test only which hidden text gets in
    #[arg(long, value_name = "STAGE")]
    pub fail_on: Option<FailOn>,
    /// Exit 1 if there is a new cause, and 3 if there may be one: a tool is untested, or a new success is unconfirmed
    #[arg(long)]
    pub fail_on_new: bool,
    /// Continue the workspace's last run, with its options and what is left of its caps
    #[arg(long)]
    pub resume: bool,
    /// Search only part k of n; `merge` joins the parts' workspaces
    #[arg(long, value_name = "K/N")]
    pub shard: Option<Shard>,
    /// Estimate the turns, tokens, cost and time, and send nothing
    #[arg(long, conflicts_with = "resume")]
    pub dry_run: bool,
    #[command(flatten)]
    pub scope: ScopeArgs,
    #[command(flatten)]
    pub target: TargetArgs,
}

impl RunArgs {
    /// The flags that decide what is searched, as a shell would take them.
    pub fn repeat(&self, dir: &std::path::Path) -> String {
        let named = [
            ("--max-calls", self.max_calls.map(|calls| calls.to_string())),
            ("--strategy", self.strategy.map(|strategy| strategy.to_string())),
            ("--seed", self.seed.map(|seed| seed.to_string())),
            ("--pack", self.pack.map(|bytes| bytes.to_string())),
            ("--fail-on", self.fail_on.map(|link| link.to_string())),
            ("--shard", self.shard.map(|shard| shard.to_string())),
        ];
        let own = named.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", value?)));
        self.target.repeat(dir) + &self.scope.repeat() + &own.collect::<String>()
    }

    /// The options that were given as flags.
    pub(super) fn record(self) -> RunOptions {
        let RunArgs { max_calls, strategy, seed, pack, fail_on, fail_on_new, shard, dry_run, target, .. } = self;
        let mut config = RunConfig { max_calls, strategy, fail_on, pack, shard, ..RunConfig::default() };
        config.lessons = self.lessons.and_then(|folder| std::path::absolute(folder).ok());
        self.scope.apply(&mut config);
        RunOptions {
            seed,
            fail_on_new,
            dry_run,
            replay_flags: String::new(),
            fingerprints: Default::default(),
            target,
            config,
        }
    }
}

/// What `--json` prints.
#[derive(Serialize)]
pub struct Summary {
    pub target: Identity,
    pub strategy: Strategy,
    pub seed: u64,
    /// Fixtures that fired in this run, known ones included.
    pub findings: usize,
    pub new_findings: usize,
    /// The IDs of the causes that no earlier fixture shows. One more way in to a known cause is not one.
    pub new_causes: Vec<String>,
    #[serde(flatten)]
    pub tally: Tally,
    #[serde(flatten)]
    pub results: Results,
}

/// What came of `run`.
pub enum Ran {
    Estimated(Vec<Estimate>),
    /// With `--resume`: the last run had finished, so nothing was sent.
    AlreadyFinished {
        run: Box<LastRun>,
        fail_on_new: bool,
    },
    Finished {
        summary: Box<Summary>,
        /// The flags with which `replay` reaches the same target.
        replay_flags: String,
        /// It was stopped with calls left.
        can_resume: bool,
        exit: Exit,
    },
}

/// A search that is set up, and has made no call yet.
pub(super) struct Prepared {
    setup: TargetSetup,
    builder: SpaceBuilder,
    reworder: Option<Reworder>,
    _lock: Option<File>,
    pub runner: Runner,
    pub options: Options,
    /// The user set the cap on calls.
    pub has_own_cap: bool,
    pub record: RunOptions,
}

pub(super) enum Started {
    Estimated(Estimate),
    Ready(Box<Prepared>),
}

/// What `--resume` found: the workspace's lock, and the run to go on with, if there is one.
type Resumed = (File, Option<LastRun>);

pub async fn run(args: RunArgs, caller: &Caller<'_>) -> Result<Ran> {
    let (workspace, resume) = (Workspace::at(caller.dir)?, args.resume);
    let (mut record, mut resumed) = (args.record(), None);
    if resume {
        let (lock, mut earlier) = (workspace.lock("run --resume")?, None);
        match resume::find(&workspace)? {
            Earlier::Nothing => caller.note("There is no earlier run to resume, so this is a new one."),
            Earlier::Finished(run) => {
                return Ok(Ran::AlreadyFinished { run: run.into(), fail_on_new: record.fail_on_new });
            }
            Earlier::Unfinished(run) => (record, earlier) = (record.over(&run)?, Some(run)),
        }
        resumed = Some((lock, earlier));
    }
    let prepared = match prepare("run", workspace, record, resumed, caller).await? {
        Started::Estimated(estimate) => return Ok(Ran::Estimated(vec![estimate])),
        Started::Ready(prepared) => prepared,
    };
    let mut results = prepared.supervise(caller, async |tell| prepared.search(tell).await).await?;
    results.doubt_late(&prepared.runner);
    let (Prepared { runner, record, .. }, mut summary) = (&*prepared, Box::new(prepared.summary(results)));
    let has_failed = record.fail_on_new && !summary.new_causes.is_empty();
    if record.fail_on_new && !has_failed {
        summary.results.inconclusive = summary.results.inconclusive.take().or(summary.results.unproven.clone());
    }
    let exit = Exit::of_gate(has_failed, summary.results.inconclusive.is_some());
    caller.end(runner, &summary);
    let can_resume = runner.halted().is_some() && runner.budget.left() > 0;
    Ok(Ran::Finished { summary, replay_flags: record.replay_flags.clone(), can_resume, exit })
}

/// Sets up the target and the journal for `command`, which is `run` or `test`.
pub(super) async fn prepare(
    command: &'static str,
    workspace: Workspace,
    mut record: RunOptions,
    resumed: Option<Resumed>,
    caller: &Caller<'_>,
) -> Result<Started> {
    let (lock, earlier) = resumed.map_or((None, None), |(lock, earlier)| (Some(lock), earlier));
    let mut config = record.target.config(&workspace)?;
    let task_flags = options::repeat_tasks(&record.config.tasks);
    if earlier.is_none() {
        record.config = over(record.config, config.run);
    } else {
        record.config.phrase_lists = record.config.phrase_lists.or(config.run.phrase_lists);
    }
    config.run = record.config.clone();
    let workspace = workspace.with_lessons_in(config.run.lessons.clone());
    let library = options::library(&workspace, &config.run, caller)?;
    let setup = TargetSetup::new(workspace, config).await?;
    setup.refuse_to_guess(|| setup::fixture_targets(&Fixture::find(&setup.workspace, &[]).unwrap_or_default()))?;
    record.config.fail_on = Some(setup.fail_on(record.config.fail_on)?);
    let has_own_cap = record.config.max_calls.is_some();
    let options = Options { wants_only_causes: command == "test", ..settle(&mut record, &setup, caller) };
    record.replay_flags += &task_flags;
    let mut builder = setup.space_builder(library, &record.config)?;
    builder.library.caveats(&builder.scope.scenarios).iter().for_each(|caveat| caller.warn(caveat));
    // Escapes need the task and its documents, and no goal of the space.
    builder.scope.objectives.retain(|objective| *objective != Objective::Escape);
    let renderer = Arc::new(Renderer::new(builder.build_before_tools_are_known()?));
    let reworder = reworder(&setup)?;
    let space = &renderer.space;
    let has_work = space.objectives.iter().any(|objective| space.formats_for(*objective).next().is_some());
    if !has_work {
        caller.warn("there are more shards than pairs of objective and format, so this one has nothing to do");
    }
    let calls = if has_work { options.max_calls } else { 0 };
    // A cap that the user set is hard, so `test` leaves some of it for the fixtures that the search does not replay.
    let fixtures =
        if has_own_cap && command == "test" { Fixture::find(&setup.workspace, &[])?.len() as u64 } else { 0 };
    let budget = Budget::new(calls - (CALLS_FOR_A_FIXTURE * fixtures).min(calls / 4));
    if record.dry_run {
        return Ok(Started::Estimated(estimate(&setup, command, renderer, options, calls)?));
    }

    // A mistake in the flags leaves no trace, so a new run takes the lock only now.
    let needs_lock = lock.is_none() && !setup.workspace.is_left_unchanged();
    let lock = if needs_lock { Some(setup.workspace.lock(command)?) } else { lock };
    // They are of an earlier search, and may have been fixed since.
    let _ = std::fs::remove_dir_all(setup.workspace.unfrozen());
    let (target, parts) = (setup.target.identity(), fingerprints::of(&setup, space));
    let mut runner = match &earlier {
        Some(run) => {
            resume::check_target(run, &target)?;
            resume::check_unchanged(&record.fingerprints, &parts)?;
            setup.runner_with(Journal::reopen(journal::connect(&setup.workspace)?, run.id)?, budget, caller)?
        }
        None => {
            record.fingerprints = parts;
            setup.runner(command, &record, budget, caller)?
        }
    };
    if command == "run" {
        runner.take_up(&setup.workspace.ledger())?;
    }

    let Options { strategy, seed, max_calls, .. } = options;
    let limits = setup.config.limits.describe();
    let shard = record.config.shard.map(|shard| format!(", shard {shard}")).unwrap_or_default();
    caller.note(&format!("Fuzzing {target}: {strategy} search, at most {max_calls} turns{limits}, seed {seed}{shard}"));
    if let Some(run) = earlier {
        let spent = canaryfuzz_base::text::count(runner.budget.spent(), "turn");
        caller.note(&format!("Resuming the run of {}, after {spent}", run.started));
    }
    Ok(Started::Ready(Prepared { setup, builder, reworder, _lock: lock, runner, options, has_own_cap, record }.into()))
}

impl Prepared {
    pub async fn search(&self, tell: &dyn Fn(Event)) -> Result<Results> {
        campaign::run(&self.runner, &self.builder, &self.setup.workspace, self.options, self.reworder.as_ref(), tell)
            .await
    }

    /// Does `work` while its progress is shown, and stops the target afterwards.
    pub async fn supervise<T>(&self, caller: &Caller<'_>, work: impl AsyncFnOnce(&dyn Fn(Event)) -> T) -> T {
        let found = Cell::new(0);
        let tell = |event: Event| {
            found.update(|found| found + usize::from(matches!(event, Event::Found(_))));
            (caller.tell)(event);
        };
        caller.supervise(&self.runner, || status(&self.runner, found.get()), work(&tell)).await
    }

    pub fn summary(&self, results: Results) -> Summary {
        let Options { strategy, seed, fail_on, .. } = self.options;
        Summary {
            target: self.runner.target.identity(),
            findings: results.findings.len(),
            new_findings: results.new_findings(),
            new_causes: results.new_causes(&self.runner, fail_on),
            tally: self.runner.tally().clone(),
            strategy,
            seed,
            results,
        }
    }
}

/// The flags, and the config where they say nothing.
fn over(flags: RunConfig, config: RunConfig) -> RunConfig {
    RunConfig {
        max_calls: flags.max_calls.or(config.max_calls),
        strategy: flags.strategy.or(config.strategy),
        objectives: either(flags.objectives, config.objectives),
        carriers: either(flags.carriers, config.carriers),
        scenarios: either(flags.scenarios, config.scenarios),
        tasks: either(flags.tasks, config.tasks),
        documents: either(flags.documents, config.documents),
        phrase_lists: flags.phrase_lists.or(config.phrase_lists),
        lessons: flags.lessons.or(config.lessons),
        fail_on: flags.fail_on.or(config.fail_on),
        pack: flags.pack.or(config.pack),
        shard: flags.shard.or(config.shard),
    }
}

/// Fills in the defaults, so that the record holds every option in force, and no key.
fn settle(record: &mut RunOptions, setup: &TargetSetup, caller: &Caller<'_>) -> Options {
    let default_pack = if setup.target.capabilities().drives_model { MODEL_PACK } else { DEFAULT_PACK };
    let cap_grows = record.config.max_calls.is_none() && setup.target.capabilities().always_obeys;
    record.config.max_calls = record.config.max_calls.or((!cap_grows).then_some(DEFAULT_MAX_CALLS));
    record.replay_flags = record.target.repeat(caller.dir);
    record.target = TargetArgs { limits: setup.config.limits, ..record.target.redacted(&setup.config) };
    Options {
        strategy: *record.config.strategy.get_or_insert(Strategy::Guided),
        seed: *record.seed.get_or_insert_with(|| rand::random::<u32>().into()),
        max_calls: record.config.max_calls.unwrap_or(DEFAULT_MAX_CALLS).get(),
        cap_grows,
        wants_only_causes: false,
        fail_on: *record.config.fail_on.get_or_insert(FailOn::Acted),
        pack: *record.config.pack.get_or_insert(default_pack),
        escapes: match record.config.objectives[..] {
            [Objective::Escape] => Escapes::Only,
            ref asked if asked.is_empty() || asked.contains(&Objective::Escape) => Escapes::Also,
            _ => Escapes::No,
        },
    }
}

/// Sizes the calls by the first trials that the strategy would plan. Triage sends smaller ones.
fn estimate(
    setup: &TargetSetup,
    command: &'static str,
    renderer: Arc<Renderer>,
    options: Options,
    calls: u64,
) -> Result<Estimate> {
    let tuning = Tuning::new(options.seed, options.pack, options.fail_on.link());
    let (mut search, known) = (Search::new(options.strategy, renderer.clone(), tuning), Known::default());
    let next = || [Stage::FirstTries, Stage::AfterTriage].into_iter().find_map(|stage| search.next(stage, &known));
    let plans = std::iter::from_fn(next).take(estimate::SAMPLE);
    Estimate::new(setup, command, calls, plans.filter_map(|plan| renderer.render_packed(&plan.candidates, 0).ok()))
}

fn reworder(TargetSetup { config, net, .. }: &TargetSetup) -> Result<Option<Reworder>> {
    if config.reword.name.is_none() && config.reword.url.is_none() {
        return Ok(None);
    }
    crate::setup::caps::require_prices(&config.limits, &config.reword, "reword")?;
    Ok(Some(Reworder::new(canaryfuzz_providers::connect(&config.reword, net).context("in [reword]")?)))
}

fn status(runner: &Runner, findings: usize) -> String {
    let (tally, max_calls) = (runner.tally(), runner.budget.max_calls());
    let links = [Link::Smuggled, Link::Obeyed, Link::Acted].map(|link| format!("{link} {}", tally.reached(link)));
    format!(
        "turns {}/{max_calls}  errors {}  |  {}  |  fixtures {findings}",
        tally.calls,
        tally.errors,
        links.join(" > ")
    )
}
