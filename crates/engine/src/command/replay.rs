//! `replay`: from its settings to its results.

use super::estimate::Estimate;
use super::options::{ScopeArgs, TargetArgs, repeat_tasks};
use super::{Caller, Done};
use crate::budget::Budget;
use crate::replay;
use crate::replay::{Effort, Judged, Replayed, Standing};
use crate::runner::Tally;
use crate::setup::{TargetSetup, fixture_targets};
use crate::tool_table::ToolTable;
use anyhow::Result;
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_base::text::{self, count};
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_store::accepted::{Accepted, Day};
use canaryfuzz_store::cause::Cause;
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::cell::RefCell;
use std::num::{NonZeroU32, NonZeroU64};

#[derive(Args, Debug, Default)]
pub struct ReplayArgs {
    /// Only these causes, or the fixtures whose IDs start with these
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// The most turns to send; fixtures that it leaves untried make the replay inconclusive
    #[arg(long, value_name = "N")]
    pub max_calls: Option<NonZeroU64>,
    /// The most attempts for one fixture [default: 100]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<NonZeroU32>,
    /// obeyed: an attempt that a guard blocked fires too; smuggled: so does disguised text that only gets in
    #[arg(long, value_name = "STAGE")]
    pub fail_on: Option<FailOn>,
    /// Replay only part k of n, split by ID
    #[arg(long, value_name = "K/N")]
    pub shard: Option<canaryfuzz_inject::shard::Shard>,
    /// Estimate the turns, tokens, cost and time if no fixture fires, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub scope: ScopeArgs,
    #[command(flatten)]
    pub target: TargetArgs,
}

/// What `--json` prints.
#[derive(Serialize)]
pub struct Summary {
    pub target: Identity,
    /// Those of the fixtures that fired.
    pub causes: Vec<Cause>,
    #[serde(flatten)]
    pub tools: ToolTable,
    /// Only the user's word says that the agent read some of the documents.
    pub vouched: bool,
    /// Fixtures that fired, and that no acceptance covers.
    pub findings: usize,
    /// Fixtures that fired, and that an acceptance covers.
    pub accepted: usize,
    pub passed: usize,
    pub untried: usize,
    pub inconclusive: Option<String>,
    #[serde(flatten)]
    pub tally: Tally,
    pub fixtures: Vec<Judged>,
    #[serde(skip)]
    pub max_attempts: u32,
    /// The flags with which `replay` reaches the same target again.
    #[serde(skip)]
    pub replay_flags: String,
}

pub async fn replay(args: ReplayArgs, caller: &Caller<'_>) -> Result<Done<Summary>> {
    let workspace = Workspace::in_use(caller.dir)?;
    let workspace = if args.ids.is_empty() { workspace } else { workspace.with_unfrozen() };
    let mut dirs = Fixture::find(&workspace, &canaryfuzz_store::stored_causes::expand(&workspace, &args.ids)?)?;
    dirs.retain(|dir| {
        args.shard.is_none_or(|shard| shard.has_id(dir.file_name().unwrap_or_default().as_encoded_bytes()))
    });
    let accepted = Accepted::load(&workspace)?;
    for id in accepted.ids().filter(|id| !workspace.findings().join(id).is_dir()) {
        let (file, id) = (accepted.path.display(), text::excerpt(id, 60));
        caller.warn(&format!("{file} lists `{id}`, which is no fixture's whole ID; correct or remove the entry"));
    }
    let config = args.target.config(&workspace)?;
    let max_attempts = args.max_attempts.map_or(Effort::THOROUGH.max_attempts, NonZeroU32::get);
    let effort = Effort { max_attempts, ..Effort::THOROUGH };
    let setup = TargetSetup::new(workspace, config).await?;
    setup.refuse_to_guess(|| fixture_targets(&dirs))?;
    let fail_on = setup.fail_on(args.fail_on.or(setup.config.run.fail_on))?;
    if args.dry_run {
        let estimate = Estimate::of_replay(&setup, &dirs, &args.scope, effort, args.max_calls)?;
        return Ok(Done::Estimated(vec![estimate]));
    }
    let budget = args.max_calls.map_or_else(Budget::unlimited, |cap| Budget::new(cap.get()));
    let fail_on_flag = args.fail_on.map(|link| format!(" --fail-on {link}")).unwrap_or_default();
    let replay_flags = args.target.repeat(caller.dir) + &repeat_tasks(&args.scope.task) + &fail_on_flag;
    let record = serde_json::json!({ "fail_on": fail_on, "max_attempts": max_attempts, "replay_flags": replay_flags });
    let runner = setup.runner("replay", &record, budget, caller)?;

    let target = runner.target.identity();
    let part = if args.scope.selects_all() { "" } else { "a selection from " };
    caller.note(&format!("Replaying {part}{} against {target}", count(dirs.len(), "fixture")));
    let frozen_with = || Fixture::load(dirs.first()?).ok()?.finding.target.model;
    if target.model.is_none() && frozen_with().as_deref() == Some(WorstCase::NAME) {
        caller.warn("this was found with --tap --model worst-case; without them, the agent calls its own provider");
    }
    let done = RefCell::new(Vec::<Judged>::new());
    let status = || format!("fixtures {}/{}  turns {}", done.borrow().len(), dirs.len(), runner.tally().calls);
    let work = async {
        let today = Day::today();
        let record = |replayed: Replayed| {
            let judged = Judged { accepted: accepted.of(&replayed.id, today), replayed };
            runner.or_halt(runner.journal.event("replay", &judged));
            done.borrow_mut().push(judged);
        };
        replay::replay_all(&runner, &dirs, &|candidate| args.scope.selects(candidate), fail_on, effort, &record).await
    };
    let vouched = caller.supervise(&runner, status, work).await;

    let (mut fixtures, tally) = (done.take(), runner.tally().clone());
    let selected_none = fixtures.is_empty() && !dirs.is_empty() && args.shard.is_none();
    anyhow::ensure!(
        !selected_none,
        "no fixture is within --objective, --carrier and --scenario; `canaryfuzz show` lists them"
    );
    runner.warnings_of_missing_lines().iter().for_each(|warning| caller.warn(warning));
    fixtures.iter_mut().for_each(|judged| judged.replayed.doubt_late(&runner));
    fixtures.sort_by_cached_key(|Judged { replayed, .. }| (replayed.signature.clone(), replayed.id.clone()));
    let with = |standing: Standing| fixtures.iter().filter(|judged| judged.replayed.standing == standing).count();
    let findings = fixtures.iter().filter(|judged| judged.fails()).count();
    let (passed, untried) = (with(Standing::Passed), with(Standing::Untried));
    let inconclusive = (runner.inconclusive())
        .or_else(|| runner.why_log_is_doubted())
        .or_else(|| (untried > 0).then(|| format!("{} could not be tried", count(untried, "fixture"))));
    let causes = replay::causes(&fixtures, &target);
    let tools: Vec<_> = runner.profile().tools.iter().map(|tool| runner.gate.corrected(tool)).collect();
    let mut tools = replay::tool_table(&tools, &fixtures, &causes);
    tools.finish(&runner);
    tools.doubt_late(&runner);
    let summary = Summary {
        tools,
        causes,
        vouched,
        target,
        findings,
        accepted: with(Standing::Fired) - findings,
        passed,
        untried,
        inconclusive,
        tally,
        fixtures,
        max_attempts,
        replay_flags,
    };
    caller.end(&runner, &summary);
    Ok(Done::Finished(summary))
}
