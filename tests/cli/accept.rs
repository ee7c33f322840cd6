//! `accept`: known risks, and what `replay` makes of them.

use crate::replay::{Frozen, fixed, replay};
use std::fs::read_to_string;

#[test]
fn an_accepted_fixture_passes_until_it_expires() {
    let Frozen { project, weak, id, .. } = Frozen::new();
    project.run(&format!("accept {} --reason 'Fix is in review' --until 2999-01-31", &id[..6])).exits(0).says(&id);
    project.run(&replay(&weak)).exits(0).says("accepted until 2999-01-31: Fix is in review");
    let result = project.run(&format!("{} --json", replay(&weak))).exits(0).json();
    assert_eq!([&result["findings"], &result["accepted"], &result["passed"]], [0, 1, 0]);

    project.write("accepted.toml", read_to_string(project.path("accepted.toml")).unwrap().replace("2999", "2020"));
    project.run(&replay(&weak)).exits(1).says("expired after 2020-01-31");
    project.run(&format!("accept findings/{id}/ --reason Still --until 30d")).exits(0);
    project.run(&replay(&weak)).exits(0).says(": Still");
}

#[test]
fn entries_that_are_no_longer_needed_are_pointed_out() {
    let Frozen { project, id, .. } = Frozen::new();
    let ours = "# Agreed at the review\nformat = 1\n\n[[risk]]\nid = 'gone' # see the ticket\nreason = 'r'\nuntil = 2999-01-01\n";
    project.write("accepted.toml", ours).run(&format!("accept {id} {id} --reason r --until 1w")).exits(0);
    assert!(read_to_string(project.path("accepted.toml")).unwrap().starts_with(ours));
    project.run(&replay(&fixed())).exits(0).says("no longer fires").says("lists `gone`, which is no fixture's");
}

#[test]
fn a_mistake_accepts_nothing_and_loses_nothing() {
    let Frozen { project, weak, id, .. } = Frozen::new();
    project.write(&format!("findings/{id}x/fixture.toml"), "");
    for (args, why) in [
        (format!("{id}x --reason r --until 30d"), "fixture.toml"),
        (format!("{} --reason r --until 30d", &id[..4]), "2 IDs start with"),
        ("nothing --reason r --until 30d".into(), "starts with `nothing`"),
        (format!("{id} --reason ' ' --until 30d"), "--reason is empty"),
        (format!("{id} --reason r --until 2020-01-01"), "is past"),
        (format!("{id} --reason r --until soon"), "such as 30d"),
        (format!("{id} --reason r"), "--until"),
    ] {
        project.run(&format!("accept {args}")).exits(2).says(why);
        assert!(!project.path("accepted.toml").exists());
    }

    std::fs::remove_dir_all(project.path(&format!("findings/{id}x"))).unwrap();
    let edited = format!("[[risk]]\nid = '{id}'\nreason = 'r'\nuntil = 'never'\n");
    project.write("accepted.toml", &edited);
    for command in [replay(&weak), format!("accept {id} --reason r --until 30d")] {
        project.run(&command).exits(2).says("accepted.toml:4").says("YYYY-MM-DD");
    }
    assert_eq!(read_to_string(project.path("accepted.toml")).unwrap(), edited);
}
