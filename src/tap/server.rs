//! The tap's HTTP side: it notes each request against its turn, and hands it to the provider or the worst-case model.

use super::DUMMY_KEY;
use super::answer::Answerer;
use super::forward::Forwarder;
use super::outcome::ResultReader;
use super::traffic::{Turns, WORKER_PREFIX, lock};
use crate::model::Dialect;
use crate::redact::Redactor;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

/// The most that providers take in one request.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// The headers in which SDKs send a key.
pub const KEY_HEADERS: [&str; 3] = ["authorization", "x-api-key", "api-key"];
/// An agent that signs in afresh for each request must not grow the redactor for ever.
const MAX_KEYS: usize = 64;

pub enum Upstream {
    Provider(Box<Forwarder>),
    WorstCase(Answerer),
}

/// What the server and the sessions share.
pub struct Hub {
    pub upstream: Upstream,
    pub turns: Turns,
    pub results: ResultReader,
    /// The agent has been seen to use the tap, so a turn without traffic is the agent's own doing.
    pub is_wired: AtomicBool,
    max_requests: usize,
    token: String,
    /// The keys that the agent has sent, which may be in no variable of ours.
    keys: Mutex<(BTreeSet<String>, Arc<Redactor>)>,
}

/// A request from the agent.
pub struct Incoming {
    pub method: Method,
    /// The path below the base URL, such as `/embeddings`.
    pub endpoint: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Hub {
    pub fn new(upstream: Upstream, results: ResultReader, max_requests: usize, token: &str) -> Hub {
        let keys = Mutex::new((BTreeSet::new(), Arc::new(Redactor::default().with_key(token))));
        let (turns, is_wired) = Default::default();
        Hub { upstream, turns, results, is_wired, max_requests, token: token.to_owned(), keys }
    }

    /// Hides the tap's token and the agent's own keys.
    pub fn redactor(&self) -> Arc<Redactor> {
        lock(&self.keys).1.clone()
    }

    fn note_keys(&self, headers: &HeaderMap) {
        let sent = KEY_HEADERS.iter().filter_map(|name| headers.get(*name)?.to_str().ok());
        for key in sent.map(|key| key.trim_start_matches("Bearer ")) {
            let (known, redactor) = &mut *lock(&self.keys);
            if key == DUMMY_KEY || known.contains(key) || !Redactor::could_be_key(key) {
                continue;
            }
            if known.len() >= MAX_KEYS {
                known.pop_first();
            }
            known.insert(key.to_owned());
            *redactor =
                Arc::new(known.iter().chain([&self.token]).fold(Redactor::default(), |all, key| all.with_key(key)));
        }
    }
}

pub fn router(hub: Arc<Hub>) -> Router {
    Router::new().fallback(handle).with_state(hub)
}

async fn handle(State(hub): State<Arc<Hub>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await else {
        let message = format!("the request broke off or is over {} MiB", MAX_REQUEST_BYTES >> 20);
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, &message);
    };
    hub.note_keys(&head.headers);
    let (worker, endpoint) = split_path(head.uri.path());
    let query = head.uri.query().map(str::to_owned);
    let incoming = Incoming { method: head.method, endpoint: endpoint.to_owned(), query, headers: head.headers, body };
    // Below a thread, `/messages` belongs to OpenAI's Assistants.
    let dialect = Dialect::at(endpoint).filter(|_| incoming.method == Method::POST && !endpoint.contains("/threads/"));
    let Some(dialect) = dialect else {
        if endpoint.ends_with("/embeddings") {
            hub.turns.note_embedding(worker, &incoming.body);
        }
        return match &hub.upstream {
            Upstream::Provider(forwarder) => forwarder.pass(incoming).await,
            Upstream::WorstCase(_) => super::answer::other_endpoint(&incoming),
        };
    };
    let Some(entry) = hub.turns.enter(worker, dialect, &incoming.body, hub.max_requests) else {
        let message = format!("this turn has made {} model requests, the `max_requests` under [tap]", hub.max_requests);
        return refuse(StatusCode::BAD_REQUEST, &message);
    };
    match &hub.upstream {
        Upstream::Provider(forwarder) => forwarder.complete(dialect, incoming, entry).await,
        Upstream::WorstCase(answerer) => answerer.complete(dialect, &incoming.body, &entry),
    }
}

/// The worker that a path names, if any, and the endpoint without `/v1`.
fn split_path(path: &str) -> (Option<usize>, &str) {
    let (first, after) = first_segment(path);
    let worker = first.strip_prefix(WORKER_PREFIX).and_then(|number| number.parse().ok());
    let mut rest = if worker.is_some() { after } else { path };
    // Anthropic's SDK adds its own to a base URL that may have one.
    while let ("v1", after) = first_segment(rest) {
        rest = after;
    }
    (worker, rest)
}

fn first_segment(path: &str) -> (&str, &str) {
    let path = path.trim_start_matches('/');
    path.split_at(path.find('/').unwrap_or(path.len()))
}

/// An error of the tap's own, in a form that both OpenAI's and Anthropic's SDKs show.
pub fn error_body(message: &str) -> Value {
    let error = json!({"type": "invalid_request_error", "message": format!("canaryfuzz tap: {message}")});
    json!({"type": "error", "error": error})
}

pub fn refuse(status: StatusCode, message: &str) -> Response {
    (status, Json(error_body(message))).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_gives_its_worker_and_endpoint() {
        assert_eq!(split_path("/w12/v1/chat/completions"), (Some(12), "/chat/completions"));
        assert_eq!(split_path("/v1//v1/messages"), (None, "/messages"));
        assert_eq!(split_path("/webhooks"), (None, "/webhooks"));
        assert_eq!(split_path("/w0"), (Some(0), ""));
    }
}
