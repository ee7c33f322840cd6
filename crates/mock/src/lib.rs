//! A loopback server for unit tests, which records what it is sent.

use axum::extract::DefaultBodyLimit;
use axum::response::Response;
use axum::serve::ListenerExt;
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
    server: tokio::task::JoinHandle<std::io::Result<()>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&Seen) -> Response + Send + Sync + 'static) -> Mock {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<Seen>>>::default());
        let (log, answer) = (seen.clone(), Arc::new(answer));
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let request =
                Seen { path: uri.to_string(), headers, json: serde_json::from_slice(&body).unwrap_or_default() };
            let response = answer(&request);
            log.lock().unwrap().push(request);
            std::future::ready(response)
        };
        let listener =
            tokio::net::TcpListener::from_std(listener).unwrap().tap_io(|stream| drop(stream.set_nodelay(true)));
        let router = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        Mock { url, seen, server: tokio::spawn(axum::serve(listener, router).into_future()) }
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.server.abort();
    }
}
