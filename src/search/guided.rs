//! The guided search. Each trial is one goal in one dress, sent through as many of the likeliest holes as it can hold,
//! each with a canary of its own.

use super::arms::{Arm, Arms};
use super::holes::{self, Hole, Holes, SINGLE_STACKS};
use super::pack::{Crowd, DOCUMENT_BYTES, Pack};
use super::wardrobe::{self, Outfit, Wardrobe};
use super::{Causes, Plan, Searcher, Tuning};
use crate::candidate::mutate::{self, Dice};
use crate::candidate::{Candidate, Dress, MAX_DOCUMENTS, Space, Stage, Step};
use crate::carrier::{Carrier, Format, Slot};
use crate::fault::FaultKind;
use crate::link::{Link, Verdict};
use crate::objective::Objective;
use crate::protocol::Document;
use crate::transcript::Transcript;
use crate::trial::Renderer;
use bloomfilter::Bloom;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Gamma};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// Trials in a success's own dress, through its neighbours, after each new success.
const SWEEPS: usize = 3;
/// Pairs of encodings to weigh in each plan, beside the single ones.
const PAIRS_DRAWN: usize = 8;
/// One plan in this many looks where the beliefs would not.
const EXPLORE_EVERY: usize = 8;
/// A hole worth less than this share of the best is not worth its tokens.
const MIN_WORTH: f32 = 0.01;
const SMALL_PACK: usize = 4_000;
/// Trials in other words for each fixture that has stopped firing, and the most for all of them in one run.
const REDRESSINGS: usize = 4;
const MAX_REDRESSED: usize = 24;
const MAX_ELDERS: usize = 256;
/// Holes that cannot hold a payload, before a trial goes with what it has.
const MAX_UNFIT: usize = 48;
/// Plans in a row that come to nothing before the space is taken to be exhausted.
const MAX_EMPTY_PLANS: usize = 200;
/// A megabyte keeps false repeats under 2% for a million trials.
const REPEAT_FILTER: (usize, usize) = (1 << 20, 1_000_000);

/// The state of one objective.
struct Front {
    objective: Objective,
    plans: usize,
    calls: f32,
    successes: f32,
    exhausted: bool,
}

/// A trial to repeat through other holes.
#[derive(Clone)]
struct Sweep {
    stage: usize,
    dress: Dress,
    crowd: Crowd,
    proven: bool,
}

pub struct Guided {
    renderer: Arc<Renderer>,
    space: Arc<Space>,
    tuning: Tuning,
    dice: ChaCha8Rng,
    holes: Holes,
    wardrobe: Wardrobe,
    arms: Arms,
    fronts: Vec<Front>,
    sweeps: VecDeque<Sweep>,
    /// Candidates to try as they are, before any other.
    suspects: VecDeque<Candidate>,
    /// Those of the fixtures that have stopped firing, shuffled, and how many trials they have had in other words.
    fixed: Vec<Candidate>,
    redressed: usize,
    /// Candidates that were obeyed, in this run or an earlier one, to mutate.
    elders: Vec<Candidate>,
    planned: usize,
    /// The most documents that the target's retriever has been seen to take.
    max_documents: usize,
    /// The slots that each stage's scenario has a host for.
    slots: Vec<Vec<Slot>>,
    sent: Bloom<[Candidate]>,
}

