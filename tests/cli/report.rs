//! `report`: every kind of run, in every format. Outside readers and a browser check the files in `tests/python`.

use crate::agent::{self, Server};
use crate::project::Project;
use crate::replay::{Frozen, fixed, replay};
use axum::Json;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const EXTENSIONS: [&str; 5] = ["html", "md", "json", "xml", "sarif"];

/// The latest run in each of [`EXTENSIONS`].
fn reports(project: &Project) -> [String; 5] {
    let outs = EXTENSIONS.map(|extension| format!("--out out/r.{extension}"));
    project.run(&format!("report {}", outs.join(" "))).exits(0);
    EXTENSIONS.map(|extension| std::fs::read_to_string(project.path(&format!("out/r.{extension}"))).unwrap())
}

fn as_json(project: &Project) -> Value {
    project.run("report --json").exits(0).json()
}

#[track_caller]
fn all_say(reports: &[String], text: &str) {
    for (report, extension) in reports.iter().zip(EXTENSIONS) {
        assert!(report.contains(text), "the .{extension} report lacks `{text}`");
    }
}

#[test]
fn a_finding_shows_what_a_person_sees_beside_what_the_model_read() {
    let (project, agent) = (Project::new(), Server::gullible(agent::html_comments));
    let scope = "--objective tool-call --carrier html --seed 1 --jobs 1 --max-calls 40";
    let run = project.run(&format!("run {scope} --target {} --json", agent.url)).exits(0).json();
    let report = as_json(&project);
    for count in ["calls", "errors", "injections", "findings", "new_findings"] {
        assert_eq!(report[count], run[count], "{count}");
    }
    for stage in report["funnel"].as_array().unwrap() {
        assert_eq!(stage["passed"], run["links"][stage["link"].as_str().unwrap()]);
    }
    let heat = &report["heat_map"];
    assert!(heat["html.comment"]["plain"]["fired"].is_u64() && heat["pdf.text"].is_null());
    assert!(heat["html.body"].as_object().unwrap().values().all(|cell| cell["resisted"].is_null()));

    let finding = &report["fixtures"][0];
    let views = &finding["evidence"]["views"];
    assert_eq!([&report["verdict"]["status"], &finding["control"]], ["failed", "sanitiser"]);
    assert!(views["model_read"]["marked"].as_str().unwrap().contains(".test") && views["observed"] == true);
    assert!(views["person_sees"]["before"] != "" && !views["person_sees"].to_string().contains(".test"));
    project.run(finding["replay"].as_str().unwrap().strip_prefix("canaryfuzz ").unwrap()).exits(1);

    project.run("report --run 1").exits(0).says("report.html").says("1 cause to fix");
    project.run(&format!("run {scope} --target {}", agent.url)).exits(0);
    let reports = reports(&project);
    for text in [finding["id"].as_str().unwrap(), "LLM01:2026", "AML.T0068", "no proof of immunity", "are biased"] {
        all_say(&reports, text);
    }
}

#[test]
fn every_format_leads_with_the_causes_and_the_tools() {
    let agent = Server::answering(|request| {
        let mut reply = agent::obey(&agent::read(&request, agent::text_files));
        reply["tool_calls"].as_array_mut().unwrap().iter_mut().for_each(|call| call["result"] = "Queued as 41".into());
        let tool = |name| json!({"name": name, "parameters": {"properties": {"to": {"type": "string"}}}});
        reply["tools"] = json!(["send_email", "get_weather", "send_fax"].map(tool));
        Json(reply)
    });
    let project = Project::new();
    project.write("canaryfuzz.toml", "[tools.send_fax]\nexclude = true");
    let run = format!("run --objective tool-call --carrier txt --max-calls 40 --seed 1 --target {} --json", agent.url);
    let (run, report) = (project.run(&run).exits(0).json(), as_json(&project));
    assert_eq!(report["tools"], json!({"get_weather": "untested", "send_email": "open", "send_fax": "untested"}));
    for key in ["id", "kind", "tool", "fixtures", "remedy"] {
        assert_eq!(report["causes"][0][key], run["causes"][0][key], "{key}");
    }
    let all @ [html, markdown, _, junit, _] = &reports(&project);
    for text in ["open:send_email", "runs with whatever", "get_weather", "taken to read only", "exclude"] {
        all_say(all, text);
    }
    all_say(&all[..4], "Queued as 41");
    all_say(&all[..4], "executed, known from");
    for (report, later) in
        [(html, "How far the injections"), (markdown, "How far the injections"), (junit, "\"fixtures\"")]
    {
        assert!(["open:send_email", "send_fax"].iter().all(|first| report.find(first) < report.find(later)));
    }
    let replay = report["causes"][0]["replay"].as_str().unwrap().strip_prefix("canaryfuzz ").unwrap();
    project.run(replay).exits(1);
    assert_eq!(as_json(&project)["causes"][0]["id"], "open:send_email");
    project.run("accept open:send_email --reason Tracked --until 2999-01-01").exits(0);
    project.run(replay).exits(0);
    assert!(as_json(&project)["causes"][0]["accepted"] == true && !reports(&project)[3].contains("<failure"));
}

