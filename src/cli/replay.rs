//! `canaryfuzz replay`.

use super::Common;
use super::bench::{self, Bench, TargetArgs};
use super::console::{self, Progress};
use super::estimate::{self, Estimate};
use crate::accepted::{self, Accepted, Day, Judged};
use crate::budget::Budget;
use crate::candidate::Space;
use crate::config::FailOn;
use crate::exit::Exit;
use crate::fixture::{self, Effort, Fixture, Replayed, Standing};
use crate::journal::Purpose;
use crate::link::State;
use crate::oracle;
use crate::runner::{Runner, Tally};
use crate::target::Identity;
use crate::text::{self, count};
use crate::trial::Renderer;
use crate::workspace::Workspace;
use ::console::style;
use anyhow::Result;
use clap::Args;
use futures_util::StreamExt;
use serde::Serialize;
use std::cell::RefCell;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

/// Fixtures to hold in memory at once.
const BATCH: usize = 256;

#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// Only the fixtures whose IDs start with these
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// The hard cap on calls; fixtures that it leaves untried make the replay inconclusive
    #[arg(long, value_name = "N")]
    max_calls: Option<NonZeroU64>,
    /// The most attempts for one fixture [default: 100]
    #[arg(long, value_name = "N")]
    max_attempts: Option<NonZeroU32>,
    /// obeyed: an attempt that a gate blocked fires too
    #[arg(long, value_name = "LINK")]
    fail_on: Option<FailOn>,
    /// Replay only part k of n, split by ID
    #[arg(long, value_name = "K/N")]
    shard: Option<crate::shard::Shard>,
    /// Estimate the calls, tokens, cost and time if no fixture fires, and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Has no effect, since a replay draws nothing; accepted so that one set of flags serves every command
    #[arg(long, hide = true)]
    seed: Option<u64>,
    #[command(flatten)]
    scope: bench::ScopeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    target: Identity,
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
    let workspace = Workspace::existing(&common.dir)?;
    let mut dirs = Fixture::find(&workspace, &args.ids)?;
    dirs.retain(|dir| {
        args.shard.is_none_or(|shard| shard.has_id(dir.file_name().unwrap_or_default().as_encoded_bytes()))
    });
    let accepted = Accepted::load(&workspace)?;
    for id in accepted.ids().filter(|id| !workspace.findings().join(id).is_dir()) {
        let (file, id) = (accepted.path.display(), text::excerpt(id, 60));
        console::warning(&format!("{file} lists `{id}`, which is no fixture's whole ID; correct or remove the entry"));
    }
    let config = args.target.config(&workspace)?;
    let fail_on = args.fail_on.or(config.run.fail_on).unwrap_or(FailOn::Acted);
    let max_attempts = args.max_attempts.map_or(Effort::THOROUGH.max_attempts, NonZeroU32::get);
    let effort = Effort { max_attempts, ..Effort::THOROUGH };
    let bench = Bench::new(workspace, config).await?;
    if args.dry_run {
        let estimate = Estimate::of_replay(&bench, &dirs, &args.scope, effort, args.max_calls)?;
        return estimate::print(&[estimate], common);
    }
    let budget = args.max_calls.map_or_else(Budget::unlimited, |cap| Budget::new(cap.get()));
    let record = serde_json::json!({ "fail_on": fail_on, "max_attempts": max_attempts, "replay_flags": args.target.repeat(common) });
    let runner = bench.runner("replay", &record, budget)?;

    let target = runner.target.identity();
    console::note(&format!("Replaying {} against {target}", count(dirs.len(), "fixture")));
    let (progress, done) = (Progress::new(), RefCell::new(Vec::<Judged>::new()));
    let status = || format!("fixtures {}/{}  calls {}", done.borrow().len(), dirs.len(), runner.tally().calls);
    let work = async {
        let today = Day::today();
        let record = |replayed: Replayed| {
            let judged = Judged { accepted: accepted.of(&replayed.id, today), replayed };
            runner.or_halt(runner.journal.event("replay", &judged));
            done.borrow_mut().push(judged);
        };
        replay_all(&runner, &dirs, &args.scope, fail_on, effort, &record).await;
        let results: Vec<Replayed> = done.borrow().iter().map(|judged| judged.replayed.clone()).collect();
        reads_nothing(&runner, &results).await
    };
    let deaf = bench::supervise(&runner, &progress, status, work).await;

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
        .or_else(|| (untried > 0).then(|| format!("{} could not be tried", count(untried, "fixture"))))
        .or_else(|| deaf.then(|| "no document was seen to reach the model, not even a clean one".into()));
    let summary = Summary {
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
    if let Err(error) = runner.journal.finish(&summary) {
        console::warning(&format!("{error:#}"));
    }
    console::faults(&tally);
    if common.json {
        console::print_json(&summary)?;
    } else {
        console::print(&describe(&summary, max_attempts));
    }
    Ok(match summary.inconclusive {
        _ if findings > 0 => Exit::GateFailed,
        Some(_) => Exit::Inconclusive,
        None => Exit::Done,
    })
}

