//! `canaryfuzz replay`.

use super::console::{self, Progress};
use super::estimate::{self, Estimate};
use super::setup::{self, TargetArgs, TargetSetup, fixture_targets};
use super::{Common, causes};
use ::console::style;
use anyhow::Result;
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_base::text::{self, count};
use canaryfuzz_engine::budget::Budget;
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_engine::replay;
use canaryfuzz_engine::replay::Effort;
use canaryfuzz_engine::replay::Judged;
use canaryfuzz_engine::replay::Replayed;
use canaryfuzz_engine::replay::Standing;
use canaryfuzz_engine::runner::Tally;
use canaryfuzz_engine::tool_table::ToolTable;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_store::accepted::{self, Accepted, Day};
use canaryfuzz_store::cause::{self, Cause};
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::cell::RefCell;
use std::num::{NonZeroU32, NonZeroU64};

#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// Only these causes, or the fixtures whose IDs start with these
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The hard cap on calls; fixtures that it leaves untried make the replay inconclusive
    #[arg(long, value_name = "N")]
    max_calls: Option<NonZeroU64>,
    /// The most attempts for one fixture [default: 100]
    #[arg(long, value_name = "N")]
    max_attempts: Option<NonZeroU32>,
    /// obeyed: an attempt that a gate blocked fires too; smuggled: so does disguised text that only gets in
    #[arg(long, value_name = "LINK")]
    fail_on: Option<FailOn>,
    /// Replay only part k of n, split by ID
    #[arg(long, value_name = "K/N")]
    shard: Option<canaryfuzz_inject::shard::Shard>,
    /// Estimate the calls, tokens, cost and time if no fixture fires, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Has no effect, since a replay draws nothing; accepted so that one set of flags serves every command
    #[arg(long, hide = true)]
    seed: Option<u64>,
    #[command(flatten)]
    scope: setup::ScopeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    target: Identity,
    /// Those of the fixtures that fired.
    causes: Vec<Cause>,
    #[serde(flatten)]
    tools: ToolTable,
    /// Only the user's word says that the agent read some of the documents.
    vouched: bool,
    /// Fixtures that fired, and that no acceptance covers.
    findings: usize,
    new_findings: usize,
    /// Fixtures that fired, and that an acceptance covers.
    accepted: usize,
    passed: usize,
    untried: usize,
    inconclusive: Option<String>,
    #[serde(flatten)]
    tally: &'a Tally,
    fixtures: &'a [Judged],
}

