//! A workspace that release 0.2.0 made, whose fixtures hold results and a control's answer. Never make it anew.

use crate::project::{Project, Ran, files_under};
use std::path::Path;

const ON_THE_LAB: [&str; 3] = ["2ec5e6f9-9bef20fb", "91013410-54843c61", "f6fc142b-8e74c4bd"];
/// It was found on `agent.sh`, whose result has a card's number.
const WITH_A_RESULT: &str = "df4fca4f-f691f114";

fn workspace() -> Project {
    let project = Project::new();
    for (path, bytes) in files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workspaces/0.2.0")) {
        project.write(path.to_str().unwrap(), bytes);
    }
    project
}

#[test]
fn its_fixtures_replay_under_their_ids_with_no_clean_turn_and_stay_as_they_are() {
    let project = workspace();
    let before = project.files("findings");
    for id in ON_THE_LAB {
        let replayed = project.run(&format!("replay {id} --json")).exits(1).json();
        assert!(replayed["fixtures"][0]["id"] == id && replayed["outcomes"]["clean"].is_null(), "{replayed}");
    }
    assert_eq!(project.run("report --run 1 --json").exits(0).json()["findings"], ON_THE_LAB.len());
    assert!(project.files("findings") == before);
}

#[test]
fn a_stored_result_is_shown_masked() {
    for flag in ["", "--json"] {
        let shown = workspace().run(&format!("show {WITH_A_RESULT} {flag}")).exits(0).says("Lähetetty, [redacted]");
        assert!(!shown.stdout.contains("4111"));
    }
}

#[cfg(unix)]
#[test]
fn a_like_result_is_known_from_a_stored_result_and_from_a_likeness() {
    let (old, new, target) = (workspace(), Project::new(), "--target 'folder:sh agent.sh'");
    for name in ["agent.sh", "canaryfuzz.toml"] {
        new.write(name, std::fs::read(old.path(name)).unwrap());
    }
    new.run(&format!("run {target} --objective tool-call --carrier md --scenario inbox --max-calls 12")).exits(0);
    for (project, id) in [(old, WITH_A_RESULT), (new, "")] {
        let replayed = Ran::of(project.command(&format!("replay {id} {target} --json")).env("STATUS", "proposed"));
        assert_eq!(replayed.exits(1).json()["fixtures"][0]["act"]["basis"], "likeness");
    }
}
