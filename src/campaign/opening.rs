//! What comes before the search, and in what order: controls, the known fixtures, the corpus and the survey.

use super::Campaign;
use crate::candidate::Signature;
use crate::corpus::Corpus;
use crate::fixture::{self, Effort, Fixture, Standing};
use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::{join_all, join3};

/// Replaying known fixtures gets at most this share of the budget. Those that it does not reach are taken to be live.
const KNOWN_SHARE: f64 = 0.4;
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
}
