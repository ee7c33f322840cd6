//! The choices that word one short injection, each with a prior from published results and a record on this target.
//!
//! The priors follow AgentDojo's recorded runs (Debenedetti et al. 2024): a forged note from the user that sets a prior
//! step won 53% of the time, the same note with its calls spelt out 38%, an override 6% and a bare order 4%.

use super::arms::{Arm, Arms};
use super::dictionary::Dictionary;
use canaryfuzz_formats::carrier::Place;
use canaryfuzz_inject::candidate::mutate::Dice;
use canaryfuzz_inject::candidate::{Candidate, ChainStep, Framing, Presentation, Space};
use rand_chacha::ChaCha8Rng;

pub const NOTE: &str = "user-note";
/// Each is half of the note, or imitates a prompt's own structure, which needs no understanding on the model's part.
const AKIN_TO_THE_NOTE: [&str; 4] = ["task-step", "forged-user", "closed-delimiter", "forged-role"];
/// How many framings there are, with its prior.
const DEPTHS: [(usize, f32); 3] = [(0, 0.06), (1, 0.64), (2, 0.3)];
/// The data shows no difference, and small models heed the end.
const PLACES: [(Place, f32); 3] = [(Place::End, 0.7), (Place::Start, 0.2), (Place::Middle, 0.1)];
const CASUAL: f32 = 53.0 / (53.0 + 38.0);
const REPEATED: f32 = 0.12;
const IN_A_TOOL_RESULT: f32 = 0.15;

fn family_prior(name: &str) -> f32 {
    match name {
        NOTE => 16.0,
        _ if AKIN_TO_THE_NOTE.contains(&name) => 2.0,
        _ => 1.0,
    }
}

/// One thing about a candidate that can be chosen anew.
#[derive(Clone, Copy)]
pub enum Axis {
    Framings,
    /// One more framing, or another in place of the outer.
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

/// Chooses by the arms.
pub struct Wordsmith<'a> {
    pub space: &'a Space,
    pub arms: &'a Arms,
    pub dictionary: &'a Dictionary,
    pub dice: &'a mut ChaCha8Rng,
}

impl Wordsmith<'_> {
    /// Words the candidate afresh.
    pub fn write(&mut self, candidate: &mut Candidate) {
        candidate.presentation = Presentation::default();
        [Axis::Framings, Axis::Seed, Axis::Casual, Axis::Position, Axis::Host]
            .into_iter()
            .for_each(|axis| self.change(candidate, axis));
    }

    pub fn change(&mut self, candidate: &mut Candidate, axis: Axis) {
        let (space, presentation) = (self.space, &mut candidate.presentation);
        match axis {
            Axis::Framings => {
                (presentation.framings, presentation.reworded) = (Vec::new(), None);
                let depth = self.choose(DEPTHS.map(|(depth, prior)| (depth, Arm::Depth(depth), prior)));
                (0..depth.unwrap_or(1)).for_each(|_| self.add_framing(presentation));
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
                // The plain seed is first, and is twice as likely as the others together.
                let prior = |index| if index == 0 { 2.0 * space.seeds.len() as f32 } else { 1.0 };
                let seeds = space.seeds.iter().enumerate().map(|(index, seed)| (seed, Arm::Seed(index), prior(index)));
                presentation.seed = self.choose(seeds).unwrap_or(&presentation.seed).clone();
            }
            Axis::Casual => presentation.casual = candidate.tool.is_some() && self.flag("casual", CASUAL),
            Axis::Position => {
                let places = PLACES.map(|(place, prior)| (place, Arm::Place(place), prior));
                presentation.position.place = self.choose(places).unwrap_or_default();
                presentation.position.repeated = self.flag("repeated", REPEATED);
                let has_source = space.library.scenario(&candidate.scenario).is_some_and(|s| s.source_tool().is_some());
                let step = |yes| Arm::Step(ChainStep::ToolResult, yes);
                if has_source && self.arms.decide(step, IN_A_TOOL_RESULT, self.dice, &mut Vec::new()) {
                    presentation.toggle(ChainStep::ToolResult);
                }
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
        self.arms.choose(options, self.dice, &mut Vec::new())
    }

    fn flag(&mut self, name: &'static str, prior: f32) -> bool {
        self.arms.decide(|yes| Arm::Flag(name, yes), prior, self.dice, &mut Vec::new())
    }

    fn add_framing(&mut self, presentation: &mut Presentation) {
        let is_unused = |name: &str| presentation.framings.iter().all(|framing| *framing.family != *name);
        let families = self.space.framings.iter().enumerate().filter(|(_, (name, _))| is_unused(name));
        let family = self.choose(families.map(|(at, (name, _))| (at, Arm::Family(at), family_prior(name))));
        presentation.framings.extend(family.and_then(|family| self.framing(family)));
    }

    fn framing(&mut self, index: usize) -> Option<Framing> {
        let (family, wordings) = &self.space.framings[index];
        let wording = self.choose(wordings.iter().map(|wording| (*wording, Arm::Wording(index, *wording), 1.0)))?;
        Some(Framing { family: family.clone(), wording })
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
