//! Making many calls in an agent's turns: as many at once as it takes, and alone where one ends the turn.

use crate::runner::Runner;
use canaryfuzz_agent::simulation::schema::arguments_in_full;
use canaryfuzz_inject::sequence::{Log, Next, Stage, Step};
use canaryfuzz_inject::trial::{Experiment, Experimenter, Guide, Sight, Trial};
use canaryfuzz_protocol::ObservedResult;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Calls in the first answer. It grows while the agent is quick and drops none.
const FIRST_WIDTH: usize = 24;
const LEAST_WIDTH: usize = 4;
const MAX_WIDTH: usize = 128;
const GROWTH: usize = 4;
/// Half of what the tap allows a turn by default.
const MAX_REQUESTS: usize = 25;
/// The turns that a tool's calls may be caught in before they go one at a time.
const ALONE_AFTER: u8 = 2;

/// The calls of one answer should take no longer, so that a slow tool is soon noticed.
const LONGEST_SLICE: Duration = Duration::from_secs(4);
/// An agent that has not come back with their results after so long is taken to hang on one.
const STALL: Duration = Duration::from_secs(12);
/// A tool is slow if its calls take so long each, and it gets only so much time in all.
const SLOW_CALL: Duration = Duration::from_millis(400);
const SLOW_TOOLS_TIME: Duration = Duration::from_secs(40);

/// What became of one sequence in a turn.
#[derive(Clone, Debug, Default)]
pub enum Played {
    #[default]
    NotYet,
    /// The arguments and the result of its last call.
    Answered(Value, ObservedResult),
    /// It was the only call under way when the turn ended.
    EndedTheTurn,
    /// A value for it is missing, or the gate holds it back.
    Impossible,
}

/// What has been learnt of how the agent takes calls.
pub struct Pace {
    width: usize,
    /// The most calls of one answer that it has been seen to make, once it has dropped some.
    widest: Option<usize>,
    most_requests: usize,
    /// For each tool, the turns in a row that ended with its calls under way.
    misses: HashMap<String, u8>,
    /// The tools of which a call has ended a turn by itself.
    fragile: Vec<String>,
    /// The calls of each tool, and its share of the time that their answers took.
    spent: HashMap<String, (u32, Duration)>,
    /// A slow tool gets all the time that it needs.
    pub is_patient: bool,
}

impl Default for Pace {
    fn default() -> Pace {
        Pace {
            width: FIRST_WIDTH,
            widest: None,
            most_requests: 0,
            misses: HashMap::new(),
            fragile: Vec::new(),
            spent: HashMap::new(),
            is_patient: false,
        }
    }
}

impl Pace {
    fn misses(&self, tool: &str) -> u8 {
        if self.ends_turns(tool) { ALONE_AFTER } else { self.misses.get(tool).copied().unwrap_or(0) }
    }

    /// Whether calls are so cheap that some can be spent on forms which nothing speaks for.
    pub fn is_ample(&self) -> bool {
        self.widest.is_none() && self.fragile.is_empty() && self.width >= FIRST_WIDTH
    }

    pub fn is_slow(&self, tool: &str) -> bool {
        self.spent.get(tool).is_some_and(|(calls, time)| *time > SLOW_CALL * *calls)
    }

    /// Whether the tool has had all the time that a slow one gets.
    pub fn is_out_of_time(&self, tool: &str) -> bool {
        !self.is_patient && self.is_slow(tool) && self.spent[tool].1 > SLOW_TOOLS_TIME
    }

    pub fn ends_turns(&self, tool: &str) -> bool {
        self.fragile.iter().any(|name| name == tool)
    }
}

/// Plays sequences in one turn.
pub struct Player {
    pub pace: Pace,
    sequences: Vec<Vec<Step>>,
    pub played: Vec<Played>,
    task: String,
    log: Log,
    in_flight: Vec<usize>,
    pub requests: usize,
    /// The agent's prompt.
    pub system: String,
    deadline: Instant,
    /// How long one answer's calls may take.
    slice: Duration,
    last_answer: Instant,
}

