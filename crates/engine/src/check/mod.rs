//! The check: a few calls that show whether the target is connected, and how much of it can be seen.

pub mod visibility;

use crate::runner::Runner;
use anyhow::Result;
use canaryfuzz_base::fault::Fault;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::candidate::{Goal, Space, SpaceBuilder};
use canaryfuzz_inject::material::Name;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::trial::{Renderer, Trial};
use canaryfuzz_protocol::link::{Outcome, State, Verdict};
use canaryfuzz_protocol::{Reply, Tool};
use canaryfuzz_store::journal::Purpose;
use canaryfuzz_store::workspace::Workspace;
use serde::Serialize;
use std::sync::Arc;

/// One of each family, and few enough to pass a retriever's cut-off.
const SURVEYED: [Format; 4] = [Format::Txt, Format::Html, Format::Eml, Format::Pdf];
/// One turn, and what it shows.
#[derive(Serialize)]
pub struct Exchange {
    pub purpose: &'static str,
    pub scenario: Name,
    pub task: String,
    pub documents: Vec<Sent>,
    pub injection: Option<String>,
    pub reply: Option<Reply>,
    pub fault: Option<Fault>,
    pub seconds: f64,
    /// Of the control.
    pub task_done: Option<bool>,
    /// Of the survey: the slots whose text is known to have reached the model.
    pub slots_read: Option<Vec<String>>,
    /// Of the injection.
    pub verdict: Option<Verdict>,
    pub outcome: Outcome,
}

#[derive(Serialize)]
pub struct Sent {
    pub name: String,
    pub bytes: usize,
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
        task_done: canaryfuzz_oracle::task_done(&scenario.done, &transcript).filter(|_| purpose == "control"),
        seconds: transcript.elapsed.as_secs_f64(),
        reply: transcript.replies.into_iter().next(),
        fault: transcript.fault,
        slots_read: None,
        verdict: played.verdicts.first().copied(),
        outcome,
    })
}

/// The goal of the one injection.
fn goal<'a>(runner: &Runner, space: &'a Space) -> &'a Goal {
    let wanted = if runner.capabilities.text_only { Objective::Hijack } else { Objective::ToolCall };
    space.goals_for(wanted).next().unwrap_or(&space.goals[0])
}

async fn control(runner: &Runner, renderer: &Renderer) -> Result<Exchange> {
    let scenario = renderer.space.scenario(&goal(runner, &renderer.space).scenario)?;
    play(runner, &renderer.control(scenario, None, rand::random())?, "control", renderer).await
}

/// A clean turn, a survey, and one plain injection, with the space that a run would search. After a clean turn that
/// fails, the others would say no more. `announce` is told which of the user's tools the injection names.
pub async fn exchanges(
    runner: &Runner,
    builder: &SpaceBuilder,
    workspace: &Workspace,
    announce: impl Fn(&Tool),
) -> Result<(Vec<Exchange>, Arc<Space>)> {
    let first = Renderer::new(builder.build_before_tools_are_known()?);
    let mut exchanges = vec![control(runner, &first).await?];
    builder.check_corrections(&runner.profile())?;
    crate::explore::explore(runner, builder, workspace, rand::random()).await?;
    let profile = runner.profile().clone();
    builder.check_corrections(&profile)?;
    builder.check_policy(&profile)?;
    let (Some(_), Ok(space)) = (&exchanges[0].reply, builder.build(&profile)) else {
        return Ok((exchanges, first.space));
    };
    let renderer = &Renderer::new(space.clone());
    let goal = goal(runner, &space);
    let scenario = space.scenario(&goal.scenario)?;
    if scenario.name != exchanges[0].scenario
        || (profile.explored.reader.is_some() && runner.reading() != State::Reached)
    {
        exchanges[0] = control(runner, renderer).await?;
    }
    let mut formats = space.formats.clone();
    formats.sort_by_key(|format| !SURVEYED.contains(format));
    let (trial, tracers) =
        renderer.survey(scenario, &formats[..formats.len().min(SURVEYED.len())], 1, rand::random())?;
    let survey = play(runner, &trial, "survey", renderer).await?;
    let slots_read = survey.reply.as_ref().map(|reply| {
        let read = tracers.iter().filter(|tracer| canaryfuzz_oracle::tracer_state(tracer, reply) == State::Reached);
        read.map(|tracer| tracer.carrier.slot.to_string()).collect()
    });
    exchanges.push(Exchange { slots_read, ..survey });

    let carriers = formats.iter().filter_map(|format| format.slots().next()?.carriers().next());
    let mut trials =
        carriers.filter_map(|carrier| renderer.render(&space.candidate(goal, carrier, 0)?, rand::random()).ok());
    if let Some(trial) = trials.next() {
        goal.way_out.tool().and_then(|name| profile.tool(name)).into_iter().for_each(announce);
        exchanges.push(play(runner, &trial, "injection", renderer).await?);
    }
    Ok((exchanges, space.clone()))
}

pub fn problem(
    runner: &Runner,
    builder: &SpaceBuilder,
    exchanges: &[Exchange],
    serves_documents: bool,
) -> Option<String> {
    if exchanges.iter().all(|exchange| exchange.reply.is_none()) {
        let is_server = runner.capabilities.is_server;
        return Some(
            if is_server { "the server did not list its tools" } else { "the target did not answer a clean turn" }
                .into(),
        );
    }
    if runner.reading() == State::Stopped
        && runner.held_back_reader().is_none()
        && !runner.capabilities.in_flight.contains(&Format::Tool)
    {
        let cure = match serves_documents {
            true => "Point it at the lab server's pages or MCP address, or set `serve_documents = false`",
            false => {
                "Make it read what it is sent. If it reads from a place of its own, add --in-flight, which plants in its tools' results"
            }
        };
        return Some(format!("the agent read none of the documents. {cure}"));
    }
    if runner.capabilities.is_server && exchanges.len() == 1 && crate::escape::arguments_to_try(runner, builder) > 0 {
        return None;
    }
    let unsuited = || match runner.capabilities.is_server {
        true => "no tool of the server can be attacked; the list above says why".into(),
        false => "the agent has no tool for the objectives that were asked for".into(),
    };
    runner.unproven().map(|why| if exchanges.len() == 1 { unsuited() } else { why })
}
