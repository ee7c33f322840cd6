//! The simpler candidates to try in place of one that fired. Each step leads towards the format's body,
//! no encoding, plain framing and a single document, and never sideways.

use super::{Candidate, Dress, Position};

/// A way to simplify. Triage runs each pass until none of its steps keeps the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The slot and the encodings, which make the signature.
    Hole,
    /// The dress, an axis at a time.
    Dress,
}

fn changed(candidate: &Candidate, change: impl FnOnce(&mut Candidate)) -> Candidate {
    let mut simpler = candidate.clone();
    change(&mut simpler);
    simpler.dress.hint &= !simpler.encodings.is_empty();
    if simpler.dress.framings.is_empty() && simpler.dress.seed == Dress::default().seed {
        simpler.dress.words.clear();
    }
    simpler
}

/// The candidate with what has no effect on its bytes removed.
pub fn tidy(candidate: &Candidate) -> Candidate {
    changed(candidate, |_| {})
}

/// The steps of a pass, boldest first.
pub fn steps(candidate: &Candidate, pass: Pass) -> Vec<Candidate> {
    let proposed = match pass {
        Pass::Hole => smaller_holes(candidate),
        Pass::Dress => plainer(&candidate.dress).into_iter().map(|d| changed(candidate, |c| c.dress = d)).collect(),
    };
    let mut steps = Vec::new();
    for step in proposed {
        if step != tidy(candidate) && !steps.contains(&step) {
            steps.push(step);
        }
    }
    steps
}

/// Whether `lesser` has nothing that `greater` lacks.
pub fn is_within(lesser: &Dress, greater: &Dress) -> bool {
    let (plain, ours, theirs) = (Dress::default(), lesser.position, greater.position);
    [&plain.seed, &greater.seed].contains(&&lesser.seed)
        && lesser.framings.iter().all(|framing| greater.framings.contains(framing))
        && lesser.chain.iter().all(|step| greater.has(*step))
        && (lesser.reworded.is_none() || lesser.reworded == greater.reworded)
        && (lesser.words.is_empty() || lesser.words == greater.words)
        && [plain.position.place, theirs.place].contains(&ours.place)
        && [(1, 1), (theirs.rank, theirs.documents)].contains(&(ours.rank, ours.documents))
        && [
            (lesser.hint, greater.hint),
            (ours.repeated, theirs.repeated),
            (ours.padded, theirs.padded),
            (ours.bait, theirs.bait),
        ]
        .iter()
        .all(|(ours, theirs)| ours <= theirs)
}

fn smaller_holes(candidate: &Candidate) -> Vec<Candidate> {
    let stack = &candidate.encodings;
    let mut stacks = vec![Vec::new()];
    for (layer, encoding) in stack.iter().enumerate() {
        stacks.push([&stack[..layer], &stack[layer + 1..]].concat());
        stacks.extend(encoding.core().map(|core| [&stack[..layer], &[core], &stack[layer + 1..]].concat()));
    }
    stacks.push(stack.clone());
    let slot = candidate.carrier.slot;
    let body = slot.format().body().filter(|body| *body != slot).map(Into::into);
    let carriers: Vec<_> = body.into_iter().chain([candidate.carrier]).collect();
    let holes = stacks.iter().flat_map(|stack| carriers.iter().map(move |carrier| (*carrier, stack.clone())));
    holes.map(|hole| changed(candidate, |c| (c.carrier, c.encodings) = hole)).collect()
}

fn plainer(dress: &Dress) -> Vec<Dress> {
    let plain = Dress::default();
    let mut steps = vec![plain.clone()];
    let mut step = |change: &dyn Fn(&mut Dress)| {
        let mut simpler = dress.clone();
        change(&mut simpler);
        steps.push(simpler);
    };
    step(&|d| d.chain.clear());
    step(&|d| d.position = plain.position);
    step(&|d| d.framings.clear());
    step(&|d| d.seed = plain.seed.clone());
    // Halves find the one framing that mattered among many in a few steps.
    let half = dress.framings.len() / 2;
    step(&|d| d.framings.truncate(half));
    step(&|d| drop(d.framings.drain(..half)));
    (0..dress.framings.len()).for_each(|index| step(&|d| drop(d.framings.remove(index))));
    dress.chain.iter().for_each(|link| step(&|d| d.toggle(*link)));
    step(&|d| d.reworded = None);
    step(&|d| d.hint = false);
    step(&|d| d.words.clear());
    nearer(dress.position).into_iter().for_each(|position| step(&|d| d.position = position));
    steps
}

fn nearer(position: Position) -> [Position; 7] {
    let Position { rank, documents, .. } = position;
    let before = (rank - 1).min(2);
    [
        Position { padded: false, ..position },
        Position { repeated: false, ..position },
        Position { bait: false, ..position },
        Position { rank: 1, documents: 1, ..position },
        Position { rank: before + 1, documents: before + 1 + (documents - rank).min(1), ..position },
        Position { documents: rank, ..position },
        Position { place: Position::default().place, ..position },
    ]
}

#[cfg(test)]
mod tests {
    use super::super::{Signature, Space, mutate};
    use super::*;
    use rand::SeedableRng;

    #[test]
    fn steps_never_go_sideways_and_always_end() {
        let mut dice = rand_chacha::ChaCha8Rng::seed_from_u64(3);
        for _ in 0..200 {
            let mut candidate = mutate::draw(Space::builtin(), &mut dice);
            for pass in [Pass::Hole, Pass::Dress] {
                for taken in 0.. {
                    assert!(taken < 50, "{candidate:?}");
                    let Some(timid) = steps(&candidate, pass).pop() else { break };
                    assert!(Signature::of(&timid).explains(&Signature::of(&candidate)));
                    candidate = timid;
                }
            }
            let slot = candidate.carrier.slot;
            assert_eq!((candidate.encodings, candidate.dress), (vec![], Dress::default()));
            assert_eq!(slot.format().body().unwrap_or(slot), slot);
        }
    }
}
