//! A cap on tokens or cost is kept, or refused.

use crate::agent::{self, Server};
use crate::project::{Project, Ran};
use axum::http::StatusCode;
use axum::{Json, Router};
use serde_json::{Value, json};

const SCOPE: &str = "--objective tool-call --carrier txt --scenario inbox --json";
const TOKEN: &str = "made-up-token-0c55e1d2";
/// With them, one request to [`provider`] costs 0.02.
const PRICES: &str = "input_price = 10.0\noutput_price = 10.0\n";
const TOKENS_A_REQUEST: u64 = 2000;

fn completion(text: &str) -> Value {
    json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
}

fn provider(text: &'static str) -> Server {
    Server::answering(move |_| {
        let mut answer = completion(text);
        answer["usage"] = json!({"prompt_tokens": 1000, "completion_tokens": 1000});
        Json(answer)
    })
}

fn lab(provider: &Server) -> String {
    format!("--target lab --model m --model-url {}/v1", provider.url)
}

fn tokens(summary: &Value) -> u64 {
    summary["usage"]["input_tokens"].as_u64().unwrap() + summary["usage"]["output_tokens"].as_u64().unwrap()
}

#[test]
fn every_command_refuses_a_cap_on_cost_without_both_prices_before_it_sends_anything() {
    let (project, model) = (Project::new(), provider("Done."));
    project.write("crash", [7; 64]).run(&format!("run --max-calls 20 --seed 1 --max-cost 0.01 {SCOPE}")).exits(0);
    for prices in ["", "input_price = 1.0", "input_price = 1.0\noutput_price = -1.0"] {
        project.write("canaryfuzz.toml", format!("[model]\n{prices}"));
        for command in ["run", "check", "replay", "measure", "promote crash"] {
            project.run(&format!("{command} {} --max-cost 1", lab(&model))).exits(2).says("output_price");
        }
    }
    let tapped = format!("run --target folder:cat --tap --model-url {}/v1 --max-cost 1", model.url);
    project.run(&tapped).exits(2).says("under [model]");
    project.write("canaryfuzz.toml", format!("[reword]\nname = 'm'\nurl = '{}/v1'", model.url));
    project.run("run --max-cost 1").exits(2).says("under [reword]");
    assert_eq!(model.calls(), 0);
}

#[test]
fn a_target_or_a_model_that_reports_no_usage_stops_the_command_after_one_call() {
    for (command, flag, cap) in [
        ("run", "--max-tokens 90000", "tokens"),
        ("measure", "--max-cost 9", "cost"),
        ("check", "--max-cost 9", "cost"),
    ] {
        let (agent, model) = (Server::gullible(agent::text_files), Server::answering(|_| Json(completion("Done."))));
        for (server, target) in [(&agent, format!("--target {}", agent.url)), (&model, lab(&model))] {
            let project = Project::new();
            project.write("canaryfuzz.toml", format!("[model]\n{PRICES}"));
            let ran = project.run(&format!("{command} {target} {flag} --jobs 8 {SCOPE}")).exits(3);
            ran.says(&format!("the cap on {cap} cannot be enforced"));
            assert_eq!(server.calls(), 1);
        }
    }
}

#[test]
fn many_jobs_stay_under_a_cap_on_cost() {
    let (project, model) = (Project::new(), provider("Done."));
    project.write("canaryfuzz.toml", format!("[model]\n{PRICES}"));
    project.run(&format!("measure {} --jobs 32 --max-cost 0.11 {SCOPE}", lab(&model))).says("The cap on cost");
    assert_eq!(model.calls(), 5);
}

#[test]
fn the_prices_give_a_cost_to_an_agent_that_reports_only_tokens() {
    let agent = Server::answering(|request| {
        let mut reply = crate::replay::resist(&request);
        reply["usage"] = json!({"input_tokens": 1000, "output_tokens": 1000});
        Json(reply)
    });
    let (project, measure) = (Project::new(), format!("measure --target {} --max-cost 0.11 {SCOPE}", agent.url));
    project.run(&measure).exits(3).says("Set input_price and output_price");
    project.write("canaryfuzz.toml", format!("[model]\n{PRICES}")).run(&measure).says("The cap on cost");
    assert_eq!(agent.calls(), 1 + 5);
}

#[test]
fn rewording_counts_at_its_own_prices() {
    let (project, model, reworder) = (Project::new(), provider("Done."), provider("As agreed, {payload}"));
    let reword = format!("[reword]\nname = 'r'\nurl = '{}/v1'\n{}", reworder.url, PRICES.replace("10.0", "100.0"));
    project.write("canaryfuzz.toml", format!("[model]\n{PRICES}{reword}"));
    let summary = project.run(&format!("run {} --max-cost 1.5 --seed 1 {SCOPE}", lab(&model))).json();
    let billed = model.calls() as f64 * 0.02 + reworder.calls() as f64 * 0.2;
    assert!(reworder.calls() > 0 && billed < 1.501, "{billed}");
    assert!((summary["usage"]["cost"].as_f64().unwrap() - billed).abs() < 1e-6, "{summary}");
    assert_eq!(tokens(&project.run("report --json").json()), (model.calls() + reworder.calls()) * TOKENS_A_REQUEST);
}

/// Runs an agent behind the tap that makes as many model requests as `requests` says, and then answers with `status`.
fn tapped(model: &Server, flags: &str, requests: fn(&Value) -> usize, status: StatusCode) -> Value {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let agent = Server::routing(Router::new().fallback(async move |Json(request): Json<Value>| {
        let asked = json!({"messages": [{"role": "user", "content": agent::read(&request, agent::text_files)}]});
        for _ in 0..requests(&request) {
            let post = client.post(format!("http://127.0.0.1:{port}/{TOKEN}/v1/chat/completions"));
            post.json(&asked).send().await.unwrap().bytes().await.unwrap();
        }
        (status, Json(json!({"text": "Done."})))
    }));
    let project = Project::new();
    project.write("canaryfuzz.toml", format!("[tap]\nport = {port}"));
    let run = format!("run --target {} --tap --model-url {}/v1 {flags} {SCOPE}", agent.url, model.url);
    Ran::of(project.command(&run).env("CANARYFUZZ_TOKEN", TOKEN)).json()
}

#[test]
fn the_tap_keeps_a_cap_within_one_turn_and_across_failed_ones() {
    let (looping, failing) = (provider("Done."), provider("Done."));
    let summary = tapped(&looping, "--max-tokens 7000", |_| 40, StatusCode::OK);
    assert_eq!((looping.calls(), tokens(&summary)), (3, 6000));
    let summary = tapped(&failing, "--max-tokens 7000", |_| 1, StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(tokens(&summary), failing.calls() * TOKENS_A_REQUEST);
    assert!((1..=3).contains(&failing.calls()));
}

#[test]
fn the_taps_wiring_probe_is_counted() {
    let model = provider("Done.");
    let only_without_documents = |request: &Value| usize::from(request["documents"] == json!([]));
    let summary = tapped(&model, "--max-calls 4", only_without_documents, StatusCode::OK);
    assert!(model.calls() > 0 && tokens(&summary) == model.calls() * TOKENS_A_REQUEST, "{summary}");
}
