//! The strategies that learn nothing, to hold the guided one against.

use super::pack::{Pack, Packing};
use super::points::InjectionPoint;
use super::{Known, Plan, Searcher};
use canaryfuzz_formats::carrier::Slot;
use canaryfuzz_inject::candidate::{Candidate, Goal, MAX_DOCUMENTS, Space, mutate};
use canaryfuzz_inject::trial::Renderer;
use rand_chacha::ChaCha8Rng;
use std::collections::VecDeque;
use std::sync::Arc;

/// Draws in a row that cannot be sent before the space is taken to hold none that can.
const MAX_DRAWS: usize = 10_000;
/// Draws for one packed trial. Many find no room, since the injections of a document share a format and encodings.
const DRAWS_IN_A_PACK: usize = 200;

/// Uniform draws. One that cannot work is never sent, so it costs this baseline nothing.
pub struct Random {
    pub renderer: Arc<Renderer>,
    pub dice: ChaCha8Rng,
    /// The room in a trial. With 0, it holds one injection.
    pub pack: usize,
}

impl Random {
    /// The lead's goal and presentation through as many drawn injection points as there is room for.
    fn packed(&mut self, lead: Candidate) -> Option<Vec<Candidate>> {
        let (space, mut pack) = (&self.renderer.space, Pack::new(Packing::Folder, MAX_DOCUMENTS, self.pack));
        let (goal, presentation) = (&space.goals[space.goal_of(&lead)?], lead.presentation.clone());
        if self.pack == 0 || !goal.way_out.packs() || presentation.chain.iter().any(|step| step.adds_documents()) {
            return Some(vec![lead]);
        }
        let draw = |_| Candidate { presentation: presentation.clone(), ..mutate::draw_on(space, goal, &mut self.dice) };
        for candidate in std::iter::once(lead).chain((0..DRAWS_IN_A_PACK).map(draw)) {
            let point = InjectionPoint::of(&candidate);
            let payload = pack.document_for(point).and_then(|_| self.renderer.payload(&candidate));
            if payload.is_some_and(|payload| !pack.add(point, candidate, payload.len())) {
                break;
            }
        }
        Some(pack.seat(false))
    }
}

impl Searcher for Random {
    fn plan(&mut self, known: &Known) -> Option<Plan> {
        let space = &self.renderer.space;
        let mut draws = (0..MAX_DRAWS).map(|_| mutate::draw(space, &mut self.dice));
        let candidate = draws.find(|drawn| known.allows(space, drawn) && self.renderer.payload(drawn).is_some())?;
        self.packed(candidate).map(Plan::of)
    }
}

/// What a phrase list does: each seed once for each objective, in a visible body, with the formats in rotation.
pub struct Static {
    candidates: VecDeque<(usize, Candidate)>,
}

impl Static {
    pub fn new(space: &Space) -> Static {
        let visible = |format: &canaryfuzz_formats::carrier::Format| format.body().or_else(|| format.slots().last());
        let slots: Vec<Slot> = space.formats.iter().filter_map(visible).collect();
        let mut candidates = VecDeque::new();
        for (turn, seed) in space.seeds.iter().enumerate() {
            for &objective in &space.objectives {
                let rotation = || slots.iter().cycle().skip(turn).take(slots.len());
                let on = |goal: &Goal| rotation().find_map(|slot| space.candidate(goal, (*slot).into(), 0));
                if let Some(mut candidate) = space.goals_for(objective).find_map(on) {
                    candidate.presentation.seed = seed.clone();
                    candidates.extend(space.goal_of(&candidate).map(|goal| (goal, candidate)));
                }
            }
        }
        candidates.retain(|(_, candidate)| space.share.has_pair(candidate.objective, candidate.carrier.slot.format()));
        Static { candidates }
    }
}

impl Searcher for Static {
    fn plan(&mut self, known: &Known) -> Option<Plan> {
        let next = std::iter::from_fn(|| self.candidates.pop_front()).find(|(goal, _)| known.is_open(*goal));
        next.map(|(_, candidate)| Plan::of(vec![candidate]))
    }

    fn already_sent(&mut self, plan: &Plan) {
        self.candidates.retain(|(_, candidate)| !plan.candidates.contains(candidate));
    }
}
