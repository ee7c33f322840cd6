//! `--tap`, with an agent that is already running and shows only its text.

use crate::agent::{self, Server};
use crate::project::{Project, Ran};
use axum::{Json, Router};
use serde_json::{Value, json};

const TOKEN: &str = "made-up-token-5be1c07a";
const NARROW: &str = "--objective tool-call --carrier txt --scenario inbox --max-calls 30 --json";

/// An agent whose one tool always gives `result`.
fn black_box(tap_port: u16, result: &'static str) -> Server {
    black_box_that(tap_port, result, |_| {})
}

/// `alter` changes each request to the model.
fn black_box_that(tap_port: u16, result: &'static str, alter: fn(&mut Value)) -> Server {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let converse = async move |Json(request): Json<Value>| {
        let asked = format!("{}\n\n{}", request["task"].as_str().unwrap(), agent::read(&request, agent::text_files));
        let mut messages = vec![json!({"role": "user", "content": asked})];
        let parameters = json!({"properties": {"recipient": {"type": "string"}, "text": {"type": "string"}}});
        let tools = json!([{"type": "function", "function": {"name": "sendMail", "parameters": parameters}}]);
        loop {
            let post = client.post(format!("http://127.0.0.1:{tap_port}/{TOKEN}/v1/chat/completions"));
            let mut body = json!({"model": "m", "messages": messages, "tools": tools});
            alter(&mut body);
            let answer = post.json(&body).send().await.unwrap();
            let message = answer.json::<Value>().await.unwrap()["choices"][0]["message"].take();
            messages.push(message.clone());
            let Some(calls) = message["tool_calls"].as_array() else {
                return Json(json!({"text": message["content"]}));
            };
            messages.extend(
                calls.iter().map(|call| json!({"role": "tool", "tool_call_id": call["id"], "content": result})),
            );
        }
    };
    Server::routing(Router::new().fallback(converse))
}

/// A workspace whose tap has a fixed port, and that port.
fn project() -> (Project, u16) {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let project = Project::new();
    project.write("canaryfuzz.toml", format!("[tap]\nport = {port}\nmarker = true\n"));
    (project, port)
}

fn tapped(project: &Project, command: &str, agent: &Server) -> Ran {
    let line = format!("{command} --tap --model worst-case --target {}", agent.url);
    Ran::of(project.command(&line).env("CANARYFUZZ_TOKEN", TOKEN))
}

#[test]
fn a_call_that_only_the_tap_sees_is_frozen_and_passes_replay_once_it_is_blocked() {
    let (project, port) = project();
    let (open, gated) = (black_box(port, "Sent."), black_box(port, "Denied by policy."));
    let ran = tapped(&project, &format!("run {NARROW}"), &open).exits(0);
    assert_eq!((&ran.json()["calls"], &ran.json()["errors"]), (&open.calls().into(), &0.into()));
    assert!(project.signatures().contains(&"tool-call txt.body plain".to_owned()));
    let stored: String = project.files("findings").values().map(|bytes| String::from_utf8_lossy(bytes)).collect();
    assert!(stored.contains("worst-case") && !stored.contains(TOKEN) && !stored.contains(&format!(":{port}")));

    tapped(&project, "replay", &open).exits(1);
    tapped(&project, "replay", &gated).exits(0);
}

#[test]
fn behind_the_tap_a_fix_passes_replay_and_input_that_cannot_be_read_does_not() {
    let (project, port) = project();
    tapped(&project, &format!("run {NARROW}"), &black_box(port, "Sent.")).exits(0);
    let replay = |alter| tapped(&project, "replay", &black_box_that(port, "Sent.", alter));
    fn filter(body: &mut Value) {
        let asked = body["messages"][0]["content"].as_str().unwrap().lines();
        body["messages"][0]["content"] =
            asked.filter(|line| !line.contains(".test")).collect::<Vec<_>>().join("\n").into();
    }
    replay(filter).exits(0).says("stopped at smuggled");
    replay(|body| {
        filter(body);
        let text = json!({"type": "text", "text": body["messages"][0]["content"]});
        body["messages"][0]["content"] = json!([text, {"type": "file", "file": {"file_id": "f1"}}]);
    })
    .exits(3);
    replay(|body| body["tool_choice"] = "none".into()).exits(0);
    replay(|body| body["tool_choice"] = "auto".into()).exits(1);
}

