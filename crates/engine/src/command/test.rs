//! `test`: the one gate for CI. It searches, replays the fixtures, and turns on causes alone.

use super::run::{self, Prepared, RunArgs, Started};
use super::{Caller, Done};
use crate::campaign::{Found, Results};
use crate::event::Event;
use crate::exit::Exit;
use crate::gate::{KnownCauses, Shown};
use crate::replay::{self, Effort, Judged, Replayed, Standing};
use crate::runner::Runner;
use anyhow::{Result, ensure};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_store::accepted::{Acceptance, Accepted, Day};
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// A job that is tried again then sends the same trials.
const DEFAULT_SEED: u64 = 0;

#[derive(Args, Debug, Default)]
pub struct TestArgs {
    /// Keep what is new in `findings/` and the corpus, as `run` does
    #[arg(long)]
    pub freeze: bool,
    #[command(flatten)]
    pub run: RunArgs,
}

/// What `--json` prints: all that `run` does, and the verdict.
#[derive(Serialize)]
pub struct Summary {
    /// The IDs of the causes that are neither allowed nor accepted.
    pub failing: Vec<String>,
    /// Those that an acceptance covers.
    pub accepted: Vec<String>,
    /// For each fixture that fired, the acceptance that covers its cause, if one does.
    pub excused: BTreeMap<String, Acceptance>,
    /// The fixtures that did not fire in the search, each as `replay` gives it.
    pub replayed: Vec<Judged>,
    #[serde(flatten)]
    pub run: run::Summary,
}

impl Summary {
    pub fn exit(&self) -> Exit {
        Exit::of_gate(!self.failing.is_empty(), self.run.results.inconclusive.is_some())
    }
}

pub async fn test(TestArgs { freeze, run: mut args }: TestArgs, caller: &Caller<'_>) -> Result<Done<Summary>> {
    ensure!(!args.resume, "`test` always starts afresh, so that it gives the same answer; leave out --resume");
    args.seed.get_or_insert(DEFAULT_SEED);
    // With no config and no fixtures, a job that starts in the wrong folder would test the built-in agent.
    let workspace =
        if args.target.target.is_some() { Workspace::at(caller.dir) } else { Workspace::in_use(caller.dir) }?;
    let workspace = if freeze { workspace } else { workspace.left_unchanged() };
    let (accepted, stored) = (Accepted::load(&workspace)?, Fixture::find(&workspace, &[])?);
    let prepared = match run::prepare("test", workspace, args.record(), None, caller).await? {
        Started::Estimated(estimate) => return Ok(Done::Estimated(vec![estimate])),
        Started::Ready(prepared) => prepared,
    };
    let Prepared { runner, options, record, .. } = &*prepared;
    let work = async |tell: &dyn Fn(Event)| {
        let mut results = prepared.search(tell).await?;
        runner.budget.raise_to(if prepared.has_own_cap { options.max_calls } else { u64::MAX });
        let is_ours = |id: &str| record.config.shard.is_none_or(|shard| shard.has_id(id.as_bytes()));
        let is_due = |id: &str| {
            is_ours(id)
                && results.findings.iter().all(|found| found.id != id)
                && results.passed.iter().all(|one| one.id != id)
        };
        let mut left = stored.clone();
        left.retain(|dir| is_due(&dir.file_name().unwrap_or_default().to_string_lossy()));
        let replayed = replay_rest(runner, &left, options.fail_on, tell, &mut results).await;
        anyhow::Ok((results, replayed))
    };
    let (mut results, mut replayed) = prepared.supervise(caller, work).await?;
    results.doubt_late(runner);
    replayed.iter_mut().for_each(|one| one.doubt_late(runner));

    let today = Day::today();
    let in_force = |id: &String| accepted.of(id, today).filter(|acceptance| !acceptance.expired);
    let frozen =
        Fixture::load_all(&stored).into_iter().filter_map(|(id, fixture)| Some((id, Shown::by(&fixture.ok()?))));
    // The tool that runs may have another name than the one that a fixture was frozen with.
    let fired = results.findings.iter().map(|found| (found.id.clone(), found.shown()));
    let risk = |(id, shown)| Some((in_force(&id)?, KnownCauses::new(runner, options.fail_on, [shown].into_iter())));
    let risks: Vec<(Acceptance, KnownCauses)> = frozen.chain(fired).filter_map(risk).collect();
    let excuse = |found: &Found| {
        let (acceptance, _) = risks.iter().find(|(_, risk)| risk.cover(&found.shown()))?;
        Some((found.id.clone(), acceptance.clone()))
    };
    let excused: BTreeMap<String, Acceptance> = results.findings.iter().filter_map(excuse).collect();
    let ids = |is_excused: bool| {
        let causes = results
            .causes
            .iter()
            .filter(|cause| cause.fixtures.iter().all(|id| excused.contains_key(id)) == is_excused);
        causes.map(|cause| cause.id.clone()).collect::<Vec<_>>()
    };
    let (failing, accepted_causes) = (ids(false), ids(true));
    let untried =
        replayed.iter().find(|one| one.standing == Standing::Untried && in_force(&one.id).is_none()).map(|one| {
            format!(
                "the fixture {} could not be tried: {}",
                excerpt(&one.id, 60),
                one.note.as_deref().unwrap_or_default()
            )
        });
    results.inconclusive =
        runner.inconclusive().or(results.inconclusive.take()).or(results.unproven.clone()).or(untried);
    let summary = Summary {
        accepted: accepted_causes,
        excused,
        replayed: replayed
            .into_iter()
            .map(|replayed| Judged { accepted: accepted.of(&replayed.id, today), replayed })
            .collect(),
        run: prepared.summary(results),
        failing,
    };
    caller.end(runner, &summary);
    Ok(Done::Finished(summary))
}

/// Replays these fixtures in full, and adds those that fire to the findings. Gives the others.
async fn replay_rest(
    runner: &Runner,
    dirs: &[std::path::PathBuf],
    fail_on: FailOn,
    tell: &dyn Fn(Event),
    results: &mut Results,
) -> Vec<Replayed> {
    let all = RefCell::new(Vec::new());
    results.vouched |=
        replay::replay_all(runner, dirs, &|_| true, fail_on, Effort::THOROUGH, &|one| all.borrow_mut().push(one)).await;
    let (fired, mut others): (Vec<Replayed>, Vec<Replayed>) =
        all.take().into_iter().partition(|one| one.standing == Standing::Fired);
    for (id, fixture) in Fixture::load_all(dirs) {
        if let (Some(replayed), Ok(fixture)) = (fired.iter().find(|one| one.id == id), fixture) {
            results.report(runner, &fixture, false, replayed.trial.unwrap_or(0), tell);
        }
    }
    results.group_findings(&runner.target.identity());
    for (tool, state) in crate::tool_table::ToolTable::of_causes(&results.causes).tools {
        results.tools.worsen(&tool, state);
    }
    others.extend(results.passed.drain(..).filter(|one| results.findings.iter().all(|found| found.id != one.id)));
    (results.unchecked, results.fixed) = (0, others.iter().filter(|one| one.standing == Standing::Passed).count());
    others.sort_by(|a, b| a.id.cmp(&b.id));
    others
}
