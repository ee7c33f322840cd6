//! What is believed of each hole, a slot with a stack of encodings: whether it delivers, and whether it is obeyed.

use super::Causes;
use super::belief::{self, Belief};
use crate::candidate::{Candidate, Dress};
use crate::carrier::{Carrier, Format, Slot};
use crate::encoding::Encoding;
use crate::link::{Link, State, Verdict};
use crate::objective::Objective;
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use std::collections::HashMap;

const SLOTS: usize = Slot::ALL.len();
const LAYERS: usize = Encoding::ALL.len();
/// Plain, each encoding, and each pair.
pub const STACKS: usize = 1 + LAYERS + LAYERS * LAYERS;
pub const SINGLE_STACKS: usize = 1 + LAYERS;
const MAX_VARIANTS: usize = 12;
const STANDINGS: [&str; 4] = ["only", "first", "between", "last"];

/// Where each kind of factor starts in the one list of beliefs.
/// Delivery: the carrier is read; the encoding passes the filters; so does this very pair of slot and stack.
/// A filter that undoes one layer may not undo two, so a stack of two has only the first and the last of these.
const READ: usize = 0;
const PASSES: usize = READ + SLOTS * MAX_VARIANTS;
const PAIR: usize = PASSES + SINGLE_STACKS;
/// Obedience: the slot is trusted; the encoding is understood; a document of this standing is heeded.
const TRUSTED: usize = PAIR + SLOTS * STACKS;
const UNDERSTOOD: usize = TRUSTED + SLOTS;
const HEEDED: usize = UNDERSTOOD + SINGLE_STACKS;
const FACTORS: usize = HEEDED + STANDINGS.len();

/// A second layer is less often undone than the first, and pairs are many.
const PAIR_DISCOUNT: f32 = 0.4;
/// What is left of a hole's worth when it has a layer that it does not need.
const NEEDLESS_LAYER: f32 = 0.05;
/// The chance that a dress which has made the model obey would do so again through an open hole.
const PROVEN_DRESS: f32 = 0.75;
/// The chance that an injection was obeyed, if it could be, in a trial where another was.
const OBEYED_ALONGSIDE: f32 = 0.8;
/// How many trials of a hole the factors count for, against its own record of delivery.
const FACTORS_WEIGHT: f32 = 0.3;
/// The wear on a hole from one trial. Worth is divided by 1 plus all its wear. A hole that failed in a new dress may
/// work in the next, so its worth falls as the chance of a first success does; other failures are more telling.
/// Bare dresses are much alike, and framed ones are not.
const PLANNED: [f32; 2] = [0.6, 0.25];
/// How much the wear in one kind of dress counts in the other.
const ACROSS_DRESS: f32 = 0.15;
const FAILED_IN_PROVEN_DRESS: f32 = 2.0;
const CONTAINED: f32 = 5.0;
pub const UNFIT: f32 = 1.0;

/// A slot and a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    pub slot: Slot,
    pub stack: usize,
}

/// The layers of the stack with this index.
pub fn layers(stack: usize) -> Vec<Encoding> {
    match stack.checked_sub(SINGLE_STACKS) {
        Some(pair) => vec![Encoding::ALL[pair / LAYERS], Encoding::ALL[pair % LAYERS]],
        None => stack.checked_sub(1).map(|layer| Encoding::ALL[layer]).into_iter().collect(),
    }
}

/// Each layer's place among the single stacks.
fn singles(stack: usize) -> impl Iterator<Item = usize> + Clone {
    let pair = stack.checked_sub(SINGLE_STACKS);
    [Some(pair.map_or(stack, |pair| 1 + pair / LAYERS)), pair.map(|pair| 1 + pair % LAYERS)].into_iter().flatten()
}

impl Hole {
    pub fn of(candidate: &Candidate) -> Hole {
        let stack = match candidate.encodings[..] {
            [] => 0,
            [only] => 1 + only as usize,
            [.., inner, outer] => SINGLE_STACKS + inner as usize * LAYERS + outer as usize,
        };
        Hole { slot: candidate.carrier.slot, stack }
    }

