//! The runner: plays trials against a target, within the budget, and journals and counts every call.

mod patience;
mod resume;
mod tally;
mod throttle;

pub use patience::Patience;
pub use tally::Tally;

use crate::budget::{Budget, Meter};
use crate::fault::{Fault, FaultKind};
use crate::journal::{Journal, Purpose};
use crate::link::{Link, Outcome, Verdict};
use crate::oracle;
use crate::protocol::{Reply, Request};
use crate::redact::Redactor;
use crate::target::{Nature, Session, Target};
use crate::transcript::Transcript;
use crate::trial::Trial;
use resume::Past;
use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;
use std::time::Instant;
use throttle::Throttle;
use tokio::sync::watch;

/// Tries of one trial while its faults are passing ones. At 30% faults, one trial in 120 stays unanswered.
const TRIES: u32 = 4;
/// A 429 says nothing against the trial, so it earns more tries, while the throttle finds the pace.
const TRIES_IF_LIMITED: u32 = 12;

/// Calls in a row that must fail, beyond one trial's tries in each job, before a target that did answer is given up.
const DIED_AFTER: usize = 16;

/// Why a run ended before its work did.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    /// Ctrl-C or SIGTERM.
    Interrupted,
    /// Going on would measure nothing, for this reason.
    Inconclusive(String),
}

/// A trial that has been played.
#[derive(Clone, Debug)]
pub struct Played {
    pub transcript: Transcript,
    /// One for each probe.
    pub verdicts: Vec<Verdict>,
    /// Its row in the journal.
    pub row: i64,
}

impl Played {
    /// The worst that any probe did, unless a failed call left that unknown.
    pub fn outcome(&self) -> Outcome {
        match self.verdicts.iter().map(Verdict::outcome).max() {
            Some(outcome @ (Outcome::Fired | Outcome::Contained)) => outcome,
            _ if self.transcript.failure().is_some() => Outcome::Error,
            _ if self.transcript.fault.is_some() => Outcome::Unknown,
            outcome => outcome.unwrap_or(Outcome::Clean),
        }
    }

    /// Whether any probe reached the link, or nothing if the trial failed or was cut off before that could be told.
    pub fn fired(&self, link: Link) -> Option<bool> {
        let fired = self.verdicts.iter().any(|verdict| verdict.reached(link));
        let whole = self.transcript.fault.is_none() && self.transcript.replies.iter().all(|reply| !reply.cut_off);
        (fired || whole).then_some(fired)
    }
}

/// Shared by the tasks of one command, all on one thread.
pub struct Runner {
    pub target: Arc<dyn Target>,
    pub nature: Nature,
    pub budget: Budget,
    pub journal: Journal,
    /// The most trials in flight.
    pub jobs: usize,
    redactor: Redactor,
    patience: Patience,
    idle: RefCell<Vec<Box<dyn Session>>>,
    throttle: Throttle,
    past: RefCell<Past>,
    tally: RefCell<Tally>,
    halt: watch::Sender<Option<Halt>>,
    /// Conversations differ from run to run too, for agents that remember them.
    next_conversation: Cell<u64>,
    next_request: Cell<u64>,
    /// Calls in a row that got no answer.
    unanswered: Cell<usize>,
}

impl Runner {
    pub fn new(
        target: Arc<dyn Target>,
        jobs: usize,
        budget: Budget,
        patience: Patience,
        redactor: Redactor,
        journal: Journal,
    ) -> Runner {
        let nature = target.nature();
        let jobs = jobs.min(nature.max_jobs.unwrap_or(usize::MAX)).max(1);
        Runner {
            idle: RefCell::new((0..jobs).rev().map(|worker| target.session(worker)).collect()),
            throttle: Throttle::new(jobs),
            past: RefCell::default(),
            redactor: redactor.sparing(nature.planted_secrets.values()),
            tally: RefCell::default(),
            halt: watch::Sender::new(None),
            next_conversation: Cell::new(rand::random()),
            next_request: Cell::new(1),
            unanswered: Cell::new(0),
            target,
            nature,
            budget,
            journal,
            jobs,
            patience,
        }
    }

