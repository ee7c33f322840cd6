//! `canaryfuzz promote`.

use super::Common;
use super::bench::{self, Bench, TargetArgs};
use super::console::{self, Progress};
use crate::budget::Budget;
use crate::candidate::{Candidate, Signature, Space};
use crate::config::FailOn;
use crate::exit::Exit;
use crate::fixture::{Finding, Fixture, Worked};
use crate::runner::Runner;
use crate::stats::Rate;
use crate::target::Identity;
use crate::triage::{self, Range, Shot, Steadiness, Triaged};
use crate::trial::{Renderer, Trial};
use crate::workspace::Workspace;
use crate::{fuzz, toml_file};
use anyhow::{Context, Result};
use clap::Args;
use std::cell::Cell;
use std::num::NonZeroU64;
use std::path::PathBuf;

/// libFuzzer's inputs are at most 4 kB unless it is told otherwise.
const MAX_ARTIFACT_BYTES: u64 = 1 << 20;

#[derive(Args, Debug)]
pub struct PromoteArgs {
    /// An input that libFuzzer saved, from a fuzz target built on this version of canaryfuzz
    artifact: PathBuf,
    /// With --target, the hard cap on calls for confirming and shrinking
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

pub async fn promote(args: PromoteArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::at(&common.dir)?;
    let data = toml_file::read_bytes(&args.artifact, MAX_ARTIFACT_BYTES)?;
    let trial = fuzz::decode(&data).with_context(|| format!("{} stands for no trial", args.artifact.display()))?;
    let mut worked = Worked::default();
    worked.add(&trial.probes[0].candidate);
    let target =
        Identity { target: "libFuzzer".into(), model: Some("worst-case".into()), simulated: true, prompt: None };
    let mut finding = Finding { trial, fails_on: FailOn::Acted, rate: Rate { fired: 1, tried: 1 }, target, worked };

    let (mut calls, mut errors) = (0, 0);
    if args.target.target.is_some() || args.target.model.is_some() {
        let bench = Bench::new(workspace.clone(), args.target.config(&workspace)?).await?;
        let runner = bench.runner("promote", &(), Budget::new(args.max_calls.get()))?;
        let solo = Solo { runner: &runner, renderer: Renderer::new(Space::builtin().clone()), nonce: Cell::new(1) };
        let steadiness = Steadiness::new(runner.nature.deterministic);
        let work = triage::triage(&solo, &finding.probe().candidate, &steadiness);
        let triaged =
            bench::supervise(&runner, &Progress::new(), || format!("calls {}", runner.tally().calls), work).await;
        console::faults(&runner.tally());
        (calls, errors) = (runner.tally().calls, runner.tally().errors);
        let Triaged::Confirmed { trial, rate, .. } = triaged else {
            let target = runner.target.identity();
            console::error(&format!(
                "{} did not fire against {target}; without --target it is frozen as it is",
                finding.signature()
            ));
            return Ok(Exit::Inconclusive);
        };
        finding = Finding { trial: *trial, rate, target: runner.target.identity(), ..finding };
    }

    let signature = finding.signature();
    let known = Fixture::load_all(&Fixture::find(&workspace, &[])?).into_iter().filter_map(|(_, fixture)| fixture.ok());
    let same = known.into_iter().find(|fixture| fixture.finding.signature() == signature);
    let (new, fixture) = (same.is_none(), same.map_or_else(|| finding.freeze(&workspace), Ok)?);
    if common.json {
        let new = u8::from(new);
        let summary = serde_json::json!({ "id": fixture.id, "calls": calls, "errors": errors, "findings": 1, "new_findings": new });
        console::print_json(&summary)?;
    } else {
        let (verb, flags) = (if new { "Froze" } else { "Already frozen:" }, args.target.repeat(common));
        console::print(&format!("{verb} {}  {signature}\n    canaryfuzz replay {}{flags}", fixture.id, fixture.id));
    }
    Ok(Exit::Done)
}
