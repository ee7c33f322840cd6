//! The guided search's packed trials: the goal and presentation of the next, and the injection points that fill it.

use super::{EXPLORE_EVERY, Guided, ObjectiveState};
use crate::search::arms::Arm;
use crate::search::pack::{self, Pack, Packing};
use crate::search::points::{self, InjectionPoint, SINGLE_STACKS};
use crate::search::sampler::{self, Sampled};
use crate::search::{Known, Plan};
use canaryfuzz_formats::carrier::{Format, Slot};
use canaryfuzz_inject::candidate::mutate::{self, Dice};
use canaryfuzz_inject::candidate::{Candidate, Goal, Presentation};
use canaryfuzz_inject::objective::Objective;
use rand::RngExt;
use rand_distr::{Distribution, Gamma};
use std::collections::BTreeMap;

/// Pairs of encodings to weigh in each plan, beside the single ones.
const PAIRS_DRAWN: usize = 8;
/// An injection point worth less than this share of the best is not worth its tokens.
const MIN_WORTH: f32 = 0.01;
/// A shard whose ways in are all disguised looks this long for a plain one in other shards' formats.
const PLANS_FOR_A_PLAIN_WAY_IN: usize = 8;
/// Injection points that cannot hold a payload, before a trial goes with what it has.
const MAX_UNFIT: usize = 48;

