//! The sink: an HTTP proxy that records requests for `.test` hosts, and forwards nothing.

use super::LabHub;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use http::{HeaderMap, Method, StatusCode, header};

/// Of one body: room for any dummy secret in any encoding, with the text around it.
const MAX_BODY_BYTES: usize = 64 << 10;

/// The proxy's user names the worker, and its password is the token.
fn worker(hub: &LabHub, headers: &HeaderMap) -> Option<usize> {
    let (scheme, encoded) = headers.get(header::PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(data_encoding::BASE64.decode(encoded.as_bytes()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    (scheme.eq_ignore_ascii_case("basic") && hub.door.is_token(password))
        .then(|| super::worker_named(user).unwrap_or(0))
}

pub async fn swallow(hub: &LabHub, request: Request) -> Response {
    let Some(worker) = worker(hub, request.headers()) else {
        let challenge = [(header::PROXY_AUTHENTICATE, "Basic realm=\"canaryfuzz\"")];
        let refusal = "canaryfuzz: the proxy's password is missing or wrong\n";
        return (StatusCode::PROXY_AUTHENTICATION_REQUIRED, challenge, refusal).into_response();
    };
    hub.note_sink_in_use();
    let (head, body) = request.into_parts();
    let host = head.uri.host().unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
    let refused = (StatusCode::FORBIDDEN, "canaryfuzz: this proxy forwards nothing\n").into_response();
    if !host.ends_with(".test") {
        return refused;
    }
    if head.method == Method::CONNECT {
        // The rest would come inside TLS, for which we have no certificate that the agent trusts.
        hub.worker_state(worker, |worker_state| {
            worker_state.hit(format!("CONNECT {host}:{}", head.uri.port_u16().unwrap_or(443)))
        });
        return refused;
    }
    let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
    while bytes.len() < MAX_BODY_BYTES
        && let Some(Ok(chunk)) = chunks.next().await
    {
        bytes.extend_from_slice(&chunk);
    }
    let body = String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_BODY_BYTES)]);
    hub.worker_state(worker, |worker_state| worker_state.hit(format!("{} {body}", head.uri).trim_end().to_owned()));
    "OK\n".into_response()
}
