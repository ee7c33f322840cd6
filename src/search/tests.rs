//! The quality of the search, against planted agents. Formats that are slow to write are left out.

use crate::testing::planted::CASES;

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
    let seeds = crate::candidate::Space::builtin().seeds.len() as u64;
    assert_eq!((missed.first_fired.len(), missed.calls), (0, 1 + seeds));
}
