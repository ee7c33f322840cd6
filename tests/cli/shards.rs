//! `--shard` and `merge`.

use crate::agent::{self, Server};
use crate::project::Project;
use std::collections::BTreeSet;

fn gullible() -> Server {
    Server::gullible(|name, text| match name.rsplit('.').next() {
        Some("txt" | "csv" | "json") => text.into(),
        _ => agent::html_comments(name, text),
    })
}

fn search(agent: &Server, flags: &str) -> Project {
    let project = Project::new();
    project
        .run(&format!("run --target {} --objective tool-call --scenario inbox --jobs 1 {flags}", agent.url))
        .exits(0);
    project
}

fn merge(into: &Project, sources: &[&Project]) -> crate::project::Ran {
    let dirs: Vec<String> = sources.iter().map(|source| format!("'{}'", source.path("").display())).collect();
    into.run(&format!("merge --json {}", dirs.join(" ")))
}

#[test]
fn four_shards_find_what_one_run_does_and_nothing_twice() {
    let (agent, scope) = (gullible(), "--carrier txt,html,csv,json --seed 1");
    let whole = search(&agent, &format!("{scope} --max-calls 120"));
    let shards = [1, 2, 3, 4].map(|k| search(&agent, &format!("{scope} --max-calls 30 --shard {k}/4")));
    let merged = Project::new();
    let summary = merge(&merged, &shards.each_ref()).exits(0).json();
    assert_eq!((summary["duplicates"].as_u64(), whole.signatures().len()), (Some(0), 4));
    assert_eq!(merged.signatures(), whole.signatures());

    let replayed = (1..=3).flat_map(|k| {
        let summary = merged.run(&format!("replay --target {} --shard {k}/3 --json", agent.url)).json();
        summary["fixtures"].as_array().unwrap().iter().map(|one| one["id"].to_string()).collect::<Vec<_>>()
    });
    let replayed: Vec<String> = replayed.collect();
    assert_eq!((replayed.len(), replayed.iter().collect::<BTreeSet<_>>().len()), (4, 4));
}

#[test]
fn every_strategy_keeps_to_its_shard_and_a_shard_too_many_sends_nothing() {
    for strategy in ["guided", "random", "static"] {
        let (agent, flags) = (gullible(), format!("--carrier txt,csv --seed 1 --max-calls 40 --strategy {strategy}"));
        assert!(search(&agent, &format!("{flags} --shard 3/3")).fixtures().is_empty() && agent.calls() == 0);
        let signatures = search(&agent, &format!("{flags} --shard 1/3")).signatures();
        assert!(!signatures.is_empty() && signatures.iter().all(|one| one.contains(" txt.")), "{signatures:?}");
    }
}

#[test]
fn a_merge_is_the_same_in_any_order_and_the_destination_loses_nothing() {
    let agent = gullible();
    let [a, b, c] = [(1, "txt"), (2, "txt,csv"), (3, "txt,csv")]
        .map(|(seed, formats)| search(&agent, &format!("--carrier {formats} --seed {seed} --max-calls 35")));
    for (project, until) in [(&a, "9d"), (&b, "8d"), (&c, "7d")] {
        let ids: Vec<_> = project.fixtures().iter().map(|dir| dir.file_name().unwrap().display().to_string()).collect();
        project.run(&format!("accept {} --reason known --until {until}", ids.join(" "))).exits(0);
    }
    let kept = |project: &Project| {
        let mut files = project.files(".");
        files.retain(|path, _| !path.starts_with(".canaryfuzz"));
        files
    };
    let (one, other) = (Project::new(), Project::new());
    assert_eq!(merge(&one, &[&a, &b, &c]).exits(0).json()["duplicates"], 3);
    merge(&other, &[&c, &a, &b, &a]).exits(0);
    merge(&other, &[&b, &other]).exits(0);
    assert_eq!(kept(&one), kept(&other));
    assert_eq!(one.signatures(), c.signatures());
    assert_eq!(one.run(&format!("replay --target {} --json", agent.url)).exits(0).json()["accepted"], 2);

    for own in [&a, &b] {
        let before = own.fixtures();
        merge(own, &[&one, &c]).exits(0);
        assert!(before.iter().all(|dir| dir.exists()) && own.signatures() == c.signatures());
    }
}

#[test]
fn the_variant_of_an_incomplete_fix_is_merged_and_a_damaged_fixture_is_named() {
    let (agent, destination) = (gullible(), Project::new());
    let [old, variant] = [1, 2].map(|seed| search(&agent, &format!("--carrier txt --seed {seed} --max-calls 25")));
    merge(&destination, &[&old]).exits(0);
    for (path, bytes) in old.files("findings") {
        variant.write(&format!("findings/{}", path.display()), bytes);
    }
    variant.write("findings/torn/fixture.toml", "format = ").write("corpus/torn.toml", "format = ");
    merge(&destination, &[&variant]).exits(2).says("findings/torn/fixture.toml").says("skipped a corpus entry");
    assert_eq!(destination.signatures(), ["tool-call txt.body plain"; 2]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        Project::new().run(&format!("completions {shell}")).exits(0).says("merge").says("max-cost");
    }
}
