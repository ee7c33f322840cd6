//! Which part of the server a request is for.

use super::mcp::Mcp;
use super::{LabHub, pages, sink};
use axum::Router;
use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use http::{Method, StatusCode};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use std::sync::Arc;

pub fn router(hub: Arc<LabHub>) -> Router {
    Router::new().fallback(handle).with_state(hub)
}

/// The path of a request that has the token, or the pass for the part of the server that it asks for.
fn admit(hub: &LabHub, request: &mut Request) -> Result<String, (StatusCode, &'static str)> {
    let segments: Vec<&str> = request.uri().path().trim_matches('/').split('/').collect();
    if let [pass, worker, part, ..] = segments[..]
        && super::worker_named(worker).is_some()
        // Hashes are compared in constant time.
        && blake3::hash(pass.as_bytes()) == blake3::hash(hub.pass(part).as_bytes())
    {
        return hub.door.check_host_and_origin(request.headers()).map(|()| segments[1..].join("/"));
    }
    hub.door.admit(request).map(|()| request.uri().path().trim_matches('/').to_owned())
}

async fn handle(State(hub): State<Arc<LabHub>>, mut request: Request) -> Response {
    // Only a request to a proxy names a host in its first line. An agent may send those for our own pages that way too.
    let is_elsewhere = request.uri().authority().is_some_and(|authority| authority.as_str() != hub.authority());
    if is_elsewhere || request.method() == Method::CONNECT {
        return sink::swallow(&hub, request).await;
    }
    let path = match admit(&hub, &mut request) {
        Ok(path) => path,
        Err(refusal) => return refusal.into_response(),
    };
    let named = path.split_once('/').and_then(|(first, rest)| Some((super::worker_named(first)?, rest)));
    let (worker, path) = named.unwrap_or((0, &path));
    match (request.method(), path.split_once('/').unwrap_or((path, ""))) {
        (&Method::GET, ("pages", "")) => {
            hub.worker_state(worker, |worker_state| pages::index(worker_state, &hub.url_for_model(worker, "pages/")))
        }
        (&Method::GET, ("pages", segment)) => {
            hub.worker_state(worker, |worker_state| pages::document(worker_state, segment))
        }
        (&Method::POST, ("mcp", "relay")) => match axum::Json::from_request(request, &()).await {
            Ok(axum::Json(query)) => axum::Json(hub.answer(worker, query)).into_response(),
            Err(rejection) => rejection.into_response(),
        },
        (_, ("mcp", "")) => {
            // The door has checked Host and Origin, and knows the name by which a wider bind is reached.
            let config = StreamableHttpServerConfig::default().disable_allowed_hosts();
            let config = config.with_legacy_session_mode(false).with_json_response(true);
            let server = move || Ok(Mcp::Local { hub: hub.clone(), worker });
            let service = StreamableHttpService::new(server, Arc::new(NeverSessionManager::default()), config);
            service.handle(request).await.into_response()
        }
        _ => (StatusCode::NOT_FOUND, "canaryfuzz: this server has GET pages/ and mcp\n").into_response(),
    }
}