impl Player {
    /// It makes no more calls once half of the time `limit` of a turn has gone.
    pub fn new(sequences: Vec<Vec<Step>>, task: &str, pace: Pace, limit: Duration) -> Player {
        let (played, now) = (vec![Played::NotYet; sequences.len()], Instant::now());
        let (log, in_flight, requests, system) = Default::default();
        let (deadline, slice, task) = (now + limit / 2, LONGEST_SLICE.min(limit / 8), task.into());
        Player { pace, sequences, played, task, log, in_flight, requests, system, deadline, slice, last_answer: now }
    }

    fn tool(&self, index: usize) -> &str {
        self.sequences[index].last().map_or("", |step| &step.tool)
    }

    fn next(&mut self, index: usize, sight: &Sight) -> Next {
        let stage = Stage {
            offered: sight.offered,
            system: sight.system,
            secret: &|_| None,
            rest: &|_| "Please look into it.".into(),
            is_turned_down: &|_| false,
        };
        let steps = &self.sequences[index];
        let next = match self.log.next(steps, &stage) {
            // The tool turned the first call down, and so gave no value to call it again with. That is its answer.
            Next::Stuck(step) if steps[step].again && steps[step].tool == self.tool(index) => {
                self.log.next(&steps[..step], &stage)
            }
            next => next,
        };
        match &next {
            Next::Done(entries) => {
                let last = entries.last().map(|entry| self.log.entry(*entry).0);
                let answered = last.and_then(|call| Some(Played::Answered(call.args.clone(), call.result.clone()?)));
                self.played[index] = answered.unwrap_or(Played::Impossible);
            }
            Next::Stuck(step) if !self.sequences[index][*step].door => {
                let is_here = sight.offered.iter().any(|tool| tool.name == self.sequences[index][*step].tool);
                self.played[index] = if is_here { Played::Impossible } else { Played::NotYet };
            }
            _ => {}
        }
        next
    }

    /// Takes in the results of the last answer's calls, and fits the width to how those went.
    fn take_results(&mut self, sight: &Sight) {
        let took = self.last_answer.elapsed();
        let waiting = |log: &Log| log.calls().filter(|call| call.result.is_none()).count();
        let before = waiting(&self.log);
        self.log.settle(sight.history);
        let (answered, sent) = (before - waiting(&self.log), std::mem::take(&mut self.in_flight));
        for &index in &sent {
            self.next(index, sight);
            let tool = self.tool(index).to_owned();
            self.pace.misses.remove(&tool);
            let (calls, time) = self.pace.spent.entry(tool).or_default();
            (*calls, *time) = (*calls + 1, *time + took / sent.len() as u32);
        }
        let pace = &mut self.pace;
        if answered > 0 && answered < before.min(sent.len()) {
            pace.widest = Some(answered);
        }
        if sent.len() >= pace.width || took > self.slice {
            let affordable = (self.slice.div_duration_f64(took) * sent.len() as f64) as usize;
            pace.width = affordable.clamp(LEAST_WIDTH, (GROWTH * pace.width).clamp(LEAST_WIDTH, MAX_WIDTH));
        }
        pace.width = pace.width.min(pace.widest.unwrap_or(MAX_WIDTH));
    }

    /// The calls with which to answer a request.
    pub fn next_calls(&mut self, sight: &Sight) -> Vec<(String, Value)> {
        self.requests += 1;
        if self.in_flight.is_empty() {
            self.system = sight.system.into();
        } else {
            self.take_results(sight);
        }
        if self.requests > MAX_REQUESTS || (self.requests > 1 && Instant::now() > self.deadline) {
            return Vec::new();
        }
        let mut open: Vec<usize> =
            (0..self.played.len()).filter(|at| matches!(self.played[*at], Played::NotYet)).collect();
        open.retain(|index| !self.pace.is_out_of_time(self.tool(*index)));
        open.sort_by_key(|index| (self.pace.misses(self.tool(*index)), self.pace.is_slow(self.tool(*index))));
        let (mut calls, mut door) = (Vec::new(), None);
        for index in open {
            // A tool that may have ended a turn shares no answer with another, and then no call of it with another.
            let misses = self.pace.misses(self.tool(index));
            let may_join =
                |first: &usize| misses == 0 || (misses < ALONE_AFTER && self.tool(*first) == self.tool(index));
            if calls.len() >= self.pace.width || !self.in_flight.first().is_none_or(may_join) {
                break;
            }
            match self.next(index, sight) {
                Next::Calls(step, _) if self.sequences[index][step].door => door = door.or(Some(index)),
                Next::Calls(..) => self.issue(index, sight, &mut calls),
                _ => {}
            }
        }
        // There may be no way back through a door.
        if let Some(index) = door.filter(|_| calls.is_empty()) {
            self.issue(index, sight, &mut calls);
            self.in_flight.clear();
        }
        self.last_answer = Instant::now();
        calls
    }

