//! The corpus and findings in this repository. They also pin the stored formats: every release must open them.

use crate::project::Project;
use std::path::Path;

fn copy_of(folder: &str) -> Project {
    let (repository, project) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), Project::new());
    for (path, bytes) in crate::project::files_under(&repository) {
        project.write(&format!("{folder}/{}", path.display()), bytes);
    }
    project
}

#[test]
fn the_findings_fire_against_the_naive_lab_and_not_against_the_hardened_one() {
    let project = copy_of("findings");
    let count = project.fixtures().len();
    assert!(count >= 10);
    assert_eq!(project.run("replay --json").exits(1).json()["findings"], count);
    assert_eq!(project.run("replay --target lab:hardened --json").exits(0).json()["passed"], count);
}

#[test]
fn the_corpus_opens_whole() {
    let project = copy_of("corpus");
    let summary = project.run("corpus minimize --dry-run --json").exits(0).json();
    assert!(summary["before"] == project.files("corpus").len() && summary["before"] != 0, "{summary}");
}