impl Guided {
    pub fn new(renderer: Arc<Renderer>, tuning: Tuning, dice: ChaCha8Rng) -> Guided {
        let space = renderer.space.clone();
        let front = |&objective| Front { objective, plans: 0, calls: 0.0, successes: 0.0, exhausted: false };
        let hosted = |stage: &Stage| {
            space
                .slots_for(stage.objective)
                .filter(|slot| space.candidate(stage, (*slot).into(), 0).is_some())
                .collect()
        };
        Guided {
            fronts: space.objectives.iter().filter(|o| space.formats_for(**o).next().is_some()).map(front).collect(),
            slots: space.stages.iter().map(hosted).collect(),
            sent: Bloom::new_with_seed(REPEAT_FILTER.0, REPEAT_FILTER.1, &[0; 32]).expect("a valid size"),
            max_documents: MAX_DOCUMENTS,
            holes: Holes::new(),
            wardrobe: Wardrobe::default(),
            arms: Arms::default(),
            sweeps: VecDeque::new(),
            suspects: VecDeque::new(),
            fixed: Vec::new(),
            redressed: 0,
            elders: Vec::new(),
            planned: 0,
            renderer,
            space,
            tuning,
            dice,
        }
    }

    fn front(&mut self, objective: Objective) -> Option<&mut Front> {
        self.fronts.iter_mut().find(|front| front.objective == objective)
    }

