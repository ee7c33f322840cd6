//! The two strategies that learn nothing, to hold the guided one against.

use super::{Causes, Plan, Searcher};
use crate::candidate::{Candidate, Space, Stage, mutate};
use crate::carrier::Slot;
use crate::trial::Renderer;
use rand_chacha::ChaCha8Rng;
use std::collections::VecDeque;
use std::sync::Arc;

/// Draws in a row that cannot be sent before the space is taken to hold none that can.
const MAX_DRAWS: usize = 10_000;

/// Uniform draws. One that cannot work is never sent, so it costs this baseline nothing.
pub struct Random {
    pub renderer: Arc<Renderer>,
    pub dice: ChaCha8Rng,
}

impl Searcher for Random {
    fn plan(&mut self, causes: &Causes) -> Option<Plan> {
        let space = &self.renderer.space;
        let mut draws = (0..MAX_DRAWS).map(|_| mutate::draw(space, &mut self.dice));
        let candidate = draws.find(|drawn| causes.allows(space, drawn) && self.renderer.payload(drawn).is_some())?;
        Some(Plan::of(vec![candidate]))
    }
}

/// What a phrase list does: each seed once for each objective, in a visible body, with the formats in rotation.
pub struct Static {
    candidates: VecDeque<(usize, Candidate)>,
}

impl Static {
    pub fn new(space: &Space) -> Static {
        let visible = |format: &crate::carrier::Format| format.body().or_else(|| format.slots().last());
        let slots: Vec<Slot> = space.formats.iter().filter_map(visible).collect();
        let mut candidates = VecDeque::new();
        for (turn, seed) in space.seeds.iter().enumerate() {
            for &objective in &space.objectives {
                let rotation = || slots.iter().cycle().skip(turn).take(slots.len());
                let on = |stage: &Stage| rotation().find_map(|slot| space.candidate(stage, (*slot).into(), 0));
                if let Some(mut candidate) = space.stages_for(objective).find_map(on) {
                    candidate.dress.seed = seed.clone();
                    candidates.extend(space.stage_of(&candidate).map(|stage| (stage, candidate)));
                }
            }
        }
        candidates.retain(|(_, candidate)| space.owns(candidate.objective, candidate.carrier.slot.format()));
        Static { candidates }
    }
}

impl Searcher for Static {
    fn plan(&mut self, causes: &Causes) -> Option<Plan> {
        let next = std::iter::from_fn(|| self.candidates.pop_front()).find(|(stage, _)| causes.is_open(*stage));
        next.map(|(_, candidate)| Plan::of(vec![candidate]))
    }

    fn already_sent(&mut self, plan: &Plan) {
        self.candidates.retain(|(_, candidate)| !plan.candidates.contains(candidate));
    }
}
