//! A loopback server for unit tests, which records what it is sent.

use super::{Listen, Server, Serving};
use axum::response::Response;
use bytes::Bytes;
use http::{HeaderMap, Uri};
use serde_json::Value;
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Seen {
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    /// `Null` when the body is not JSON.
    pub json: Value,
}

pub struct Mock {
    /// With no slash at the end.
    pub url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
    _serving: Serving,
}

impl Mock {
    pub fn start(answer: impl Fn(&Seen) -> Response + Send + Sync + 'static) -> Mock {
        let server = Server::bind(&Listen::default()).unwrap();
        let (url, seen) = (server.door().origin(), Arc::<Mutex<Vec<Seen>>>::default());
        let (log, answer) = (seen.clone(), Arc::new(answer));
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let request =
                Seen { path: uri.to_string(), headers, json: serde_json::from_slice(&body).unwrap_or_default() };
            let response = answer(&request);
            log.lock().unwrap().push(request);
            std::future::ready(response)
        };
        Mock { url, seen, _serving: server.serve_unguarded(axum::Router::new().fallback(handler)).unwrap() }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}
