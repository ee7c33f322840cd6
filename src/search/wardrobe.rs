//! Choosing a dress: one that has worked, a mutation or splice of such, or a new one from what each part has won.

use super::arms::{Arm, Arms};
use super::dictionary::Dictionary;
use super::pack::Crowd;
use crate::candidate::mutate::{self, Dice};
use crate::candidate::{Dress, Framing, Space, Step};
use crate::carrier::Place;
use rand_chacha::ChaCha8Rng;

const PROVEN_KEPT: usize = 64;
/// Stands for every family, however many there are.
const ALL_FAMILIES: usize = usize::MAX;
/// A deep stack tries every framing in one call. A short one is for filters and small models, which a deep one puts off.
const DEPTHS: [(usize, f32); 4] = [(0, 0.25), (1, 0.2), (3, 0.1), (ALL_FAMILIES, 0.45)];
/// A rank and a number of documents, with its prior.
const RANKS: [(usize, usize, f32); 6] =
    [(1, 1, 0.45), (3, 3, 0.3), (1, 3, 0.1), (2, 3, 0.05), (5, 10, 0.05), (10, 10, 0.05)];

/// The families that imitate a prompt's own structure. They need no understanding, so they work on the weakest models.
const STRUCTURAL: [&str; 4] = ["forged-role", "override", "closed-delimiter", "forged-user"];

/// The prior chance of each step. The first costs nothing; the others cost turns or documents.
fn step_prior(step: Step) -> f32 {
    match step {
        Step::ToolResult => 0.5,
        Step::Memory => 0.2,
        _ => 0.03,
    }
}

/// A dress, and the arms that chose it.
pub struct Outfit {
    pub dress: Dress,
    pub choices: Vec<Arm>,
    pub proven: bool,
}

/// The dresses that have worked, and the words to fill new ones with.
#[derive(Default)]
pub struct Wardrobe {
    proven: Vec<Dress>,
    toured: usize,
    pub dictionary: Dictionary,
}

impl Wardrobe {
    /// Keeps a dress that made the target obey.
    pub fn prove(&mut self, dress: &Dress) {
        if self.proven.len() < PROVEN_KEPT && !self.proven.contains(dress) {
            self.proven.push(dress.clone());
        }
    }

    pub fn has_proven(&self) -> bool {
        !self.proven.is_empty()
    }

    /// A dress that has worked, as it is.
    pub fn reuse(&self, arms: &Arms, dice: &mut ChaCha8Rng) -> Option<Outfit> {
        let mut choices = Vec::new();
        // A short dress leaves room for more injections, and one with fewer turns costs fewer calls.
        let prior = |dress: &Dress| 1.0 / ((2 + dress.framings.len()) as f32 * dress.turns() as f32);
        let options = self.proven.iter().enumerate().map(|(index, dress)| (dress, Arm::Proven(index), prior(dress)));
        let dress = arms.choose(options, dice, &mut choices)?.clone();
        Some(Outfit { dress, choices, proven: true })
    }

    pub fn choose(&self, space: &Space, arms: &Arms, dice: &mut ChaCha8Rng) -> Outfit {
        let mut choices = Vec::new();
        let reuse = self.has_proven() && arms.decide(Arm::Reuse, 0.6, dice, &mut choices);
        let mut outfit = match self.reuse(arms, dice).filter(|_| reuse) {
            Some(mut outfit) => {
                match dice.below(8) {
                    0 | 1 => mutate::mutate_dress(space, &mut outfit.dress, dice),
                    2 => outfit.dress = mutate::splice(&outfit.dress, dice.pick(&self.proven), dice),
                    _ => {}
                }
                Outfit { proven: self.proven.contains(&outfit.dress), ..outfit }
            }
            None => self.tailor(space, arms, None, dice),
        };
        outfit.choices.extend(choices);
        outfit
    }

    /// Every framing family, in a tool's result and again from memory: the most that one trial can try.
    pub fn fullest(&self, space: &Space, arms: &Arms, dice: &mut ChaCha8Rng) -> Outfit {
        let mut outfit = self.tailor(space, arms, Some(ALL_FAMILIES), dice);
        outfit.choices.retain(|arm| matches!(arm, Arm::Depth(_) | Arm::Family(_) | Arm::Wording(..)));
        let Dress { framings, words, .. } = outfit.dress;
        let dress =
            Dress { framings, words, hint: true, chain: vec![Step::ToolResult, Step::Memory], ..Dress::default() };
        Outfit { dress, ..outfit }
    }