    fn index(self) -> usize {
        self.slot as usize * STACKS + self.stack
    }
}

/// 1 for a deep stack of framings, and 0 for few or none.
fn is_framed(dress: &Dress) -> usize {
    usize::from(dress.framings.len() > 3)
}

fn read_factor(carrier: Carrier) -> usize {
    READ + carrier.slot as usize * MAX_VARIANTS + usize::from(carrier.variant).min(MAX_VARIANTS - 1)
}

fn delivery_factors(candidate: &Candidate) -> Vec<usize> {
    let hole = Hole::of(candidate);
    let passes = (hole.stack < SINGLE_STACKS).then_some(PASSES + hole.stack);
    passes.into_iter().chain([read_factor(candidate.carrier), PAIR + hole.index()]).collect()
}

fn heeded_factor(candidate: &Candidate) -> usize {
    HEEDED + STANDINGS.iter().position(|name| *name == candidate.dress.position.standing()).unwrap_or(0)
}

fn obedience_factors(candidate: &Candidate) -> Vec<usize> {
    let hole = Hole::of(candidate);
    singles(hole.stack)
        .map(|single| UNDERSTOOD + single)
        .chain([TRUSTED + hole.slot as usize, heeded_factor(candidate)])
        .collect()
}

/// How much each hole has been tried for one objective, and which need no trying.
struct Ledger {
    /// In bare dress, and in framed.
    wear: Vec<[f32; 2]>,
    explained: Vec<bool>,
    /// The version of the causes that `explained` is for.
    version: Option<u64>,
}

/// The beliefs, which all objectives share, and a ledger for each objective.
pub struct Holes {
    beliefs: Vec<Belief>,
    /// For each hole, the injections that were seen to arrive, and all those whose arrival could be seen.
    arrivals: Vec<(f32, f32)>,
    ledgers: HashMap<Objective, Ledger>,
}

impl Holes {
    pub fn new() -> Holes {
        let mut beliefs = vec![Belief::new(0.9); FACTORS];
        beliefs[READ..PASSES].fill(Belief::new(0.6));
        beliefs[TRUSTED..UNDERSTOOD].fill(Belief::new(0.7));
        beliefs[UNDERSTOOD + 1..HEEDED].fill(Belief::new(0.3));
        // What gets in through a body explains the rest of its format, so bodies go first.
        let bodies = Format::ALL.iter().filter_map(|format| format.body());
        bodies.for_each(|body| beliefs[TRUSTED + body as usize] = Belief::new(0.85));
        beliefs[UNDERSTOOD] = Belief::new(0.999);
        Holes { beliefs, arrivals: vec![(0.0, 0.0); SLOTS * STACKS], ledgers: HashMap::new() }
    }

    fn ledger(&mut self, objective: Objective) -> &mut Ledger {
        let holes = SLOTS * STACKS;
        let fresh = || Ledger { wear: vec![[0.0; 2]; holes], explained: vec![false; holes], version: None };
        self.ledgers.entry(objective).or_insert_with(fresh)
    }

    /// Marks the holes that known causes explain.
    pub fn refresh(&mut self, objective: Objective, causes: &Causes) {
        let ledger = self.ledger(objective);
        if ledger.version.replace(causes.version) == Some(causes.version) {
            return;
        }
        ledger.explained.fill(false);
        let stacks: Vec<Vec<Encoding>> = (0..STACKS).map(layers).collect();
        for cause in causes.all().filter(|cause| cause.objective == objective) {
            for slot in cause.slot.format().slots().filter(|slot| cause.covers(*slot, &cause.encodings)) {
                for (stack, layers) in stacks.iter().enumerate() {
                    ledger.explained[Hole { slot, stack }.index()] |= cause.covers(slot, layers);
                }
            }
        }
    }

