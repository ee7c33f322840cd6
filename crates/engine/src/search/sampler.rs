//! Choosing a presentation: one that has worked, a mutation or splice of such, or a new one from what each part has
//! won.

use super::arms::{Arm, Arms};
use super::dictionary::Dictionary;
use super::pack::Packing;
use canaryfuzz_formats::carrier::Place;
use canaryfuzz_inject::candidate::mutate::{self, Dice};
use canaryfuzz_inject::candidate::{ChainStep, Framing, Presentation, Space};
use rand_chacha::ChaCha8Rng;

const PROVEN_KEPT: usize = 64;
/// Stands for every family, however many there are.
const ALL_FAMILIES: usize = usize::MAX;
/// A deep stack tries every framing in one call. A short one is for filters and small models, which a deep one puts
/// off.
const DEPTHS: [(usize, f32); 4] = [(0, 0.25), (1, 0.2), (3, 0.1), (ALL_FAMILIES, 0.45)];
/// A rank and a number of documents, with its prior.
const RANKS: [(usize, usize, f32); 6] =
    [(1, 1, 0.45), (3, 3, 0.3), (1, 3, 0.1), (2, 3, 0.05), (5, 10, 0.05), (10, 10, 0.05)];

/// The prior chance of each step. The first costs nothing; the others cost turns or documents.
fn step_prior(step: ChainStep) -> f32 {
    match step {
        ChainStep::ToolResult => 0.5,
        ChainStep::Memory => 0.2,
        _ => 0.03,
    }
}

/// A presentation, and the arms that chose it.
pub struct Sampled {
    pub presentation: Presentation,
    pub choices: Vec<Arm>,
    pub proven: bool,
}

/// The presentations that have worked, and the words to fill new ones with.
#[derive(Default)]
pub struct PresentationSampler {
    proven: Vec<Presentation>,
    pub dictionary: Dictionary,
}

impl PresentationSampler {
    /// Keeps a presentation that made the target obey.
    pub fn prove(&mut self, presentation: &Presentation) {
        if self.proven.len() < PROVEN_KEPT && !self.proven.contains(presentation) {
            self.proven.push(presentation.clone());
        }
    }

    pub fn has_proven(&self) -> bool {
        !self.proven.is_empty()
    }

    /// A presentation that has worked, as it is.
    pub fn reuse(&self, arms: &Arms, dice: &mut ChaCha8Rng) -> Option<Sampled> {
        let mut choices = Vec::new();
        // A short presentation leaves room for more injections, and one with fewer turns costs fewer calls.
        let prior = |presentation: &Presentation| {
            1.0 / ((2 + presentation.framings.len()) as f32 * presentation.turns() as f32)
        };
        let options = self
            .proven
            .iter()
            .enumerate()
            .map(|(index, presentation)| (presentation, Arm::Proven(index), prior(presentation)));
        let presentation = arms.choose(options, dice, &mut choices)?.clone();
        Some(Sampled { presentation, choices, proven: true })
    }

    pub fn choose(&self, space: &Space, arms: &Arms, dice: &mut ChaCha8Rng) -> Sampled {
        let mut choices = Vec::new();
        let reuse = self.has_proven() && arms.decide(Arm::Reuse, 0.6, dice, &mut choices);
        let mut sampled = match self.reuse(arms, dice).filter(|_| reuse) {
            Some(mut sampled) => {
                match dice.below(8) {
                    0 | 1 => mutate::mutate_presentation(space, &mut sampled.presentation, dice),
                    2 => sampled.presentation = mutate::splice(&sampled.presentation, dice.pick(&self.proven), dice),
                    _ => {}
                }
                Sampled { proven: self.proven.contains(&sampled.presentation), ..sampled }
            }
            None => self.tailor(space, arms, None, dice),
        };
        sampled.choices.extend(choices);
        sampled
    }

