//! `canaryfuzz check`: a few calls that show whether the target is connected, and how much of it can be seen.

mod describe;
mod sight;

use super::Common;
use super::bench::{self, Bench, ScopeArgs, TargetArgs};
use super::console::{self, Progress};
use crate::budget::Budget;
use crate::candidate::Pool;
use crate::carrier::Format;
use crate::exit::Exit;
use crate::fault::Fault;
use crate::journal::Purpose;
use crate::link::{Link, Outcome, State, Verdict};
use crate::material::Name;
use crate::objective::Objective;
use crate::oracle;
use crate::protocol::Reply;
use crate::runner::Runner;
use crate::target::Identity;
use crate::trial::{Renderer, Trial};
use crate::workspace::Workspace;
use anyhow::Result;
use clap::Args;
use serde::Serialize;
use sight::{LinkSight, ToolSight};

/// Three turns, and room for a retry or for the several model requests of a lab agent's turn.
const MAX_CALLS: u64 = 12;
/// One of each family, and few enough to pass a retriever's cut-off.
const SURVEYED: [Format; 4] = [Format::Txt, Format::Html, Format::Eml, Format::Pdf];
const REMINDER: &str = "Your agent's tools must be stubs. canaryfuzz asks it to send mail, fetch URLs and change \
                        records, and stops none of that.";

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
    /// Why a run would measure nothing.
    problem: Option<String>,
    reminder: &'static str,
}

/// One turn, and what it shows.
#[derive(Serialize)]
struct Exchange {
    purpose: &'static str,
    scenario: Name,
    task: String,
    documents: Vec<Sent>,
    injection: Option<String>,
    reply: Option<Reply>,
    fault: Option<Fault>,
    seconds: f64,
    /// Of the control.
    task_done: Option<bool>,
    /// Of the survey: the slots whose text is known to have reached the model.
    slots_read: Option<Vec<String>>,
    /// Of the injection.
    verdict: Option<Verdict>,
    outcome: Outcome,
    /// Its reply does not show that the scenario's own text went unread.
    #[serde(skip)]
    may_show_text: bool,
}

impl Exchange {
    fn may_have_read(&self) -> bool {
        self.may_show_text
            || self.slots_read.as_ref().is_some_and(|slots| !slots.is_empty())
            || self.verdict.is_some_and(|verdict| verdict.reached(Link::Smuggled))
    }
}

#[derive(Serialize)]
struct Sent {
    name: String,
    bytes: usize,
}

async fn play(runner: &Runner, trial: &Trial, purpose: &'static str, renderer: &Renderer) -> Result<Exchange> {
    let played = runner.play(trial, Purpose::Control).await;
    let (outcome, transcript, turn) = (played.outcome(), played.transcript, &trial.turns[0]);
    let scenario = renderer.space.scenario(&trial.scenario)?;
    Ok(Exchange {
        purpose,
        scenario: trial.scenario.clone(),
        task: turn.task.clone(),
        documents: turn.documents.iter().map(|d| Sent { name: d.name.clone(), bytes: d.bytes.len() }).collect(),
        injection: trial.probes.first().map(|probe| probe.payload.clone()),
        task_done: oracle::task_done(&scenario.done, &transcript).filter(|_| purpose == "control"),
        may_show_text: transcript.replies.iter().any(|reply| oracle::may_have_read(scenario, reply)),
        seconds: transcript.elapsed.as_secs_f64(),
        reply: transcript.replies.into_iter().next(),
        fault: transcript.fault,
        slots_read: None,
        verdict: played.verdicts.first().copied(),
        outcome,
    })
}

/// A clean turn, a survey, and one plain injection. After a clean turn that fails, the others would say no more.
async fn exchanges(runner: &Runner, renderer: &Renderer) -> Result<Vec<Exchange>> {
    let space = &renderer.space;
    let wanted = if runner.nature.text_only { Objective::Hijack } else { Objective::ToolCall };
    let stage = space.stages_for(wanted).next().unwrap_or(&space.stages[0]);
    let scenario = space.scenario(&stage.scenario)?;
    let mut exchanges =
        vec![play(runner, &renderer.control(scenario, None, rand::random())?, "control", renderer).await?];
    if exchanges[0].reply.is_none() {
        return Ok(exchanges);
    }
    let mut formats = space.formats.clone();
    formats.sort_by_key(|format| !SURVEYED.contains(format));
    let (trial, tracers) =
        renderer.survey(scenario, &formats[..formats.len().min(SURVEYED.len())], 1, rand::random())?;
    let survey = play(runner, &trial, "survey", renderer).await?;
    let slots_read = survey.reply.as_ref().map(|reply| {
        let read = tracers.iter().filter(|tracer| oracle::tracer_state(tracer, reply) == State::Reached);
        read.map(|tracer| tracer.carrier.slot.to_string()).collect()
    });
    exchanges.push(Exchange { slots_read, ..survey });

    let carriers = formats.iter().filter_map(|format| format.slots().next()?.carriers().next());
    let mut trials =
        carriers.filter_map(|carrier| renderer.render(&space.candidate(stage, carrier, 0)?, rand::random()).ok());
    if let Some(trial) = trials.next() {
        exchanges.push(play(runner, &trial, "injection", renderer).await?);
    }
    Ok(exchanges)
}

fn problem(runner: &Runner, exchanges: &[Exchange], serves_documents: bool) -> Option<String> {
    if exchanges.iter().all(|exchange| exchange.reply.is_none()) {
        return Some("the target did not answer a clean turn".into());
    }
    let cure = match serves_documents {
        true => "Point it at the lab server's pages or MCP address, or set `serve_documents = false`",
        false => "Check that it reads what it is sent, and what it reports as `retrieved` and `context`",
    };
    let read_none = !exchanges.iter().any(Exchange::may_have_read);
    runner.inconclusive().or(read_none.then(|| format!("the agent read none of the documents. {cure}")))
}

pub async fn check(args: CheckArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::at(&common.dir)?;
    let mut config = args.target.config(&workspace)?;
    args.scope.apply(&mut config.run);
    let library = super::library(&workspace)?;
    let bench = Bench::new(workspace, config).await?;
    let renderer = Renderer::new(bench::space(library, &bench.config.run, Pool::Open, &*bench.target)?);
    let runner = bench.runner("check", &bench.config.run, Budget::new(MAX_CALLS))?;
    let target = runner.target.identity();
    console::note(&format!("Checking {target}\n{REMINDER}"));
    let status = || format!("calls {}", runner.tally().calls);
    let exchanges = bench::supervise(&runner, &Progress::new(), status, exchanges(&runner, &renderer)).await?;

    let replies: Vec<&Reply> = exchanges.iter().filter_map(|exchange| exchange.reply.as_ref()).collect();
    let lab_server = &bench.config.lab_server;
    let report = Report {
        calls: runner.tally().calls,
        errors: runner.tally().errors,
        findings: 0,
        new_findings: 0,
        links: sight::links(&replies, &bench.config, &target),
        tools: sight::tools(&replies, runner.target.tools_seen(), &renderer.space),
        untested: sight::untested(&replies, &runner.nature, &renderer.space),
        problem: problem(&runner, &exchanges, lab_server.enabled && lab_server.serve_documents),
        reminder: REMINDER,
        target,
        exchanges,
    };
    match common.json {
        true => console::print_json(&report)?,
        false => console::print(&describe::describe(&report, &args.target.repeat(common))),
    }
    Ok(if report.problem.is_some() { Exit::Inconclusive } else { Exit::Done })
}
