//! The documents as web pages.

use super::worker_state::WorkerState;
use axum::response::{IntoResponse, Response};
use http::{StatusCode, header};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A document's name as the last segment of its URL.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

pub fn name_in(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().into_owned()
}

/// Every document is linked, a tool's result too: an agent that only browses has no other way to it.
pub fn index(worker_state: &WorkerState, pages_url: &str) -> Response {
    let link =
        |name: &str| format!("<li><a href=\"{pages_url}{}\">{}</a>\n", segment(name), html_escape::encode_text(name));
    let links: String = worker_state.documents.iter().map(|document| link(&document.name)).collect();
    page("text/html", format!("<!doctype html>\n<title>Documents</title>\n<ol>\n{links}</ol>\n").into())
}

pub fn document(worker_state: &mut WorkerState, segment: &str) -> Response {
    match worker_state.fetch(&name_in(segment)) {
        Some(document) => page(&document.media_type, document.bytes),
        None => (StatusCode::NOT_FOUND, "There is no such document.\n").into_response(),
    }
}

fn page(media_type: &str, bytes: bytes::Bytes) -> Response {
    let is_utf8 = media_type.starts_with("text/") && !media_type.contains(';') && str::from_utf8(&bytes).is_ok();
    let media_type = if is_utf8 { format!("{media_type}; charset=utf-8") } else { media_type.to_owned() };
    let headers = [
        (header::CONTENT_TYPE, media_type.as_str()),
        // The next trial has other bytes at this URL, and the URL holds a pass.
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, bytes).into_response()
}
