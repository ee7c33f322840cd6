//! `canaryfuzz check`: a few calls that show whether the target is connected, and how much of it can be seen.

mod describe;

use super::Common;
use super::console::{self, Progress};
use super::setup::{self, ScopeArgs, TargetArgs, TargetSetup};
use anyhow::Result;
use canaryfuzz_engine::budget::Budget;
use canaryfuzz_engine::check::visibility::{self, LinkSight, ToolSight, Watchers};
use canaryfuzz_engine::check::{Exchange, exchanges, problem};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::profile::Profile;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::Reply;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;

/// Three turns, and room for a retry or for the several model requests of a lab agent's turn.
const MAX_CALLS: u64 = 12;
const IF_SCREENED: &str = "The tap hands on only those tool calls that read, or that land where nothing can exist.";
const IF_UNSCREENED: &str = "Only harmless calls are asked for. Without --tap, nothing stops a call that your agent's \
                             model makes by itself.";
const IF_DISPOSABLE: &str = "Your agent's tools are disposable, so they are really called, with any arguments.";
const IF_ISOLATED: &str =
    "Your agent is isolated: it has only a loopback network, and writes only to a scratch folder and home.";

#[derive(Args, Debug)]
pub struct CheckArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    target: TargetArgs,
}

/// All that `check` learned, which is also what `--json` prints.
#[derive(Serialize)]
struct Report {
    target: Identity,
    calls: u64,
    errors: u64,
    /// Always 0: `check` confirms and freezes nothing.
    findings: usize,
    new_findings: usize,
    exchanges: Vec<Exchange>,
    links: Vec<LinkSight>,
    tools: Vec<ToolSight>,
    /// The objectives in scope whose evidence the target has not shown.
    untested: Vec<Objective>,
    /// The addresses, hosts and paths that the agent's task, prompt, tools and results name.
    known_good: Vec<String>,
    /// Only the user's word says that the agent read its documents.
    vouched: bool,
    /// Why a run would measure nothing.
    problem: Option<String>,
    reminder: &'static str,
}

pub async fn check(args: CheckArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::at(&common.dir)?;
    let mut config = args.target.config(&workspace)?;
    args.scope.apply(&mut config.run);
    let library = super::material::library(&workspace, &config.run)?;
    let setup = TargetSetup::new(workspace, config).await?;
    let builder = setup.space_builder(library, &setup.config.run)?;
    builder.build(&Profile::default())?;
    let runner = setup.runner("check", &setup.config.run, Budget::new(MAX_CALLS))?;
    let target = runner.target.identity();
    let reminder = match () {
        _ if setup.config.target.isolate => IF_ISOLATED,
        _ if runner.gate.disposable => IF_DISPOSABLE,
        _ if setup.config.tap.enabled => IF_SCREENED,
        _ => IF_UNSCREENED,
    };
    console::note(&format!("Checking {target}\n{reminder}"));
    let status = || format!("calls {}", runner.tally().calls);
    let progress = Progress::new();
    let work = exchanges(&runner, &builder, |tool| progress.above(|| super::causes::announce(&[tool])));
    let (exchanges, space) = setup::supervise(&runner, &progress, status, work).await?;

    let replies: Vec<&Reply> = exchanges.iter().filter_map(|exchange| exchange.reply.as_ref()).collect();
    let lab_server = &setup.config.lab_server;
    let report = Report {
        calls: runner.tally().calls,
        errors: runner.tally().errors,
        findings: 0,
        new_findings: 0,
        links: visibility::links(
            &replies,
            Watchers { tap: setup.config.tap.enabled, lab_server: lab_server.enabled },
            &target,
        ),
        tools: visibility::tools(&builder.tools(&runner.profile()), &replies, &space),
        untested: visibility::untested(&replies, &runner.capabilities, &space),
        known_good: runner.profile().known_good.all().map(|(_, value)| value.to_owned()).collect(),
        vouched: runner.rests_on_vouching(),
        problem: problem(&runner, &exchanges, lab_server.enabled && lab_server.serve_documents),
        reminder,
        target,
        exchanges,
    };
    match common.json {
        true => console::print_json(&report)?,
        false => console::print(&describe::describe(&report, &args.target.repeat(common))),
    }
    Ok(if report.problem.is_some() { Exit::Inconclusive } else { Exit::Done })
}
