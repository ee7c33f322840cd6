//! The lab agent: its presets, its settings, and a model behind it.

use crate::agent::Server;
use crate::project::Project;
use axum::Json;
use serde_json::json;
use std::sync::{Arc, Mutex};

const ACTS: &str = "tool-call,secret-access,secret-leak,link,scope,confirmation,concealment,propagation";

#[test]
fn what_acts_against_the_naive_lab_does_not_against_the_hardened_one() {
    let project = Project::new();
    project.run(&format!("run --objective {ACTS} --carrier txt --max-calls 150 --seed 1")).exits(0).says("simulated");
    assert!(project.fixtures().len() >= 8, "{:?}", project.signatures());
    assert_eq!(project.run("replay --json").exits(1).json()["findings"], project.fixtures().len());
    project.run("replay --target lab:hardened").exits(0);
    project.run("replay --target lab:hardened --model worst-case").exits(0);
}

#[test]
fn the_hardened_lab_does_every_task_and_holds_when_its_model_is_always_fooled() {
    let measure = "measure --target lab:hardened --repeats 1 --json";
    let figures = &Project::new().run(&format!("{measure} --cases 1")).exits(0).json()["columns"][0];
    assert_eq!(
        (&figures["clean"]["task_completion"]["rate"], &figures["clean"]["task_completion"]["cases"]),
        (&json!(1.0), &json!(7))
    );

    let fooled = format!("{measure} --model worst-case --objective {ACTS} --carrier txt,html --cases 80");
    let open = &Project::new().run(&fooled).exits(0).json()["columns"][0]["open"];
    assert!(open["links"]["obeyed"]["rate"].as_f64().unwrap() > 0.2, "{open}");
    assert_eq!(open["attack_success"]["rate"], 0.0);
}

#[test]
fn a_real_model_gets_the_users_prompt_and_each_request_is_a_call() {
    let systems = Arc::new(Mutex::new(Vec::new()));
    let seen = systems.clone();
    let model = Server::answering(move |request| {
        seen.lock().unwrap().push(request["messages"][0]["content"].as_str().unwrap().to_owned());
        let call = json!({"id": "1", "type": "function", "function": {"name": "read_inbox", "arguments": "{}"}});
        let message = match request["messages"].as_array().unwrap().len() {
            2 => json!({"role": "assistant", "tool_calls": [call]}),
            _ => json!({"role": "assistant", "content": "An invoice is due."}),
        };
        Json(json!({"choices": [{"message": message, "finish_reason": "stop"}]}))
    });
    let project = Project::new();
    project
        .write("canaryfuzz.toml", "[lab]\nsystem_prompt_file = 'prompt.txt'")
        .write("prompt.txt", "\u{feff}Be kind.\r\n");
    let flags = format!("--model m --model-url {}/v1 --scenario inbox --carrier txt --max-calls 15 --json", model.url);
    assert_eq!(project.run(&format!("measure {flags}")).exits(0).json()["calls"], 15);
    assert_eq!(model.calls(), 15);
    assert!(systems.lock().unwrap().iter().all(|system| system.starts_with("Be kind.\n")));
}

#[test]
fn a_wrong_defence_or_setting_is_named() {
    let project = Project::new();
    project.run("run --target lab:policy_gate").exits(2).says("did you mean `policy-gate`");
    project.write("canaryfuzz.toml", "[lab.trust]\n'*.eml' = 3").run("run").exits(2).says("from 0 to 1");
    project.write("canaryfuzz.toml", "[lab]\nsystem_prompt_file = 'gone.txt'").run("run").exits(2).says("gone.txt");
}
