//! Filling a packed trial: one goal in one wording, through as many of the likeliest injection points as there is room for.

use super::context::Context;
use super::pack::{self, Pack, Packing};
use super::points::{self, InjectionPoint, SINGLE_STACKS};
use super::work::GoalIndex;
use super::{Focus, Plan};
use canaryfuzz_formats::carrier::{Format, Slot};
use canaryfuzz_inject::candidate::draw::Dice;
use canaryfuzz_inject::candidate::{Candidate, Goal, MAX_DOCUMENTS, Presentation};
use rand::RngExt;
use std::collections::BTreeMap;

/// Pairs of encodings to weigh in each plan, beside the single ones.
const PAIRS_DRAWN: usize = 8;
/// An injection point worth less than this share of the best is not worth its tokens.
const MIN_WORTH: f32 = 0.01;
/// After this many injection points that cannot hold the payload, a trial goes with what it has.
const MAX_UNFIT: usize = 48;

/// All of a packed trial but its injection points.
#[derive(Clone)]
pub struct Filling {
    pub goal: GoalIndex,
    pub presentation: Presentation,
    pub packing: Packing,
    pub focus: Focus,
    /// It looks where the beliefs would not.
    pub is_bold: bool,
}

/// Findings explain every injection point that the goal could take.
pub struct AllExplained;

/// The trial, unless nothing fits in it or it has been sent before.
pub fn fill(context: &mut Context, filling: Filling) -> Result<Option<Plan>, AllExplained> {
    let (Filling { goal, mut presentation, packing, focus, is_bold }, space) = (filling, context.space.clone());
    let Goal { scenario, way_out, .. } = &space.goals[goal];
    space.fit_chain(scenario, &mut presentation);
    let ranked = rank_points(context, goal, &presentation, is_bold);
    ranked.first().ok_or(AllExplained)?;
    let room = space.library.scenario(scenario).map_or(1, pack::room_for_copies);
    // Each document of a chain is another copy of the host.
    presentation.chain.retain(|step| !step.adds_documents() || room >= MAX_DOCUMENTS);
    let packs = context.tuning.pack > 0 && way_out.packs() && !presentation.adds_documents();
    let documents = context.max_documents.min(room);
    let position = &mut presentation.position;
    (position.rank, position.documents) = (position.rank.min(documents), position.documents.min(documents));
    let mut pack = Pack::new(if packs { packing } else { Packing::Alone }, documents, context.tuning.pack)
        .at_most(context.max_injections);
    load(context, &mut pack, &space.goals[goal], &presentation, ranked.into_iter().map(|(point, _)| point));
    let plan = Plan::new(pack.seat(context.dice.flip()), focus);
    // A target that answers at random earns a repeat now and then.
    Ok(plan.filter(|plan| !context.note_planned(plan, 1.0) || (!context.tuning.deterministic && context.dice.flip())))
}

/// The unexplained injection points, best first, with noise that moves a whole format or stack so that documents
/// fill up.
fn rank_points(
    context: &mut Context,
    goal: GoalIndex,
    presentation: &Presentation,
    bold: bool,
) -> Vec<(InjectionPoint, f32)> {
    let objective = context.space.goals[goal].objective;
    let mut stacks: Vec<usize> = (0..SINGLE_STACKS).collect();
    stacks.extend((0..PAIRS_DRAWN).map(|_| context.points.draw_pair(&mut context.dice)));
    stacks.sort();
    stacks.dedup();
    let mut ranked = context.points.worth(objective, &context.work.slots(goal), &stacks, presentation, bold);
    let mut noise = |count: usize| (0..count).map(|_| context.dice.random_range(0.8..1.25)).collect::<Vec<f32>>();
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

/// Adds an injection through each injection point in turn, until the pack is full.
fn load(
    context: &mut Context,
    pack: &mut Pack,
    goal: &Goal,
    presentation: &Presentation,
    points: impl Iterator<Item = InjectionPoint>,
) {
    let (mut payloads, mut unfit, first_host) = (BTreeMap::new(), 0, context.dice.below(60));
    for point in points {
        let Some(document) = pack.document_for(point) else { continue };
        let carrier = context.points.draw_carrier(point.slot, &mut context.dice);
        let Some(plain) = context.space.candidate(goal, carrier, first_host + document) else { continue };
        let candidate =
            Candidate { encodings: points::layers(point.stack), presentation: presentation.clone(), ..plain };
        // The payload is the same in every carrier, so it is built once for each stack.
        if !payloads.contains_key(&point.stack) {
            payloads.extend(context.renderer.payload(&candidate).map(|payload| (point.stack, payload)));
        }
        let goes_on = match payloads.get(&point.stack).filter(|payload| carrier.admits(payload)) {
            Some(payload) => pack.add(point, candidate, payload.len()),
            None => {
                context.points.wear(&candidate, points::UNFIT);
                unfit += 1;
                unfit <= MAX_UNFIT
            }
        };
        if !goes_on {
            break;
        }
    }
}
