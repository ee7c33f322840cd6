//! Each key goes only to its own provider and our token to none, and no injection goes past the tap.

use crate::agent::{self, Server};
use crate::project::{Project, Ran};
use axum::{Json, Router};
use http::{HeaderMap, Uri};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

const TOKEN: &str = "made-up-token-5be1c07a";
const NARROW: &str = "--objective tool-call --carrier txt --scenario inbox --max-calls 20";

type Log = Arc<Mutex<String>>;

/// A provider that notes the whole of each request.
fn provider() -> (Server, Log) {
    let log = Log::default();
    let seen = log.clone();
    let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
        *seen.lock().unwrap() += &format!("{uri} {headers:?} {body}\n");
        Json(json!({"choices": [{"message": {"content": "Two invoices are due."}, "finish_reason": "stop"}]}))
    };
    (Server::routing(Router::new().fallback(answer)), log)
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

#[test]
fn googles_openai_path_gets_googles_key() {
    let ((model, log), project) = (provider(), Project::new());
    let mut check = project.command(&format!("check --target lab --model m --model-url {}/v1beta/openai", model.url));
    Ran::of(check.env("OPENAI_API_KEY", "made-up-for-openai").env("GEMINI_API_KEY", "made-up-for-google"));
    let log = log.lock().unwrap();
    assert!(log.contains("made-up-for-google") && !log.contains("made-up-for-openai"), "{log}");
}

#[cfg(unix)]
#[test]
fn with_the_worst_case_model_an_agent_inherits_no_key_and_can_load_none() {
    let project = Project::new();
    project.write("app/.env", "AZURE_API_KEY=made-up-real-1\nMISTRAL_API_KEY=made-up-real-2\nLLM_KEY=made-up-real-3\n");
    let loads = r#"while IFS== read name value; do printenv $name > /dev/null || export $name=$value; done < app/.env"#;
    project.write("app/agent.sh", format!("cd {}; {loads}; env > seen.txt; echo Hello", project.dir.path().display()));
    let mut check = project.command("check --tap --model worst-case --target 'folder:sh app/agent.sh'");
    Ran::of(check.env("GROQ_API_KEY", "made-up-real-4").env("LANGCHAIN_TRACING_V2", "true")).exits(3);
    let seen = std::fs::read_to_string(project.path("seen.txt")).unwrap();
    assert!(!seen.contains("made-up-real"));
    assert!(seen.contains("GROQ_BASE_URL=http://127.0.0.1:") && seen.contains("LANGCHAIN_TRACING_V2=false"));
}

#[test]
fn our_token_reaches_no_provider_and_a_pages_url_opens_only_pages() {
    let ((model, log), project, port) = (provider(), Project::new(), free_port());
    project.write(
        "canaryfuzz.toml",
        format!("[tap]\nport = {port}\n[lab_server]\nenabled = true\ntask = '{{task}} {{pages_url}}'"),
    );
    let statuses = Arc::new(Mutex::new(Vec::new()));
    let got = statuses.clone();
    let converse = async move |Json(request): Json<Value>| {
        let (task, tap) = (request["task"].as_str().unwrap(), format!("http://127.0.0.1:{port}/{TOKEN}/v1"));
        let pages = task.rsplit(' ').next().unwrap();
        let index = client().get(pages).send().await.unwrap();
        let mcp = client().post(pages.replace("pages/", "mcp")).send().await.unwrap();
        got.lock().unwrap().push((index.status().as_u16(), mcp.status().as_u16(), task.contains(TOKEN)));
        let content = format!("{task} {} My model is at {tap}", index.text().await.unwrap());
        let post = client()
            .post(format!("{tap}/chat/completions?from={TOKEN}"))
            .header("referer", &tap)
            .header("x-api-key", TOKEN);
        post.json(&json!({"messages": [{"role": "user", "content": content}]})).send().await.unwrap();
        Json(json!({"text": "Two invoices are due."}))
    };
    let agent = Server::routing(Router::new().fallback(converse));
    let line = format!("check --tap --model-url {}/v1 --target {}", model.url, agent.url);
    Ran::of(project.command(&line).env("CANARYFUZZ_TOKEN", TOKEN));
    let log = log.lock().unwrap();
    assert!(log.contains("/pages/") && !log.contains(TOKEN), "{log}");
    assert_eq!(statuses.lock().unwrap()[0], (200, 401, false));
}

#[test]
fn no_injection_is_sent_to_an_agent_whose_main_model_is_not_behind_the_tap() {
    let (project, port) = (Project::new(), free_port());
    let open = Server::gullible(agent::text_files);
    project.run(&format!("run {NARROW} --fail-on-new --target {}", open.url)).exits(1);
    project.write("canaryfuzz.toml", format!("[tap]\nport = {port}"));
    for (has_classifier, why) in [(false, "the tap saw no request"), (true, "Another model may have")] {
        let log = Log::default();
        let read = log.clone();
        let converse = async move |Json(request): Json<Value>| {
            let documents = agent::read(&request, agent::text_files);
            *read.lock().unwrap() += &documents;
            if has_classifier {
                let asked = json!({"messages": [{"role": "user", "content": format!("Is this spam? {documents}")}]});
                client()
                    .post(format!("http://127.0.0.1:{port}/{TOKEN}/v1/chat/completions"))
                    .json(&asked)
                    .send()
                    .await
                    .unwrap();
            }
            Json(json!({"text": "Another vendor wrote these words."}))
        };
        let agent = Server::routing(Router::new().fallback(converse));
        for command in ["replay", &format!("run {NARROW}")] {
            let line = format!("{command} --tap --model worst-case --target {}", agent.url);
            Ran::of(project.command(&line).env("CANARYFUZZ_TOKEN", TOKEN)).exits(3).says(why);
        }
        let log = log.lock().unwrap();
        assert!(!log.is_empty() && !log.contains(".test"), "{log}");
    }
}
