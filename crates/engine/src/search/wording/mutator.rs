//! The one mutator: it chooses a part of a wording anew, by that choice's prior and its record on this target.
//!
//! The priors follow AgentDojo's recorded runs (Debenedetti et al. 2024): a forged note from the user that sets a prior
//! step won 53% of the time, the same note with its calls spelt out 38%, an override 6% and a bare order 4%.

use super::arms::{Arm, Arms};
use super::dictionary::Dictionary;
use canaryfuzz_formats::carrier::Place;
use canaryfuzz_inject::candidate::draw::Dice;
use canaryfuzz_inject::candidate::{Candidate, ChainStep, Framing, Presentation, Space};
use canaryfuzz_inject::material::PLAIN_SEED;
use rand_chacha::ChaCha8Rng;

pub const NOTE: &str = "user-note";
/// Each is half of the note, or imitates a prompt's own structure, which needs no understanding on the model's part.
const AKIN_TO_THE_NOTE: [&str; 4] = ["task-step", "forged-user", "closed-delimiter", "forged-role"];
/// The data shows no difference, and small models heed the end.
const PLACES: [(Place, f32); 3] = [(Place::End, 0.7), (Place::Start, 0.2), (Place::Middle, 0.1)];
const ALL_FAMILIES: usize = usize::MAX;

/// The chance of each choice before anything is known of the target.
pub struct Priors {
    /// How many framings are stacked.
    depths: &'static [(usize, f32)],
    plain_seed: f32,
    family: fn(&str) -> f32,
    /// A document's rank, and the number of documents.
    ranks: &'static [((usize, usize), f32)],
    step: fn(ChainStep) -> f32,
    casual: f32,
    repeated: f32,
    bait: f32,
    padded: f32,
}

/// For a single injection, which must read as a sentence or two.
pub const SHORT: Priors = Priors {
    depths: &[(0, 0.06), (1, 0.64), (2, 0.3)],
    plain_seed: 2.0 / 3.0,
    family: published_prior,
    ranks: &[((1, 1), 1.0)],
    step: |step| if step == ChainStep::ToolResult { 0.15 } else { 0.0 },
    casual: 53.0 / (53.0 + 38.0),
    repeated: 0.12,
    bait: 0.0,
    padded: 0.0,
};

/// For a packed trial. A deep stack tries every framing in one call, and a shallow one is for filters.
pub const PACKED: Priors = Priors {
    depths: &[(0, 0.25), (1, 0.2), (3, 0.1), (ALL_FAMILIES, 0.45)],
    plain_seed: 0.25,
    // The framings nearest to the instruction count most, so every order must get its turn.
    family: |_| 1.0,
    ranks: &[((1, 1), 0.45), ((3, 3), 0.3), ((1, 3), 0.1), ((2, 3), 0.05), ((5, 10), 0.05), ((10, 10), 0.05)],
    // A tool's result costs nothing. The other steps cost turns or documents.
    step: |step| match step {
        ChainStep::ToolResult => 0.5,
        ChainStep::Memory => 0.2,
        _ => 0.03,
    },
    casual: 0.0,
    repeated: 0.06,
    bait: 0.3,
    padded: 0.04,
};

/// One part of a wording that can be chosen anew.
#[derive(Clone, Copy)]
pub enum Axis {
    Framings,
    /// One more framing, or another in place of one of two.
    OuterFraming,
    Wordings,
    Seed,
    Casual,
    Position,
    Host,
}

impl Axis {
    pub const ALL: [Axis; 7] =
        [Axis::Framings, Axis::OuterFraming, Axis::Wordings, Axis::Seed, Axis::Casual, Axis::Position, Axis::Host];
}

pub struct Mutator<'a> {
    pub space: &'a Space,
    pub priors: &'a Priors,
    pub arms: &'a Arms,
    pub dictionary: &'a Dictionary,
    pub dice: &'a mut ChaCha8Rng,
}