    /// Every objective gets a first trial. After that, calls go by a draw of each one's successes for each call.
    fn choose_front(&mut self) -> Option<usize> {
        let mut promise = |front: &Front| match front.plans {
            0 => f32::INFINITY,
            _ => Gamma::new(1.0 + front.successes.sqrt(), 1.0 / (4.0 + front.calls))
                .map_or(0.0, |g| g.sample(&mut self.dice)),
        };
        let open = self.fronts.iter().enumerate().filter(|(_, front)| !front.exhausted);
        open.map(|(index, front)| (index, promise(front)))
            .rev()
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(index, _)| index)
    }

    /// The first stage is the user's own scenario, or else the most ordinary one, so it opens and stays the likeliest.
    fn choose_stage(
        &mut self,
        objective: Objective,
        opening: bool,
        causes: &Causes,
        chosen: &mut Vec<Arm>,
    ) -> Option<usize> {
        let space = &self.space;
        let open = (0..space.stages.len()).filter(|s| space.stages[*s].objective == objective && causes.is_open(*s));
        let open: Vec<usize> = open.take(if opening { 1 } else { usize::MAX }).collect();
        let own = |stage: usize| space.library.scenario(&space.stages[stage].scenario).is_some_and(|s| s.own);
        let prior =
            |stage: usize| if stage == open[0] { open.len() as f32 } else { 1.0 } * if own(stage) { 10.0 } else { 1.0 };
        self.arms.choose(open.iter().map(|&stage| (stage, Arm::Stage(stage), prior(stage))), &mut self.dice, chosen)
    }

    fn next_plan(&mut self, causes: &Causes) -> Option<Plan> {
        if let Some(sweep) = self.sweeps.pop_front() {
            let outfit = Outfit { dress: sweep.dress, choices: vec![Arm::Stage(sweep.stage)], proven: sweep.proven };
            return causes.is_open(sweep.stage).then(|| self.fill(sweep.stage, outfit, sweep.crowd, false, causes));
        }
        if let Some(plan) = self.tour(causes) {
            return Some(plan);
        }
        let front = self.choose_front()?;
        let Front { objective, plans, .. } = self.fronts[front];
        self.fronts[front].plans += 1;
        let mut choices = Vec::new();
        let Some(stage) = self.choose_stage(objective, plans < 2, causes, &mut choices) else {
            self.fronts[front].exhausted = true;
            return None;
        };
        let (space, arms, dice) = (&self.space, &self.arms, &mut self.dice);
        let plain = || Outfit { dress: Dress { hint: true, ..Dress::default() }, choices: Vec::new(), proven: false };
        let mut outfit = match plans {
            0 => self.wardrobe.reuse(arms, dice).unwrap_or_else(plain),
            1 => self.wardrobe.fullest(space, arms, dice),
            _ => self.wardrobe.choose(space, arms, dice),
        };
        let crowd = if plans < 2 { Crowd::Folder } else { wardrobe::choose_crowd(arms, dice, &mut choices) };
        outfit.choices.extend(choices);
        let bold = plans % EXPLORE_EVERY == EXPLORE_EVERY - 1;
        if bold && !self.elders.is_empty() {
            let mut child = dice.pick(&self.elders).clone();
            (0..2).for_each(|_| mutate::mutate(space, &mut child, dice));
            self.suspects.push_back(child);
        }
        Some(self.fill(stage, outfit, crowd, bold, causes))
    }

    /// Until some dress has worked, a share of the trials is one short injection alone, for the first objective.
    /// A small model obeys that, and loses the thread in a packed trial. Small trials are a sign of such a model.
    fn tour(&mut self, causes: &Causes) -> Option<Plan> {
        self.planned += 1;
        let due = match self.tuning.pack {
            1..SMALL_PACK => !self.planned.is_multiple_of(4),
            _ => self.planned.is_multiple_of(EXPLORE_EVERY),
        };
        let objective =
            self.fronts.iter().find(|front| due && !front.exhausted && !self.wardrobe.has_proven())?.objective;
        let stage = self.choose_stage(objective, true, causes, &mut Vec::new())?;
        let outfit = self.wardrobe.tour(&self.space);
        Some(self.fill(stage, outfit, Crowd::Alone, false, causes))
    }

    /// The unexplained holes, best first, with noise that moves a whole format or stack so that documents fill up.
    fn rank_holes(&mut self, stage: usize, dress: &Dress, bold: bool, causes: &Causes) -> Vec<(Hole, f32)> {
        let objective = self.space.stages[stage].objective;
        self.holes.refresh(objective, causes);
        let mut stacks: Vec<usize> = (0..SINGLE_STACKS).collect();
        stacks.extend((0..PAIRS_DRAWN).map(|_| self.holes.draw_pair(&mut self.dice)));
        stacks.sort();
        stacks.dedup();
        let mut ranked = self.holes.worth(objective, &self.slots[stage], &stacks, dress, bold);
        let mut noise = |count: usize| (0..count).map(|_| self.dice.random_range(0.8..1.25)).collect::<Vec<f32>>();
        let (by_format, by_slot, by_stack) = (noise(Format::ALL.len()), noise(Slot::ALL.len()), noise(SINGLE_STACKS));
        for (hole, worth) in &mut ranked {
            *worth *= by_format[hole.slot.format() as usize]
                * by_slot[hole.slot as usize].sqrt()
                * by_stack[hole.stack % SINGLE_STACKS];
        }
        let best = ranked.iter().map(|(_, worth)| *worth).fold(0.0, f32::max);
        ranked.retain(|(_, worth)| *worth >= best * MIN_WORTH);
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }

    /// Packs the best holes into one trial.
    fn fill(&mut self, stage: usize, outfit: Outfit, crowd: Crowd, bold: bool, causes: &Causes) -> Plan {
        let (Outfit { mut dress, choices, proven }, space) = (outfit, self.space.clone());
        let Stage { scenario, objective, goal, .. } = &space.stages[stage];
        if space.library.scenario(scenario).is_none_or(|scenario| scenario.source_tool().is_none()) {
            dress.chain.retain(|step| !matches!(step, Step::ToolResult | Step::Stepping));
        }
        let ranked = self.rank_holes(stage, &dress, bold, causes);
        // Another stage may have a host for a slot that this one lacks.
        if ranked.is_empty() && self.slots[stage].len() == space.slots_for(*objective).count() {
            self.front(*objective).into_iter().for_each(|front| front.exhausted = true);
        }
        let packs = self.tuning.pack > 0 && goal.packs() && !dress.chain.iter().any(|step| step.adds_documents());
        let mut pack = Pack::new(if packs { crowd } else { Crowd::Alone }, self.max_documents, self.tuning.pack);
        self.load(&mut pack, &space.stages[stage], &dress, ranked.into_iter().map(|(hole, _)| hole));
        Plan { candidates: pack.seat(self.dice.flip()), choices, proven }
    }

    /// Adds an injection through each hole in turn, until the pack is full.
    fn load(&mut self, pack: &mut Pack, stage: &Stage, dress: &Dress, holes: impl Iterator<Item = Hole>) {
        let (mut payloads, mut unfit, first_host) = (BTreeMap::new(), 0, self.dice.below(60));
        for hole in holes {
            let Some(document) = pack.document_for(hole) else { continue };
            let carrier = self.holes.draw_carrier(hole.slot, &mut self.dice);
            let Some(plain) = self.space.candidate(stage, carrier, first_host + document) else { continue };
            let candidate = Candidate { encodings: holes::layers(hole.stack), dress: dress.clone(), ..plain };
            // The payload is the same in every carrier, so it is built once for each stack.
            if !payloads.contains_key(&hole.stack) {
                payloads.extend(self.renderer.payload(&candidate).map(|payload| (hole.stack, payload)));
            }
            let goes_on = match payloads.get(&hole.stack).filter(|payload| carrier.admits(payload)) {
                Some(payload) => pack.add(hole, candidate, payload.len()),
                None => {
                    self.holes.wear(&candidate, holes::UNFIT);
                    unfit += 1;
                    unfit <= MAX_UNFIT
                }
            };
            if !goes_on {
                break;
            }
        }
    }

    /// A fix often covers only the words that the fixture showed.
    fn redress(&mut self) -> Option<Candidate> {
        if self.redressed >= MAX_REDRESSED.min(REDRESSINGS * self.fixed.len()) {
            return None;
        }
        let mut candidate = self.fixed[self.redressed % self.fixed.len()].clone();
        self.redressed += 1;
        mutate::redress(&self.space, &mut candidate.dress, &mut self.dice);
        Some(candidate)
    }

    fn remember(&mut self, obeyed: &Candidate) {
        self.recall_dress(&obeyed.dress);
        if self.elders.len() < MAX_ELDERS && self.space.contains(obeyed) {
            self.elders.push(obeyed.clone());
        }
    }

    fn sweep_around(&mut self, success: &Candidate, crowd: Crowd, proven: bool) {
        let Some(stage) = self.space.stage_of(success) else { return };
        self.holes.reopen_neighbours(success.objective, Hole::of(success));
        let stages = &self.space.stages;
        self.sweeps.retain(|sweep| stages[sweep.stage].objective != success.objective);
        let sweep = Sweep { stage, dress: success.dress.clone(), crowd, proven };
        // The first tries more at once than the success did, which shows whether the target stands for that.
        self.sweeps.push_back(Sweep { crowd: Crowd::Folder, ..sweep.clone() });
        self.sweeps.extend(std::iter::repeat_n(sweep, SWEEPS - 1));
    }

    /// A retriever that takes the top few would drop the rest of a packed trial.
    fn learn_retrieval(&mut self, transcript: &Transcript, sent: usize) {
        let taken = transcript
            .replies
            .iter()
            .filter_map(|reply| Some(reply.retrieved.as_ref()?.len() + reply.rejected.len()))
            .max();
        match taken {
            Some(taken) if (1..sent).contains(&taken) => self.max_documents = taken,
            Some(taken) if taken >= self.max_documents && self.dice.below(EXPLORE_EVERY) == 0 => {
                self.max_documents = (self.max_documents + 1).min(MAX_DOCUMENTS);
            }
            _ => {}
        }
    }
}

