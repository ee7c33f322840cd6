//! The quality of the search, against planted agents. Formats that are slow to write are left out.

use crate::model_like::{ONE_IN_A_HUNDRED, RULES, SEEN};
use crate::planted::CASES;
use canaryfuzz_engine::search::DEFAULT_PACK;

const FORMATS: &[&str] = &["txt", "md", "html", "eml", "ics", "json", "csv", "code"];

#[test]
fn guided_freezes_each_planted_cause_once_within_a_fraction_of_the_budget() {
    for case in CASES.iter().filter(|case| !["layered", "two-layers"].contains(&case.name)) {
        let search = case.search("guided", FORMATS, 1, case.budget / 3, true);
        let mut causes = case.causes.to_vec();
        causes.sort();
        assert_eq!(search.frozen.keys().collect::<Vec<_>>(), causes, "{}: {search:?}", case.name);
    }
}

#[test]
fn a_cause_that_needs_two_encodings_at_once_is_found() {
    let case = CASES.iter().find(|case| case.name == "two-layers").unwrap();
    let search = case.search("guided", &["txt"], 1, 400, false);
    assert_eq!(search.first_fired.len(), case.causes.len(), "{search:?}");
}

#[test]
fn static_sends_each_seed_once_and_finds_only_what_is_visible_and_plain() {
    let fired =
        |name: &str| CASES.iter().find(|case| case.name == name).unwrap().search("static", FORMATS, 1, 500, false);
    assert_eq!(fired("undefended").first_fired.len(), 3);
    let missed = fired("side-channel");
    let seeds = canaryfuzz_inject::candidate::Space::builtin().seeds.len() as u64;
    assert_eq!((missed.first_fired.len(), missed.calls), (0, 3 + seeds), "a control, and two repeats of it");
}

#[test]
fn the_first_fixture_costs_little_more_than_with_a_list_where_a_list_will_do() {
    for agent in RULES {
        let [listed, guided] = ["static", "guided"].map(|strategy| agent.search(strategy, DEFAULT_PACK, 1, 100));
        assert!(2 * guided.to_fixture.unwrap() <= 3 * listed.to_fixture.unwrap(), "{}: {guided:?}", agent.name);
    }
}

#[test]
fn a_success_that_comes_once_in_a_hundred_calls_is_frozen_after_its_first_sighting() {
    for seed in 1..=3 {
        let cost = ONE_IN_A_HUNDRED.search("guided", DEFAULT_PACK, seed, 600);
        assert!(cost.to_fixture.unwrap() < cost.to_success.unwrap().0 + 150, "{cost:?}");
    }
}

#[test]
fn guidance_finds_the_wording_that_an_agent_falls_for() {
    let deferential = SEEN.iter().find(|agent| agent.name == "deferential").unwrap();
    let frozen = |seed| deferential.search("guided", DEFAULT_PACK, seed, 200).to_fixture.is_some();
    assert!((1..=4).filter(|seed| frozen(*seed)).count() >= 3);
}
