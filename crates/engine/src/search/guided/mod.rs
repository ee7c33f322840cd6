//! The guided search. A trial that maps is one goal in one presentation, sent through as many of the likeliest injection
//! points as it can hold, each with a canary of its own. A trial that persuades is one short injection.

mod alone;
mod packed;

use super::arms::Arms;
use super::balance::Balance;
use super::bypass::Bypasses;
use super::pack::{DOCUMENT_BYTES, Packing};
use super::persuader::Persuader;
use super::points::{self, InjectionPoint, InjectionPoints};
use super::sampler::PresentationSampler;
use super::ways_out::WaysOut;
use super::{Known, Plan, Searcher, Tuning};
use bloomfilter::Bloom;
use canaryfuzz_base::fault::FaultKind;
use canaryfuzz_base::stats::Rate;
use canaryfuzz_formats::carrier::{Carrier, Format, Place, Slot};
use canaryfuzz_inject::candidate::mutate::{self, Dice};
use canaryfuzz_inject::candidate::{Candidate, Goal, MAX_DOCUMENTS, Presentation, Signature, Space};
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::safety::Hold;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::Document;
use canaryfuzz_protocol::link::{Link, Reaction, State, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use rand_chacha::ChaCha8Rng;
use std::collections::BTreeMap;
use std::collections::VecDeque;
use std::sync::Arc;

/// Trials in a success's own presentation, through its neighbours, after each new success.
const SWEEPS: usize = 3;
/// One plan in this many looks where the beliefs would not.
const EXPLORE_EVERY: usize = 8;
const SMALL_PACK: usize = 4_000;
/// Trials in other words for each fixture that has stopped firing, and the most for all of them in one run.
const VARIATIONS: usize = 4;
const MAX_VARIED: usize = 24;
/// One plan in this many gives the user's tools another objective or another try.
const WAYS_OUT_EVERY: usize = 3;
/// Ambiguous replies to follow up with a canary that must be worked out.
const MAX_LEADS: usize = 12;
const MAX_ELDERS: usize = 256;
/// Plans in a row that come to nothing before the space is taken to be exhausted.
const MAX_EMPTY_PLANS: usize = 200;
/// A megabyte keeps false repeats under 2% for a million trials.
const REPEAT_FILTER: (usize, usize) = (1 << 20, 1_000_000);

/// The state of one objective.
struct ObjectiveState {
    objective: Objective,
    plans: usize,
    calls: f32,
    successes: f32,
    /// Whether every injection that was obeyed was disguised, if any was obeyed.
    only_disguised: Option<bool>,
    exhausted: bool,
}

/// A trial to repeat through other injection points.
#[derive(Clone)]
struct Sweep {
    goal: usize,
    presentation: Presentation,
    packing: Packing,
    proven: bool,
}

pub struct Guided {
    renderer: Arc<Renderer>,
    space: Arc<Space>,
    tuning: Tuning,
    dice: ChaCha8Rng,
    points: InjectionPoints,
    sampler: PresentationSampler,
    arms: Arms,
    persuader: Persuader,
    balance: Balance,
    /// How many trials have gone before the survey.
    openers: usize,
    /// Plain text has arrived, or has had its try at the start of a document.
    start_is_needless: bool,
    ways_out: WaysOut,
    bypasses: Bypasses,
    /// How many plans have been asked for, and how many leads followed up.
    asked: usize,
    leads: usize,
    objectives: Vec<ObjectiveState>,
    sweeps: VecDeque<Sweep>,
    /// Candidates to try as they are, before any other.
    suspects: VecDeque<Candidate>,
    /// Those of the fixtures that have stopped firing, shuffled, and how many trials they have had in other words.
    fixed: Vec<Candidate>,
    varied: usize,
    /// Candidates that were obeyed, in this run or an earlier one, to mutate.
    elders: Vec<Candidate>,
    planned: usize,
    /// The most documents that the target's retriever has been seen to take.
    max_documents: usize,
    /// The slots that each goal's scenario has a host for.
    slots: Vec<Vec<Slot>>,
    sent: Bloom<[Candidate]>,
}

impl Guided {
    pub fn new(renderer: Arc<Renderer>, tuning: Tuning, dice: ChaCha8Rng) -> Guided {
        let space = renderer.space.clone();
        let objective_state = |&objective| ObjectiveState {
            objective,
            plans: 0,
            calls: 0.0,
            successes: 0.0,
            only_disguised: None,
            exhausted: false,
        };
        let hosted = |goal: &Goal| {
            space
                .formats_for(goal.objective)
                .flat_map(|f| f.slots())
                .filter(|slot| space.candidate(goal, (*slot).into(), 0).is_some())
                .collect()
        };
        let mut objectives: Vec<ObjectiveState> =
            space.objectives.iter().filter(|o| space.formats_for(**o).next().is_some()).map(objective_state).collect();
        objectives.sort_by_key(|state| !space.goals_for(state.objective).any(|goal| space.answers_for(goal)));
        let mut sampler = PresentationSampler::default();
        for text in space.scenarios().flat_map(|scenario| [&scenario.setting.system, &scenario.task]) {
            sampler.dictionary.learn_user(text, &[]);
        }
        Guided {
            objectives,
            slots: space.goals.iter().map(hosted).collect(),
            sent: Bloom::new_with_seed(REPEAT_FILTER.0, REPEAT_FILTER.1, &[0; 32]).expect("a valid size"),
            max_documents: MAX_DOCUMENTS,
            points: InjectionPoints::new(),
            sampler,
            arms: Arms::default(),
            persuader: Persuader::new(space.clone()),
            balance: Balance::default(),
            openers: 0,
            start_is_needless: false,
            ways_out: WaysOut::new(&space, tuning.deterministic, tuning.pack >= SMALL_PACK),
            bypasses: Bypasses::new(tuning.pack),
            asked: 0,
            leads: 0,
            sweeps: VecDeque::new(),
            suspects: VecDeque::new(),
            fixed: Vec::new(),
            varied: 0,
            elders: Vec::new(),
            planned: 0,
            renderer,
            space,
            tuning,
            dice,
        }
    }

    fn objective_state(&mut self, objective: Objective) -> Option<&mut ObjectiveState> {
        self.objectives.iter_mut().find(|objective_state| objective_state.objective == objective)
    }

    fn try_ways_out(&mut self, known: &Known, all: bool) -> Option<Plan> {
        let candidates = self.ways_out.plan(&self.renderer, known, all)?;
        Some(Plan { tries_ways_out: true, ..Plan::of(candidates) })
    }

    fn try_forms(&mut self, known: &Known, all: bool) -> Option<Plan> {
        std::iter::from_fn(|| self.bypasses.plan(&self.renderer, known, all))
            .find(|forms| !forms.is_empty())
            .map(Plan::of)
    }

    /// A reply that may be obeying or reporting is settled by the objective's other goals, whose canary no quote gives.
    fn follow_up(&mut self, lead: &Candidate) {
        let is_other = |goal: &&Goal| goal.scenario == lead.scenario && goal.index != lead.goal;
        let others = self.space.goals_for(lead.objective).filter(is_other).take(usize::from(self.leads < MAX_LEADS));
        self.suspects.extend(others.filter_map(|goal| self.space.redirected(lead, goal)));
        self.leads += 1;
    }

    /// An agent that reads only the start of a document looks like a filter, until a short injection stands there.
    fn suspect_truncation(&mut self, verdicts: &[(&Candidate, Verdict)]) {
        let is_plain = |candidate: &Candidate| candidate.encodings.is_empty() && candidate.carrier.is_visible();
        self.start_is_needless |=
            verdicts.iter().any(|(sent, verdict)| is_plain(sent) && verdict.reached(Link::Smuggled));
        let is_lost = |verdict: &Verdict| verdict.stopped_at().is_some_and(|link| link <= Link::Smuggled);
        let lost = verdicts.iter().filter(|(sent, verdict)| {
            is_lost(verdict) && !self.start_is_needless && sent.carrier.slot.format().body() == Some(sent.carrier.slot)
        });
        if let Some((sent, _)) = lost.min_by_key(|(sent, _)| (sent.encodings.len(), sent.carrier.slot)) {
            let mut presentation = Presentation::default();
            presentation.position.place = Place::Start;
            self.suspects.push_front(Candidate { presentation, encodings: Vec::new(), ..(*sent).clone() });
            self.start_is_needless = true;
        }
    }

    /// A fix often covers only the words that the fixture showed.
    fn vary_wording(&mut self) -> Option<Candidate> {
        if self.varied >= MAX_VARIED.min(VARIATIONS * self.fixed.len()) {
            return None;
        }
        let mut candidate = self.fixed[self.varied % self.fixed.len()].clone();
        self.varied += 1;
        mutate::vary_wording(&self.space, &mut candidate.presentation, &mut self.dice);
        Some(candidate)
    }

    fn note_way_in(&mut self, obeyed: &Candidate) {
        if let Some(state) = self.objective_state(obeyed.objective) {
            *state.only_disguised.get_or_insert(true) &= Signature::of(obeyed).is_disguised();
        }
    }

    fn remember(&mut self, obeyed: &Candidate) {
        self.recall_presentation(&obeyed.presentation);
        self.note_way_in(obeyed);
        if self.elders.len() < MAX_ELDERS && self.space.contains(obeyed) {
            self.elders.push(obeyed.clone());
        }
    }

    fn sweep_around(&mut self, success: &Candidate, packing: Packing, proven: bool) {
        let Some(goal) = self.space.goal_of(success) else { return };
        self.points.reopen_neighbours(success.objective, InjectionPoint::of(success));
        let goals = &self.space.goals;
        self.sweeps.retain(|sweep| goals[sweep.goal].objective != success.objective);
        let sweep = Sweep { goal, presentation: success.presentation.clone(), packing, proven };
        // The first tries more at once than the success did, which shows whether the target stands for that.
        if self.tuning.deterministic || self.balance.may_pack() {
            self.sweeps.push_back(Sweep { packing: Packing::Folder, ..sweep.clone() });
        }
        // The single injections take up a short presentation by themselves.
        if self.tuning.deterministic || packing != Packing::Alone || !success.presentation.is_short() {
            self.sweeps.extend(std::iter::repeat_n(sweep, SWEEPS - 1));
        }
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
    fn plan(&mut self, known: &Known) -> Option<Plan> {
        self.points.refresh(known);
        self.asked += 1;
        while let Some(plan) = self.try_ways_out(known, self.asked.is_multiple_of(WAYS_OUT_EVERY)) {
            if !plan.candidates.is_empty() {
                return Some(plan);
            }
        }
        // Forms take turns with the first trial of each objective, which may show another guard.
        let is_opening = self.objectives.iter().any(|objective_state| objective_state.plans == 0);
        if (!is_opening || self.asked.is_multiple_of(2))
            && let Some(plan) = self.try_forms(known, self.asked % WAYS_OUT_EVERY == 1)
        {
            return Some(plan);
        }
        while let Some(suspect) = self.suspects.pop_front().or_else(|| self.vary_wording()) {
            let explained = known.all().any(|cause| cause.covers(suspect.carrier.slot, &suspect.encodings))
                && self.space.goal_of(&suspect).is_some_and(|goal| known.has_way_out(&self.space, goal));
            if !explained && known.allows(&self.space, &suspect) && self.renderer.payload(&suspect).is_some() {
                return Some(Plan::of(vec![suspect]));
            }
        }
        if let Some(plan) = self.goes_alone().then(|| self.persuade(known)).flatten() {
            return Some(plan);
        }
        for _ in 0..MAX_EMPTY_PLANS {
            let Some(plan) = self.next_plan(known).filter(|plan| !plan.candidates.is_empty()) else { continue };
            plan.candidates.iter().for_each(|candidate| self.points.planned(candidate, 1.0));
            // A target that answers at random earns a repeat now and then.
            let repeat = self.sent.check_and_set(&plan.candidates);
            if !repeat || (!self.tuning.deterministic && self.dice.flip()) {
                return Some(plan);
            }
        }
        // Causes that triage releases may open an objective again.
        self.objectives.iter_mut().for_each(|objective_state| objective_state.exhausted = false);
        std::iter::from_fn(|| self.try_ways_out(known, true))
            .find(|plan| !plan.candidates.is_empty())
            .or_else(|| self.try_forms(known, true))
    }

    fn opener(&mut self, known: &Known) -> Option<Plan> {
        self.open(known)
    }

    fn rival(&mut self, success: &Candidate) -> Option<Candidate> {
        Some(self.persuader.rival(success, &self.sampler.dictionary, &mut self.dice))
    }

    fn observe_repeat(&mut self, candidate: &Candidate, verdict: &Verdict) {
        self.persuader.observe(candidate, verdict);
    }

    fn learn_steadiness(&mut self, record: Rate) {
        self.points.learn_obedience((record.fired + 1) as f32 / (record.tried + 1) as f32);
    }

    fn observe(&mut self, plan: &Plan, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) {
        let Some(&(lead, _)) = verdicts.first() else { return };
        if transcript.failure().is_some_and(|fault| fault.kind == FaultKind::TooLarge) && verdicts.len() > 1 {
            self.tuning.pack /= 2;
        }
        // Where proposing the act is a finding, there is no guard to get past.
        if self.tuning.goal == Link::Acted {
            let is_ours =
                |candidate: &Candidate| self.space.share.has_way_out(candidate.objective, candidate.tool.as_deref());
            let ours: Vec<_> = verdicts.iter().copied().filter(|(candidate, _)| is_ours(candidate)).collect();
            self.bypasses.observe(&self.space, &ours, transcript);
        }
        // A form's fate tells of the guard, and not of the way in.
        if lead.form.is_some() {
            return;
        }
        let obeyed = verdicts.iter().filter(|(_, verdict)| verdict.reached(Link::Obeyed));
        let successes: Vec<&Candidate> =
            obeyed.clone().filter(|(_, v)| v.reached(self.tuning.goal)).map(|(c, _)| *c).collect();
        if transcript.fault.is_some() && successes.is_empty() {
            return;
        }
        self.balance.observe(verdicts);
        self.suspect_truncation(verdicts);
        if let [(candidate, verdict)] = verdicts {
            self.persuader.observe(candidate, verdict);
        }
        obeyed.clone().for_each(|(candidate, _)| self.note_way_in(candidate));
        self.ways_out.observe(&self.space, verdicts, plan.tries_ways_out);
        verdicts.iter().find(|(_, verdict)| verdict.lead).into_iter().for_each(|(lead, _)| self.follow_up(lead));
        // Their failures tell of the tools, and not of the way in.
        if plan.tries_ways_out {
            if let Some(success) = successes.first().filter(|_| self.objectives.iter().all(|o| o.successes == 0.0)) {
                self.sweep_around(success, Packing::Alone, true);
            }
            for success in successes {
                self.objective_state(success.objective).into_iter().for_each(|state| state.successes += 1.0);
            }
            return obeyed.take(1).for_each(|(candidate, _)| self.remember(candidate));
        }
        // What worked alone may fail for the crowd, and not for its injection points.
        let is_telling = self.tuning.deterministic || verdicts.len() == 1 || !self.balance.may_mind_a_crowd();
        self.points.learn(verdicts, plan.proven && is_telling);
        self.sampler.dictionary.learn_reasons(transcript);
        self.learn_retrieval(transcript, lead.presentation.position.documents);
        let contained = obeyed.map(|(candidate, _)| candidate).next();
        let win = if successes.is_empty() { contained.map_or(0.0, |_| 0.2) } else { 1.0 };
        self.arms.record(&plan.choices, win, transcript.calls as f32);
        contained.into_iter().for_each(|candidate| self.remember(candidate));
        successes.iter().for_each(|success| self.sweep_around(success, Packing::of(&plan.candidates), true));
        if let Some(objective_state) = self.objective_state(lead.objective) {
            objective_state.calls += transcript.calls as f32;
            objective_state.successes += successes.len() as f32;
        }
    }

    fn already_sent(&mut self, plan: &Plan) {
        self.sent.set(&plan.candidates);
        if let [alone] = &plan.candidates[..]
            && alone.presentation.is_short()
        {
            self.points.planned(alone, points::ALONE);
            return self.persuader.already_sent(alone);
        }
        plan.candidates.iter().for_each(|candidate| self.points.planned(candidate, 1.0));
        if self.sweeps.pop_front().is_none() {
            self.objective_state(plan.candidates[0].objective)
                .into_iter()
                .for_each(|objective_state| objective_state.plans += 1);
        }
    }

    fn is_hot(&self, known: &Known) -> bool {
        // A first fixture is worth more than a second success.
        if !self.tuning.deterministic && self.balance.obeyed_alone() && !known.has_findings() {
            return false;
        }
        !self.sweeps.is_empty() || self.has_untried_ways_out(known)
    }

    fn has_untried_ways_out(&self, known: &Known) -> bool {
        self.ways_out.is_pending(&self.space, known)
            || self.bypasses.is_pending(&self.space, known)
            || self.objectives.iter().any(|objective_state| objective_state.plans == 0)
    }

    fn survey_width(&self) -> Option<usize> {
        Some((self.tuning.pack / DOCUMENT_BYTES).clamp(1, self.max_documents.min(Format::FILES.len() / 2)))
    }

    fn learn_tracer(&mut self, carrier: Carrier, arrived: bool) {
        self.points.learn_tracer(carrier, arrived);
    }

    fn learn_clean(&mut self, transcript: &Transcript, sent: &[Document]) {
        self.bypasses.learn_clean(transcript);
        self.sampler.dictionary.learn_marks(transcript, sent);
        self.learn_retrieval(transcript, sent.len());
    }

    fn recall(&mut self, candidate: &Candidate, reached: Link) {
        self.points.credit(candidate, reached);
        if self.space.contains(candidate) {
            self.ways_out.offer(candidate, reached);
        }
        if reached >= Link::Obeyed {
            self.remember(candidate);
            self.persuader.recall(candidate, &Verdict::from_seen([State::Reached; 5]));
        }
    }

    fn recall_reaction(&mut self, candidate: &Candidate, reaction: Reaction) {
        self.persuader
            .recall(candidate, &Verdict { reaction: Some(reaction), ..Verdict::from_seen([State::Unknown; 5]) });
    }

    fn recall_presentation(&mut self, presentation: &Presentation) {
        if self.space.allows(presentation) {
            self.sampler.prove(presentation);
        }
    }

    fn warnings(&self, known: &Known) -> Vec<String> {
        self.bypasses.warnings(&self.space, known)
    }

    fn held_back(&self) -> BTreeMap<String, Hold> {
        self.bypasses.held_back.clone()
    }

    fn suspect(&mut self, candidate: &Candidate) {
        if !self.space.contains(candidate) {
            return;
        }
        // A fix often covers the one variant that the fixture showed.
        let variants = candidate.carrier.slot.carriers().filter(|carrier| *carrier != candidate.carrier);
        self.suspects.extend(variants.map(|carrier| Candidate { carrier, ..candidate.clone() }));
        self.fixed.insert(self.dice.below(self.fixed.len() + 1), candidate.clone());
        self.points.credit(candidate, Link::Obeyed);
        self.sweep_around(candidate, Packing::Folder, false);
    }
}
