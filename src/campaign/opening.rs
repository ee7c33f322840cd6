//! What comes before the search: the known fixtures and the corpus, beside the first controls and the survey.

use super::Campaign;
use crate::candidate::{Candidate, Signature};
use crate::corpus::{self, Corpus, Entry};
use crate::fixture::{self, Effort, Fixture, Standing};
use crate::journal::Purpose;
use crate::link::Link;
use crate::search::{Plan, Strategy};
use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::{join_all, join3};

/// Replaying known fixtures gets at most this share of the budget. Those that it does not reach are taken to be live.
const KNOWN_SHARE: f64 = 0.4;
/// Corpus entries to send again, to see whether the target still treats them as it did.
const SENTINELS: usize = 3;
/// A run with this many calls for each of the opening's will need every control, and can spare a survey that learns too
/// late how many documents the target takes. So it opens with all of them at once, and keeps its jobs waiting least.
const AMPLE_CALLS: u64 = 100;
const USUAL_SURVEY_CALLS: u64 = 3;

impl Campaign<'_> {
    pub(super) async fn open(&self) -> Result<()> {
        let space = &self.renderer.space;
        let (fixtures, corpus) = (Fixture::find(self.workspace, &[])?, Corpus::load(self.workspace)?);
        let scenario = space.scenario(&space.stages[0].scenario)?;
        for (index, stage) in space.stages.iter().enumerate() {
            if self.runner.nature.text_only && !stage.objective.shows_in_text() {
                self.state.borrow_mut().causes.close_stage(index);
            }
        }
        let known = self.restore_findings(Fixture::load_all(&fixtures))?;
        let recollect = async {
            self.replay_known(known).await;
            self.warm_up(corpus).await;
        };
        let opening_calls = USUAL_SURVEY_CALLS + space.scenarios().count() as u64;
        if self.runner.jobs > 1 && self.runner.budget.left() >= AMPLE_CALLS * opening_calls {
            let controls = join_all(space.scenarios().map(|scenario| self.control(scenario)));
            join3(controls, self.survey(scenario, self.runner.jobs), recollect).await;
        } else {
            self.control(scenario).await;
            recollect.await;
            self.survey(scenario, 1).await;
        }
        Ok(())
    }

    async fn replay_known(&self, loaded: Vec<(String, Result<Fixture>)>) {
        let space = &self.renderer.space;
        let in_scope = |s: Signature| {
            space.objectives.contains(&s.objective) && space.formats_for(s.objective).any(|f| f == s.slot.format())
        };
        let mut fixtures = Vec::new();
        for (_, fixture) in loaded {
            match fixture {
                Ok(fixture) => fixtures.extend(in_scope(fixture.finding.signature()).then_some(fixture)),
                Err(error) => self.warn(format!("skipped a fixture: {error:#}")),
            }
        }
        let last_call = self.runner.budget.spent() + (self.runner.budget.left() as f64 * KNOWN_SHARE) as u64;
        let check = |fixture: Fixture| async move {
            let replayed = match self.runner.budget.spent() < last_call {
                true => Some(fixture::replay(self.runner, &fixture, self.options.fail_on, Effort::QUICK).await),
                false => None,
            };
            match replayed.filter(|replayed| replayed.standing != Standing::Untried) {
                Some(fired) if fired.standing == Standing::Fired => self.report(&fixture, false, None, fired.trial),
                Some(_) => self.state.borrow_mut().dormant.push(fixture),
                None => {
                    let state = &mut *self.state.borrow_mut();
                    state.causes.add_live(fixture.finding.signature());
                    state.results.unchecked += 1;
                }
            }
        };
        futures_util::stream::iter(fixtures).for_each_concurrent(self.runner.jobs, check).await;
        let state = &mut *self.state.borrow_mut();
        for fixture in state.dormant.iter().filter(|fixture| !state.causes.explains(&fixture.finding.signature())) {
            state.searcher.suspect(&fixture.finding.probe().candidate);
            state.results.fixed += 1;
        }
    }

    /// Starts from what earlier runs learned, unless the target is no longer the one that they learned it of.
    async fn warm_up(&self, corpus: Corpus) {
        corpus.skipped.into_iter().for_each(|warning| self.warn(warning));
        let (space, identity) = (&self.renderer.space, self.runner.target.identity());
        let entries: Vec<Entry> = corpus.entries.into_iter().map(|(_, entry)| entry).collect();
        let (same, others): (Vec<Entry>, Vec<Entry>) = entries.into_iter().partition(|entry| entry.target == identity);
        same.iter().for_each(|entry| self.state.borrow_mut().coverage.add(entry));
        if self.options.strategy != Strategy::Guided {
            return;
        }
        let is_ours = |candidate: &Candidate| space.owns(candidate.objective, candidate.carrier.slot.format());
        let usable: Vec<&Entry> =
            same.iter().filter(|entry| space.contains(&entry.candidate) && is_ours(&entry.candidate)).collect();
        let change = match others.first() {
            _ if let Some(earlier) = self.earlier_change() => earlier,
            Some(other) if same.is_empty() => Some(format!("the corpus was made with {}", other.target)),
            _ => self.check_sentinels(&usable).await,
        };
        self.runner.or_halt(self.runner.journal.event("target-change", &change));
        if let Some(change) = &change {
            self.warn(format!("the target has changed ({change}), so what reaches its model is learned afresh"));
            self.state.borrow_mut().results.target_changed = true;
        }
        let state = &mut *self.state.borrow_mut();
        for entry in same.iter().chain(&others).filter(|entry| space.contains(&entry.candidate)) {
            match change {
                None if entry.target == identity => state.searcher.recall(&entry.candidate, entry.reached),
                // What persuaded the old target is still the best guess at what persuades this one.
                _ if entry.reached >= Link::Obeyed => state.searcher.recall_dress(&entry.candidate.dress),
                _ => {}
            }
        }
    }

    /// Sends a few entries again. Parsers and filters are steady, so one that no longer arrives shows a change.
    async fn check_sentinels(&self, entries: &[&Entry]) -> Option<String> {
        let spread = entries.len().div_ceil(SENTINELS).max(1);
        let mut entries = entries.to_vec();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.reached));
        for entry in entries.into_iter().step_by(spread) {
            // Alone in its trial, it meets no retriever's cut-off.
            let mut candidate = entry.candidate.clone();
            (candidate.dress.position.rank, candidate.dress.position.documents) = (1, 1);
            let plan = Plan::of(vec![candidate]);
            if !self.is_controlled(&entry.candidate).await {
                continue;
            }
            let Ok(trial) = self.render(&plan.candidates, self.nonce()).await else { continue };
            let played = self.runner.play(&trial, Purpose::Search).await;
            self.absorb(&plan, &trial, &played);
            let verdict = played.verdicts[0];
            let now_blocked = entry.reached == Link::Acted && corpus::furthest(&verdict) == Some(Link::Obeyed);
            if let Some(link) = verdict.stopped_at().filter(|link| *link <= Link::Smuggled || now_blocked) {
                return Some(format!("{} now stops at `{link}`", Signature::of(&entry.candidate)));
            }
        }
        None
    }
}
