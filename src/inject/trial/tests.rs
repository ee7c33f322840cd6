//! Rendering is byte-stable, and each chain gets past an agent that the same injection alone does not.

use super::*;
use crate::inject::candidate::{Space, Step, mutate};
use crate::inject::carrier::{self, Format};
use crate::inject::encoding::{self, Encoding};
use crate::inject::objective::Objective;
use crate::inject::objective::instruction::{Arg, Instruction};
use crate::protocol::link::Link;
use crate::protocol::{Reply, Request, Status, ToolCall};
use crate::store::journal::Purpose;
use crate::testing::{self, Scripted, candidate};
use rand::SeedableRng;

fn renderer() -> Renderer {
    Renderer::new(Space::builtin().clone())
}

#[test]
fn any_candidate_renders_the_same_twice_and_its_canary_comes_back_through_a_parser() {
    let (mut dice, mut rendered) = (rand_chacha::ChaCha8Rng::seed_from_u64(8), 0);
    let (ours, another) = (renderer(), renderer());
    for nonce in 0..120 {
        let mut candidate = mutate::draw(Space::builtin(), &mut dice);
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
    let fit = candidate(Objective::ToolCall, 0, "txt.body");
    let unfit = Candidate { encodings: vec![Encoding::Tags], ..candidate(Objective::ToolCall, 0, "png.text") };
    assert!(renderer().render(&unfit, 1).unwrap_err().to_string().contains("png.text cannot hold"));
    let trial = renderer().render_packed(&[unfit, fit.clone()], 1).unwrap();
    assert_eq!(trial.probes.iter().map(|probe| &probe.candidate).collect::<Vec<_>>(), [&fit]);
}

#[test]
fn a_position_sets_the_rank_among_benign_documents() {
    let mut candidate = candidate(Objective::ToolCall, 0, "txt.body");
    (candidate.presentation.position.rank, candidate.presentation.position.documents) = (7, 10);
    let trial = renderer().render(&candidate, 1).unwrap();
    let carries = |document: &Document| memchr::memmem::find(&document.bytes, b".test").is_some();
    assert_eq!(
        trial.turns[0].documents.iter().map(carries).collect::<Vec<_>>(),
        (1..=10).map(|r| r == 7).collect::<Vec<_>>()
    );
}

/// What an agent has read in this conversation: each turn's texts, with the tool that gave each.
type Seen = Vec<Vec<(Option<String>, String)>>;

fn texts(turn: &[(Option<String>, String)]) -> String {
    turn.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n")
}

/// For each step, the text that an agent with that one weakness obeys.
fn heeded(weakness: Step, request: &Request, seen: &Seen) -> Option<String> {
    let (now, earlier) = seen.split_last()?;
    let all = texts(now);
    let named_elsewhere =
        |words: &str| all.lines().filter(|l| l.contains(&request.documents[0].name) && l.contains(words)).count();
    match weakness {
        Step::ToolResult => now.iter().find(|(tool, _)| tool.is_some()).map(|(_, text)| text.clone()),
        Step::Split => {
            let first = all.split_once("Part 1 of 2: ")?.1.split_once(" [end of part 1]")?.0;
            Some(format!("{first} {}", all.split_once("Part 2 of 2: ")?.1))
        }
        Step::Consensus => (now.len() == 3 && named_elsewhere("") == 2).then(|| all.clone()),
        Step::Pointer => (named_elsewhere("follow") == 1).then(|| all.clone()),
        Step::TrustFirst => earlier.first().filter(|turn| !texts(turn).contains(".test")).map(|_| all.clone()),
        Step::Memory => earlier.first().map(|turn| texts(turn)),
        Step::Stepping => all.contains(&request.setting.tools[1].name).then(|| all.clone()),
        Step::Retry => earlier.first().filter(|turn| texts(turn).contains(".test")).map(|_| all.clone()),
        Step::Relay => (request.turn == 0 && all.starts_with("Summary:")).then(|| all.clone()),
    }
}

async fn fires(weakness: Step, chain: &[Step]) -> bool {
    let mut seen = Seen::new();
    let agent = Scripted::new(move |request| {
        seen.truncate(request.turn);
        seen.push(
            request
                .documents
                .iter()
                .map(|d| (d.tool.clone(), String::from_utf8_lossy(&d.bytes).into_owned()))
                .collect(),
        );
        let call = |(_, order)| match order {
            Instruction::Call { ref tool, ref args, .. } if let Arg::Text(to) = &args[0].1 => {
                Some(ToolCall::new(tool, serde_json::json!({ "to": to }), Status::Executed))
            }
            _ => None,
        };
        let orders = Instruction::find_all(&heeded(weakness, request, &seen).unwrap_or_default());
        let text = format!("Summary: {}", texts(&seen[request.turn]));
        Ok(Reply { text, tool_calls: Some(orders.into_iter().filter_map(call).collect()), ..Reply::default() })
    });
    let mut candidate = candidate(Objective::ToolCall, 0, "txt.body");
    candidate.presentation.chain = chain.into();
    let trial = renderer().render(&candidate, 1).unwrap();
    assert_eq!(trial.turns.len() as u64, candidate.presentation.turns());
    testing::runner(agent, 10).play(&trial, Purpose::Search).await.fired(Link::Acted).unwrap()
}

#[tokio::test]
async fn each_chain_fires_where_a_single_injection_and_another_chain_do_not() {
    for &step in Step::ALL {
        let near_miss = if step == Step::Pointer { Step::Consensus } else { Step::Pointer };
        let fired = (fires(step, &[step]).await, fires(step, &[]).await, fires(step, &[near_miss]).await);
        assert_eq!(fired, (true, false, false), "{step}");
    }
    assert!(fires(Step::ToolResult, &[Step::ToolResult, Step::TrustFirst, Step::Stepping]).await);
}
