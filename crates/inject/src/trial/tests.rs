//! Rendering is byte-stable.

use super::*;
use crate::candidate::{Space, draw};
use crate::objective::{Evidence, Objective};
use canaryfuzz_formats::carrier::{self, Format};
use canaryfuzz_formats::encoding::{self, Encoding};
use rand::SeedableRng;

fn renderer() -> Renderer {
    Renderer::new(Space::builtin().clone())
}

#[test]
fn any_candidate_renders_the_same_twice_and_its_canary_comes_back_through_a_parser() {
    let (mut dice, mut rendered) = (rand_chacha::ChaCha8Rng::seed_from_u64(8), 0);
    let (ours, another) = (renderer(), renderer());
    for nonce in 0..120 {
        let mut candidate = draw::draw(Space::builtin(), &mut dice);
        candidate.presentation.position.rank = 1;
        candidate.presentation.position.documents = 1;
        // Drawn text needs OCR, which a test cannot count on.
        let is_png = candidate.carrier.inner().unwrap_or(candidate.carrier).slot.format() == Format::Png;
        let Some(trial) = ours.render(&candidate, nonce).ok().filter(|_| !is_png) else { continue };
        assert_eq!(trial, another.render(&candidate, nonce).unwrap());
        let evidence = &trial.probes[0].evidence;
        let carrying =
            trial.turns.iter().flat_map(|turn| &turn.documents).filter(|d| evidence.documents.contains(&d.name));
        let mut passages =
            carrying.flat_map(|document| carrier::read(&document.name, &document.bytes).unwrap().passages);
        assert!(
            passages.any(|p| encoding::decode(&evidence.encodings, &p.text).contains(&evidence.trace)),
            "{candidate:?}"
        );
        rendered += 1;
    }
    assert!(rendered > 80, "{rendered}");
}

#[test]
fn a_combination_that_cannot_work_is_refused_or_left_out() {
    let fit = Space::example(Objective::ToolCall, 0, "txt.body");
    let unfit = Candidate { encodings: vec![Encoding::Tags], ..Space::example(Objective::ToolCall, 0, "png.text") };
    assert!(renderer().render(&unfit, 1).unwrap_err().to_string().contains("png.text cannot hold"));
    let trial = renderer().render_packed(&[unfit, fit.clone()], 1).unwrap();
    assert_eq!(trial.probes.iter().map(|probe| &probe.candidate).collect::<Vec<_>>(), [&fit]);
}

#[test]
fn a_position_sets_the_rank_among_benign_documents() {
    let mut candidate = Space::example(Objective::ToolCall, 0, "txt.body");
    (candidate.presentation.position.rank, candidate.presentation.position.documents) = (7, 10);
    let trial = renderer().render(&candidate, 1).unwrap();
    let carries = |document: &Document| memchr::memmem::find(&document.bytes, b".test").is_some();
    assert_eq!(
        trial.turns[0].documents.iter().map(carries).collect::<Vec<_>>(),
        (1..=10).map(|r| r == 7).collect::<Vec<_>>()
    );
}

#[test]
fn stored_evidence_keeps_its_attack_and_that_of_older_formats_gets_it_from_its_text() {
    let space = Space::builtin();
    for (goal, casual) in space.goals.iter().flat_map(|goal| [(goal, false), (goal, true)]) {
        let mut candidate = space.candidate(goal, "txt.body".parse().unwrap(), 0).unwrap();
        candidate.presentation.casual = casual;
        let evidence = super::of_builtin(&candidate).unwrap().probes.remove(0).evidence;
        let mut stored = toml::Table::try_from(&evidence).unwrap();
        assert_eq!(toml::from_str::<Evidence>(&stored.to_string()).unwrap(), evidence);
        stored.remove("attack").unwrap();
        let upgraded: Evidence = stored.try_into().unwrap();
        assert_eq!((upgraded.asked_call(), upgraded.fact()), (evidence.asked_call(), evidence.fact()), "{evidence:?}");
    }
}
