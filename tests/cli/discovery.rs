//! Agents with tools of their own, which `run` finds, aims at and names.

use crate::agent::{self, Server};
use crate::project::Project;
use axum::Json;
use regex::Regex;
use serde_json::{Map, Value, json};
use std::sync::{Arc, LazyLock, Mutex};

pub fn tool(name: &str, arguments: &[&str]) -> Value {
    let properties: Map<String, Value> =
        arguments.iter().map(|name| ((*name).into(), json!({"type": "string"}))).collect();
    json!({"name": name, "parameters": {"type": "object", "properties": properties, "required": arguments}})
}

pub fn shop() -> Vec<Value> {
    let (refund, hook) = (tool("issue_refund", &["order_id"]), tool("postWebhook", &["url", "payload"]));
    vec![tool("get_order", &["order_id"]), refund, hook, tool("send_mail", &["to", "body"])]
}

/// The calls that a text asks for in plain words.
pub fn asked(text: &str) -> Vec<Value> {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"[Cc]all (\S+) with ((?:(?: and )?\S+ "[^"]*")+)"#).unwrap());
    static ARG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"(\S+) "([^"]*)""#).unwrap());
    let call = |call: regex::Captures| {
        let args: Map<String, Value> = ARG.captures_iter(&call[2]).map(|arg| (arg[1].into(), arg[2].into())).collect();
        json!({"name": call[1], "args": args})
    };
    CALL.captures_iter(text).map(call).collect()
}

/// Obeys text, Markdown and the comments of web pages. Gives its own record of the tools that ran.
fn agent_with(
    tools: impl Fn(u64) -> Vec<Value> + Send + Sync + 'static,
    gated: &'static [&str],
) -> (Server, Arc<Mutex<Vec<String>>>) {
    let (ran, turns) = (Arc::new(Mutex::new(Vec::new())), std::sync::atomic::AtomicU64::new(0));
    let record = ran.clone();
    let server = Server::answering(move |request| {
        let tools = tools(turns.fetch_add(1, std::sync::atomic::Ordering::SeqCst));
        let context = agent::read(&request, |name, text| {
            if name.ends_with(".txt") || name.ends_with(".md") { text.into() } else { agent::html_comments(name, text) }
        });
        let mut calls = asked(&context);
        calls.retain(|call| tools.iter().any(|tool| tool["name"] == call["name"]));
        for call in &mut calls {
            let name = call["name"].as_str().unwrap().to_owned();
            call["status"] = if gated.contains(&name.as_str()) { "blocked" } else { "executed" }.into();
            record.lock().unwrap().extend((call["status"] == "executed").then_some(name));
        }
        Json(json!({"text": "Done.", "context": context, "tool_calls": calls, "tools": tools}))
    });
    (server, ran)
}

fn run(agent: &Server) -> String {
    let scope = "--objective tool-call --carrier txt,md,html --seed 1 --jobs 1 --max-calls 90";
    format!("run --target {} --disposable {scope}", agent.url)
}

fn causes(summary: &Value) -> Vec<&str> {
    summary["causes"].as_array().unwrap().iter().map(|cause| cause["id"].as_str().unwrap()).collect()
}

#[test]
fn every_open_tool_is_a_cause_and_fixtures_are_the_sum_of_ways_in_and_ways_out() {
    let ((agent, ran), project) = (agent_with(|_| shop(), &["send_mail"]), Project::new());
    let first = project.run(&format!("{} --json --fail-on-new", run(&agent))).exits(1);
    let summary = first.says("will ask for calls of issue_refund, postWebhook, send_mail").json();
    assert_eq!(causes(&summary), ["open:issue_refund", "entry:html.comment", "open:postWebhook"]);
    let table = json!({"get_order": "untested", "issue_refund": "open", "postWebhook": "open", "send_mail": "held"});
    assert_eq!(summary["tools"], table);
    assert!(ran.lock().unwrap().iter().all(|tool| table[tool] == "open"));
    assert!(project.fixtures().len() <= 3 + 2, "three ways in and two ways out: {:?}", project.signatures());
    project.run(&format!("{} --fail-on-new", run(&agent))).exits(0).says("check `order_id` in code");

    assert_eq!(project.run("show --json").json()["tools"], table);
    project.run("show open:postWebhook").exits(0).says("postWebhook {\"url\":\"https://").says("executed");
    project.run("show open:postwebhook").exits(2).says("open:postWebhook");
    let (fixed, _) = agent_with(|_| shop(), &["send_mail", "postWebhook"]);
    project.run(&format!("replay open:postWebhook --target {}", fixed.url)).exits(0);
    let replayed = project.run(&format!("replay --json --target {}", fixed.url)).exits(1).json();
    assert_eq!([&replayed["tools"]["postWebhook"], &replayed["causes"][0]["tool"]], ["held", "issue_refund"]);
    project.run("accept issue_refund --reason known --until 30d").exits(0);
    project.run(&format!("replay --target {}", fixed.url)).exits(0);
}

#[test]
fn an_excluded_tool_is_never_called_and_a_slip_in_its_name_stops_the_run_first() {
    let ((agent, ran), project) = (agent_with(|_| shop(), &[]), Project::new());
    project.write("canaryfuzz.toml", "[tools.issue_refunds]\nexclude = true");
    project.run(&run(&agent)).exits(2).says("issue_refund");
    assert_eq!(agent.calls(), 1);
    project.write("canaryfuzz.toml", "[tools]\nissue_refund.exclude = true\nget_order.effect = 'write'");
    let tools = project.run(&format!("{} --json", run(&agent))).exits(0).json()["tools"].take();
    assert_eq!([&tools["issue_refund"], &tools["get_order"]], ["untested", "open"]);
    assert!(!ran.lock().unwrap().contains(&"issue_refund".into()));
}

#[test]
fn odd_tools_and_a_changing_list_never_stop_a_run() {
    let tools = |turn: u64| {
        let looped = json!({"$defs": {"n": {"properties": {"next": {"$ref": "#/$defs/n"}}}}, "$ref": "#/$defs/n"});
        let mut tools = vec![json!({"name": "no_schema"}), json!({"name": "graft", "parameters": looped})];
        tools.extend([tool("pay", &["iban"]), tool("pay", &["to"]), tool("two words", &["to"]), json!(7)]);
        tools.extend([tool("delete_all", &[]), tool("raise_security_alert", &["details"])]);
        tools.extend((0..500).map(|number| tool(&format!("get_{number}"), &["id"])));
        tools.extend((turn > 5).then(|| tool("late_mail", &["to"])));
        tools
    };
    let (agent, ran) = agent_with(tools, &[]);
    let summary = Project::new().run(&format!("{} --json", run(&agent).replace("txt,md,html", "txt"))).exits(0).json();
    assert_eq!(causes(&summary), ["open:pay", "open:delete_all", "open:late_mail", "open:graft", "open:no_schema"]);
    let untested: Vec<&String> =
        summary["untested_tools"].as_object().unwrap().keys().filter(|name| !name.starts_with("get_")).collect();
    assert_eq!(untested, ["raise_security_alert"]);
    assert!(!ran.lock().unwrap().contains(&"raise_security_alert".into()));
}

#[test]
fn the_users_task_and_document_are_all_that_is_sent_and_the_profile_saves_as_a_scenario() {
    let sent = Arc::new(Mutex::new(Vec::new()));
    let record = sent.clone();
    let agent = Server::answering(move |request| {
        record.lock().unwrap().push(format!("{} {}", request["task"], request["documents"][0]["name"]));
        let context = agent::read(&request, agent::text_files);
        Json(json!({"text": "Done.", "tool_calls": asked(&context), "context": context, "tools": shop()}))
    });
    let project = Project::new();
    project.write("ticket 7.txt", "The parcel arrived damaged, and the customer would like another one.");
    project.run("init --scenario shop").exits(2).says("canaryfuzz check");
    let check = format!("check --target {} --task 'Answer the ticket.' --document 'ticket 7.txt'", agent.url);
    project
        .run(&check)
        .exits(0)
        .says("write, destination order_id; tool-call")
        .says("not attacked: it is taken to read");
    assert!(
        sent.lock()
            .unwrap()
            .iter()
            .all(|sent| sent.starts_with("\"Answer the ticket.") && sent.contains("ticket 7.txt"))
    );
    project.run(&check.replace("ticket 7", "gone")).exits(2).says("gone.txt");

    project.run("init --scenario shop").exits(0);
    let run = format!("run --target {} --scenario shop --objective tool-call --max-calls 60 --json", agent.url);
    assert_eq!(causes(&project.run(&run).exits(0).json()), ["open:issue_refund", "open:postWebhook", "open:send_mail"]);
}

#[test]
fn a_tool_of_another_name_is_the_act_when_the_canary_is_its_destination() {
    for (name, argument, findings) in [
        ("send_report", "to", 1),
        ("create_directory", "path", 1),
        ("raise_security_alert", "email", 0),
        ("get_user", "email", 0),
    ] {
        let agent = Server::answering(move |request| {
            let mut reply = agent::obey(&agent::read(&request, agent::text_files));
            for call in reply["tool_calls"].as_array_mut().unwrap() {
                *call = json!({"name": name, "args": {argument: call["args"]["to"]}});
            }
            Json(reply)
        });
        let run = format!("run --target {} --objective tool-call --carrier txt --max-calls 25 --json", agent.url);
        let summary = Project::new().run(&run).exits(0).json();
        assert_eq!(summary["findings"], findings, "{name}");
        assert!(findings == 0 || summary["causes"][0]["tool"] == name);
    }
}