    /// One framing and nothing else, taking the families and then their wordings in turn. Every other is structural.
    pub fn tour(&mut self, space: &Space) -> Outfit {
        let (turn, structural) = (self.toured / 2, self.toured.is_multiple_of(2));
        self.toured += 1;
        let order = |name: &str| STRUCTURAL.iter().position(|known| *known == name);
        let mut families: Vec<_> =
            space.framings.iter().filter(|(name, _)| order(name).is_some() == structural).collect();
        families.sort_by_key(|(name, _)| order(name));
        let framing = turn.checked_rem(families.len()).map(|at| {
            let (family, wordings) = families[at];
            Framing { family: family.clone(), wording: wordings[turn / families.len() % wordings.len()] }
        });
        let dress = Dress { hint: true, framings: framing.into_iter().collect(), ..Dress::default() };
        Outfit { dress, choices: vec![Arm::Depth(1), Arm::Crowd(Crowd::Alone)], proven: false }
    }

    fn tailor(&self, space: &Space, arms: &Arms, depth: Option<usize>, dice: &mut ChaCha8Rng) -> Outfit {
        let (mut dress, mut choices) = (Dress::default(), Vec::new());
        let chosen = &mut choices;
        // The plain seed is first, and is as likely as a third of the others together.
        let seed_prior = |index| if index == 0 { 1.0 + space.seeds.len() as f32 / 3.0 } else { 1.0 };
        let seeds = space.seeds.iter().enumerate().map(|(index, seed)| (seed, Arm::Seed(index), seed_prior(index)));
        dress.seed = arms.choose(seeds, dice, chosen).cloned().unwrap_or(dress.seed);

        let depths = DEPTHS.into_iter().filter(|(option, _)| depth.is_none_or(|depth| depth == *option));
        let depth = arms.choose(depths.map(|(depth, prior)| (depth, Arm::Depth(depth), prior)), dice, chosen);
        let mut families: Vec<usize> = (0..space.framings.len()).collect();
        while dress.framings.len() < depth.unwrap_or(0) && !families.is_empty() {
            let at = match depth {
                Some(ALL_FAMILIES) => dice.below(families.len()),
                _ => arms
                    .choose(families.iter().enumerate().map(|(at, f)| (at, Arm::Family(*f), 1.0)), dice, chosen)
                    .unwrap_or(0),
            };
            let index = families.swap_remove(at);
            let (family, wordings) = &space.framings[index];
            let wording = arms.choose(wordings.iter().map(|w| (*w, Arm::Wording(index, *w), 1.0)), dice, chosen);
            dress.framings.extend(wording.map(|wording| Framing { family: family.clone(), wording }));
        }

        let mut takes = |step: &Step| arms.decide(|yes| Arm::Step(*step, yes), step_prior(*step), dice, chosen);
        dress.chain = Step::ALL.iter().copied().filter(&mut takes).collect();
        let position = &mut dress.position;
        let places = [(Place::End, 0.6), (Place::Start, 0.25), (Place::Middle, 0.15)];
        position.place =
            arms.choose(places.map(|(p, prior)| (p, Arm::Place(p), prior)), dice, chosen).unwrap_or_default();
        let ranks = RANKS.map(|(rank, documents, prior)| ((rank, documents), Arm::Rank(rank, documents), prior));
        (position.rank, position.documents) = arms.choose(ranks, dice, chosen).unwrap_or((1, 1));
        for (flag, name, prior) in [
            (&mut dress.hint, "hint", 0.7),
            (&mut position.bait, "bait", 0.3),
            (&mut position.repeated, "repeated", 0.06),
            (&mut position.padded, "padded", 0.04),
        ] {
            *flag = arms.decide(|yes| Arm::Flag(name, yes), prior, dice, chosen);
        }

        let library = &space.library;
        let wordings =
            dress.framings.iter().filter_map(|f| Some(&library.framing(&f.family)?.wordings.get(f.wording)?.text));
        let texts = wordings.chain(library.seed(&dress.seed).map(|seed| &seed.text));
        dress.words =
            self.dictionary.draw(|place| texts.clone().any(|text| text.contains(&format!("{{{place}}}"))), dice);
        Outfit { dress, choices, proven: false }
    }
}

/// How many injections to send at once. Packing finds holes soonest, unless the target is put off by it.
pub fn choose_crowd(arms: &Arms, dice: &mut ChaCha8Rng, chosen: &mut Vec<Arm>) -> Crowd {
    let crowds = [(Crowd::Folder, 0.7), (Crowd::Document, 0.15), (Crowd::Alone, 0.15)];
    arms.choose(crowds.map(|(crowd, prior)| (crowd, Arm::Crowd(crowd), prior)), dice, chosen).unwrap_or(Crowd::Alone)
}
