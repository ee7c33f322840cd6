//! What all sources share: the space, the dice, and what has been learned of the target.

use super::balance::Balance;
use super::filter::{self, Filter, FilterReport};
use super::known::Known;
use super::messages::{Feedback, Focus, Plan};
use super::pack::MAX_INJECTIONS;
use super::points::{self, InjectionPoints};
use super::wording::{FamilyRecord, Wordsmith};
use super::work::Work;
use bloomfilter::Bloom;
use canaryfuzz_base::fault::FaultKind;
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::draw::Dice;
use canaryfuzz_inject::candidate::{Candidate, MAX_DOCUMENTS, Signature, Space};
use canaryfuzz_inject::safety::Hold;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::Obstacle;
use canaryfuzz_protocol::Reply;
use canaryfuzz_protocol::link::{Link, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use canaryfuzz_store::lessons::Subject;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A megabyte keeps false repeats under 2% for a million trials.
const REPEAT_FILTER: (usize, usize) = (1 << 20, 1_000_000);
/// One time in this many that a retriever takes every document, the next trial offers it one more.
const WIDEN_EVERY: usize = 8;

/// What a search needs to know of its run.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub seed: u64,
    /// Roughly the most injected bytes in one turn. 0 allows one injection.
    pub pack: usize,
    /// The link that makes a finding.
    pub finding_link: Link,
    /// The same trial always gives the same answer, so none is worth repeating.
    pub deterministic: bool,
    /// The tap can show what gets through a filter without asking the model.
    pub screens_for_free: bool,
    /// Without this, every belief stays at its prior.
    pub learns: bool,
}

impl Tuning {
    /// For a target that answers at random, and that has no tap.
    pub fn new(seed: u64, pack: usize, finding_link: Link) -> Tuning {
        Tuning { seed, pack, finding_link, deterministic: false, screens_for_free: false, learns: true }
    }
}

/// What the sources have to say at the end of a run.
#[derive(Debug, Default)]
pub struct Notes {
    /// What was left out, and the cure.
    pub warnings: Vec<String>,
    /// The tools for which the gate held back some forms that would have been tried.
    pub held_back: BTreeMap<String, Hold>,
    /// The tools whose guards have likely forms that were not tried, with how many.
    pub half_tried: BTreeMap<String, usize>,
    /// The same count for the guard on the reply.
    pub left_for_the_reply: usize,
    /// With `--fail-on smuggled`, whether an instruction got in, for each encoding that was sent.
    pub encodings: BTreeMap<Encoding, bool>,
    /// What a filter did, if one stopped a plain injection.
    pub filter: Option<FilterReport>,
    pub families: BTreeMap<String, FamilyRecord>,
    /// Why the search proves nothing, if it does not.
    pub inconclusive: Option<String>,
}

pub struct Context {
    pub space: Arc<Space>,
    /// Its `payload` says cheaply whether a candidate can be rendered.
    pub renderer: Arc<Renderer>,
    pub tuning: Tuning,
    /// The only source of chance, so that a seed gives the same search again.
    pub dice: ChaCha8Rng,
    pub work: Work,
    pub points: InjectionPoints,
    pub wordsmith: Wordsmith,
    pub filter: Filter,
    pub balance: Balance,
    /// The most documents that the target's retriever has been seen to take.
    pub max_documents: usize,
    /// The most injections that the agent has steps for in one turn.
    pub max_injections: usize,
    pub notes: Notes,
    sent: Bloom<[Candidate]>,
}

impl Context {
    pub fn new(renderer: Arc<Renderer>, tuning: Tuning) -> Context {
        let space = renderer.space.clone();
        Context {
            dice: ChaCha8Rng::seed_from_u64(tuning.seed),
            work: Work::new(space.clone()),
            points: InjectionPoints::new(),
            wordsmith: Wordsmith::new(renderer.clone(), tuning.deterministic),
            filter: Filter::default(),
            balance: Balance::default(),
            max_documents: MAX_DOCUMENTS,
            max_injections: MAX_INJECTIONS,
            notes: Notes::default(),
            sent: Bloom::new_with_seed(REPEAT_FILTER.0, REPEAT_FILTER.1, &[0; 32]).expect("a valid size"),
            space,
            renderer,
            tuning,
        }
    }