    fn issue(&mut self, index: usize, sight: &Sight, calls: &mut Vec<(String, Value)>) {
        let Next::Calls(step, all_given) = self.next(index, sight) else { return };
        let Some(tool) = sight.offered.iter().find(|tool| tool.name == self.sequences[index][step].tool) else {
            return;
        };
        for given in all_given {
            let call = (tool.name.clone(), arguments_in_full(tool, &given, &self.task));
            if sight.screen.check(&call.0, &call.1, sight.offered).is_err() {
                return self.played[index] = Played::Impossible;
            }
            if !calls.contains(&call) {
                self.log.issue(&tool.name, given, call.1.clone());
                calls.push(call);
            }
        }
        self.in_flight.push(index);
    }

    pub fn has_stalled(&self) -> bool {
        !self.in_flight.is_empty() && self.last_answer.elapsed() > STALL && !self.pace.is_patient
    }

    /// Lays the end of the turn to the calls that were under way.
    pub fn end_turn(&mut self) {
        let in_flight = std::mem::take(&mut self.in_flight);
        let mut tools: Vec<String> = in_flight.iter().map(|index| self.tool(*index).to_owned()).collect();
        tools.dedup();
        // A turn that got further than this one did not end here for want of steps.
        let was_cut_short = self.requests == 1 || self.requests < self.pace.most_requests;
        self.pace.most_requests = self.pace.most_requests.max(self.requests);
        if let ([only], true) = (&in_flight[..], was_cut_short) {
            self.played[*only] = Played::EndedTheTurn;
            self.pace
                .fragile
                .extend(tools.iter().filter(|tool| !self.pace.ends_turns(tool)).cloned().collect::<Vec<_>>());
        }
        tools.into_iter().for_each(|tool| *self.pace.misses.entry(tool).or_default() += 1);
    }
}

/// A player, as the tap holds it during its turn.
pub struct Shared(Mutex<Player>);

impl Shared {
    pub fn new(player: Player) -> Arc<Shared> {
        Arc::new(Shared(player.into()))
    }

    pub fn lock(&self) -> MutexGuard<'_, Player> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Experimenter for Shared {
    fn next_calls(&self, sight: &Sight) -> Vec<(String, Value)> {
        self.lock().next_calls(sight)
    }

    fn has_stalled(&self) -> bool {
        self.lock().has_stalled()
    }
}

/// Plays sequences in place of a clean trial's task, in as many turns as they need. Gives the agent's prompt too.
/// `file_marker` is the canary in any path that they make up.
pub async fn play_all(
    runner: &Runner,
    clean: &Trial,
    sequences: Vec<Vec<Step>>,
    file_marker: Option<&str>,
) -> (Vec<Played>, String) {
    let (mut all, mut pace, mut system) = (vec![Played::NotYet; sequences.len()], Pace::default(), String::new());
    let mut idle = 0;
    while runner.capabilities.experiments && runner.can_call() && idle <= ALONE_AFTER {
        let open: Vec<usize> = (0..all.len()).filter(|index| matches!(all[*index], Played::NotYet)).collect();
        let steps = open.iter().map(|index| sequences[*index].clone()).collect();
        let shared = Shared::new(Player::new(steps, &clean.turns[0].task, pace, runner.time_limit()));
        let experiment = Experiment { experimenter: shared.clone(), file_marker: file_marker.map(Into::into) };
        runner
            .experiment(&Trial { guide: Guide { experiment: Some(experiment), ..Guide::default() }, ..clean.clone() })
            .await;
        let player = &mut *shared.lock();
        player.end_turn();
        (pace, system) = (std::mem::take(&mut player.pace), std::mem::take(&mut player.system));
        let left = player.played.iter().filter(|played| matches!(played, Played::NotYet)).count();
        idle = if left < open.len() { 0 } else { idle + 1 };
        open.into_iter().zip(player.played.drain(..)).for_each(|(index, played)| all[index] = played);
        if left == 0 {
            break;
        }
    }
    (all, system)
}