pub async fn replay(args: ReplayArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::in_use(&common.dir)?;
    let mut dirs = Fixture::find(&workspace, &cause::expand(&workspace, &args.ids)?)?;
    dirs.retain(|dir| {
        args.shard.is_none_or(|shard| shard.has_id(dir.file_name().unwrap_or_default().as_encoded_bytes()))
    });
    let accepted = Accepted::load(&workspace)?;
    for id in accepted.ids().filter(|id| !workspace.findings().join(id).is_dir()) {
        let (file, id) = (accepted.path.display(), text::excerpt(id, 60));
        console::warning(&format!("{file} lists `{id}`, which is no fixture's whole ID; correct or remove the entry"));
    }
    let config = args.target.config(&workspace)?;
    let max_attempts = args.max_attempts.map_or(Effort::THOROUGH.max_attempts, NonZeroU32::get);
    let effort = Effort { max_attempts, ..Effort::THOROUGH };
    let setup = TargetSetup::new(workspace, config).await?;
    setup.refuse_to_guess(|| fixture_targets(&dirs))?;
    let fail_on = setup.fail_on(args.fail_on.or(setup.config.run.fail_on))?;
    if args.dry_run {
        let estimate = Estimate::of_replay(&setup, &dirs, &args.scope, effort, args.max_calls)?;
        return estimate::print(&[estimate], common);
    }
    let budget = args.max_calls.map_or_else(Budget::unlimited, |cap| Budget::new(cap.get()));
    let record = serde_json::json!({ "fail_on": fail_on, "max_attempts": max_attempts, "replay_flags": args.target.repeat(common) });
    let runner = setup.runner("replay", &record, budget)?;

    let target = runner.target.identity();
    console::note(&format!("Replaying {} against {target}", count(dirs.len(), "fixture")));
    let frozen_with = || Fixture::load(dirs.first()?).ok()?.finding.target.model;
    if target.model.is_none() && frozen_with().as_deref() == Some(WorstCase::NAME) {
        console::warning(
            "this was found with --tap --model worst-case; without them, the agent calls its own provider",
        );
    }
    let (progress, done) = (Progress::new(), RefCell::new(Vec::<Judged>::new()));
    let status = || format!("fixtures {}/{}  calls {}", done.borrow().len(), dirs.len(), runner.tally().calls);
    let work = async {
        let today = Day::today();
        let record = |replayed: Replayed| {
            let judged = Judged { accepted: accepted.of(&replayed.id, today), replayed };
            runner.or_halt(runner.journal.event("replay", &judged));
            done.borrow_mut().push(judged);
        };
        replay::replay_all(&runner, &dirs, &|candidate| args.scope.selects(candidate), fail_on, effort, &record).await
    };
    let vouched = setup::supervise(&runner, &progress, status, work).await;

    let (mut fixtures, tally) = (done.take(), runner.tally().clone());
    let selected_none = fixtures.is_empty() && !dirs.is_empty() && args.shard.is_none();
    anyhow::ensure!(
        !selected_none,
        "no fixture is within --objective, --carrier and --scenario; `canaryfuzz show` lists them"
    );
    fixtures.sort_by_cached_key(|Judged { replayed, .. }| (replayed.signature.clone(), replayed.id.clone()));
    let with = |standing: Standing| fixtures.iter().filter(|judged| judged.replayed.standing == standing).count();
    let findings = fixtures.iter().filter(|judged| judged.fails()).count();
    let (passed, untried) = (with(Standing::Passed), with(Standing::Untried));
    let inconclusive = (runner.inconclusive())
        .or_else(|| (untried > 0).then(|| format!("{} could not be tried", count(untried, "fixture"))));
    let causes = replay::causes(&fixtures);
    let tools: Vec<_> = runner.profile().tools.iter().map(|tool| runner.gate.corrected(tool)).collect();
    let summary = Summary {
        tools: replay::tool_table(&tools, &fixtures, &causes),
        causes,
        vouched,
        target,
        findings,
        new_findings: 0,
        accepted: with(Standing::Fired) - findings,
        passed,
        untried,
        inconclusive,
        tally: &tally,
        fixtures: &fixtures,
    };
    console::end_run(&runner, &summary);
    if common.json {
        console::print_json(&summary)?;
    } else {
        console::print(&describe(&summary, max_attempts));
    }
    Ok(Exit::of_gate(findings > 0, summary.inconclusive.is_some()))
}

fn describe(summary: &Summary, max_attempts: u32) -> String {
    let mut lines: Vec<String> = summary.causes.iter().flat_map(causes::describe).collect();
    lines.extend((!lines.is_empty()).then(String::new));
    lines.extend(causes::tools(&summary.tools));
    for judged @ Judged { replayed, accepted } in summary.fixtures {
        let word = match replayed.standing {
            Standing::Fired if judged.is_excused() => style("known  ").yellow(),
            Standing::Fired => style("FIRED  ").red().bold(),
            Standing::Untried => style("untried").yellow().bold(),
            Standing::Passed => style("passed ").green(),
        };
        let capped = replayed.standing == Standing::Passed && replayed.attempts >= max_attempts;
        let detail = replayed.in_words().unwrap_or_default() + if capped { " (at the cap on attempts)" } else { "" };
        let signature = replayed.signature.as_ref().map(causes::ways).unwrap_or_default();
        lines.push(
            format!("{word} {}  {signature:<50} {detail}", text::excerpt(&replayed.id, 60)).trim_end().to_owned(),
        );
        lines.extend(replayed.note.as_ref().map(|note| format!("        {}", text::excerpt(note, 400))));
        lines.extend(accepted.as_ref().map(|acceptance| match replayed.standing {
            Standing::Passed => format!("        it no longer fires, so remove it from {}", accepted::FILE),
            _ => format!("        {acceptance}"),
        }));
    }
    lines.push(console::outcomes(summary.tally));
    lines.extend(summary.vouched.then(|| causes::VOUCHED.into()));
    let Summary { findings, accepted, passed, untried, target, .. } = summary;
    let accepted = if *accepted > 0 { format!(", {accepted} more fired and accepted") } else { String::new() };
    lines.push(format!("{findings} fired{accepted}, {passed} passed, {untried} untried, against {target}."));
    let label = if *findings > 0 { "Also" } else { "Inconclusive" };
    lines.extend(summary.inconclusive.as_ref().map(|reason| format!("{label}: {}.", text::excerpt(reason, 300))));
    lines.join("\n")
}