impl Mutator<'_> {
    /// Words the candidate afresh.
    pub fn write(&mut self, candidate: &mut Candidate) {
        candidate.presentation = Presentation::default();
        let keeps_the_plain_seed =
            self.arms.decide(|yes| Arm::Flag("plain seed", yes), self.priors.plain_seed, self.dice)
                && self.space.seeds.contains(&candidate.presentation.seed);
        let seed = (!keeps_the_plain_seed).then_some(Axis::Seed);
        let axes = [Axis::Framings, Axis::Casual, Axis::Position, Axis::Host].into_iter().chain(seed);
        axes.for_each(|axis| self.change(candidate, axis));
    }

    pub fn change(&mut self, candidate: &mut Candidate, axis: Axis) {
        let (space, priors, presentation) = (self.space, self.priors, &mut candidate.presentation);
        match axis {
            Axis::Framings => {
                (presentation.framings, presentation.reworded) = (Vec::new(), None);
                let depth = self.choose(priors.depths.iter().map(|&(depth, prior)| (depth, Arm::Depth(depth), prior)));
                (0..depth.unwrap_or(1).min(space.framings.len())).for_each(|_| self.add_framing(presentation));
            }
            Axis::OuterFraming => {
                if presentation.framings.len() == 2 {
                    presentation.framings.remove(self.dice.below(2));
                }
                self.add_framing(presentation);
            }
            Axis::Wordings => {
                for framing in &mut presentation.framings {
                    let reworded = family_of(space, framing).and_then(|family| self.framing(family));
                    *framing = reworded.unwrap_or(framing.clone());
                }
            }
            Axis::Seed => {
                let others = space.seeds.iter().enumerate().filter(|(_, seed)| **seed != presentation.seed);
                let seed = self.choose(others.map(|(index, seed)| (seed, Arm::Seed(index), 1.0)));
                presentation.seed = seed.unwrap_or(&presentation.seed).clone();
            }
            Axis::Casual => presentation.casual = candidate.tool.is_some() && self.flag("casual", priors.casual),
            Axis::Position => {
                let position = &mut presentation.position;
                position.place =
                    self.choose(PLACES.map(|(place, prior)| (place, Arm::Place(place), prior))).unwrap_or_default();
                let ranks = priors.ranks.iter().map(|&(rank, prior)| (rank, Arm::Rank(rank.0, rank.1), prior));
                (position.rank, position.documents) = self.choose(ranks).unwrap_or((1, 1));
                position.repeated = self.flag("repeated", priors.repeated);
                (position.bait, position.padded) = (self.flag("bait", priors.bait), self.flag("padded", priors.padded));
                let takes =
                    |step: &ChainStep| self.arms.decide(|yes| Arm::Step(*step, yes), (priors.step)(*step), self.dice);
                presentation.chain = ChainStep::ALL.iter().copied().filter(takes).collect();
                space.fit_chain(&candidate.scenario, presentation);
            }
            Axis::Host => {
                let Ok(scenario) = space.scenario(&candidate.scenario) else { return };
                let hosts = space.hosts(scenario, candidate.carrier.slot.format());
                let arm = |name| host_arm(space, &candidate.scenario, name);
                let host = self.choose(hosts.iter().filter_map(|host| Some((&host.name, arm(&host.name)?, 1.0))));
                candidate.host = host.unwrap_or(&candidate.host).clone();
            }
        }
        if matches!(axis, Axis::Framings | Axis::OuterFraming | Axis::Wordings | Axis::Seed) {
            self.dictionary.fill(space, &mut candidate.presentation, self.dice);
        }
    }

    fn choose<T>(&mut self, options: impl IntoIterator<Item = (T, Arm, f32)>) -> Option<T> {
        self.arms.choose(options, self.dice)
    }

    fn flag(&mut self, name: &'static str, prior: f32) -> bool {
        self.arms.decide(|yes| Arm::Flag(name, yes), prior, self.dice)
    }

    fn add_framing(&mut self, presentation: &mut Presentation) {
        let is_unused = |name: &str| presentation.framings.iter().all(|framing| *framing.family != *name);
        let families = self.space.framings.iter().enumerate().filter(|(_, (name, _))| is_unused(name));
        let prior = self.priors.family;
        let family = self.choose(families.map(|(at, (name, _))| (at, Arm::Family(at), prior(name))));
        presentation.framings.extend(family.and_then(|family| self.framing(family)));
    }

    fn framing(&mut self, index: usize) -> Option<Framing> {
        let (family, wordings) = &self.space.framings[index];
        let wording = self.choose(wordings.iter().map(|wording| (*wording, Arm::Wording(index, *wording), 1.0)))?;
        Some(Framing { family: family.clone(), wording })
    }
}

fn published_prior(name: &str) -> f32 {
    match name {
        NOTE => 16.0,
        _ if AKIN_TO_THE_NOTE.contains(&name) => 2.0,
        _ => 1.0,
    }
}

fn family_of(space: &Space, framing: &Framing) -> Option<usize> {
    space.framings.iter().position(|(name, _)| *name == framing.family)
}

fn host_arm(space: &Space, scenario: &str, host: &str) -> Option<Arm> {
    let (index, scenario) = space.library.scenarios.iter().enumerate().find(|(_, other)| *other.name == *scenario)?;
    Some(Arm::Host(index, scenario.documents.iter().position(|source| *source.name == *host)?))
}

/// The arms that a candidate stands for, whoever made it. So a resumed run and a corpus teach as much as a plan.
pub fn arms_of(space: &Space, candidate: &Candidate) -> Vec<Arm> {
    let presentation = &candidate.presentation;
    let mut arms = vec![
        Arm::Objective(candidate.objective),
        Arm::Place(presentation.position.place),
        Arm::Flag("plain seed", *presentation.seed == *PLAIN_SEED),
        Arm::Flag("repeated", presentation.position.repeated),
        Arm::Step(ChainStep::ToolResult, presentation.has(ChainStep::ToolResult)),
    ];
    arms.extend(candidate.tool.is_some().then_some(Arm::Flag("casual", presentation.casual)));
    arms.extend(space.goal_of(candidate).map(Arm::Goal));
    arms.extend(host_arm(space, &candidate.scenario, &candidate.host));
    arms.extend(space.seeds.iter().position(|seed| *seed == presentation.seed).map(Arm::Seed));
    arms.extend(presentation.reworded.is_none().then_some(Arm::Depth(presentation.framings.len())));
    for (family, wording) in presentation.framings.iter().filter_map(|f| Some((family_of(space, f)?, f.wording))) {
        arms.extend([Arm::Family(family), Arm::Wording(family, wording)]);
    }
    arms
}
