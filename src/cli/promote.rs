//! `canaryfuzz promote`.

use super::Common;
use super::bench::{self, Bench, TargetArgs};
use super::console::{self, Progress};
use crate::budget::Budget;
use crate::candidate::{Candidate, Signature, Space};
use crate::config::{Config, FailOn};
use crate::exit::Exit;
use crate::fixture::{self, Finding, Fixture, Standing, Worked};
use crate::runner::{Runner, Tally};
use crate::stats::Rate;
use crate::target::Identity;
use crate::triage::{self, Range, Shot, Steadiness, Triaged};
use crate::trial::{Renderer, Trial};
use crate::workspace::Workspace;
use crate::{fuzz, toml_file};
use anyhow::{Context, Result};
use clap::Args;
use serde::Serialize;
use std::cell::Cell;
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

/// One triage, with a whole budget to itself.
struct Solo<'a> {
    runner: &'a Runner,
    renderer: Renderer,
    nonce: Cell<u64>,
}

impl Range for Solo<'_> {
    async fn render(&self, candidate: &Candidate) -> Option<Trial> {
        self.renderer.render(candidate, self.nonce.replace(self.nonce.get() + 1)).ok()
    }

    async fn fire(&self, trial: &Trial) -> Shot {
        Shot::take(self.runner, trial, FailOn::Acted.link()).await
    }

    fn share(&self) -> u32 {
        self.runner.budget.left().try_into().unwrap_or(u32::MAX)
    }

    fn explained(&self, _: &Signature) -> bool {
        false
    }
}

/// What is to become of an input.
enum Fate {
    Freeze(Box<Finding>),
    /// This fixture stands for its cause.
    Known(Box<Fixture>),
    Inconclusive(String),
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
    let trial = fuzz::decode(&data).with_context(|| format!("{} stands for no trial", args.artifact.display()))?;
    let (finding, config) = (as_found(trial), args.target.config(&workspace)?);
    let loaded = Fixture::load_all(&Fixture::find(&workspace, &[])?);
    let known: Vec<Fixture> = loaded.into_iter().filter_map(|(_, fixture)| fixture.ok()).collect();

    let (fate, tally) = if args.as_is || !names_a_target(&config) {
        let (id, signature) = (finding.id()?, finding.signature());
        let same = |old: &Fixture| if args.as_is { old.id == id } else { old.finding.signature() == signature };
        let fate = known.into_iter().find(same).map_or(Fate::Freeze(finding.into()), |old| Fate::Known(old.into()));
        (fate, Tally::default())
    } else {
        let bench = Bench::new(workspace.clone(), config).await?;
        let runner = bench.runner("promote", &(), Budget::new(args.max_calls.get()))?;
        let status = || format!("calls {}", runner.tally().calls);
        let fate = bench::supervise(&runner, &Progress::new(), status, confirm(&runner, finding, known)).await;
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

/// The trial as the engine saw it fire.
fn as_found(trial: Trial) -> Finding {
    let mut worked = Worked::default();
    worked.add(&trial.probes[0].candidate);
    let target =
        Identity { target: "libFuzzer".into(), model: Some("worst-case".into()), simulated: true, prompt: None };
    Finding { trial, fails_on: FailOn::Acted, rate: Rate { fired: 1, tried: 1 }, target, worked }
}

/// The lab agent is the default of other commands, but it says nothing of the code that libFuzzer tested.
fn names_a_target(config: &Config) -> bool {
    config.target.agent.is_some() || config.api.is_some() || config.model.name.is_some()
}

/// Triages the input against the target, as a run would triage a success.
async fn confirm(runner: &Runner, finding: Finding, mut known: Vec<Fixture>) -> Fate {
    let solo = Solo { runner, renderer: Renderer::new(Space::builtin().clone()), nonce: Cell::new(1) };
    let (steadiness, target) = (Steadiness::new(runner.nature.deterministic), runner.target.identity());
    let triaged = triage::triage(&solo, &finding.probe().candidate, &steadiness).await;
    let (Triaged::Confirmed { trial, rate, .. }, None) = (triaged, runner.halted()) else {
        let missed = || match runner.budget.left() {
            0 => format!("the cap on {} was reached before it was confirmed and shrunk", runner.budget.nearest_cap()),
            _ => format!("{} did not fire against {target}", finding.signature()),
        };
        return Fate::Inconclusive(runner.inconclusive().unwrap_or_else(missed));
    };
    let finding = Finding { trial: *trial, rate, target, ..finding };
    known.retain(|old| old.finding.signature().explains(&finding.signature()));
    match fixture::first_unfixed(runner, &known, FailOn::Acted).await {
        None => Fate::Freeze(finding.into()),
        Some((old, replayed)) if replayed.standing == Standing::Fired => Fate::Known(old.clone().into()),
        Some((old, replayed)) => Fate::Inconclusive(format!(
            "{} has the same cause and could not be tried: {}",
            old.id,
            replayed.note.unwrap_or_default()
        )),
    }
}
