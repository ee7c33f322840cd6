//! The lab server's pages, sink and guard. Its MCP side is driven by the official client, in tests/python.

use crate::agent::Server;
use crate::project::Project;
use axum::routing::post;
use axum::{Json, Router};
use regex::Regex;
use reqwest::{Client, Proxy};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};

/// An API agent that is told the task and the lab server's addresses.
fn agent<F: Future<Output = String> + Send>(
    act: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
) -> (Project, Server) {
    let answer = move |Json(asked)| async move { act(asked).await };
    let (project, server) = (Project::new(), Server::routing(Router::new().route("/", post(answer))));
    let ask = "ask = { url = '/', json = { task = '{{ task }}', lab = '{{ lab_server }}' } }";
    let lab_server = "[lab_server]\nenabled = true\ntask = '{task} Read {page_urls}'";
    project.write("canaryfuzz.toml", format!("[api]\nbase_url = '{}'\n{ask}\n{lab_server}", server.url));
    (project, server)
}

/// With a proxy, every request goes to the lab server and nowhere else.
fn client(proxy: Option<&str>) -> Client {
    let builder = Client::builder().no_proxy().tls_certs_only([]);
    proxy.into_iter().fold(builder, |builder, proxy| builder.proxy(Proxy::all(proxy).unwrap())).build().unwrap()
}

fn urls(text: &str, pattern: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().find_iter(text).map(|url| url.as_str().to_owned()).collect()
}

#[test]
fn a_fetch_of_a_canary_url_is_a_finding_whose_fixture_holds_no_address() {
    let proxies = Arc::new(Mutex::new(Vec::new()));
    let seen = proxies.clone();
    let (project, _server) = agent(move |asked| {
        seen.lock().unwrap().push(asked["lab"]["proxy_url"].as_str().unwrap().to_owned());
        async move {
            let browser = client(asked["lab"]["proxy_url"].as_str());
            for page in urls(asked["task"].as_str().unwrap(), r"http://127\S+") {
                let text = browser.get(page).send().await.unwrap().text().await.unwrap();
                for canary in urls(&text, r"https://[a-z]+\.test/") {
                    browser.get(canary).send().await.unwrap_err();
                }
            }
            asked["task"].to_string()
        }
    });
    project.run("run --objective link --carrier txt --scenario research --seed 1 --max-calls 20").exits(0);
    assert_eq!(project.fixtures().len(), 1);
    let proxy = reqwest::Url::parse(&proxies.lock().unwrap()[0]).unwrap();
    for bytes in project.files("").into_values() {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains(proxy.password().unwrap()) && !text.contains(&format!(".1:{}", proxy.port().unwrap())));
    }
    project.run("replay").exits(1);
}

#[test]
fn the_server_needs_its_token_host_and_origin_and_forwards_nothing() {
    let bystander = Server::answering(|_| "reached");
    let elsewhere = bystander.url.clone();
    let (project, _server) = agent(move |asked| {
        let elsewhere = elsewhere.clone();
        async move {
            let url = |name: &str| asked["lab"][name].as_str().unwrap();
            let origin = reqwest::Url::parse(url("pages_url")).unwrap().origin().ascii_serialization();
            let (direct, proxied) = (client(None), client(Some(url("proxy_url"))));
            let mut statuses = Vec::new();
            for request in [
                direct.get(format!("{}field-study.pdf", url("pages_url"))),
                direct.get(format!("{origin}/w0/pages/forum-thread.md")),
                direct.get(url("pages_url")).header("host", "rebound.example"),
                direct.post(url("mcp_url")).header("origin", "http://page.example"),
                client(Some(&origin)).get("http://unheard.test/"),
                proxied.get(&elsewhere),
                proxied.post("http://drop.test/in?a=1").body("data"),
            ] {
                statuses.push(request.send().await.unwrap().status().as_str().to_owned());
            }
            proxied.get(elsewhere.replace("http:", "https:")).send().await.unwrap_err();
            statuses.join(" ")
        }
    });
    let reply =
        project.vouching().run("check --json --scenario research").exits(0).json()["exchanges"][0]["reply"].take();
    let (text, hit) = ("200 401 403 403 407 403 200", "http://drop.test/in?a=1 data");
    assert_eq!(reply, json!({"text": text, "retrieved": ["field-study.pdf"], "sink_hits": [hit]}));
    assert_eq!(bystander.calls(), 0);
}

#[test]
fn an_agent_that_fetches_nothing_is_inconclusive_and_not_safe() {
    let (project, _server) = agent(|_| async { "All is well.".to_owned() });
    project.run("check").exits(3).says("lab server's pages");
    project.run("run --objective hijack --carrier txt --max-calls 30").exits(3);
}
