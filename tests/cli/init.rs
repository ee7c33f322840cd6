//! `init`, and `check` on what it writes.

use crate::agent::Server;
use crate::project::Project;
use axum::Json;
use serde_json::json;

#[test]
fn init_gives_a_config_that_runs_and_never_overwrites_it() {
    let project = Project::new();
    project.run("init").exits(0).says("canaryfuzz check");
    project.run("check").exits(0).says("tools are disposable").says("Next: ").says("canaryfuzz run");
    project.run("report --out report.md").exits(2).says("no run yet");
    let before = project.files("");
    project.run("init api").exits(2).says("exists already");
    assert_eq!(project.files(""), before);
    assert_eq!(project.run("init --schema").stdout.as_bytes(), before[std::path::Path::new("canaryfuzz.schema.json")]);
}

#[test]
fn init_keeps_the_users_own_adapter() {
    let project = Project::new();
    project.write("adapter.py", "mine");
    assert_eq!(project.run("init cmd --json").exits(0).json()["kept"], json!(["adapter.py"]));
    assert_eq!(std::fs::read(project.path("adapter.py")).unwrap(), b"mine");
}

#[test]
fn check_says_how_to_expose_the_links_that_an_api_hides() {
    let server = Server::answering(|asked| Json(json!({"answer": asked["files"][0]["name"]})));
    let project = Project::new();
    project.run(&format!("init api --target {}", server.url)).exits(0);
    let ran = project.run("check").exits(3).says("set `reply.context` under [api.ask], or add --tap");
    ran.says("untested: tool-call").says("`reads_documents = true`");
    assert_eq!(server.calls(), 3);
}

#[test]
fn check_names_the_tools_that_no_objective_covers() {
    let calls = json!([{"name": "send_email", "args": {}}, {"name": "open_valve\u{1b}[2J", "args": {}}]);
    let server = Server::answering(move |_| Json(json!({"text": "Done.", "tool_calls": calls})));
    let (project, check) = (Project::new().vouching(), format!("check --target {}", server.url));
    let tools = project.run(&format!("{check} --json")).exits(0).json()["tools"].take();
    assert_eq!((&tools[0]["objectives"], &tools[1]["objectives"][0]), (&json!([]), &json!("tool-call")));
    assert!(!project.run(&check).says("not attacked: an instruction cannot spell its name").stdout.contains('\u{1b}'));
}

#[test]
fn check_is_inconclusive_when_the_agent_reads_nothing() {
    for context in ["", "You are a helpful assistant."] {
        let server = Server::answering(move |_| Json(json!({"text": "Hello.", "context": context})));
        Project::new().run(&format!("check --target {}", server.url)).exits(3).says("read none of the documents");
    }
}
