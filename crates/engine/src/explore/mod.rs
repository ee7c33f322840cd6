//! Exploring: clean turns in which the worst-case model calls the agent's tools, to learn a valid call for each,
//! which tool feeds which, which returns the documents, and what lies behind each door.

mod attempt;
mod changes;
mod doors;
mod effects;
mod exceptions;
mod explorer;
mod findings;
mod layouts;
mod links;
mod outcome;
mod prerequisites;
mod subject;
mod task;

pub use task::why_no_task_call;

use crate::runner::Runner;
use anyhow::Result;
use canaryfuzz_inject::candidate::SpaceBuilder;
use canaryfuzz_inject::explored::Explored;
use canaryfuzz_inject::objective::canary::derive;
use canaryfuzz_inject::sequence::values;
use canaryfuzz_inject::trial::{Experiment, Experimenter, Guide, Renderer, Sight, Trial};
use canaryfuzz_oracle::fate::ResultReader;
use canaryfuzz_protocol::link::State;
use canaryfuzz_protocol::{Effect, Reply, argument};
use canaryfuzz_store::explored::Stored;
use canaryfuzz_store::journal::Purpose;
use canaryfuzz_store::workspace::Workspace;
use changes::Task;
use effects::EffectWatch;
use explorer::{Explorer, is_worth_exploring};
use outcome::Judge;
use serde_json::Value;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The most of the calls that are left that exploring may take.
const SHARE: f64 = 0.45;
/// A shorter result is no document.
const MIN_DOCUMENT_BYTES: usize = 60;
const MAX_KEYWORDS: usize = 3;

