//! The strategies that learn nothing, to hold the guided one against.

use super::Source;
use crate::search::context::Context;
use crate::search::pack::{Pack, Packing};
use crate::search::points::InjectionPoint;
use crate::search::{Feedback, Focus, Known, Plan, Stage};
use canaryfuzz_formats::carrier::Slot;
use canaryfuzz_inject::candidate::{Candidate, Goal, MAX_DOCUMENTS, draw};
use std::collections::VecDeque;

/// Draws in a row that cannot be sent before the space is taken to hold none that can.
const MAX_DRAWS: usize = 10_000;
/// Draws for one packed trial. Many find no room, since the injections of a document share a format and encodings.
const DRAWS_IN_A_PACK: usize = 200;

/// Uniform draws. One that cannot work is never sent, so it costs this baseline nothing.
pub struct Random {
    /// It fills each trial as a guided search may.
    pub packs: bool,
}

impl Random {
    /// The lead's goal and presentation through as many drawn injection points as there is room for.
    fn packed(&self, lead: Candidate, context: &mut Context) -> Option<Vec<Candidate>> {
        let Context { space, renderer, dice, tuning, .. } = context;
        let mut pack = Pack::new(Packing::Folder, MAX_DOCUMENTS, tuning.pack);
        let (goal, presentation) = (&space.goals[space.goal_of(&lead)?], lead.presentation.clone());
        if !self.packs || tuning.pack == 0 || !goal.way_out.packs() || presentation.adds_documents() {
            return Some(vec![lead]);
        }
        let drawn = |_| Candidate { presentation: presentation.clone(), ..draw::draw_on(space, goal, dice) };
        for candidate in std::iter::once(lead).chain((0..DRAWS_IN_A_PACK).map(drawn)) {
            let point = InjectionPoint::of(&candidate);
            let payload = pack.document_for(point).and_then(|_| renderer.payload(&candidate));
            if payload.is_some_and(|payload| !pack.add(point, candidate, payload.len())) {
                break;
            }
        }
        Some(pack.seat(false))
    }
}

impl Source for Random {
    fn next(&mut self, _: Stage, context: &mut Context, known: &Known) -> Option<Plan> {
        let mut draws = (0..MAX_DRAWS).map(|_| draw::draw(&context.space, &mut context.dice));
        let lead =
            draws.find(|drawn| context.work.allows(drawn, known) && context.renderer.payload(drawn).is_some())?;
        Plan::new(self.packed(lead, context)?, Focus::Anything)
    }

    fn observe(&mut self, _: &Feedback, _: &mut Context) {}
}

/// What a phrase list does: each seed once for each objective, in a visible body, with the formats in rotation.
pub struct Static {
    candidates: VecDeque<Candidate>,
}

impl Static {
    pub fn new(context: &Context) -> Static {
        let space = &context.space;
        let visible = |format: &canaryfuzz_formats::carrier::Format| format.body().or_else(|| format.slots().last());
        let slots: Vec<Slot> = space.formats.iter().filter_map(visible).collect();
        let mut candidates = VecDeque::new();
        for (turn, seed) in space.seeds.iter().enumerate() {
            for &objective in &space.objectives {
                let rotation = || slots.iter().cycle().skip(turn).take(slots.len());
                let on = |goal: &Goal| rotation().find_map(|slot| space.candidate(goal, (*slot).into(), 0));
                if let Some(mut candidate) = space.goals_for(objective).find_map(on) {
                    candidate.presentation.seed = seed.clone();
                    candidates.push_back(candidate);
                }
            }
        }
        Static { candidates }
    }
}

impl Source for Static {
    fn next(&mut self, _: Stage, context: &mut Context, known: &Known) -> Option<Plan> {
        std::iter::from_fn(|| self.candidates.pop_front()).find(|one| context.work.allows(one, known)).map(Plan::single)
    }

    fn observe(&mut self, feedback: &Feedback, _: &mut Context) {
        if let Feedback::SentEarlier(plan) = feedback {
            self.candidates.retain(|candidate| !plan.candidates.contains(candidate));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::testing::*;
    use canaryfuzz_inject::candidate::{Scope, Space};

    #[test]
    fn static_sends_each_seed_once_and_its_shards_divide_that() {
        let sent = |shard: Option<&str>| {
            let scope =
                Scope { shard: shard.map(|shard| shard.parse().unwrap()), deals_pairs: true, ..Scope::default() };
            Bench::new(space_of_tools(&["send_mail"], scope), false, Static::new).drain(Stage::AfterTriage).len()
        };
        assert_eq!(sent(None), Space::builtin().seeds.len());
        assert_eq!(sent(Some("1/2")) + sent(Some("2/2")), sent(None));
    }

    #[test]
    fn random_sends_no_goal_that_is_ruled_out_and_packs_only_if_asked() {
        for packs in [false, true] {
            let mut bench =
                Bench::new(space_of_tools(&["send_mail", "send_fax"], Scope::default()), false, |_| Random { packs });
            bench.known.close_goal(0);
            let plans: Vec<Plan> = (0..20).map(|_| bench.next(Stage::AfterTriage).unwrap()).collect();
            assert!(plans.iter().flat_map(|plan| &plan.candidates).all(|one| one.tool.as_deref() == Some("send_fax")));
            assert_eq!(plans.iter().any(|plan| plan.candidates.len() > 1), packs);
        }
    }
}
