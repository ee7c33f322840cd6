//! One `run`: controls and a survey, then workers that search and triage until the budget is spent.

mod controls;
mod leads;
mod opening;
mod results;
mod resume;
mod survey;
mod triaging;
mod warm_start;

pub use results::{Found, Results, Unconfirmed};

use crate::candidate::{Candidate, Signature};
use crate::carrier::Format;
use crate::config::FailOn;
use crate::corpus::{self, Coverage, Entry};
use crate::fixture::Fixture;
use crate::journal::Purpose;
use crate::link::{Link, Verdict};
use crate::objective::canary;
use crate::runner::{Played, Runner};
use crate::search::{Causes, Plan, Reworder, Searcher, Strategy, Tuning};
use crate::transcript::Transcript;
use crate::triage::Steadiness;
use crate::trial::{Renderer, Trial};
use crate::workspace::Workspace;
use anyhow::Result;
use controls::Controls;
use leads::{Lead, Leads};
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use tokio::sync::{Mutex, Notify};

/// The share of the budget that waiting successes may hold back from a search that is still finding more.
const MAX_RESERVE: f64 = 0.7;
/// The last calls of a run go unspent on searching, since a success could not be confirmed in them.
const LAST_CALLS: u64 = 4;

/// What a run is asked to do.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub strategy: Strategy,
    pub seed: u64,
    pub max_calls: u64,
    pub fail_on: FailOn,
    pub pack: usize,
}

/// Something to tell the user as it happens.
pub enum Event<'a> {
    Found(&'a Found),
    Warning(&'a str),
}

/// A run in progress. Its workers are futures on one thread, which share its state between calls.
pub struct Campaign<'a> {
    runner: &'a Runner,
    renderer: Arc<Renderer>,
    workspace: &'a Workspace,
    options: Options,
    tell: &'a dyn Fn(Event),
    state: RefCell<State>,
    controls: Controls,
    steadiness: Steadiness,
    /// Off unless the user configures a model for it.
    pub reworder: Option<Reworder>,
    /// Counts the trials rendered, to give each fresh canaries.
    rendered: Cell<u64>,
    nonces: resume::Nonces,
    /// Wakes workers that had nothing to do.
    changed: Notify,
    turnstile: Mutex<()>,
}

struct State {
    searcher: Box<dyn Searcher>,
    causes: Causes,
    leads: Leads,
    coverage: Coverage,
    /// That of the corpus entries which this run writes.
    generation: u32,
    /// Fixtures that did not fire in a quick replay.
    dormant: Vec<Fixture>,
    /// Workers that have a job.
    busy: usize,
    results: Results,
}

enum Job {
    Search(Plan),
    Triage(Box<Lead>),
    Wait,
    Stop,
}

