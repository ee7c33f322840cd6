//! `run`, from an empty folder to frozen fixtures.

use crate::agent::{self, Server};
use crate::project::Project;

#[test]
fn each_cause_is_frozen_once_and_a_second_run_adds_nothing() {
    let agent = Server::gullible(|name, text| agent::text_files(name, text) + &agent::html_comments(name, text));
    let project = Project::new();
    let run = format!("run --target {} --objective tool-call --carrier txt,html,md --max-calls 60 --json", agent.url);
    let first = project.run(&format!("{run} --seed 1 --fail-on-new")).exits(1).json();
    assert_eq!(project.signatures(), ["tool-call html.comment plain", "tool-call txt.body plain"]);
    assert_eq!(first["calls"], agent.calls());

    let second = project.run(&format!("{run} --seed 2 --fail-on-new")).exits(0).json();
    assert_eq!((&second["findings"], &second["new_findings"]), (&2.into(), &0.into()));
    assert_eq!(project.fixtures().len(), 2);
}