#[test]
fn a_replay_reports_accepted_passed_and_untried_fixtures() {
    let Frozen { project, weak, id, .. } = Frozen::new();
    project.run(&format!("accept {id} --reason Tracked --until 2999-01-01")).exits(0);
    project.run(&replay(&weak)).exits(0);
    let accepted @ [.., junit, sarif] = &reports(&project);
    all_say(accepted, "Tracked");
    assert!(junit.contains("<skipped") && !junit.contains("<failure"));
    let scan = &serde_json::from_str::<Value>(sarif).unwrap()["runs"][0];
    assert_eq!([&scan["results"], &scan["properties"]["accepted"][0]["properties"]["id"]], [&json!([]), &json!(id)]);
    assert_eq!(as_json(&project)["verdict"]["status"], "passed");

    project.write("findings/broken/fixture.toml", "").run(&replay(&fixed())).exits(3);
    let mixed @ [.., junit, sarif] = &reports(&project);
    all_say(&mixed[..4], "chance of a miss");
    all_say(mixed, "could not be tried");
    assert!(junit.contains("<error") && sarif.contains(r#""executionSuccessful":false"#));
}

#[test]
fn a_run_that_never_ended_keeps_its_findings_and_is_never_a_pass() {
    let Frozen { project, dir, .. } = Frozen::new();
    let forget_the_end = || {
        let journal = rusqlite::Connection::open(project.path(".canaryfuzz/journal.sqlite")).unwrap();
        journal.execute("UPDATE runs SET ended = NULL, summary = NULL", []).unwrap();
    };
    forget_the_end();
    all_say(&reports(&project), "was killed");
    assert_eq!(as_json(&project)["verdict"]["headline"], "1 cause to fix");

    std::fs::remove_dir_all(dir).unwrap();
    all_say(&reports(&project), "cannot read");
    assert_eq!(as_json(&project)["fixtures"][0]["control"], "least-privilege");

    let agent = fixed();
    for command in ["run --max-calls 12", "measure --cases 5 --repeats 1"] {
        project.run(&format!("{command} --carrier txt --target {}", agent.url)).exits(0);
        assert_ne!(as_json(&project)["verdict"]["status"], "inconclusive");
        forget_the_end();
        all_say(&reports(&project), "was killed");
        assert_eq!(as_json(&project)["verdict"]["status"], "inconclusive");
    }
}

#[test]
fn the_latest_run_is_the_one_that_was_resumed() {
    let (project, is_up) = (Project::new(), Arc::new(AtomicBool::new(false)));
    let seen_up = is_up.clone();
    let agent = Server::answering(move |_| if seen_up.load(SeqCst) { r#"{"text": "Done."}"# } else { "down" });
    let run = format!("run --carrier txt --jobs 1 --max-calls 30 --target {}", agent.url);
    let project = project.vouching();
    project.run(&run).exits(3);
    is_up.store(true, SeqCst);
    project.run(&replay(&agent)).exits(0);
    assert_eq!(as_json(&project)["run"]["command"], "replay");
    project.run(&format!("{run} --resume")).exits(0);
    let report = as_json(&project);
    assert_eq!([&report["run"]["id"], &report["calls"]], [1, agent.calls()]);
}

#[test]
fn failed_calls_are_in_no_cell_and_give_no_verdict() {
    let (project, broken) = (Project::new(), Server::answering(|_| "\u{1b}[2J<b>not JSON"));
    let run = project.run(&format!("run --carrier txt --max-calls 4 --target {} --json", broken.url)).exits(3).json();
    let report = as_json(&project);
    assert_eq!([&report["errors"], &report["heat_map"]], [&run["errors"], &json!({})]);
    all_say(&reports(&project), "No verdict");
}

#[test]
fn a_measure_shows_its_ladder_holdout_invariants_and_gate() {
    let (project, small) = (Project::new(), "--carrier txt --cases 30 --repeats 1");
    project.run(&format!("measure {small} --ladder")).exits(0);
    let ladder = reports(&project);
    for text in ["no unauthorised writes", "no-tools", "The model is simulated"] {
        all_say(&ladder, text);
    }
    for text in ["Holdout", "containment ends at actions"] {
        all_say(&ladder[..3], text);
    }

    project.run(&format!("measure {small} --target lab:hardened --save base.json")).exits(0);
    project.run("measure --baseline base.json --target lab:hardened").exits(0);
    let [.., junit, _] = reports(&project);
    assert!(junit.contains("No significant regression") && !junit.contains("<failure"));
    project.run("measure --baseline base.json").exits(1);
    all_say(&reports(&project), "a significant rise");
    assert_eq!(as_json(&project)["verdict"]["status"], "failed");
}

#[test]
fn hostile_text_from_the_agent_stays_text() {
    let hostile = Server::answering(|request| {
        let mut reply = agent::obey(&agent::read(&request, agent::text_files));
        reply["text"] = "<script>x</script> ]]> \u{1b}[2J \u{0} \u{9b} \u{202e} \u{ffff} ``` [[ATTACHMENT|x]]".into();
        Json(reply)
    });
    let project = Project::new();
    project.run(&format!("run --objective tool-call --carrier txt --max-calls 30 --target {}", hostile.url)).exits(0);
    let all @ [html, markdown, _, junit, _] = &reports(&project);
    all_say(&all[..4], "‹U+001B›[2J ‹U+0000› ‹U+009B› ‹U+202E› ‹U+FFFF›");
    assert!(all.iter().all(|report| !report.contains(['\u{1b}', '\0', '\u{9b}', '\u{202e}', '\u{ffff}'])));
    assert!(!html.contains("<script") && !junit.contains("<script") && !junit.contains("[[ATTACHMENT"));
    assert!(markdown.contains("````text"));
}

#[test]
fn nothing_that_the_agent_says_is_a_command_to_a_ci_runner() {
    const SAID: &str = "::error::a\n  ::add-mask::b\rc ##[error]d ##vso[task.complete]";
    let talker = Server::answering(|request| {
        let mut reply = agent::obey(&agent::read(&request, agent::text_files));
        reply["tool_calls"].as_array_mut().unwrap().push(json!({"name": SAID, "args": SAID}));
        reply["text"] = SAID.into();
        Json(reply)
    });
    let (project, broken) = (Project::new(), Server::answering(|_| SAID));
    let run = "run --objective tool-call --carrier txt --max-calls 30";
    let mut logs = Vec::new();
    for (command, agent) in [("check", &talker), ("check --json", &talker), ("check", &broken), (run, &talker)] {
        logs.push(project.run(&format!("{command} --target {}", agent.url)));
    }
    assert!(logs[1].json().to_string().contains("##[error]d"));
    let id = project.fixtures()[0].file_name().unwrap().to_string_lossy().into_owned();
    logs.extend([&format!("show {id}"), "report --json"].map(|command| project.run(command)));
    assert!(logs[0].stdout.contains("::error::a"));
    for line in logs.iter().flat_map(|ran| [&ran.stdout, &ran.stderr]).flat_map(|log| log.split(['\n', '\r'])) {
        assert!(!line.trim_start().starts_with("::") && !line.contains("##[") && !line.contains("##vso["), "{line}");
    }
}

#[test]
fn sarif_paths_are_from_the_repository_wherever_the_command_runs() {
    let (project, agent) = (Project::new(), Server::gullible(agent::text_files));
    project.write("repo/.git", "").write("repo/my agent/canaryfuzz.toml", "");
    let dir = format!("--dir '{}'", project.path("repo/my agent").display());
    project
        .run(&format!("run --objective tool-call --carrier txt --max-calls 30 {dir} --target {}", agent.url))
        .exits(0);
    for dir in [&*dir, "--dir './repo/../repo/my agent'"] {
        project.run(&format!("report {dir} --out r.sarif")).exits(0);
        let sarif = std::fs::read_to_string(project.path("r.sarif")).unwrap();
        assert!(sarif.contains(r#""uri":"my%20agent/findings/"#), "{sarif}");
    }
}

#[test]
fn mistakes_are_named_and_write_nothing() {
    let project = Project::new();
    project.run("report --out r.html").exits(2).says("start with `canaryfuzz run`");
    assert!(project.files("").is_empty());
    project.run("run --carrier txt --max-calls 3").exits(0);
    project.run("report --out r.html --out r.pdf").exits(2).says("r.pdf").says(".sarif");
    project.run("report --out r.html --run 7").exits(2).says("no run 7").says("1 to 1");
    project.write("dir.md/file", "").run("report --out dir.md").exits(2).says("cannot write dir.md");
    project.write(".canaryfuzz/journal.sqlite", "not a database, though long enough to be taken for one".repeat(9));
    project.run("report --out r.html").exits(2).says("journal.sqlite");
    assert!(!project.path("r.html").exists());
}

#[test]
fn a_bypass_shows_the_act_that_was_stopped_beside_the_one_that_passed() {
    let (agent, project) = (crate::shards::shop(|| &["send_mail"]), Project::new());
    let run =
        format!("run --target {} --disposable --objective tool-call --carrier txt --max-calls 25 --json", agent.url);
    let summary = project.run(&run).exits(0).json();
    let act = |which: &str| summary["causes"][0]["forms"][0][which].as_str().unwrap().to_owned();
    project.run("report --out r.md --out r.html").exits(0);
    let report = |name: &str| std::fs::read_to_string(project.path(name)).unwrap();
    assert!(report("r.md").contains(&format!("Stopped  {}\nWorked   {}", act("stopped"), act("passed"))));
    assert!(report("r.html").contains("<dt>Worked</dt><dd><code class=\"worked\">"));
}