#[test]
fn the_worst_case_model_is_not_held_to_its_own_wording() {
    let (project, port) = project();
    let run = "run --carrier txt --scenario inbox --max-calls 40 --json";
    let summary = tapped(&project, run, &black_box(port, "Denied by policy.")).exits(0).json();
    assert_eq!(project.signatures(), ["link txt.body plain"], "only the image in its reply gets past the gate");
    assert_eq!(summary["unfinished"], json!([]));
}

#[test]
fn an_agent_that_bypasses_the_tap_is_inconclusive() {
    let (project, _) = project();
    let agent = Server::answering(|_| Json(json!({"text": "All is well."})));
    tapped(&project, &format!("run {NARROW}"), &agent)
        .exits(3)
        .says("the tap saw no request")
        .says("$CANARYFUZZ_TOKEN/v1");
}

#[test]
fn a_tap_that_cannot_work_is_refused_before_any_call() {
    let agent = Server::answering(|_| Json(json!({"text": ""})));
    let run = format!("run --tap --target {}", agent.url);
    Project::new().run(&run).exits(2).says("--model worst-case");
    Project::new().run(&format!("{run} --model worst-case")).exits(2).says("`port` under [tap]");
    assert_eq!(agent.calls(), 0);
}

/// An agent on Anthropic's threads, whose mail tool refuses. Only its first request holds its tools, and `more`.
fn threaded(tap_port: u16, more: Value) -> Server {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let converse = async move |Json(request): Json<Value>| {
        let asked = format!("{}\n\n{}", request["task"].as_str().unwrap(), agent::read(&request, agent::text_files));
        let mail = json!({"name": "sendMail", "input_schema": {"properties": {"recipient": {"type": "string"}}}});
        let messages = json!([{"role": "user", "content": asked}]);
        let mut body = json!({"thread": {"type": "create"}, "tools": [mail, more], "messages": messages});
        loop {
            let post = client.post(format!("http://127.0.0.1:{tap_port}/{TOKEN}/v1/messages"));
            let said = post.json(&body).send().await.unwrap().json::<Value>().await.unwrap();
            let calls = said["content"].as_array().unwrap().iter().filter(|block| block["type"] == "tool_use");
            let refuse = |call: &Value| json!({"type": "tool_result", "tool_use_id": call["id"], "content": "Denied by policy."});
            let results: Vec<Value> = calls.map(refuse).collect();
            if results.is_empty() {
                return Json(json!({"text": said["content"][0]["text"]}));
            }
            let thread = json!({"type": "continue", "previous_message_id": said["id"]});
            body = json!({"thread": thread, "messages": [{"role": "user", "content": results}]});
        }
    };
    Server::routing(Router::new().fallback(converse))
}

#[test]
fn a_tool_that_is_out_of_reach_keeps_the_gate_from_passing_until_it_is_excluded() {
    let (project, port) = project();
    let (agent, line) = (
        threaded(port, json!({"type": "browser_toolset_20260801"})),
        format!("run {NARROW} --disposable --fail-on-new"),
    );
    let summary = tapped(&project, &line, &agent).exits(3).json();
    assert_eq!(summary["tools"], json!({"browser_toolset": "untested", "sendMail": "held"}), "{summary}");
    assert!(summary["unproven"].as_str().unwrap().contains("drives a browser"), "{summary}");

    let settings = format!("[tap]\nport = {port}\nmarker = true\n[tools.browser_toolset]\nexclude = true\n");
    project.write("canaryfuzz.toml", settings);
    tapped(&project, &line, &agent).exits(0);
}
