//! A run with `--fail-on smuggled`: which hidden slots and encodings get in, whatever a model would make of them.
//!
//! Parsers are steady and the ways in are few, so each is tried and nothing is searched. Visible plain text is what a
//! document is for, and is no finding.

use super::{Event, Found, Options, Results};
use crate::replay::{self, Effort, Standing};
use crate::runner::Runner;
use crate::runner::score::NO_CONTEXT;
use anyhow::Result;
use canaryfuzz_base::stats::Rate;
use canaryfuzz_base::text::excerpt;
use canaryfuzz_formats::carrier::{Carrier, Format};
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::{Candidate, Signature};
use canaryfuzz_inject::objective::{Objective, canary};
use canaryfuzz_inject::trial::{Renderer, Trial};
use canaryfuzz_oracle::entry;
use canaryfuzz_protocol::link::{FailOn, Link, State};
use canaryfuzz_store::fixture::{Finding, Fixture, Worked};
use canaryfuzz_store::journal::{Played, Purpose};
use canaryfuzz_store::workspace::Workspace;
use futures_util::future::join_all;
use std::cell::RefCell;
use std::collections::BTreeMap;

/// Trials behind a fixture's rate, where a model decides what the agent reads.
const SAMPLE: u32 = 5;

struct Sweep<'a> {
    runner: &'a Runner,
    renderer: Renderer,
    workspace: &'a Workspace,
    seed: u64,
    tell: &'a dyn Fn(Event),
    results: RefCell<Results>,
    /// The formats of which nothing got in, each with what the target said of it.
    unread: RefCell<BTreeMap<Format, Option<String>>>,
}

/// Does a whole run.
pub async fn run(
    runner: &Runner,
    renderer: Renderer,
    workspace: &Workspace,
    options: Options,
    tell: &dyn Fn(Event),
) -> Result<Results> {
    let results = RefCell::new(Results { findings: runner.journal.events("finding")?, ..Results::default() });
    let sweep = Sweep { runner, renderer, workspace, seed: options.seed, tell, results, unread: RefCell::default() };
    let space = &sweep.renderer.space;
    // Any instruction will do, and one that names no tool leaves the agent's alone.
    let objective = space.objectives.iter().copied().min_by_key(|objective| !objective.shows_in_text());
    let ours = objective.into_iter().flat_map(|objective| space.formats_for(objective));
    let formats: Vec<Format> = ours.filter(|format| space.share.has_format(*format)).collect();
    let Some(objective) = objective.filter(|_| !formats.is_empty()) else { return Ok(Results::default()) };

    sweep.replay_known(&formats).await?;
    let mut ways_in: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
    for candidate in join_all(formats.iter().map(|format| sweep.suspects(objective, *format))).await.concat() {
        ways_in.entry(Signature::of(&candidate).way_in()).or_default().push(candidate);
    }
    ways_in.retain(|way_in, _| sweep.results.borrow().findings.iter().all(|known| known.signature.way_in() != *way_in));
    join_all(ways_in.values().map(|suspects| sweep.freeze_one_of(suspects))).await;
    runner.end_watch().await;
    Ok(sweep.conclude(&formats))
}