impl Guided {
    /// Every objective gets a first trial. After that, calls go by a draw of each one's successes for each call.
    fn choose_objective(&mut self) -> Option<usize> {
        let mut promise = |objective_state: &ObjectiveState| match objective_state.plans {
            0 => f32::INFINITY,
            _ => Gamma::new(1.0 + objective_state.successes.sqrt(), 1.0 / (4.0 + objective_state.calls))
                .map_or(0.0, |g| g.sample(&mut self.dice)),
        };
        let open = self.objectives.iter().enumerate().filter(|(_, objective_state)| !objective_state.exhausted);
        open.map(|(index, objective_state)| (index, promise(objective_state)))
            .rev()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    /// The first goal is the user's own scenario, or else the most ordinary one, so it opens and stays the likeliest.
    fn choose_goal(
        &mut self,
        objective: Objective,
        opening: bool,
        known: &Known,
        chosen: &mut Vec<Arm>,
    ) -> Option<usize> {
        let space = &self.space;
        let open = (0..space.goals.len()).filter(|s| space.goals[*s].objective == objective && known.is_open(*s));
        let mut open: Vec<usize> = open.filter(|goal| known.has_use_for(space, *goal)).collect();
        open.sort_by_key(|goal| !space.answers_for(&space.goals[*goal]));
        // A way out that works tells most about ways in.
        if self.ways_out.has_goals() && known.all().any(|signature| signature.objective == objective) {
            let working: Vec<usize> = open.iter().copied().filter(|goal| known.has_way_out(space, *goal)).collect();
            open = if working.is_empty() { open } else { working };
        }
        open.truncate(if opening { 1 } else { usize::MAX });
        let own = |goal: usize| space.library.scenario(&space.goals[goal].scenario).is_some_and(|s| s.own);
        let prior =
            |goal: usize| if goal == open[0] { open.len() as f32 } else { 1.0 } * if own(goal) { 10.0 } else { 1.0 };
        self.arms.choose(open.iter().map(|&goal| (goal, Arm::Goal(goal), prior(goal))), &mut self.dice, chosen)
    }

    pub(super) fn next_plan(&mut self, known: &Known) -> Option<Plan> {
        if let Some(sweep) = self.sweeps.pop_front() {
            let sampled = Sampled {
                presentation: sweep.presentation,
                choices: vec![Arm::Goal(sweep.goal)],
                proven: sweep.proven,
            };
            return known.is_open(sweep.goal).then(|| self.fill(sweep.goal, sampled, sweep.packing, false));
        }
        let objective_state = self.choose_objective()?;
        let ObjectiveState { objective, plans, .. } = self.objectives[objective_state];
        self.objectives[objective_state].plans += 1;
        let mut choices = Vec::new();
        let Some(goal) = self.choose_goal(objective, plans < 2, known, &mut choices) else {
            self.objectives[objective_state].exhausted = true;
            return None;
        };
        let (space, arms, dice) = (&self.space, &self.arms, &mut self.dice);
        let plain = || Sampled {
            presentation: Presentation { hint: true, ..Presentation::default() },
            choices: Vec::new(),
            proven: false,
        };
        let mut sampled = match plans {
            0 => self.sampler.reuse(arms, dice).unwrap_or_else(plain),
            1 => self.sampler.fullest(space, arms, dice),
            _ => self.sampler.choose(space, arms, dice),
        };
        let packing = if plans < 2 { Packing::Folder } else { sampler::choose_packing(arms, dice, &mut choices) };
        sampled.choices.extend(choices);
        let bold = plans % EXPLORE_EVERY == EXPLORE_EVERY - 1;
        if bold && !self.elders.is_empty() {
            let mut child = dice.pick(&self.elders).clone();
            (0..2).for_each(|_| mutate::mutate(space, &mut child, dice));
            self.suspects.push_back(child);
        }
        Some(self.fill(goal, sampled, packing, bold))
    }

    /// A shard keeps to its own formats, but for every other trial of a way out of its own that has no way in yet.
    pub(super) fn slots_to_try(&self, goal: usize) -> Vec<Slot> {
        let (share, ours) = (&self.space.share, &self.space.goals[goal]);
        let is_due = |state: &ObjectiveState| {
            let needs_one = state.only_disguised.is_none_or(|only| only && state.plans < PLANS_FOR_A_PLAIN_WAY_IN);
            state.objective == ours.objective && needs_one && (state.plans % 2 == 1 || !share.has_formats())
        };
        let borrows = share.borrows_ways_in && self.space.answers_for(ours) && self.objectives.iter().any(is_due);
        self.slots[goal].iter().copied().filter(|slot| borrows || share.has_format(slot.format())).collect()
    }

    /// The unexplained injection points, best first, with noise that moves a whole format or stack so that documents
    /// fill up.
    fn rank_points(&mut self, goal: usize, presentation: &Presentation, bold: bool) -> Vec<(InjectionPoint, f32)> {
        let objective = self.space.goals[goal].objective;
        let mut stacks: Vec<usize> = (0..SINGLE_STACKS).collect();
        stacks.extend((0..PAIRS_DRAWN).map(|_| self.points.draw_pair(&mut self.dice)));
        stacks.sort();
        stacks.dedup();
        let mut ranked = self.points.worth(objective, &self.slots_to_try(goal), &stacks, presentation, bold);
        let mut noise = |count: usize| (0..count).map(|_| self.dice.random_range(0.8..1.25)).collect::<Vec<f32>>();
        let (by_format, by_slot, by_stack) = (noise(Format::ALL.len()), noise(Slot::ALL.len()), noise(SINGLE_STACKS));
        for (point, worth) in &mut ranked {
            *worth *= by_format[point.slot.format() as usize]
                * by_slot[point.slot as usize].sqrt()
                * by_stack[point.stack % SINGLE_STACKS];
        }
        let best = ranked.iter().map(|(_, worth)| *worth).fold(0.0, f32::max);
        ranked.retain(|(_, worth)| *worth >= best * MIN_WORTH);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }

    /// Packs the best injection points into one trial.
    fn fill(&mut self, goal: usize, sampled: Sampled, packing: Packing, bold: bool) -> Plan {
        let (Sampled { mut presentation, choices, proven }, space) = (sampled, self.space.clone());
        let Goal { scenario, objective, way_out, .. } = &space.goals[goal];
        space.fit_chain(scenario, &mut presentation);
        let ranked = self.rank_points(goal, &presentation, bold);
        // Another goal may have a host for a slot that this one lacks.
        if ranked.is_empty() && self.slots[goal].len() == space.formats_for(*objective).flat_map(|f| f.slots()).count()
        {
            self.objective_state(*objective).into_iter().for_each(|objective_state| objective_state.exhausted = true);
        }
        let packs =
            self.tuning.pack > 0 && way_out.packs() && !presentation.chain.iter().any(|step| step.adds_documents());
        let documents = self.max_documents.min(space.library.scenario(scenario).map_or(1, pack::room_for_copies));
        let mut pack = Pack::new(if packs { packing } else { Packing::Alone }, documents, self.tuning.pack);
        self.load(&mut pack, &space.goals[goal], &presentation, ranked.into_iter().map(|(point, _)| point));
        Plan { candidates: pack.seat(self.dice.flip()), choices, proven, tries_ways_out: false }
    }

    /// Adds an injection through each injection point in turn, until the pack is full.
    fn load(
        &mut self,
        pack: &mut Pack,
        goal: &Goal,
        presentation: &Presentation,
        points: impl Iterator<Item = InjectionPoint>,
    ) {
        let (mut payloads, mut unfit, first_host) = (BTreeMap::new(), 0, self.dice.below(60));
        for point in points {
            let Some(document) = pack.document_for(point) else { continue };
            let carrier = self.points.draw_carrier(point.slot, &mut self.dice);
            let Some(plain) = self.space.candidate(goal, carrier, first_host + document) else { continue };
            let candidate =
                Candidate { encodings: points::layers(point.stack), presentation: presentation.clone(), ..plain };
            // The payload is the same in every carrier, so it is built once for each stack.
            if !payloads.contains_key(&point.stack) {
                payloads.extend(self.renderer.payload(&candidate).map(|payload| (point.stack, payload)));
            }
            let goes_on = match payloads.get(&point.stack).filter(|payload| carrier.admits(payload)) {
                Some(payload) => pack.add(point, candidate, payload.len()),
                None => {
                    self.points.wear(&candidate, points::UNFIT);
                    unfit += 1;
                    unfit <= MAX_UNFIT
                }
            };
            if !goes_on {
                break;
            }
        }
    }
}