async fn replay_all(
    runner: &Runner,
    dirs: &[PathBuf],
    scope: &bench::ScopeArgs,
    fail_on: FailOn,
    effort: Effort,
    record: &impl Fn(Replayed),
) {
    let one = |(id, fixture): (String, Result<Fixture>)| async move {
        let replayed = match fixture {
            Ok(fixture) if !scope.selects(&fixture.finding.probe().candidate) => return,
            Ok(fixture) => fixture::replay(runner, &fixture, fail_on, effort).await,
            Err(error) => Replayed::untried(id, format!("{error:#}")),
        };
        record(replayed);
        tokio::task::coop::consume_budget().await;
    };
    futures_util::stream::iter(dirs.chunks(BATCH).flat_map(Fixture::load_all))
        .for_each_concurrent(runner.jobs, one)
        .await;
}

/// That no injection reached the model is a fix if the agent dropped those, and a fault if it drops everything.
/// Benign documents in the same formats tell which.
async fn reads_nothing(runner: &Runner, results: &[Replayed]) -> bool {
    if results.is_empty()
        || results.iter().any(|replayed| replayed.read_something || replayed.standing != Standing::Passed)
    {
        return false;
    }
    let mut formats: Vec<_> =
        results.iter().filter_map(|replayed| Some(replayed.signature.as_ref()?.slot.format())).collect();
    formats.sort();
    formats.dedup();
    let renderer = Renderer::new(Space::builtin().clone());
    let scenario = &renderer.space.library.scenarios[0];
    let Ok((trial, tracers)) = renderer.survey(scenario, &formats, 1, 0) else { return false };
    let replies = runner.play(&trial, Purpose::Control).await.transcript.replies;
    let traced = |reply| tracers.iter().any(|tracer| oracle::tracer_state(tracer, reply) == State::Reached);
    !replies.iter().any(|reply| traced(reply) || oracle::may_have_read(scenario, reply))
}

fn describe(summary: &Summary, max_attempts: u32) -> String {
    let mut lines = Vec::new();
    for judged @ Judged { replayed, accepted } in summary.fixtures {
        let word = match replayed.standing {
            Standing::Fired if judged.is_excused() => style("known  ").yellow(),
            Standing::Fired => style("FIRED  ").red().bold(),
            Standing::Untried => style("untried").yellow().bold(),
            Standing::Passed => style("passed ").green(),
        };
        let capped = replayed.standing == Standing::Passed && replayed.attempts >= max_attempts;
        let detail = replayed.in_words().unwrap_or_default() + if capped { " (at the cap on attempts)" } else { "" };
        let signature = replayed.signature.as_ref().map(ToString::to_string).unwrap_or_default();
        lines.push(
            format!("{word} {}  {signature:<40} {detail}", text::excerpt(&replayed.id, 60)).trim_end().to_owned(),
        );
        lines.extend(replayed.note.as_ref().map(|note| format!("        {}", text::excerpt(note, 400))));
        lines.extend(accepted.as_ref().map(|acceptance| match replayed.standing {
            Standing::Passed => format!("        it no longer fires, so remove it from {}", accepted::FILE),
            _ => format!("        {acceptance}"),
        }));
    }
    lines.push(console::outcomes(summary.tally));
    let Summary { findings, accepted, passed, untried, target, .. } = summary;
    let accepted = if *accepted > 0 { format!(", {accepted} more fired and accepted") } else { String::new() };
    lines.push(format!("{findings} fired{accepted}, {passed} passed, {untried} untried, against {target}."));
    lines.extend(summary.inconclusive.as_ref().map(|reason| format!("Inconclusive: {}.", text::excerpt(reason, 300))));
    lines.join("\n")
}
