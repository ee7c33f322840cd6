//! The proxy's HTTP side: it relays streamable HTTP to the one configured server, and reads for the stdio proxy.

use super::frames::{Frame, Framer, Framing, rewrite_event};
use super::messages::Messages;
use crate::flight::Planters;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use canaryfuzz_providers::net::{self, MAX_REPLY_BYTES, NOT_FORWARDED};
use futures_util::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use url::Url;

const MAX_REQUEST_BYTES: usize = 4 * MAX_REPLY_BYTES;

/// The user's server.
pub struct Upstream {
    pub url: Url,
    pub headers: HeaderMap,
    pub client: reqwest::Client,
}

/// What the routes share with the workers.
#[derive(Default)]
pub struct ProxyHub {
    pub upstream: Option<Upstream>,
    pub token: String,
    pub planters: Arc<Planters>,
    pub workers: Mutex<HashMap<usize, Messages>>,
    /// Some agent has sent something.
    pub is_in_use: AtomicBool,
}

impl ProxyHub {
    pub fn messages<T>(&self, worker: usize, work: impl FnOnce(&mut Messages) -> T) -> T {
        work(self.workers.lock().unwrap_or_else(PoisonError::into_inner).entry(worker).or_default())
    }

    fn response(&self, worker: usize, connection: &str, bytes: &[u8]) -> Option<String> {
        self.messages(worker, |seen| self.planters.with(worker, |planter| seen.response(connection, bytes, planter)))
    }
}

pub fn router(hub: Arc<ProxyHub>) -> Router {
    Router::new().fallback(handle).with_state(hub)
}

fn refuse(status: StatusCode, message: &str) -> Response {
    (status, format!("canaryfuzz MCP proxy: {message}\n")).into_response()
}

async fn handle(State(hub): State<Arc<ProxyHub>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let path = head.uri.path().to_owned();
    let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let named = segments.first().and_then(|first| first.strip_prefix('w')?.parse::<u16>().ok());
    let (worker, segments) = (named.map_or(0, usize::from), &segments[usize::from(named.is_some())..]);
    let Ok(body) = axum::body::to_bytes(body, MAX_REQUEST_BYTES).await else {
        hub.messages(worker, |messages| messages.has_gaps = true);
        let message = format!("the request broke off or is over {} MiB", MAX_REQUEST_BYTES >> 20);
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, &message);
    };
    match (&head.method, segments) {
        (_, ["mcp"]) => forward(hub, worker, head, body).await,
        (&Method::POST, ["mcp", "stdio", connection, "request"]) => {
            hub.is_in_use.store(true, Relaxed);
            let refusal = hub.messages(worker, |messages| messages.request(connection, &body));
            refusal.map_or(StatusCode::NO_CONTENT.into_response(), |answer| format!("{answer}\n").into_response())
        }
        // An empty answer leaves the message as it is.
        (&Method::POST, ["mcp", "stdio", connection, "response"]) => {
            hub.response(worker, connection, &body).unwrap_or_default().into_response()
        }
        _ => refuse(StatusCode::NOT_FOUND, "this server has only mcp"),
    }
}

async fn forward(hub: Arc<ProxyHub>, worker: usize, head: Parts, body: Bytes) -> Response {
    let Some(upstream) = &hub.upstream else {
        return refuse(StatusCode::NOT_FOUND, "there is no server to forward to; name it with --mcp-url");
    };
    hub.is_in_use.store(true, Relaxed);
    // In a session, an answer may come on a later stream. Without one, IDs mean something only within a request.
    let session = head.headers.get("mcp-session-id").and_then(|id| id.to_str().ok());
    let connection = session.map_or_else(|| rand::random::<u64>().to_string(), str::to_owned);
    if let Some(refusal) = hub.messages(worker, |messages| messages.request(&connection, &body)) {
        return axum::Json(refusal).into_response();
    }

    let mut headers = end_to_end(&head.headers, &hub.token);
    headers.extend(upstream.headers.clone());
    let request = upstream.client.request(head.method, upstream.url.clone()).headers(headers);
    let answer = match net::send_raw(if body.is_empty() { request } else { request.body(body) }).await {
        // The client has followed any redirect within the origin. The agent's own client would follow this one.
        Ok(answer) if answer.status().is_redirection() => {
            return refuse(StatusCode::BAD_GATEWAY, "the server redirects to another origin; give that as --mcp-url");
        }
        Ok(answer) => answer,
        Err(fault) => return refuse(StatusCode::BAD_GATEWAY, &fault.message),
    };
    let (status, headers) = (answer.status(), end_to_end(answer.headers(), &hub.token));
    let framing = if net::is_event_stream(&headers) { Framing::Events } else { Framing::Body };
    let mut framer = Framer::new(framing);
    let planted = move |Frame { bytes, is_whole }| {
        let rewrite = |message: &[u8]| hub.response(worker, &connection, message);
        let changed = match framing {
            _ if !is_whole => None,
            Framing::Events => rewrite_event(&bytes, rewrite),
            _ => rewrite(&bytes),
        };
        changed.map_or(bytes, String::into_bytes)
    };
    let chunks = answer.bytes_stream().map(|chunk| chunk.map(Some)).chain(stream::iter([Ok(None)]));
    let relayed = chunks.map(move |chunk| {
        chunk.map(|chunk| framer.push(chunk.as_deref()).into_iter().map(&planted).collect::<Vec<_>>().concat())
    });
    (status, headers, Body::from_stream(relayed)).into_response()
}

/// The headers to hand on. Our token is not the server's to know.
fn end_to_end(headers: &HeaderMap, token: &str) -> HeaderMap {
    let kept = headers.iter().filter(|(name, value)| {
        !NOT_FORWARDED.contains(&name.as_str()) && memchr::memmem::find(value.as_bytes(), token.as_bytes()).is_none()
    });
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
