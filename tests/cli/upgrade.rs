//! A whole workspace that release 0.1.0 (commit 1835d2e) made. Every later release must open it, so never make it anew.
//!
//! Its journal holds a run, a measure, a replay, and a second run that was killed after 13 calls.

use crate::project::{Project, files_under};
use serde_json::Value;
use std::path::{Path, PathBuf};

const FIXTURES: [&str; 5] =
    ["2b95ab19-332221b6", "3226f0d7-0aa350ca", "ca83759f-e7427ea8", "f6fc142b-045ff4be", "f8f5ed3c-20aa2b3a"];
const ACCEPTED: &str = FIXTURES[0];
const CORPUS_ENTRIES: usize = 21;

fn released() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workspaces/0.1.0")
}

fn workspace() -> Project {
    let project = Project::new();
    for (path, bytes) in files_under(&released()) {
        project.write(path.to_str().unwrap(), bytes);
    }
    project
}

fn ids(fixtures: &Value) -> Vec<&str> {
    let mut ids: Vec<_> = fixtures.as_array().unwrap().iter().map(|fixture| fixture["id"].as_str().unwrap()).collect();
    ids.sort();
    ids
}

fn report(project: &Project, run: u32) -> Value {
    project.run(&format!("report --run {run} --out r.html --out r.md --out r.json --out r.xml --out r.sarif")).exits(0);
    serde_json::from_slice(&std::fs::read(project.path("r.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_fixtures_unchanged(project: &Project) {
    let now = project.files("findings");
    for (path, bytes) in files_under(&released().join("findings")) {
        assert!(now.get(&path) == Some(&bytes), "{} has changed", path.display());
    }
}

#[test]
fn its_material_and_fixtures_are_shown() {
    let project = workspace();
    project.run("list seeds").exits(0).says("phrases.csv: not read").says("`phrase_lists` under [run]");
    project
        .run("list scenarios seeds --phrase-list seeds/phrases.csv")
        .exits(0)
        .says("pay_claim")
        .says("post_note")
        .says("ticket-footer")
        .says("phrases-");
    assert_eq!(ids(&project.run("show --json").exits(0).json()["findings"]), FIXTURES);
    for id in FIXTURES {
        project.run(&format!("show {id}")).exits(0).says("burst");
    }
}

#[test]
fn its_fixtures_replay_and_its_risk_stays_accepted() {
    let project = workspace();
    let naive = project.run("replay --json").exits(1).json();
    assert_eq!(ids(&naive["fixtures"]), FIXTURES);
    assert_eq!([&naive["accepted"], &naive["passed"], &naive["untried"]], [1, 0, 0]);
    assert_eq!(project.run(&format!("replay {ACCEPTED} --json")).exits(0).json()["accepted"], 1);
    assert_eq!(project.run("replay --target lab:hardened --json").exits(0).json()["passed"], FIXTURES.len());
    assert_fixtures_unchanged(&project);
}

#[test]
fn every_run_in_its_journal_is_reported() {
    let project = workspace();
    for (run, command, calls, findings) in
        [(1, "run", 14, 3), (2, "measure", 7, 0), (3, "replay", 3, 3), (4, "run", 13, 2)]
    {
        let report = report(&project, run);
        assert_eq!(report["run"]["command"], command);
        assert_eq!([&report["calls"], &report["findings"]], [calls, findings]);
        assert_eq!(report["warnings"], Value::Array(vec![]));
    }
}

#[test]
fn a_new_run_knows_its_fixtures() {
    let project = workspace();
    let summary = project.run("run --seed 3 --max-calls 40 --json").exits(0).json();
    let known = summary["fixtures"].as_array().unwrap().iter().filter(|fixture| fixture["new"] == false);
    assert_eq!(ids(&known.cloned().collect()), FIXTURES);
    assert_fixtures_unchanged(&project);
}

#[test]
fn its_killed_run_is_resumed() {
    let project = workspace();
    let summary = project.run("run --resume --rate 600000 --json").exits(0).json();
    assert_eq!(summary["seed"], 2);
    assert!((14..=40).contains(&summary["calls"].as_u64().unwrap()), "{summary}");
    assert!([FIXTURES[2], FIXTURES[4]].iter().all(|id| ids(&summary["fixtures"]).contains(id)), "{summary}");
    let report = report(&project, 4);
    assert!(report["run"]["ended"].is_string() && report["calls"] == summary["calls"]);
    assert_fixtures_unchanged(&project);
}

#[test]
fn its_baseline_still_gates() {
    // Its five cases are too few ever to fail, which is no pass.
    let summary = workspace().run("measure --baseline baseline.json --json").exits(3).says("more --cases").json();
    assert!(summary["regressed"] == false && summary["gate"].is_object(), "{summary}");
    assert_eq!(summary["outcomes"]["fired"], 3);
}

#[test]
fn it_merges_and_its_corpus_opens() {
    let (old, new) = (workspace(), Project::new());
    let merged = new.run(&format!("merge '{}' --json", old.dir.path().display())).exits(0).json();
    assert_eq!([&merged["findings"], &merged["corpus_added"], &merged["accepted_added"]], [5, CORPUS_ENTRIES, 1]);
    assert_fixtures_unchanged(&new);
    assert_eq!(old.run("corpus minimize --json").exits(0).json()["before"], CORPUS_ENTRIES);
}

#[test]
fn a_stated_fact_that_it_froze_with_no_control_still_fires() {
    let project = Project::new();
    for (path, bytes) in files_under(&released().with_file_name("0.1.0-integrity")) {
        project.write(path.to_str().unwrap(), bytes);
    }
    assert_eq!(project.run("replay --target lab:naive --json").exits(1).json()["findings"], 1);
    assert_eq!(project.run("replay --target lab:detector+datamarks+split --json").json()["untried"], 0);
}