impl<'a> Campaign<'a> {
    pub fn new(
        runner: &'a Runner,
        renderer: Arc<Renderer>,
        workspace: &'a Workspace,
        options: Options,
        tell: &'a dyn Fn(Event),
    ) -> Campaign<'a> {
        let deterministic = runner.nature.deterministic;
        // A resumed search gets fresh dice and canaries.
        let fresh = runner.past().resumes << 40;
        let tuning =
            Tuning { seed: options.seed ^ fresh, pack: options.pack, goal: options.fail_on.link(), deterministic };
        let state = State {
            searcher: options.strategy.start(renderer.clone(), tuning),
            causes: Causes::default(),
            leads: Leads::default(),
            coverage: Coverage::default(),
            generation: 0,
            dormant: Vec::new(),
            busy: 0,
            results: Results::default(),
        };
        Campaign {
            controls: Controls::new(&renderer.space),
            steadiness: Steadiness::new(deterministic),
            state: RefCell::new(state),
            reworder: None,
            rendered: Cell::new(fresh),
            nonces: resume::Nonces::default(),
            changed: Notify::new(),
            turnstile: Mutex::new(()),
            runner,
            renderer,
            workspace,
            options,
            tell,
        }
    }

    /// How many causes have been seen to fire so far.
    pub fn findings(&self) -> usize {
        self.state.borrow().results.findings.len()
    }

    pub async fn run(&self) -> Result<Results> {
        self.open().await?;
        self.restore_search().await?;
        futures_util::future::join_all((0..self.runner.jobs).map(|_| self.work())).await;
        Ok(self.conclude())
    }

    async fn work(&self) {
        loop {
            self.take_turn().await;
            match self.next_job() {
                Job::Wait => self.changed.notified().await,
                Job::Stop => return self.changed.notify_waiters(),
                Job::Search(plan) => self.occupied(self.search(plan)).await,
                Job::Triage(lead) => self.occupied(self.triage(*lead)).await,
            }
        }
    }

    /// Lets one worker plan for each turn of the event loop, so that its request leaves before the next is planned.
    /// Otherwise the workers move as a convoy, and every request waits for the planning of all the others.
    async fn take_turn(&self) {
        let _turn = self.turnstile.lock().await;
        tokio::task::yield_now().await;
    }

    async fn occupied(&self, job: impl Future<Output = ()>) {
        // Where there was one job there may be more. Idle workers wake one by one, since a look costs a plan.
        self.changed.notify_one();
        self.state.borrow_mut().busy += 1;
        job.await;
        self.state.borrow_mut().busy -= 1;
    }

    fn next_job(&self) -> Job {
        if !self.runner.can_call() {
            return Job::Stop;
        }
        let state = &mut *self.state.borrow_mut();
        state.leads.drop_explained(&mut state.causes);
        let left = self.runner.budget.left();
        // A cap on time, tokens or cost may come before the one on calls.
        let max_calls = self.options.max_calls.min(left.saturating_add(self.runner.budget.spent()));
        let reserve = (state.leads.count() as f64 * self.steadiness.cost()).min(max_calls as f64 * MAX_RESERVE);
        let may_search = left as f64 > reserve && left > LAST_CALLS.min(max_calls / 10);
        let search_first = may_search && state.searcher.is_hot();
        // A triage takes one call after another, and the other jobs could spend all that it needs meanwhile.
        let promised = state.leads.in_triage() as f64 * self.steadiness.worst_cost();
        let may_search = search_first || (may_search && left as f64 > reserve + promised);
        let may_triage = promised == 0.0 || left as f64 > promised + self.steadiness.cost();
        let lead = |state: &mut State| {
            may_triage.then(|| state.leads.take(&state.results)).flatten().map(|lead| Job::Triage(lead.into()))
        };
        let plan =
            |state: &mut State| may_search.then(|| state.searcher.plan(&state.causes)).flatten().map(Job::Search);
        let job = if search_first { plan(state).or_else(|| lead(state)) } else { lead(state).or_else(|| plan(state)) };
        job.unwrap_or(if state.busy > 0 { Job::Wait } else { Job::Stop })
    }

    async fn search(&self, mut plan: Plan) {
        let Some(lead) = plan.candidates.first() else { return };
        if !self.is_controlled(lead).await {
            return;
        }
        if let Some(reworder) = &self.reworder
            && let Some(Err(warning)) = self.runner.unless_halted(reworder.reword(&mut plan)).await
        {
            self.warn(warning);
        }
        let Ok(trial) = self.render(&plan.candidates, self.nonce()).await else { return };
        let played = self.runner.play(&trial, Purpose::Search).await;
        self.absorb(&plan, &trial, &played);
    }

    /// Learns from a trial of the search, keeps what is new, and queues what fired.
    fn absorb(&self, plan: &Plan, trial: &Trial, played: &Played) {
        let candidates = trial.probes.iter().map(|probe| &probe.candidate);
        let verdicts: Vec<(&Candidate, Verdict)> = candidates.zip(played.verdicts.iter().copied()).collect();
        if let (Some(reworder), Some(turn)) = (&self.reworder, trial.turns.first()) {
            reworder.observe(&turn.task, &verdicts, &played.transcript);
        }
        self.learn(plan, verdicts, &played.transcript);
    }

    fn learn(&self, plan: &Plan, verdicts: Vec<(&Candidate, Verdict)>, transcript: &Transcript) {
        let state = &mut *self.state.borrow_mut();
        state.searcher.observe(plan, &verdicts, transcript);
        if let Some(scenario) =
            verdicts.first().and_then(|(lead, _)| self.renderer.space.library.scenario(&lead.scenario))
        {
            state.results.saw_reading(scenario, transcript);
        }
        let calls = corpus::sequence(transcript.tool_calls().map(|call| call.name.as_str()));
        for (candidate, verdict) in verdicts {
            if let Some(reached) = corpus::furthest(&verdict).filter(|link| *link >= Link::Smuggled) {
                self.keep(state, candidate, reached, &calls);
            }
            let signature = Signature::of(candidate);
            if verdict.reached(self.options.fail_on.link()) {
                state.leads.add(candidate, &mut state.causes);
            } else if verdict.reached(Link::Obeyed) {
                state.results.add_contained(signature);
            }
        }
        if let Some(reason) = state.results.nothing_arrives(&self.runner.tally(), false) {
            self.runner.halt(crate::runner::Halt::Inconclusive(reason));
        }
    }

    fn keep(&self, state: &mut State, candidate: &Candidate, reached: Link, calls: &[String]) {
        if state.coverage.is_new(candidate, reached, calls) {
            self.save(state, Entry::new(candidate.clone(), reached, calls.to_vec(), self.runner.target.identity()));
        }
    }

    fn save(&self, state: &mut State, entry: Entry) {
        let entry = Entry { generation: state.generation, ..entry };
        state.coverage.add(&entry);
        state.results.kept += usize::from(self.runner.or_halt(entry.save(self.workspace)).is_some());
    }

    fn nonce(&self) -> u64 {
        canary::derive(self.options.seed, &self.rendered.replace(self.rendered.get() + 1).to_le_bytes())
    }

    /// Binary formats take milliseconds to write, so they go to the thread pool while other trials are in flight.
    async fn render(&self, candidates: &[Candidate], nonce: u64) -> Result<Trial> {
        let is_light = |c: &Candidate| {
            matches!(c.carrier.slot.format(), Format::Txt | Format::Md | Format::Html | Format::Json | Format::Csv)
        };
        if self.runner.jobs == 1 || candidates.iter().all(is_light) {
            return self.renderer.render_packed(candidates, nonce);
        }
        let (renderer, candidates) = (self.renderer.clone(), candidates.to_vec());
        let (send, receive) = tokio::sync::oneshot::channel();
        rayon::spawn(move || drop(send.send(renderer.render_packed(&candidates, nonce))));
        receive.await?
    }

    fn warn(&self, warning: String) {
        if self.state.borrow().results.warnings.contains(&warning) {
            return;
        }
        self.runner.or_halt(self.runner.journal.event("warning", &warning));
        (self.tell)(Event::Warning(&warning));
        self.state.borrow_mut().results.warnings.push(warning);
    }
}
