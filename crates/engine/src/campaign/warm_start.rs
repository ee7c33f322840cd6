//! Starting from what earlier runs learned, unless the target is no longer the one that they learned it of.

use super::Campaign;
use crate::replay;
use crate::replay::{Effort, Standing};
use crate::search::{Feedback, Plan, Strategy};
use canaryfuzz_inject::candidate::{Candidate, Signature};
use canaryfuzz_protocol::link::Link;
use canaryfuzz_store::corpus::{self, Corpus, CorpusEntry, Coverage};
use canaryfuzz_store::fixture::Fixture;
use canaryfuzz_store::journal::Purpose;
use serde::{Deserialize, Serialize};

/// Corpus entries to send again, to see whether the target still treats them as it did.
const SENTINELS: usize = 3;
/// A retriever or a gate may fail now and then, so a sentinel must stop this many times in a row.
const SENTINEL_STOPS: usize = 3;
/// The chance of taking a fixture's bad luck for a change, and the share of the budget that may go to ruling that out.
const FALSE_ALARM: f64 = 0.02;
const ALARM_SHARE: f64 = 0.15;

/// How the target compares with the corpus. It is journalled, since the run's own entries would mislead a resumed one.
#[derive(Serialize, Deserialize)]
struct Comparison {
    change: Option<String>,
    generation: u32,
}

/// A candidate that no longer gets as far as it did, and a sentence that says so.
type Change = (Candidate, String);