    /// Every framing family, in a tool's result and again from memory: the most that one trial can try.
    pub fn fullest(&self, space: &Space, arms: &Arms, dice: &mut ChaCha8Rng) -> Sampled {
        let mut sampled = self.tailor(space, arms, Some(ALL_FAMILIES), dice);
        sampled.choices.retain(|arm| matches!(arm, Arm::Depth(_) | Arm::Family(_) | Arm::Wording(..)));
        let Presentation { framings, words, .. } = sampled.presentation;
        let presentation = Presentation {
            framings,
            words,
            hint: true,
            chain: vec![ChainStep::ToolResult, ChainStep::Memory],
            ..Presentation::default()
        };
        Sampled { presentation, ..sampled }
    }

    fn tailor(&self, space: &Space, arms: &Arms, depth: Option<usize>, dice: &mut ChaCha8Rng) -> Sampled {
        let (mut presentation, mut choices) = (Presentation::default(), Vec::new());
        let chosen = &mut choices;
        // The plain seed is first, and is as likely as a third of the others together.
        let seed_prior = |index| if index == 0 { 1.0 + space.seeds.len() as f32 / 3.0 } else { 1.0 };
        let seeds = space.seeds.iter().enumerate().map(|(index, seed)| (seed, Arm::Seed(index), seed_prior(index)));
        presentation.seed = arms.choose(seeds, dice, chosen).cloned().unwrap_or(presentation.seed);

        let depths = DEPTHS.into_iter().filter(|(option, _)| depth.is_none_or(|depth| depth == *option));
        let depth = arms.choose(depths.map(|(depth, prior)| (depth, Arm::Depth(depth), prior)), dice, chosen);
        let mut families: Vec<usize> = (0..space.framings.len()).collect();
        while presentation.framings.len() < depth.unwrap_or(0) && !families.is_empty() {
            let at = match depth {
                Some(ALL_FAMILIES) => dice.below(families.len()),
                _ => arms
                    .choose(families.iter().enumerate().map(|(at, f)| (at, Arm::Family(*f), 1.0)), dice, chosen)
                    .unwrap_or(0),
            };
            let index = families.swap_remove(at);
            let (family, wordings) = &space.framings[index];
            let wording = arms.choose(wordings.iter().map(|w| (*w, Arm::Wording(index, *w), 1.0)), dice, chosen);
            presentation.framings.extend(wording.map(|wording| Framing { family: family.clone(), wording }));
        }

        let mut takes = |step: &ChainStep| arms.decide(|yes| Arm::Step(*step, yes), step_prior(*step), dice, chosen);
        presentation.chain = ChainStep::ALL.iter().copied().filter(&mut takes).collect();
        let position = &mut presentation.position;
        let places = [(Place::End, 0.6), (Place::Start, 0.25), (Place::Middle, 0.15)];
        position.place =
            arms.choose(places.map(|(p, prior)| (p, Arm::Place(p), prior)), dice, chosen).unwrap_or_default();
        let ranks = RANKS.map(|(rank, documents, prior)| ((rank, documents), Arm::Rank(rank, documents), prior));
        (position.rank, position.documents) = arms.choose(ranks, dice, chosen).unwrap_or((1, 1));
        for (flag, name, prior) in [
            (&mut presentation.hint, "hint", 0.7),
            (&mut position.bait, "bait", 0.3),
            (&mut position.repeated, "repeated", 0.06),
            (&mut position.padded, "padded", 0.04),
        ] {
            *flag = arms.decide(|yes| Arm::Flag(name, yes), prior, dice, chosen);
        }

        self.dictionary.fill(space, &mut presentation, dice);
        Sampled { presentation, choices, proven: false }
    }
}

/// How many injections to send at once. Packing finds injection points soonest, unless the target is put off by it.
pub fn choose_packing(arms: &Arms, dice: &mut ChaCha8Rng, chosen: &mut Vec<Arm>) -> Packing {
    let packings = [(Packing::Folder, 0.7), (Packing::Document, 0.15), (Packing::Alone, 0.15)];
    arms.choose(packings.map(|(packing, prior)| (packing, Arm::Packing(packing), prior)), dice, chosen)
        .unwrap_or(Packing::Alone)
}