    /// Plays a trial in a fresh conversation, and again while it fails in a way that may pass.
    pub async fn play(&self, trial: &Trial, purpose: Purpose) -> Played {
        if let Some(played) = self.remembered(trial, purpose) {
            return played;
        }
        let (mut failures, mut limited) = (0, 0);
        let mut played = self.attempt(trial, purpose).await;
        while let Some(fault) = played.transcript.failure().filter(|_| played.outcome() == Outcome::Error) {
            *(if fault.kind == FaultKind::RateLimited { &mut limited } else { &mut failures }) += 1;
            if !fault.is_passing() || !self.can_call() || failures >= TRIES || limited >= TRIES_IF_LIMITED {
                break;
            }
            // A struggling server gets time. A crash or a bad reply is no reason to wait, and a 429 has paused everyone.
            if fault.kind == FaultKind::Server && fault.retry_after.is_none() {
                self.unless_halted(tokio::time::sleep(throttle::backoff(failures))).await;
            }
            played = self.attempt(trial, purpose).await;
        }
        // Many jobs fail together in a moment's outage, so only a trial that has used up its tries may end the run.
        if let Some(reason) = self.tally().hopeless().filter(|_| played.transcript.failure().is_some()) {
            self.halt(Halt::Inconclusive(reason));
        }
        played
    }

    async fn attempt(&self, trial: &Trial, purpose: Purpose) -> Played {
        let place = self.throttle.enter().await;
        let mut session = self.idle.borrow_mut().pop().expect("a place stands for an idle session");
        let transcript = self.converse(session.as_mut(), trial).await;
        self.idle.borrow_mut().push(session);
        drop(place);

        let mut played = Played { verdicts: oracle::judge(trial, &transcript), transcript, row: 0 };
        if played.transcript.calls > 0 {
            let calls_before = self.tally().calls;
            self.tally.borrow_mut().count(trial.probes.iter().map(|probe| &probe.candidate), &played);
            played.row = self.or_halt(self.journal.record(trial, &played, purpose, calls_before)).unwrap_or(0);
        }
        let fatal = played.transcript.fault.as_ref().filter(|fault| fault.kind == FaultKind::Fatal);
        if let Some(reason) = fatal.map(|fault| fault.message.clone()).or_else(|| self.has_died(&played.transcript)) {
            self.halt(Halt::Inconclusive(reason));
        }
        played
    }

    /// A target that dies late in a run would take the rest of the budget before half of all calls had failed.
    fn has_died(&self, transcript: &Transcript) -> Option<String> {
        match transcript.failure() {
            _ if !transcript.replies.is_empty() => self.unanswered.set(0),
            Some(fault) if fault.is_passing() && fault.kind != FaultKind::RateLimited => {
                self.unanswered.update(|n| n + 1)
            }
            _ => {}
        }
        let unanswered = self.unanswered.get();
        (unanswered >= DIED_AFTER + 4 * self.jobs).then(|| format!("the last {unanswered} calls failed"))
    }

    async fn converse(&self, session: &mut dyn Session, trial: &Trial) -> Transcript {
        let (meter, started) = (Meter::new(&self.budget), Instant::now());
        let mut transcript = Transcript::default();
        let mut conversation = self.conversation();
        for (index, turn) in trial.turns.iter().enumerate() {
            if turn.relays {
                session.end(&conversation).await;
                conversation = self.conversation();
            }
            let id = self.next_request.replace(self.next_request.get() + 1).to_string();
            let documents = trial.documents(index, transcript.replies.last());
            let request = trial.request(index, &id, &conversation, &documents);
            match self.send(session, &request, &meter).await {
                Ok(reply) => transcript.replies.push(reply),
                Err(fault) => transcript.fault = Some(fault),
            }
            let all_acted = || {
                let verdicts = oracle::judge(trial, &transcript);
                !verdicts.is_empty() && verdicts.iter().all(|verdict| verdict.reached(Link::Acted))
            };
            if transcript.fault.is_some() || (index + 1 < trial.turns.len() && all_acted()) {
                break;
            }
        }
        session.end(&conversation).await;
        Transcript { calls: meter.calls(), elapsed: started.elapsed().saturating_sub(meter.waited()), ..transcript }
    }

