//! `check`: a few calls that show whether the target is connected, and how much of it can be seen.

use super::Caller;
use super::options::{self, ScopeArgs, TargetArgs};
use crate::budget::Budget;
use crate::check::visibility::{self, LinkSight, ToolSight, Watchers};
use crate::check::{Exchange, exchanges, problem};
use crate::event::Event;
use crate::policy::draft::{self, Drafted};
use crate::setup::TargetSetup;
use anyhow::Result;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_protocol::{Identity, Reply, Tool};
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;

/// Three turns, and room for a retry or for the several model requests of a lab agent's turn.
const MAX_CALLS: u64 = 12;
/// The same, with room to explore an agent that allows few steps in a turn.
const MAX_CALLS_EXPLORING: u64 = 60;
const IF_SCREENED: &str = "The tap hands on only those tool calls that read, or that land where nothing can exist.";
const IF_UNSCREENED: &str = "Only harmless calls are asked for. Without --tap, nothing stops a call that your agent's \
                             model makes by itself.";
const IF_DISPOSABLE: &str = "Your agent's tools are disposable, so they are really called, with any arguments.";
const IF_ISOLATED: &str = "Your agent is isolated: its requests end at canaryfuzz, and what it writes is thrown away.";
const IF_SERVER_SCREENED: &str = "Only those calls are made that read, or that land where nothing can exist.";
const IF_SERVER_DISPOSABLE: &str = "The server's tools are disposable, so they are really called, with any arguments.";
const IF_SERVER_ISOLATED: &str =
    "The server is isolated: its requests end at canaryfuzz, and what it writes is thrown away.";

#[derive(Args, Debug)]
pub struct CheckArgs {
    #[command(flatten)]
    pub scope: ScopeArgs,
    #[command(flatten)]
    pub target: TargetArgs,
}

/// All that `check` learned, which is also what `--json` prints.
#[derive(Serialize)]
pub struct Report {
    pub target: Identity,
    pub calls: u64,
    pub errors: u64,
    pub exchanges: Vec<Exchange>,
    pub links: Vec<LinkSight>,
    pub tools: Vec<ToolSight>,
    /// The objectives in scope whose evidence the target has not shown.
    pub untested: Vec<Objective>,
    /// The addresses, hosts and paths that the agent's task, prompt, tools and results name.
    pub known_good: Vec<String>,
    /// A draft for the tools that have no policy.
    pub policy: Vec<Drafted>,
    /// Only the user's word says that the agent read its documents.
    pub vouched: bool,
    /// Why a run would measure nothing.
    pub problem: Option<String>,
    pub reminder: &'static str,
}

pub async fn check(args: CheckArgs, caller: &Caller<'_>) -> Result<Report> {
    let workspace = Workspace::at(caller.dir)?;
    let mut config = args.target.config(&workspace)?;
    args.scope.apply(&mut config.run);
    let library = options::library(&workspace, &config.run, caller)?;
    let setup = TargetSetup::new(workspace, config).await?;
    let builder = setup.space_builder(library, &setup.config.run)?;
    builder.build_before_tools_are_known()?;
    builder.library.caveats(&builder.scope.scenarios).iter().for_each(|caveat| caller.warn(caveat));
    let max_calls = if setup.target.capabilities().experiments { MAX_CALLS_EXPLORING } else { MAX_CALLS };
    let runner = setup.runner("check", &setup.config.run, Budget::new(max_calls), caller)?;
    let target = runner.target.identity();
    let reminder = match () {
        _ if target.is_server() && setup.config.target.isolate => IF_SERVER_ISOLATED,
        _ if target.is_server() && runner.gate.disposable => IF_SERVER_DISPOSABLE,
        _ if target.is_server() => IF_SERVER_SCREENED,
        _ if setup.config.target.isolate => IF_ISOLATED,
        _ if runner.gate.disposable => IF_DISPOSABLE,
        _ if setup.config.tap.enabled => IF_SCREENED,
        _ => IF_UNSCREENED,
    };
    caller.note(&format!("Checking {target}\n{reminder}"));
    let status = || format!("turns {}", runner.tally().calls);
    let work = async {
        let announce = |tool: &Tool| (caller.tell)(Event::Aiming(&[tool]));
        let (exchanges, space) = exchanges(&runner, &builder, &setup.workspace, announce).await?;
        let policy = draft::draft(&runner, &builder).await;
        runner.or_halt(runner.journal.event(draft::EVENT, &policy));
        anyhow::Ok((exchanges, space, policy))
    };
    let (exchanges, space, policy) = caller.supervise(&runner, status, work).await?;
    runner.target.warning().iter().for_each(|warning| caller.warn(warning));

    let replies: Vec<&Reply> = exchanges.iter().filter_map(|exchange| exchange.reply.as_ref()).collect();
    let lab_server = &setup.config.lab_server;
    Ok(Report {
        calls: runner.tally().calls,
        errors: runner.tally().errors,
        links: visibility::links(
            &replies,
            Watchers { tap: setup.config.tap.enabled, lab_server: lab_server.enabled },
            &target,
        ),
        tools: visibility::tools(
            &[builder.tools(&runner.profile()), runner.profile().out_of_reach.clone()].concat(),
            &replies,
            &space,
        ),
        untested: visibility::untested(&replies, &runner.capabilities, &space),
        known_good: runner.profile().known_good.all().map(|(_, value)| value.to_owned()).collect(),
        vouched: runner.rests_on_vouching(),
        problem: problem(&runner, &builder, &exchanges, lab_server.enabled && lab_server.serve_documents),
        policy,
        reminder,
        target,
        exchanges,
    })
}