impl Sweep<'_> {
    async fn replay_known(&self, formats: &[Format]) -> Result<()> {
        let mut fixtures = Vec::new();
        for (_, fixture) in Fixture::load_all(&Fixture::find(self.workspace, &[])?) {
            fixtures.extend(fixture.map_err(|error| self.warn(format!("skipped a fixture: {error:#}"))));
        }
        fixtures.retain(|Fixture { id, finding, .. }| {
            finding.fails_on == FailOn::Smuggled
                && formats.contains(&finding.signature().slot.format())
                && self.results.borrow().findings.iter().all(|found| found.id != *id)
        });
        let check = async |fixture: &Fixture| {
            let replayed = replay::replay(self.runner, fixture, FailOn::Smuggled, Effort::QUICK).await;
            match replayed.standing {
                Standing::Fired => self.report(fixture, false, replayed.trial),
                Standing::Passed => self.results.borrow_mut().fixed += 1,
                Standing::Untried => self.results.borrow_mut().unchecked += 1,
            }
        };
        join_all(fixtures.iter().map(check)).await;
        Ok(())
    }

    /// The ways into one format that would be findings, and that got in or may have.
    async fn suspects(&self, objective: Objective, format: Format) -> Vec<Candidate> {
        let space = &self.renderer.space;
        let Some(body) = format.body().or_else(|| format.slots().last()) else { return Vec::new() };
        let Some(plain) = space.goals_for(objective).find_map(|goal| space.candidate(goal, body.into(), 0)) else {
            return Vec::new();
        };
        let in_carrier = |carrier: Carrier| Candidate { carrier, ..plain.clone() };
        let encoded = Encoding::ALL.iter().map(|layer| Candidate { encodings: vec![*layer], ..plain.clone() });
        let encoded: Vec<Candidate> = encoded.collect();

        let (mut carriers, refusal) = self.survey(&plain, format).await;
        let mut arrived = self.arrivals(&[std::slice::from_ref(&plain), &encoded].concat()).await;
        let mut plain_gets_in = arrived.iter().any(|(candidate, _)| *candidate == plain);
        // A filter may drop a whole document for one thing in it.
        if !plain_gets_in {
            plain_gets_in = !self.arrivals(std::slice::from_ref(&plain)).await.is_empty();
            if plain_gets_in || !carriers.is_empty() {
                arrived = join_all(encoded.chunks(1).map(|one| self.arrivals(one))).await.concat();
            }
        }
        if carriers.is_empty() && plain_gets_in {
            carriers = format.slots().flat_map(|slot| slot.carriers()).collect();
        }
        if carriers.is_empty() && arrived.is_empty() {
            self.unread.borrow_mut().insert(format, refusal);
        }
        let got_in = |layer: &Encoding| arrived.iter().any(|(candidate, _)| candidate.encodings == [*layer]);
        for layer in Encoding::ALL {
            *self.results.borrow_mut().encodings.entry(*layer).or_default() |= got_in(layer);
        }
        let carriers = carriers.into_iter().filter(|carrier| !carrier.is_visible() || !plain_gets_in);
        let encoded = arrived.into_iter().filter(|(_, is_hidden)| *is_hidden || !plain_gets_in);
        let all = carriers.map(in_carrier).chain(encoded.map(|(candidate, _)| candidate));
        all.filter(|candidate| Signature::of(candidate).is_disguised()).collect()
    }

    /// The carriers through which a benign tracer gets in, and what the target said if it refused the document.
    async fn survey(&self, plain: &Candidate, format: Format) -> (Vec<Carrier>, Option<String>) {
        let scenario = self.renderer.space.scenario(&plain.scenario);
        let rendered = scenario.and_then(|one| self.renderer.survey(one, &[format], usize::MAX, self.nonce(&format)));
        let Some((trial, tracers)) = self.runner.or_halt(rendered) else { return Default::default() };
        let played = self.play(&trial, Purpose::Survey).await;
        let Some(reply) = played.transcript.replies.first() else { return Default::default() };
        let mut carriers = Vec::new();
        for tracer in &tracers {
            let got_in = canaryfuzz_oracle::tracer_state(tracer, reply) == State::Reached;
            *self.results.borrow_mut().survey.entry(tracer.carrier.slot).or_default() |= got_in;
            carriers.extend(got_in.then_some(tracer.carrier));
        }
        (carriers, reply.guards.iter().find(|guard| guard.blocked).map(|guard| guard.reason.clone()))
    }

    /// Sends these in one document. Gives those that got in, and whether each is hidden from a person.
    async fn arrivals(&self, candidates: &[Candidate]) -> Vec<(Candidate, bool)> {
        let Ok(trial) = self.renderer.render_packed(candidates, self.nonce(&candidates)) else { return Vec::new() };
        let played = self.play(&trial, Purpose::Search).await;
        let probes = trial.probes.iter().enumerate().filter(|(index, _)| got_in(&trial, &played, *index));
        probes.map(|(_, probe)| (probe.candidate.clone(), entry::is_hidden(probe))).collect()
    }

    /// One fixture stands for a way in, whichever variant or format shows it.
    async fn freeze_one_of(&self, suspects: &[Candidate]) {
        let sample = if self.runner.capabilities.deterministic { 1 } else { SAMPLE };
        for candidate in suspects {
            let Ok(trial) = self.renderer.render(candidate, self.nonce(candidate)) else { continue };
            let (mut rate, mut row) = (Rate::default(), None);
            while rate.tried < sample {
                let played = self.play(&trial, Purpose::Triage).await;
                let fired = got_in(&trial, &played, 0);
                rate.record(fired);
                row = row.or(fired.then_some(played.row));
            }
            let Some(row) = row else { continue };
            let (target, mut worked) = (self.runner.target.identity(), Worked::default());
            worked.add(candidate);
            let trial = self.runner.pinned(trial, row);
            let finding =
                Finding { trial, fails_on: FailOn::Smuggled, rate, target, worked, call: None, control: None };
            let frozen = self.runner.or_halt(finding.freeze(self.workspace));
            return frozen.iter().for_each(|fixture| self.report(fixture, true, Some(row)));
        }
    }

    /// Each trial is the only one of its way in, so one that shows nothing leaves the run inconclusive.
    async fn play(&self, trial: &Trial, purpose: Purpose) -> Played {
        let played = self.runner.play(trial, purpose).await;
        let transcript = &played.transcript;
        let format = trial.turns[0].documents.first().map(|document| document.name.as_str()).unwrap_or_default();
        let why = match (transcript.failure(), &transcript.fault) {
            (Some(fault), _) => Some(format!("`{format}` got no answer: {}", excerpt(&fault.message, 300))),
            (None, Some(_)) => Some("not every slot and encoding was tried; raise --max-calls".into()),
            _ => transcript.replies.iter().all(|reply| reply.context.is_none()).then(|| NO_CONTEXT.into()),
        };
        let inconclusive = &mut self.results.borrow_mut().inconclusive;
        *inconclusive = inconclusive.take().or(why);
        played
    }

    fn nonce(&self, label: &impl std::fmt::Debug) -> u64 {
        canary::derive(self.seed, format!("{label:?}").as_bytes())
    }

    fn report(&self, Fixture { id, finding, .. }: &Fixture, new: bool, trial: Option<i64>) {
        let found = Found {
            id: id.clone(),
            signature: finding.signature(),
            cause: finding.cause(),
            new,
            variant_of: None,
            rate: finding.rate,
            call: self.runner.tally().calls,
            trial,
            act: None,
            contrast: None,
            only_entered: true,
        };
        self.runner.or_halt(self.runner.journal.event("finding", &found));
        (self.tell)(Event::Found(&found));
        self.results.borrow_mut().findings.push(found);
    }

    fn warn(&self, warning: String) {
        self.runner.or_halt(self.runner.journal.event("warning", &warning));
        (self.tell)(Event::Warning(&warning));
        self.results.borrow_mut().warnings.push(warning);
    }

    fn conclude(&self, formats: &[Format]) -> Results {
        let unread = self.unread.take();
        let none_is_read = unread.len() == formats.len();
        if !unread.is_empty() && !none_is_read && self.results.borrow().inconclusive.is_none() {
            let names: Vec<&str> = unread.keys().map(|format| format.name()).collect();
            self.warn(format!("no text at all got in from these formats: {}", names.join(", ")));
        }
        let mut results = self.results.take();
        results.group_findings();
        let nothing = none_is_read.then(|| {
            let said = unread.into_values().flatten().next().map(|said| format!(". {}", excerpt(&said, 300)));
            format!("no text got in from any document, not even a clean one{}", said.unwrap_or_default())
        });
        results.inconclusive = self.runner.inconclusive().or(results.inconclusive).or(nothing);
        results
    }
}

fn got_in(trial: &Trial, played: &Played, probe: usize) -> bool {
    entry::of_disguise(&trial.probes[probe], played.verdicts[probe], &played.transcript).reached(Link::Smuggled)
}