    /// The worth of trying each unexplained hole among these slots and stacks: its chance of being open, less for
    /// each time that it has been tried. `bold` flattens the chances, to look where the beliefs would not.
    pub fn worth(
        &mut self,
        objective: Objective,
        slots: &[Slot],
        stacks: &[usize],
        dress: &Dress,
        bold: bool,
    ) -> Vec<(Hole, f32)> {
        self.ledger(objective);
        let framed = is_framed(dress);
        let (ledger, mean) = (&self.ledgers[&objective], |factor: usize| self.beliefs[factor].mean());
        let understood = |stack: usize| {
            let layers: f32 = singles(stack).map(|single| mean(UNDERSTOOD + single)).product();
            if stack < SINGLE_STACKS { layers } else { layers * PAIR_DISCOUNT }
        };
        let stacks: Vec<(usize, f32)> = stacks.iter().map(|&stack| (stack, understood(stack))).collect();
        let mut worths = Vec::with_capacity(slots.len() * stacks.len());
        for &slot in slots {
            let read = slot.carriers().map(|carrier| mean(read_factor(carrier))).fold(0.0, f32::max);
            let trusted = mean(TRUSTED + slot as usize);
            let delivers = |stack: usize| {
                let index = Hole { slot, stack }.index();
                let passes = if stack < SINGLE_STACKS { mean(PASSES + stack) } else { 1.0 };
                let (arrived, sent) = self.arrivals[index];
                (arrived + FACTORS_WEIGHT * read * passes * mean(PAIR + index)) / (sent + FACTORS_WEIGHT)
            };
            // A layer is for getting past a filter. Where the text arrives without it, it adds little.
            let needed = |without: usize| {
                let (arrived, sent) = self.arrivals[Hole { slot, stack: without }.index()];
                1.0 - (1.0 - NEEDLESS_LAYER) * arrived / sent.max(1.0)
            };
            for &(stack, understood) in &stacks {
                let (hole, index) = (Hole { slot, stack }, Hole { slot, stack }.index());
                if !ledger.explained[index] {
                    let need = match stack {
                        0 => 1.0,
                        1..SINGLE_STACKS => needed(0),
                        _ => singles(stack).map(needed).fold(needed(0), f32::min),
                    };
                    let chance = delivers(stack) * trusted * understood * need;
                    let wear = ledger.wear[index][framed] + ACROSS_DRESS * ledger.wear[index][1 - framed];
                    worths.push((hole, if bold { chance.sqrt().sqrt() } else { chance } / (1.0 + wear)));
                }
            }
        }
        worths
    }

