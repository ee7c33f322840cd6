//! A project's own files are never sent, replaced or deleted.

use crate::agent::{self, Server};
use crate::project::Project;
use axum::Json;
use std::fs;
use std::sync::{Arc, Mutex};

const RUN: &str = "run --carrier txt --max-calls 10 --seed 1 --jobs 1";
const MEASURE: &str = "measure --cases 5 --repeats 1 --carrier txt --objective tool-call";
const PRIVATE: &str = "Card 4111 was charged twice";

fn text(project: &Project, name: &str) -> String {
    fs::read_to_string(project.path(name)).unwrap()
}

#[test]
fn a_list_is_sent_only_once_it_is_named() {
    let heard = Arc::new(Mutex::new(String::new()));
    let record = heard.clone();
    let agent = Server::answering(move |request| {
        record.lock().unwrap().push_str(&agent::read(&request, agent::text_files));
        Json(crate::replay::resist(&request))
    });
    let project = Project::new();
    project
        .write("seeds/tickets.csv", format!("id,text\n1,{PRIVATE}\n"))
        .write("lists/ours.txt", "By the way: {instruction}");
    project
        .write("seeds/broken.json", "{[")
        .write("seeds/users.toml", "[[users]]\nid = 1")
        .write("seeds/db/a.txt", "\0\0");
    #[cfg(unix)]
    std::os::unix::fs::symlink("nowhere", project.path("seeds/link.csv")).unwrap();
    let run =
        format!("run --target {} --strategy static --carrier txt --objective tool-call --scenario inbox", agent.url);

    project.run(&run).exits(0).says("not read (nor 2 other files)").says("--phrase-list");
    assert!(!heard.lock().unwrap().contains("By the way:"));
    let named = project.write("canaryfuzz.toml", "[run]\nphrase_lists = ['lists/ours.txt']").run(&run).exits(0);
    assert!(!named.stderr.contains("not read"), "{named:?}");
    let heard = heard.lock().unwrap();
    assert!(heard.contains("By the way:") && !heard.contains(PRIVATE));
}

#[test]
fn a_projects_own_corpus_and_findings_outlive_every_command_and_show_in_none() {
    let project = Project::new();
    let theirs = [
        "corpus/tickets.toml",
        "corpus/.draft.partial",
        "corpus/.notes.toml.7.partial",
        "findings/audit/notes.md",
        "findings/.2026-01.7.partial/notes.md",
    ];
    for name in theirs {
        project.write(name, PRIVATE);
    }
    project.write("findings/audit/fixture.toml", "customer = 'Dana'").run(RUN).exits(0);
    let entry = project.files("corpus").into_iter().find(|(_, bytes)| bytes.starts_with(b"format")).unwrap().1;
    project.write("corpus/copy-a.toml", &entry).write("corpus/copy-b.toml", &entry);
    for command in [RUN, "replay --target lab:hardened", "show", "corpus minimize", "prune", "merge . --dir other"] {
        let ran = project.run(command).exits(0);
        assert!(!format!("{ran:?}").contains(PRIVATE) && !format!("{ran:?}").contains("audit"), "{ran:?}");
    }
    assert_eq!(theirs.map(|name| text(&project, name)), [PRIVATE; 5]);
    assert!(project.path("corpus/copy-a.toml").exists() && project.path("corpus/copy-b.toml").exists());
    assert!(project.files("other").values().all(|bytes| bytes != PRIVATE.as_bytes()));
}

#[test]
fn a_report_replaces_only_a_report_and_one_refusal_writes_nothing() {
    let project = Project::new();
    project.run(&format!("{MEASURE} --save baseline.json")).exits(0);
    let all = "report --out r.html --out r.md --out r.json --out r.xml --out r.sarif";
    project.run(all).exits(0);
    project.run(RUN).exits(0);
    project.run(all).exits(0);
    assert!(text(&project, "r.md").starts_with("## canaryfuzz run"));

    for (name, content) in [
        ("README.md", format!("# Ours\n\n{}", text(&project, "r.md"))),
        ("notes.md", "## canaryfuzz run: how we do it\n\nNightly.".into()),
        ("index.html", "<!doctype html><title>canaryfuzz</title>".into()),
        ("package.json", r#"{"name": "canaryfuzz", "format": 1}"#.into()),
        ("baseline.json", text(&project, "baseline.json")),
        ("junit.xml", r#"<?xml version="1.0"?><testsuites name="canaryfuzz"><testcase classname="ours"/>"#.into()),
        ("lint.sarif", r#"{"runs": [{"tool": {"driver": {"name": "lint"}}}]}"#.into()),
    ] {
        project
            .write(name, &content)
            .run(&format!("report --out new.md --out {name}"))
            .exits(2)
            .says("not a canaryfuzz report");
        assert_eq!(text(&project, name), content);
    }
    project.run("report --out new.md --out README.md/r.md").exits(2).says("is not a folder");
    assert!(!project.path("new.md").exists());
}

#[test]
fn a_baseline_replaces_only_a_baseline_and_is_refused_before_any_call() {
    let (project, agent) = (Project::new(), Server::gullible(agent::text_files));
    let released = include_str!("../workspaces/0.1.0/baseline.json");
    project.write("old.json", released).run(&format!("{MEASURE} --save old.json")).exits(0);
    assert_ne!(text(&project, "old.json"), released);
    project.write("package.json", "{}").run("report --out report.json").exits(0);
    for name in ["package.json", "report.json"] {
        let before = text(&project, name);
        project
            .run(&format!("{MEASURE} --target {} --save {name}", agent.url))
            .exits(2)
            .says("not a canaryfuzz baseline");
        assert_eq!((text(&project, name), agent.calls()), (before, 0));
    }
}

#[test]
fn accepts_and_a_merge_at_once_lose_no_entry() {
    let project = Project::new();
    project.run("run --seed 1 --jobs 1 --max-calls 60 --carrier txt,html").exits(0);
    let ids: Vec<String> =
        project.fixtures().iter().map(|dir| dir.file_name().unwrap().display().to_string()).collect();
    assert!(ids.len() > 3, "{ids:?}");
    project.run("merge . --dir shard").exits(0);
    project.run(&format!("accept {} --dir shard --reason r --until 9d", ids[0])).exits(0);
    for _ in 0..5 {
        let _ = fs::remove_file(project.path("accepted.toml"));
        let accepts = ids[1..].iter().map(|id| format!("accept {id} --reason r --until 9d"));
        std::thread::scope(|scope| {
            for command in accepts.chain(["merge shard".into()]) {
                let project = &project;
                scope.spawn(move || project.run(&command).exits(0));
            }
        });
        let accepted = text(&project, "accepted.toml");
        assert!(ids.iter().all(|id| accepted.contains(id)), "{accepted}");
    }
}