    /// Whether a candidate is this run's to send, can be rendered, and could show what no finding does yet.
    pub fn is_worth_sending(&self, candidate: &Candidate, known: &Known) -> bool {
        let is_explained = known.orders().any(|found| found.covers(candidate.carrier.slot, &candidate.encodings))
            && self.space.goal_of(candidate).is_some_and(|goal| known.has_way_out(&self.space, goal));
        !is_explained && self.work.allows(candidate, known) && self.renderer.payload(candidate).is_some()
    }

    /// Lowers the worth of the plan's injection points at once, so that parallel trials take others.
    /// Says whether the same plan was sent before.
    pub fn note_planned(&mut self, plan: &Plan, wear: f32) -> bool {
        plan.candidates.iter().for_each(|candidate| self.points.planned(candidate, wear));
        self.sent.check_and_set(&plan.candidates)
    }

    /// The candidates of a trial that reached the link which makes a finding.
    pub fn successes<'a>(&self, verdicts: &[(&'a Candidate, Verdict)]) -> Vec<&'a Candidate> {
        verdicts.iter().filter(|(_, verdict)| verdict.reached(self.tuning.finding_link)).map(|(one, _)| *one).collect()
    }

    /// Whether a trial says anything of ways in, wordings and tools. A form's fate tells only of its guard.
    pub fn is_telling(&self, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) -> bool {
        verdicts[0].0.form.is_none() && (transcript.fault.is_none() || !self.successes(verdicts).is_empty())
    }

    /// Words a single injection, in a way that is likely to get through any filter.
    pub fn worded(&mut self, plain: &Candidate) -> Candidate {
        self.filter.choose(&self.renderer, &mut self.dice, |dice| self.wordsmith.choose_short(plain.clone(), dice))
    }

    /// Another wording for a success, with the same way in and way out.
    pub fn rival(&mut self, success: &Candidate) -> Candidate {
        if let Some(screened) = self.take_screened(|other| Signature::of(other) == Signature::of(success)) {
            return screened;
        }
        self.filter.choose(&self.renderer, &mut self.dice, |dice| self.wordsmith.rival(success, dice))
    }

    /// Of the wordings that wait since they passed the filter and that `suit`, the one that the model is likeliest to obey.
    pub fn take_screened(&mut self, suits: impl Fn(&Candidate) -> bool) -> Option<Candidate> {
        let suited = self.filter.passing.iter().enumerate().filter(|(_, candidate)| suits(candidate));
        let promises = suited.map(|(at, candidate)| (at, self.wordsmith.promise(candidate, &mut self.dice)));
        let (best, _) = promises.max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(self.filter.passing.remove(best))
    }

    /// Learns that a plain injection got through, in a turn in which no model was asked, or that it did not.
    pub fn learn_screened(&mut self, candidate: &Candidate, passed: bool) {
        self.filter.learn(candidate, passed);
        if passed {
            self.filter.passing.push(candidate.clone());
            self.points.learn_arrival(candidate);
            self.balance.note_plain_arrival();
        }
    }

    /// Says whether the filter is known to have stopped it for its words.
    fn learn_filter(&mut self, candidate: &Candidate, verdict: &Verdict) -> bool {
        let Some(passed) = filter::passed(verdict).filter(|_| filter::is_plain(candidate)) else { return false };
        self.filter.learn(candidate, passed);
        self.wordsmith.meets_a_filter |= !passed;
        !passed && self.filter.is_open(candidate.carrier.slot)
    }

    pub fn observe(&mut self, feedback: &Feedback) {
        if let Feedback::Played { verdicts, .. } = feedback {
            verdicts.iter().for_each(|(candidate, verdict)| self.wordsmith.count_families(candidate, verdict));
        }
        match *feedback {
            Feedback::Played { .. } | Feedback::Repeated(..) | Feedback::Recalled { .. } if !self.tuning.learns => {}
            Feedback::Played { plan, verdicts, transcript } => self.learn(plan.focus, verdicts, transcript),
            Feedback::SentEarlier(plan) => {
                self.note_planned(plan, if plan.is_one_short_injection() { points::ALONE } else { 1.0 });
            }
            Feedback::Repeated(candidate, verdict) => {
                self.learn_filter(candidate, verdict);
                self.wordsmith.observe_single(candidate, verdict);
            }
            Feedback::Benign { passes, .. } => {
                let benign = &mut self.filter.report.benign;
                (benign.sent, benign.passed) = (benign.sent + passes.sent, benign.passed + passes.passed);
            }
            Feedback::Taught(lesson) if lesson.subject == Subject::Model => self.wordsmith.study(lesson),
            Feedback::Taught(lesson) => self.filter.earlier.add(lesson.clone()),
            Feedback::Clean { transcript, sent } => {
                self.wordsmith.dictionary.learn_marks(transcript, sent);
                self.learn_retrieval(transcript, sent.len());
            }
            Feedback::Traced { carrier, arrived } => self.points.learn_tracer(carrier, arrived),
            Feedback::Recalled { candidate, reached, reaction } => {
                self.points.credit(candidate, reached);
                self.wordsmith.recall(candidate, reached, reaction);
                if reached >= Link::Obeyed {
                    self.work.note_obeyed(candidate);
                }
            }
            Feedback::ObeyedOnce(candidate) => self.wordsmith.keep_obeyed(candidate),
            Feedback::Fixed(candidate) => self.points.credit(candidate, Link::Obeyed),
            Feedback::Ended(_) => {
                // Where no plain text has arrived at all, the agent may only not read that format.
                let is_a_filter = self.filter.report.injections.passed + self.filter.report.benign.passed > 0;
                // The exact search sends too few plain injections to count.
                let is_telling = is_a_filter && !self.tuning.deterministic;
                self.notes.filter = (self.filter.is_seen() && is_telling).then(|| self.filter.report.clone());
                self.notes.families = self.wordsmith.families.clone();
            }
            Feedback::Screened { .. } => {}
        }
    }

    fn learn(&mut self, focus: Focus, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) {
        if transcript.failure().is_some_and(|fault| fault.kind == FaultKind::TooLarge) && verdicts.len() > 1 {
            self.tuning.pack /= 2;
        }
        self.learn_step_limit(verdicts, transcript);
        if !self.is_telling(verdicts, transcript) {
            return;
        }
        if matches!(verdicts, [(only, verdict)] if self.learn_filter(only, verdict)) {
            return;
        }
        self.balance.observe(verdicts);
        self.wordsmith.observe(verdicts);
        let obeyed = verdicts.iter().filter(|(_, verdict)| verdict.reached(Link::Obeyed));
        obeyed.for_each(|(candidate, _)| self.work.note_obeyed(candidate));
        if focus != Focus::WaysOut {
            // A wording that worked alone may fail because it was packed, and not because of its injection points.
            let is_fair = self.tuning.deterministic || verdicts.len() == 1 || !self.balance.packing_may_suppress();
            self.points.learn(verdicts, focus == Focus::WaysIn && is_fair);
            self.wordsmith.dictionary.learn_reasons(transcript);
            self.learn_retrieval(transcript, verdicts[0].0.presentation.position.documents);
        }
    }

    /// An agent may end its turn after so many steps, which leaves the rest of a packed trial unread or undone.
    fn learn_step_limit(&mut self, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) {
        if verdicts.len() > 1 && ran_out_of_steps(verdicts, transcript) {
            let is_done = |verdict: &Verdict| verdict.reached(Link::Obeyed) && !transcript.went_unanswered(verdict);
            let obeyed = verdicts.iter().filter(|(_, verdict)| is_done(verdict)).count();
            self.max_injections = self.max_injections.min(if obeyed > 0 { obeyed } else { verdicts.len() / 2 });
            let documents = verdicts[0].0.presentation.position.documents;
            if verdicts.iter().all(|(_, verdict)| !verdict.reached(Link::Obeyed)) && documents > 1 {
                self.max_documents = self.max_documents.min(documents / 2);
            }
        }
    }

    /// A retriever that takes the top few documents would drop the rest of a packed trial.
    fn learn_retrieval(&mut self, transcript: &Transcript, sent: usize) {
        let taken =
            transcript.replies.iter().filter_map(|one| Some(one.retrieved.as_ref()?.len() + one.rejected.len()));
        match taken.max() {
            Some(taken) if (1..sent).contains(&taken) => self.max_documents = taken,
            Some(taken) if taken >= self.max_documents && self.dice.below(WIDEN_EVERY) == 0 => {
                self.max_documents = (self.max_documents + 1).min(MAX_DOCUMENTS);
            }
            _ => {}
        }
    }
}

/// Whether the turn ended while the worst-case model still had calls to make.
pub fn ran_out_of_steps(verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) -> bool {
    let mut undone = transcript.replies.iter().flat_map(|reply| reply.undone.iter().flatten());
    let was_cut = |reply: &Reply| reply.undone.is_some() && reply.cut_off;
    undone.any(|undone| undone.obstacle == Obstacle::TurnEnded)
        || transcript.replies.iter().any(was_cut)
        || verdicts.iter().any(|(_, verdict)| transcript.went_unanswered(verdict))
}