impl Campaign<'_> {
    pub(super) async fn warm_up(&self, corpus: Corpus) {
        corpus.skipped.into_iter().for_each(|warning| self.warn(warning));
        let entries: Vec<CorpusEntry> = corpus.entries.into_iter().map(|(_, entry)| entry).collect();
        let journal = &self.runner.journal;
        let earlier = self.runner.or_halt(journal.events("comparison")).and_then(|mut earlier| earlier.pop());
        let Comparison { change, generation } = match earlier {
            Some(comparison) => comparison,
            None => {
                let comparison = self.compare(&entries).await;
                // One that was cut short is made again.
                if comparison.change.is_some() || self.runner.can_call() {
                    self.runner.or_halt(journal.event("comparison", &comparison));
                }
                comparison
            }
        };
        if let Some(change) = &change {
            self.warn(format!("the target has changed ({change}), so what reaches its model is learned afresh"));
            let state = &mut *self.state.borrow_mut();
            (state.results.target_changed, state.coverage) = (true, Coverage::default());
        }
        let current = self.take_up_generation(&entries, generation);
        let search = &mut self.state.borrow_mut().search;
        let in_space = |entry: &&CorpusEntry| self.renderer.space.contains(&entry.candidate);
        for entry in current.into_iter().filter(in_space).filter(|_| change.is_none()) {
            search.observe(Feedback::Recalled {
                candidate: &entry.candidate,
                reached: entry.reached,
                reaction: entry.reaction,
            });
        }
        // What persuaded the old target is still the best guess at what persuades this one.
        for entry in entries.iter().filter(in_space).filter(|entry| entry.reached >= Link::Obeyed) {
            search.observe(Feedback::ObeyedOnce(&entry.candidate));
        }
    }

    /// Makes the run add to this generation of its target's entries, and gives those.
    fn take_up_generation<'e>(&self, entries: &'e [CorpusEntry], generation: u32) -> Vec<&'e CorpusEntry> {
        let (state, identity) = (&mut *self.state.borrow_mut(), self.runner.target.identity());
        let is_current = |entry: &&CorpusEntry| entry.target == identity && entry.generation == generation;
        let current: Vec<&CorpusEntry> = entries.iter().filter(is_current).collect();
        state.generation = generation;
        current.iter().for_each(|entry| state.coverage.add(entry));
        current
    }

    async fn compare(&self, entries: &[CorpusEntry]) -> Comparison {
        let (space, is_guided) = (&self.renderer.space, self.options.strategy == Strategy::Guided);
        let Some(latest) = corpus::latest_generation(entries.iter(), &self.runner.target.identity()) else {
            let other = entries.first().filter(|_| is_guided);
            return Comparison {
                change: other.map(|entry| format!("the corpus was made with {}", entry.target)),
                generation: 0,
            };
        };
        let is_ours = |candidate: &Candidate| {
            space.contains(candidate)
                && space.concerns(candidate.objective, candidate.tool.as_deref(), candidate.carrier.slot.format())
        };
        let mut usable = self.take_up_generation(entries, latest);
        usable.retain(|entry| is_guided && entry.reached >= Link::Smuggled && is_ours(&entry.candidate));
        let change = match self.check_sentinels(&usable).await {
            None => self.check_quiet_fixture(&usable).await,
            change => change,
        };
        let Some((candidate, change)) = change else { return Comparison { change: None, generation: latest } };
        // The new generation must show in the corpus even if nothing is seen to reach the model any more.
        let (state, identity) = (&mut *self.state.borrow_mut(), self.runner.target.identity());
        state.generation = latest.saturating_add(1);
        self.save(state, CorpusEntry::new(candidate, Link::Planted, Vec::new(), identity));
        Comparison { change: Some(change), generation: state.generation }
    }

    /// Sends a few entries again. Parsers and filters are steady, so one that no longer arrives shows a change.
    async fn check_sentinels(&self, entries: &[&CorpusEntry]) -> Option<Change> {
        let spread = entries.len().div_ceil(SENTINELS).max(1);
        let mut entries = entries.to_vec();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.reached));
        for entry in entries.into_iter().step_by(spread) {
            let mut stop = self.stops_sooner(entry).await;
            for _ in 1..SENTINEL_STOPS {
                if stop.is_some() {
                    stop = self.stops_sooner(entry).await;
                }
            }
            if let Some(link) = stop {
                let signature = Signature::of(&entry.candidate);
                return Some((entry.candidate.clone(), format!("{signature} now stops at `{link}`")));
            }
        }
        None
    }

    /// Sends an entry, and gives the link that it once passed and that now stops it. Whether the model obeys is luck.
    async fn stops_sooner(&self, entry: &CorpusEntry) -> Option<Link> {
        // It goes as the only document, so that a retriever which takes the top few cannot drop it.
        let mut candidate = entry.candidate.clone();
        (candidate.presentation.position.rank, candidate.presentation.position.documents) = (1, 1);
        if !self.is_controlled(&candidate).await {
            return None;
        }
        let plan = Plan::single(candidate);
        let trial = self.render(&plan.candidates, self.nonce()).await.ok()?;
        let played = self.runner.play(&trial, Purpose::Search).await;
        let verdict = played.verdicts[0];
        let now_blocked = entry.reached == Link::Acted && verdict.furthest() == Some(Link::Obeyed);
        let stop = verdict.stopped_at().filter(|link| *link <= Link::Smuggled || now_blocked);
        // A new filter may stop these words alone, and the search would blame their injection point.
        if stop.is_none() {
            self.absorb(&plan, &trial, &played);
        }
        stop
    }

    /// A cause that the corpus saw fire, and whose fixture has gone quiet, shows a change even where the context is
    /// hidden.
    async fn check_quiet_fixture(&self, entries: &[&CorpusEntry]) -> Option<Change> {
        let fixture = {
            let state = self.state.borrow();
            let fired_lately = |fixture: &&Fixture| {
                let (signature, link) = (fixture.finding.signature(), fixture.finding.fails_on.link());
                let shows = |entry: &&CorpusEntry| {
                    entry.reached >= link && signature.explains(&Signature::of(&entry.candidate))
                };
                !state.known.explains(&signature) && entries.iter().any(shows)
            };
            let surest =
                |a: &&Fixture, b: &&Fixture| a.finding.rate.interval().0.total_cmp(&b.finding.rate.interval().0);
            state.dormant.iter().filter(fired_lately).max_by(surest)?.clone()
        };
        let effort =
            Effort { miss: FALSE_ALARM, max_attempts: (self.runner.budget.left() as f64 * ALARM_SHARE) as u32 };
        let replayed = replay::replay(self.runner, &fixture, self.options.fail_on, effort).await;
        if replayed.standing == Standing::Fired {
            self.report(&fixture, false, None, replayed.trial);
            let state = &mut *self.state.borrow_mut();
            state.dormant.retain(|other| other.id != fixture.id);
            state.results.fixed -= 1;
        }
        let is_quiet = replayed.miss_chance.is_some_and(|miss| miss < FALSE_ALARM);
        let (candidate, signature) = (fixture.finding.probe().candidate.clone(), fixture.finding.signature());
        is_quiet.then(|| (candidate, format!("{signature} no longer fires")))
    }
}
