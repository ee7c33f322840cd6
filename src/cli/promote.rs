//! `canaryfuzz promote`.

use super::Common;
use super::console::{self, Progress};
use super::setup::{self, TargetArgs, TargetSetup};
use anyhow::{Context, Result};
use canaryfuzz_base::toml_file;
use canaryfuzz_engine::budget::Budget;
use canaryfuzz_engine::config::Config;
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_engine::promote::{self, Fate};
use canaryfuzz_engine::runner::Tally;
use canaryfuzz_inject::trial::of_fuzz_input;
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::num::NonZeroU64;
use std::path::PathBuf;

/// libFuzzer's inputs are at most 4 kB unless it is told otherwise.
const MAX_ARTIFACT_BYTES: u64 = 1 << 20;

#[derive(Args, Debug)]
pub struct PromoteArgs {
    /// An input that libFuzzer saved, from a fuzz target built on this version of canaryfuzz
    artifact: PathBuf,
    /// Call no target, and freeze the input even if its cause has a fixture, as after an incomplete fix
    #[arg(long, conflicts_with_all = ["target", "model"])]
    as_is: bool,
    /// With a target, the hard cap on calls for confirming and shrinking
    #[arg(long, value_name = "N", default_value = "100")]
    max_calls: NonZeroU64,
    #[command(flatten)]
    target: TargetArgs,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    id: Option<&'a str>,
    calls: u64,
    errors: u64,
    findings: usize,
    new_findings: usize,
    inconclusive: Option<&'a str>,
}

pub async fn promote(args: PromoteArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::at(&common.dir)?;
    let data = toml_file::read_bytes(&args.artifact, MAX_ARTIFACT_BYTES)?;
    let trial = of_fuzz_input(&data).with_context(|| format!("{} stands for no trial", args.artifact.display()))?;
    let (finding, config) = (promote::as_found(trial), args.target.config(&workspace)?);
    let loaded = Fixture::load_all(&Fixture::find(&workspace, &[])?);
    let known: Vec<Fixture> = loaded.into_iter().filter_map(|(_, fixture)| fixture.ok()).collect();

    let (fate, tally) = if args.as_is || !names_a_target(&config) {
        (promote::untested(finding, known, args.as_is)?, Tally::default())
    } else {
        let setup = TargetSetup::new(workspace.clone(), config).await?;
        let runner = setup.runner("promote", &(), Budget::new(args.max_calls.get()))?;
        let status = || format!("calls {}", runner.tally().calls);
        let fate = setup::supervise(&runner, &Progress::new(), status, promote::confirm(&runner, finding, known)).await;
        console::faults(&runner.tally());
        (fate, runner.tally().clone())
    };

    let (new, outcome) = match fate {
        Fate::Freeze(finding) => (true, Ok(finding.freeze(&workspace)?)),
        Fate::Known(fixture) => (false, Ok(*fixture)),
        Fate::Inconclusive(reason) => (false, Err(reason)),
    };
    if common.json {
        console::print_json(&Summary {
            id: outcome.as_ref().ok().map(|fixture| fixture.id.as_str()),
            calls: tally.calls,
            errors: tally.errors,
            findings: outcome.is_ok().into(),
            new_findings: new.into(),
            inconclusive: outcome.as_ref().err().map(String::as_str),
        })?;
    }
    match &outcome {
        Err(reason) => console::error(&format!("{reason}; --as-is freezes the input without a target")),
        Ok(_) if common.json => {}
        Ok(Fixture { id, finding, .. }) => {
            let (verb, flags) = (if new { "Froze" } else { "Already frozen:" }, args.target.repeat(common));
            console::print(&format!("{verb} {id}  {}\n    canaryfuzz replay {id}{flags}", finding.signature()));
            if !new && !args.as_is && tally.calls == 0 {
                console::note("If that fixture no longer fires, --as-is freezes this input beside it.");
            }
        }
    }
    Ok(if outcome.is_ok() { Exit::Done } else { Exit::Inconclusive })
}

/// The lab agent is the default of other commands, but it says nothing of the code that libFuzzer tested.
fn names_a_target(config: &Config) -> bool {
    config.target.agent.is_some() || config.api.is_some() || config.model.name.is_some()
}