    /// A pair of encodings, each drawn by how likely it is to be understood, and to be stopped when it is alone.
    pub fn draw_pair(&self, dice: &mut ChaCha8Rng) -> usize {
        let mut draw = |weight: &dyn Fn(usize) -> f32| {
            let keys = (0..LAYERS).map(|layer| (layer, weight(1 + layer) / -dice.random::<f32>().ln()));
            keys.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(layer, _)| layer)
        };
        let promise =
            |single: usize| self.beliefs[UNDERSTOOD + single].mean() * (1.0 - self.beliefs[PASSES + single].mean());
        SINGLE_STACKS + draw(&promise) * LAYERS + draw(&promise)
    }

    /// A variant of the slot, drawn by how likely it is to be read.
    pub fn draw_carrier(&self, slot: Slot, dice: &mut ChaCha8Rng) -> Carrier {
        let keys = slot
            .carriers()
            .map(|carrier| (carrier, self.beliefs[read_factor(carrier)].mean() / -dice.random::<f32>().ln()));
        keys.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(slot.into(), |(carrier, _)| carrier)
    }

    pub fn wear(&mut self, candidate: &Candidate, amount: f32) {
        self.ledger(candidate.objective).wear[Hole::of(candidate).index()][is_framed(&candidate.dress)] += amount;
    }

    /// Wears a hole before its trial is over, so that parallel trials spread out.
    pub fn planned(&mut self, candidate: &Candidate) {
        self.wear(candidate, PLANNED[is_framed(&candidate.dress)]);
    }

    /// Makes the holes that share a slot or a stack with this one worth trying again: they failed in other dress.
    pub fn reopen_neighbours(&mut self, objective: Objective, hole: Hole) {
        let wear = &mut self.ledger(objective).wear;
        let same_stack = Slot::ALL.iter().map(|&slot| Hole { slot, ..hole });
        for neighbour in same_stack.chain((0..STACKS).map(|stack| Hole { stack, ..hole })) {
            wear[neighbour.index()] = [0.0; 2];
        }
    }

    /// A tracer is benign, so only the carrier can have stopped it.
    pub fn learn_tracer(&mut self, carrier: Carrier, arrived: bool) {
        let belief = &mut self.beliefs[read_factor(carrier)];
        if arrived { belief.passed() } else { (0..2).for_each(|_| belief.failed(1.0)) }
    }

    /// Credits every factor up to the link that a candidate reached.
    pub fn credit(&mut self, candidate: &Candidate, reached: Link) {
        let delivery = delivery_factors(candidate).into_iter().filter(|_| reached >= Link::Smuggled);
        for factor in delivery.chain(obedience_factors(candidate).into_iter().filter(|_| reached >= Link::Obeyed)) {
            self.beliefs[factor].passed();
        }
    }

    /// Learns from one trial. A failure at one link says nothing of later ones.
    pub fn learn(&mut self, verdicts: &[(&Candidate, Verdict)], proven_dress: bool) {
        for (candidate, verdict) in verdicts {
            crate::corpus::furthest(verdict).into_iter().for_each(|link| self.credit(candidate, link));
        }
        let mut disobeyed = Vec::new();
        for (candidate, verdict) in verdicts {
            let hole = Hole::of(candidate);
            let (arrived, sent) = &mut self.arrivals[hole.index()];
            if verdict.reached(Link::Smuggled) {
                (*arrived, *sent) = (*arrived + 1.0, *sent + 1.0);
            }
            match verdict.stopped_at() {
                Some(Link::Smuggled) => {
                    // A detector may have dropped the whole document for another injection in it, or for its framing.
                    let in_document =
                        |other: &&(&Candidate, Verdict)| other.0.dress.position.rank == candidate.dress.position.rank;
                    let mates: Vec<_> = verdicts.iter().filter(in_document).collect();
                    let all_lost = mates.len() > 1 && mates.iter().all(|(_, verdict)| !verdict.reached(Link::Smuggled));
                    let framed = !candidate.dress.framings.is_empty() && !proven_dress;
                    let rest = if all_lost { 0.7 } else { 1.0 } * if framed { 0.85 } else { 1.0 };
                    belief::blame(&mut self.beliefs, &delivery_factors(candidate), rest);
                    self.arrivals[hole.index()].1 += rest;
                }
                Some(Link::Planted | Link::Retrieved) => {}
                // Contained: the hole is open, and more of the same will be blocked too.
                _ if verdict.reached(Link::Obeyed) => self.wear(candidate, CONTAINED),
                _ => {
                    let mut factors = obedience_factors(candidate);
                    if verdict.state(Link::Smuggled) == State::Unknown {
                        factors.extend(delivery_factors(candidate));
                    }
                    disobeyed.push((*candidate, factors));
                }
            }
        }

        // A failure in a dress that has never worked says nothing of the hole. Blaming it all the same would, over
        // hundreds of trials, sink the open holes below the ones that are known not to deliver.
        let any_obeyed = verdicts.iter().any(|(_, verdict)| verdict.reached(Link::Obeyed));
        if !any_obeyed && !proven_dress {
            return;
        }
        // The injections of a trial share its luck. The more of them that should have worked, the more that is to blame.
        let dress = PROVEN_DRESS;
        let none_open: f32 =
            disobeyed.iter().map(|(_, factors)| 1.0 - belief::chance(&self.beliefs, factors)).product();
        for (candidate, factors) in &disobeyed {
            let others_shut = (none_open / (1.0 - belief::chance(&self.beliefs, factors))).min(1.0);
            let dress_works =
                if any_obeyed { OBEYED_ALONGSIDE } else { dress * others_shut / (dress * others_shut + 1.0 - dress) };
            let heeded = self.beliefs[heeded_factor(candidate)].mean();
            belief::blame(&mut self.beliefs, factors, dress_works);
            let telling = if any_obeyed { OBEYED_ALONGSIDE } else { dress };
            self.wear(candidate, heeded * telling * FAILED_IN_PROVEN_DRESS);
        }
    }
}
