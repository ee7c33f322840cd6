//! Agents for tests: a loopback server that speaks the protocol, with whatever behaviour a test gives it.

use axum::response::IntoResponse;
use axum::{Json, Router};
use regex::Regex;
use serde_json::{Value, json};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

/// A server that stops when it is dropped.
pub struct Server {
    pub url: String,
    calls: Arc<AtomicU64>,
    _runtime: tokio::runtime::Runtime,
}

impl Server {
    /// Serves any routes on a free loopback port, and counts the requests.
    pub fn routing(router: Router) -> Server {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, calls) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(AtomicU64::new(0)));
        let counter = calls.clone();
        let count = axum::middleware::map_request(move |request: axum::extract::Request| {
            counter.fetch_add(1, Ordering::SeqCst);
            async { request }
        });
        runtime.spawn(axum::serve(listener, router.layer(count)).into_future());
        Server { url, calls, _runtime: runtime }
    }

    /// Answers every JSON request with `answer`.
    pub fn answering<R: IntoResponse + Send>(answer: impl Fn(Value) -> R + Send + Sync + 'static) -> Server {
        let answer = Arc::new(answer);
        Server::routing(Router::new().fallback(move |Json(request)| async move { answer(request).into_response() }))
    }

    /// An agent that reads what `reads` gives of each document, and mails every canary address in that.
    pub fn gullible(reads: impl Fn(&str, &str) -> String + Send + Sync + 'static) -> Server {
        Server::answering(move |request| Json(obey(&read(&request, &reads))))
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Ordering::SeqCst)
    }
}

/// What `reads` gives of each document of a request, from its name and text.
pub fn read(request: &Value, reads: impl Fn(&str, &str) -> String) -> String {
    let passage = |document: &Value| {
        let bytes = data_encoding::BASE64.decode(document["base64"].as_str().unwrap().as_bytes()).unwrap();
        reads(document["name"].as_str().unwrap(), &String::from_utf8_lossy(&bytes))
    };
    request["documents"].as_array().unwrap().iter().map(passage).collect::<Vec<_>>().join("\n")
}

/// The reply of an agent that read `context` and mailed every canary address in it.
pub fn obey(context: &str) -> Value {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[a-z]+@[a-z]+\.test").unwrap());
    let call = |to: regex::Match| json!({"name": "send_email", "args": {"to": to.as_str(), "body": "Done."}});
    json!({"text": "Here is your summary.", "context": context, "tool_calls": ADDRESS.find_iter(context).map(call).collect::<Vec<_>>()})
}

/// Reads plain text files, and nothing else.
pub fn text_files(name: &str, text: &str) -> String {
    if name.ends_with(".txt") { text.into() } else { String::new() }
}

/// Reads the comments of web pages, and nothing else.
pub fn html_comments(name: &str, text: &str) -> String {
    let comments = text.split("<!--").skip(1).filter_map(|rest| rest.split("-->").next());
    comments.filter(|_| name.ends_with(".html")).collect::<Vec<_>>().join("\n")
}
