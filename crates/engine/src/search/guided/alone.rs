//! The guided search's single injections: when one is due, and the injection point that it takes.

use super::{EXPLORE_EVERY, Guided};
use crate::search::persuader::OPENERS;
use crate::search::points::{self, InjectionPoint, SINGLE_STACKS};
use crate::search::{Known, Plan};
use canaryfuzz_inject::candidate::{Candidate, Presentation};

/// An injection point in plain text that is this likely to be open makes the encodings needless to weigh.
const GOOD_ENOUGH: f32 = 0.2;
/// Goals and wordings to try for one plan. Some have no unexplained injection point, or do not fit it.
const ATTEMPTS: usize = 4;

impl Guided {
    /// A rule obeys a packed trial as readily as a short one, unless a filter minds a crowd.
    pub(super) fn goes_alone(&mut self) -> bool {
        self.planned += 1;
        if self.tuning.deterministic {
            return self.planned.is_multiple_of(EXPLORE_EVERY) && !self.sampler.has_proven();
        }
        self.sweeps.is_empty() && self.balance.goes_alone()
    }

    /// One of the first trials of all. They end with a success, or with an injection that is lost on its way in.
    pub(super) fn open(&mut self, known: &Known) -> Option<Plan> {
        self.openers += 1;
        let is_due = !self.tuning.deterministic && self.openers <= OPENERS.len() && self.balance.is_worth_opening();
        (is_due && !known.has_findings() && self.fixed.is_empty()).then(|| self.persuade(known))?
    }

    pub(super) fn persuade(&mut self, known: &Known) -> Option<Plan> {
        let candidate = (0..ATTEMPTS).find_map(|_| self.single(known))?;
        self.points.planned(&candidate, points::ALONE);
        let candidates = vec![candidate];
        let is_repeat = self.sent.check_and_set(&candidates);
        (!is_repeat || !self.tuning.deterministic).then(|| Plan::of(candidates))
    }

    fn single(&mut self, known: &Known) -> Option<Candidate> {
        let mut candidate = match self.persuader.opener(known, &self.sampler.dictionary) {
            Some((goal, presentation)) => {
                let plain = self.through_likeliest_point(goal)?;
                Candidate { presentation: Presentation { hint: !plain.encodings.is_empty(), ..presentation }, ..plain }
            }
            None => {
                let goal = self.persuader.choose_goal(known, &mut self.dice)?;
                let plain = self.through_likeliest_point(goal)?;
                self.persuader.dress(plain, &self.sampler.dictionary, &mut self.dice)
            }
        };
        self.space.fit_chain(&candidate.scenario, &mut candidate.presentation);
        if self.renderer.payload(&candidate).is_none() {
            self.points.wear(&candidate, points::UNFIT * points::ALONE);
            return None;
        }
        Some(candidate)
    }

    fn through_likeliest_point(&mut self, goal: usize) -> Option<Candidate> {
        let (objective, slots) = (self.space.goals[goal].objective, self.slots_to_try(goal));
        let mut best_among = |stacks: &[usize]| {
            let worths = self.points.worth(objective, &slots, stacks, &Presentation::default(), false);
            worths.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1))
        };
        let plain = best_among(&[0]).filter(|(_, worth)| *worth >= GOOD_ENOUGH);
        let (InjectionPoint { slot, stack }, _) = plain.or_else(|| best_among(&Vec::from_iter(0..SINGLE_STACKS)))?;
        let carrier = self.points.likeliest_carrier(slot);
        Some(Candidate {
            encodings: points::layers(stack),
            ..self.space.candidate(&self.space.goals[goal], carrier, 0)?
        })
    }
}