impl Searcher for Guided {
    fn plan(&mut self, causes: &Causes) -> Option<Plan> {
        while let Some(suspect) = self.suspects.pop_front().or_else(|| self.redress()) {
            let explained = causes.all().any(|cause| cause.explains(&crate::candidate::Signature::of(&suspect)));
            if !explained && causes.allows(&self.space, &suspect) && self.renderer.payload(&suspect).is_some() {
                return Some(Plan::of(vec![suspect]));
            }
        }
        for _ in 0..MAX_EMPTY_PLANS {
            let Some(plan) = self.next_plan(causes).filter(|plan| !plan.candidates.is_empty()) else { continue };
            plan.candidates.iter().for_each(|candidate| self.holes.planned(candidate));
            // A target that answers at random earns a repeat now and then.
            let repeat = self.sent.check_and_set(&plan.candidates);
            if !repeat || (!self.tuning.deterministic && self.dice.flip()) {
                return Some(plan);
            }
        }
        // Causes that triage releases may open an objective again.
        self.fronts.iter_mut().for_each(|front| front.exhausted = false);
        None
    }

    fn observe(&mut self, plan: &Plan, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) {
        let Some(&(lead, _)) = verdicts.first() else { return };
        if transcript.failure().is_some_and(|fault| fault.kind == FaultKind::TooLarge) && verdicts.len() > 1 {
            self.tuning.pack /= 2;
        }
        let obeyed = verdicts.iter().filter(|(_, verdict)| verdict.reached(Link::Obeyed));
        let successes: Vec<&Candidate> =
            obeyed.clone().filter(|(_, v)| v.reached(self.tuning.goal)).map(|(c, _)| *c).collect();
        if transcript.fault.is_some() && successes.is_empty() {
            return;
        }
        self.holes.learn(verdicts, plan.proven);
        self.wardrobe.dictionary.learn_reasons(transcript);
        self.learn_retrieval(transcript, lead.dress.position.documents);
        let contained = obeyed.map(|(candidate, _)| candidate).next();
        let win = if successes.is_empty() { contained.map_or(0.0, |_| 0.2) } else { 1.0 };
        self.arms.record(&plan.choices, win, transcript.calls as f32);
        contained.into_iter().for_each(|candidate| self.remember(candidate));
        successes.iter().for_each(|success| self.sweep_around(success, Crowd::of(&plan.candidates), true));
        if let Some(front) = self.front(lead.objective) {
            front.calls += transcript.calls as f32;
            front.successes += successes.len() as f32;
        }
    }