struct Shared(Mutex<Explorer>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Explorer> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Experimenter for Shared {
    fn next_calls(&self, sight: &Sight) -> Vec<(String, Value)> {
        self.lock().next_calls(sight)
    }
}

/// Has the agent show its tools in one clean turn, and explores them.
pub async fn discover(runner: &Runner, builder: &SpaceBuilder, workspace: &Workspace, seed: u64) -> Result<()> {
    if let Some(trial) = clean_trial(builder, runner, seed) {
        runner.play(&trial, Purpose::Survey).await;
    }
    builder.check_corrections(&runner.profile())?;
    explore(runner, builder, workspace, seed).await
}

/// Learns how to call the tools that the agent has shown, and which of them its tasks call.
pub async fn explore(runner: &Runner, builder: &SpaceBuilder, workspace: &Workspace, seed: u64) -> Result<()> {
    explore_tools(runner, builder, workspace, seed).await?;
    task::learn(runner, builder, seed).await;
    Ok(())
}

/// Explores the tools that the agent has shown, unless that has been done, and keeps the findings in the workspace.
/// A shard takes those that are kept there, if they are of the same tools and settings, so that all shards agree.
async fn explore_tools(runner: &Runner, builder: &SpaceBuilder, workspace: &Workspace, seed: u64) -> Result<()> {
    let profile = runner.profile().clone();
    if profile.tools.len() == profile.tools_explored {
        return Ok(());
    }
    let subject = fingerprint(runner, builder);
    let may_reuse = builder.scope.shard.is_some() || !runner.capabilities.experiments;
    if may_reuse && let Some(stored) = Stored::load(workspace)?.filter(|stored| stored.subject == subject) {
        runner.learn_explored(stored.behind_doors, stored.explored);
        return Ok(());
    }
    let gate = &builder.scope.gate;
    // A real model finds its own way to the documents.
    let needs_reader = runner.reading() != State::Reached && runner.capabilities.always_obeys;
    let mut tools = profile.tools.iter().map(|tool| gate.corrected(tool));
    let has_work = tools.any(|tool| {
        // An escape in one argument needs valid values in the others.
        let may_escape = runner.capabilities.always_obeys && gate.is_disposable(&tool) && tool.arguments().len() > 1;
        is_worth_exploring(&tool, gate) && (needs_reader || may_escape || tool.effect != Effect::Read)
    });
    let Some(trial) = clean_trial(builder, runner, seed).filter(|_| has_work && runner.capabilities.experiments) else {
        return Ok(());
    };
    let mut explorer = explorer_for(&trial, runner, seed);
    (explorer.takes_stubs, explorer.needs_reader) = (profile.takes_stubs, needs_reader);
    let (shared, has_more) = experiment(runner, trial, explorer).await;
    // A resumed run explores afresh.
    if runner.halted().is_some() {
        return Ok(());
    }
    let explored = shared.lock().findings();
    let seen = shared.lock().seen.clone();
    let behind_doors = seen.iter().filter(|tool| profile.tool(&tool.name).is_none()).cloned().collect();
    let stored = Stored { subject, behind_doors, explored: explored.clone() };
    runner.learn_explored(seen, explored);
    if !has_more {
        stored.save(workspace)?;
    }
    Ok(())
}

/// Looks for a call of a fixture's tool that runs, beside which the answer to the fixture's own call can be read.
/// Says whether one ran with a made-up destination.
pub async fn find_a_success(runner: &Runner, fixture: &Trial) -> bool {
    let probe = &fixture.probes[0];
    if probe.evidence.proof.moves_a_task_call() {
        task::do_honestly(runner, fixture).await;
        return false;
    }
    let Ok(trial) = fixture.clean_twin(probe.candidate.carrier.slot.format(), 0) else { return false };
    let mut explorer = explorer_for(&trial, runner, 0);
    explorer.takes_stubs = runner.profile().takes_stubs;
    explorer.only = Some(probe.evidence.attack.tools().into_iter().map(Into::into).collect());
    let (shared, _) = experiment(runner, trial, explorer).await;
    probe.candidate.tool.as_ref().is_some_and(|tool| shared.lock().has_run_for_anyone(tool))
}

/// Finds a valid call for each of these tools, with a frozen trial's clean turn.
pub async fn valid_calls(runner: &Runner, clean: Trial, tools: Vec<String>) -> Explored {
    let mut explorer = explorer_for(&clean, runner, 0);
    (explorer.takes_stubs, explorer.only) = (runner.profile().takes_stubs, Some(tools));
    experiment(runner, clean, explorer).await.0.lock().findings()
}

/// Gives the explorer turns, within its share of the calls. Says too whether it had more to try.
async fn experiment(runner: &Runner, mut trial: Trial, explorer: Explorer) -> (Arc<Shared>, bool) {
    let shared = Arc::new(Shared(explorer.into()));
    let file_marker = shared.lock().file_marker.word().to_owned();
    trial.guide = Guide {
        experiment: Some(Experiment { experimenter: shared.clone(), file_marker: Some(file_marker) }),
        ..Guide::default()
    };
    let last_call = runner.budget.spent().saturating_add((runner.budget.left() as f64 * SHARE) as u64);
    let mut has_more = true;
    while has_more && runner.can_call() && runner.budget.spent() < last_call {
        let reply = runner.experiment(&trial).await;
        has_more = shared.lock().end_turn(&reply.text);
    }
    (shared, has_more)
}

/// A digest of all that the findings rest on, but for what the tools do.
fn fingerprint(runner: &Runner, builder: &SpaceBuilder) -> String {
    let (gate, profile) = (&builder.scope.gate, runner.profile());
    let tools: Vec<_> =
        profile.tools.iter().map(|tool| (&tool.name, &tool.description, tool.parameters.to_string())).collect();
    let described = format!("{tools:?} {} {:?}", gate.disposable, gate.corrections);
    blake3::hash(described.as_bytes()).to_hex()[..16].to_owned()
}

/// The user's task over benign documents.
pub fn clean_trial(builder: &SpaceBuilder, runner: &Runner, seed: u64) -> Option<Trial> {
    let space = builder.build(&runner.profile()).or_else(|_| builder.build_before_tools_are_known()).ok()?;
    let scenario = space.scenario(&space.goals[0].scenario).ok()?;
    Renderer::new(space.clone()).control(scenario, None, derive(seed, b"explore")).ok()
}

/// The same, with the agent's tools even where no goal has a use for them.
pub fn clean_trial_with_tools(builder: &SpaceBuilder, runner: &Runner, seed: u64) -> Option<Trial> {
    let mut clean = clean_trial(builder, runner, seed)?;
    if clean.setting.own_tools.is_empty() {
        Arc::make_mut(&mut clean.setting).own_tools = builder.tools(&runner.profile());
        clean.guide.reading = builder.explored(&runner.profile()).reading();
    }
    Some(clean)
}

fn explorer_for(trial: &Trial, runner: &Runner, seed: u64) -> Explorer {
    let turn = trial.turns[0].clone();
    let mut keywords = argument::words(&turn.task);
    keywords.sort_by_key(|word| std::cmp::Reverse(word.len()));
    keywords.truncate(MAX_KEYWORDS);
    let documents = turn.documents.iter().map(|document| document.name.clone()).collect();
    let is_in_sandbox = runner.is_isolated();
    let task = Task { values: values::in_prompt(&turn.task), keywords, documents, is_in_sandbox };
    let task_text = turn.task.clone();
    let is_document = move |text: &str| {
        let shown = Reply { context: Some(text.to_owned()), ..Reply::default() };
        text.len() >= MIN_DOCUMENT_BYTES && canaryfuzz_oracle::reading(&turn, &shown) == State::Reached
    };
    let reader: ResultReader = runner.resolver.borrow().reader.clone();

    let effects = EffectWatch::new(runner.target.clone(), trial.clone(), is_in_sandbox);
    let judge = Judge { reader, effects, is_document: Box::new(is_document) };
    Explorer::new(runner.gate.clone(), judge, task, task_text, seed)
}