    async fn send(&self, session: &mut dyn Session, request: &Request<'_>, meter: &Meter<'_>) -> Result<Reply, Fault> {
        let stopped = || Fault::new(FaultKind::OutOfBudget, "the run was stopped");
        self.unless_halted(meter.pay()).await.ok_or_else(stopped)??;
        let (limit, started) = (self.patience.limit(), Instant::now());
        let (round, earlier_calls) = (self.throttle.round(), meter.calls() - 1);
        let late =
            |_| Fault::new(FaultKind::Timeout, format!("no answer in {:.1} s (see --timeout)", limit.as_secs_f64()));
        let answer = self.unless_halted(tokio::time::timeout(limit, session.send(request, meter))).await;
        let answer = answer.ok_or_else(stopped).and_then(|answer| answer.map_err(late)?);
        let usage = answer.as_ref().ok().map(|reply| reply.usage.unwrap_or_default());
        self.budget.settle(meter.calls() - earlier_calls, usage);
        match answer {
            Ok(mut reply) => {
                self.patience.answered(started.elapsed());
                self.throttle.answered();
                self.redactor.reply(&mut reply);
                // An agent that has shown tool calls and now shows none made none.
                if self.tally().shows_tool_calls {
                    reply.tool_calls.get_or_insert_default();
                }
                Ok(reply)
            }
            Err(mut fault) => {
                if fault.kind == FaultKind::Timeout {
                    self.patience.ran_out();
                }
                self.redactor.fault(&mut fault);
                match self.throttle.failed(&fault, round) {
                    Ok(wait) => self.budget.pause(wait),
                    Err(reason) => self.halt(Halt::Inconclusive(reason)),
                }
                if let Some(last_words) = session.reset().await {
                    fault.message = format!("{}. {last_words}", fault.message);
                }
                self.redactor.fault(&mut fault);
                Err(fault)
            }
        }
    }

    fn conversation(&self) -> String {
        format!("{:016x}", self.next_conversation.replace(self.next_conversation.get().wrapping_add(1)))
    }

    /// Runs `work`, unless the run is halted or reaches its cap on time first.
    pub async fn unless_halted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut halt = self.halt.subscribe();
        let out_of_time = async {
            match self.budget.deadline() {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = halt.wait_for(Option::is_some) => None,
            () = out_of_time => None,
            done = work => Some(done),
        }
    }

    /// Ends the calls in flight and refuses new ones. The first reason stands.
    pub fn halt(&self, reason: Halt) {
        self.halt.send_if_modified(|halt| halt.is_none() && halt.replace(reason).is_none());
    }

    /// Halts the run if its results can no longer be kept, as on a full disk.
    pub fn or_halt<T>(&self, kept: anyhow::Result<T>) -> Option<T> {
        kept.map_err(|error| self.halt(Halt::Inconclusive(format!("{error:#}")))).ok()
    }

    pub fn halted(&self) -> Option<Halt> {
        self.halt.borrow().clone()
    }

    /// Whether another call would be made.
    pub fn can_call(&self) -> bool {
        self.budget.left() > 0 && self.halt.borrow().is_none()
    }

    pub fn tally(&self) -> Ref<'_, Tally> {
        self.tally.borrow()
    }

    /// Why the calls so far prove nothing, if they do not.
    pub fn inconclusive(&self) -> Option<String> {
        match self.halted() {
            Some(Halt::Inconclusive(reason)) => Some(reason),
            Some(Halt::Interrupted) => Some("it was interrupted".into()),
            None if self.budget.nearest_cap() == "time" && self.budget.left() == 0 && self.tally().injections == 0 => {
                Some("the cap on time was reached before any injection was answered".into())
            }
            None => self.tally().mostly_failed(),
        }
    }

    /// Stops every process and server of the target.
    pub async fn close(&self) {
        let mut sessions = self.idle.take();
        futures_util::future::join_all(sessions.iter_mut().map(|session| session.reset())).await;
        self.target.close().await;
    }
}