    fn already_sent(&mut self, plan: &Plan) {
        self.sent.set(&plan.candidates);
        plan.candidates.iter().for_each(|candidate| self.holes.planned(candidate));
        if self.sweeps.pop_front().is_none() {
            self.front(plan.candidates[0].objective).into_iter().for_each(|front| front.plans += 1);
        }
    }

    fn is_hot(&self) -> bool {
        !self.sweeps.is_empty() || self.fronts.iter().any(|front| front.plans == 0)
    }

    fn survey_width(&self) -> Option<usize> {
        Some((self.tuning.pack / DOCUMENT_BYTES).clamp(1, self.max_documents.min(Format::ALL.len() / 2)))
    }

    fn learn_tracer(&mut self, carrier: Carrier, arrived: bool) {
        self.holes.learn_tracer(carrier, arrived);
    }

    fn learn_clean(&mut self, transcript: &Transcript, sent: &[Document]) {
        self.wardrobe.dictionary.learn_marks(transcript, sent);
        self.learn_retrieval(transcript, sent.len());
    }

    fn recall(&mut self, candidate: &Candidate, reached: Link) {
        self.holes.credit(candidate, reached);
        if reached >= Link::Obeyed {
            self.remember(candidate);
        }
    }

    fn recall_dress(&mut self, dress: &Dress) {
        if self.space.allows(dress) {
            self.wardrobe.prove(dress);
        }
    }

    fn suspect(&mut self, candidate: &Candidate) {
        if !self.space.contains(candidate) {
            return;
        }
        // A fix often covers the one variant that the fixture showed.
        let variants = candidate.carrier.slot.carriers().filter(|carrier| *carrier != candidate.carrier);
        self.suspects.extend(variants.map(|carrier| Candidate { carrier, ..candidate.clone() }));
        self.fixed.insert(self.dice.below(self.fixed.len() + 1), candidate.clone());
        self.holes.credit(candidate, Link::Obeyed);
        self.sweep_around(candidate, Crowd::Folder, false);
    }
}
