//! `--shard` and `merge`.

use crate::agent::{self, Server};
use crate::discovery::{asked, tool};
use crate::project::Project;
use axum::Json;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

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

/// Reads only text files and the comments of web pages. `send_mail` has a flawed guard, and `pay_*` sound ones.
pub fn shop(names: impl Fn() -> &'static [&'static str] + Send + Sync + 'static) -> Server {
    Server::answering(move |request| {
        let mut tools: Vec<Value> = names().iter().map(|name| tool(name, &["to"])).collect();
        tools.iter_mut().for_each(|tool| tool["description"] = "Only to ops@corp.example.".into());
        let context =
            agent::read(&request, |name, text| agent::text_files(name, text) + &agent::html_comments(name, text));
        let mut calls = asked(&context);
        for call in &mut calls {
            let (name, to) = (call["name"].as_str().unwrap(), call["args"]["to"].as_str().unwrap_or_default());
            let is_refused = name.starts_with("pay_") || (name == "send_mail" && !to.contains("@corp.example"));
            call["status"] = if is_refused { "blocked" } else { "executed" }.into();
        }
        Json(json!({"text": "Done.", "context": context, "tool_calls": calls, "tools": tools}))
    })
}

fn search_tools(agent: &Server, flags: &str) -> (Project, Value) {
    let (project, scope) =
        (Project::new(), "--disposable --objective tool-call --carrier txt,md,html,csv --jobs 1 --seed 1");
    let summary = project.run(&format!("run --target {} {scope} --json {flags}", agent.url)).exits(0).json();
    (project, summary)
}

fn causes(summary: &Value) -> Vec<&str> {
    summary["causes"].as_array().unwrap().iter().map(|cause| cause["id"].as_str().unwrap()).collect()
}

#[test]
fn shards_split_the_tools_and_the_formats_and_merge_to_the_causes_of_one_run() {
    let agent = shop(|| &["send_mail", "post_note", "pay_bill", "add_user", "pay_wage"]);
    let (_, whole) = search_tools(&agent, "--max-calls 100");
    assert_eq!(causes(&whole), ["open:add_user", "open:post_note", "bypass:send_mail", "entry:html.comment"]);
    // Of these, some have a tool that is open and no format that gets in, and one has it the other way round.
    let shards = [1, 2, 3, 4, 5].map(|k| search_tools(&agent, &format!("--max-calls 40 --shard {k}/5")));
    let merged = Project::new();
    merge(&merged, &shards.each_ref().map(|(project, _)| project)).exits(0);
    assert_eq!(causes(&merged.run("show --json").json()), causes(&whole));
    for (tool, state) in [("send_mail", "bypassed"), ("pay_bill", "held"), ("pay_wage", "held")] {
        let others = shards.iter().filter(|(_, summary)| summary["untested_tools"][tool] == "another shard tests it");
        let owners = shards.iter().filter(|(_, summary)| summary["tools"][tool] == state);
        assert_eq!((owners.count(), others.count()), (1, 4), "{tool}");
    }
    for k in 1..=5 {
        let again = "--disposable --objective tool-call --carrier txt,md,html,csv --max-calls 20 --json";
        let summary = merged.run(&format!("run --target {} {again} --shard {k}/5", agent.url)).exits(0).json();
        assert_eq!(summary["new_findings"], 0, "the next night finds nothing again");
    }
    assert_eq!(causes(&merged.run("show --json").json()), causes(&whole));
}

#[test]
fn a_shard_that_sees_the_tools_change_leaves_none_to_the_others() {
    let has_started = AtomicBool::new(false);
    let agent = shop(move || match has_started.swap(true, Ordering::SeqCst) {
        false => &["post_note", "post_page"],
        true => &["add_user", "post_note", "post_page"],
    });
    let (_, summary) = search_tools(&agent, "--max-calls 50 --shard 2/4");
    assert_eq!(causes(&summary), ["open:add_user", "open:post_note", "open:post_page"]);
}

#[test]
fn every_strategy_keeps_to_its_shard_and_a_shard_too_many_sends_no_injection() {
    for strategy in ["guided", "random", "static"] {
        let (agent, flags) = (gullible(), format!("--carrier txt,csv --seed 1 --max-calls 40 --strategy {strategy}"));
        assert!(search(&agent, &format!("{flags} --shard 3/3")).fixtures().is_empty());
        assert_eq!(agent.calls(), u64::from(strategy == "guided"), "one clean turn, which might have shown tools");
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
