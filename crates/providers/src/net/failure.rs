//! Sending a request once, and telling what kind of failure came back.

use super::read_body;
use super::transport::{CANNOT_CONNECT, transport};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_base::text::excerpt;
use http::{HeaderMap, StatusCode};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use std::time::{Duration, SystemTime};

/// Enough of a server's error to act on.
const MAX_MESSAGE_CHARS: usize = 400;
/// Codes that come with a 429 or a 400, but that no wait will cure.
const SPENT: &[&str] = &[
    "insufficient_quota",
    "credit_balance_exhausted",
    "spend_limit",
    "usage_limit_exceeded",
    "billing_error",
    "credit balance is too low",
    "specified api usage limits",
    // In the id of a Gemini quota.
    "perdayperproject",
];
const BAD_KEY_OR_MODEL: &[&str] = &[
    "invalid_api_key",
    "authentication_error",
    "model_not_found",
    "deploymentnotfound",
    "api_key_invalid",
    "model identifier is invalid",
    "security token included in the request is",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "maximum context length",
    "context window",
    "prompt is too long",
    "request_too_large",
    "input is too long",
    "exceeds the maximum number of tokens",
    "exceeds the context length",
];

/// Sends a request. Any status but 2xx is a fault. It never retries, since each retry is a paid call.
pub async fn send(request: RequestBuilder) -> Result<Response, Fault> {
    let response = send_raw(request).await?;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status(), response.headers().clone());
    Err(classify(status, &headers, &read_body(response).await.unwrap_or_default()))
}

/// Like [`send`], for callers that read error replies themselves.
pub async fn send_raw(request: RequestBuilder) -> Result<Response, Fault> {
    request.send().await.map_err(transport)
}

/// Whether a fault of [`send_raw`] shows that the request never reached the server.
pub fn never_arrived(fault: &Fault) -> bool {
    fault.kind == FaultKind::Fatal || fault.message.starts_with(CANNOT_CONNECT)
}

/// The fault that a reply with an error status stands for.
pub fn classify(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Fault {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
    if status.is_redirection() {
        let to = header("location").and_then(|to| to.split(['?', '#']).next()).unwrap_or("nowhere");
        let message = format!("HTTP {status}: a redirect to {} was not followed", shorten(to));
        return Fault::new(FaultKind::Refused, message + ", since it leaves the origin or loops");
    }
    let text = String::from_utf8_lossy(body);
    let by_status = match status.as_u16() {
        401 | 402 | 407 => FaultKind::Fatal,
        408 | 504 => FaultKind::Timeout,
        413 => FaultKind::TooLarge,
        429 => FaultKind::RateLimited,
        409 | 500.. => FaultKind::Server,
        _ => FaultKind::Refused,
    };
    let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
    // Only the error object is read for codes: the rest of a body may echo a document.
    let named = json.get("error").or_else(|| json.get("message")).and_then(kind_named_in);
    let said = shorten(message_in(&json).unwrap_or(&text));
    let message = if said.is_empty() { format!("HTTP {status}") } else { format!("HTTP {status}: {said}") };
    let mut fault = Fault::new(named.unwrap_or(by_status), message);
    match header("x-should-retry") {
        Some("true") if fault.kind == FaultKind::Refused => fault.kind = FaultKind::Server,
        Some("false") if fault.is_passing() => fault.kind = FaultKind::Refused,
        _ => {}
    }
    fault.retry_after = wait(header("retry-after-ms"), header("retry-after"), SystemTime::now()).or_else(|| {
        // Gemini gives the wait in the body.
        let delay = json["error"]["details"].as_array()?.iter().find_map(|detail| detail["retryDelay"].as_str())?;
        wait(None, delay.strip_suffix('s'), SystemTime::now())
    });
    fault
}

/// The fault for an error object that came under status 200, or in the middle of a stream.
pub fn describe_error(error: &Value) -> Fault {
    let whole = error.to_string();
    let is_limit = ["rate_limit", "throttlingException", "RESOURCE_EXHAUSTED"].iter().any(|sign| whole.contains(sign));
    let passing = if is_limit { FaultKind::RateLimited } else { FaultKind::Server };
    let said = shorten(message_in(error).unwrap_or(&whole));
    Fault::new(kind_named_in(error).unwrap_or(passing), format!("the server reported an error: {said}"))
}

/// Cuts between words, since half of a key would slip past redaction.
fn shorten(text: &str) -> String {
    let cut = excerpt(text, MAX_MESSAGE_CHARS);
    match cut.strip_suffix('…').map(|kept| kept.trim_end_matches(Redactor::may_be_in_key)) {
        Some(whole_words) => format!("{whole_words}…"),
        None => cut,
    }
}

fn kind_named_in(error: &Value) -> Option<FaultKind> {
    let text = error.to_string().to_lowercase();
    let has = |signs: &[&str]| signs.iter().any(|sign| text.contains(sign));
    (has(SPENT) || has(BAD_KEY_OR_MODEL)).then_some(FaultKind::Fatal).or(has(OVERFLOW).then_some(FaultKind::TooLarge))
}

fn message_in(json: &Value) -> Option<&str> {
    ["/error/message", "/error", "/message", "/detail", ""].iter().find_map(|path| json.pointer(path)?.as_str())
}

fn wait(milliseconds: Option<&str>, retry_after: Option<&str>, now: SystemTime) -> Option<Duration> {
    let number = |text: &str, unit: f64| Duration::try_from_secs_f64(text.parse::<f64>().ok()? * unit).ok();
    let date = |text: &str| Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
    milliseconds
        .and_then(|text| number(text, 0.001))
        .or_else(|| number(retry_after?, 1.0).or_else(|| date(retry_after?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use FaultKind::*;

    fn fault(status: u16, body: &str) -> Fault {
        classify(StatusCode::from_u16(status).unwrap(), &HeaderMap::new(), body.as_bytes())
    }

    #[test]
    fn the_code_in_the_body_outranks_the_status() {
        for (status, body, kind) in [
            (429, r#"{"error":{"code":"rate_limit_exceeded"}}"#, RateLimited),
            (429, r#"{"error":{"type":"insufficient_quota"}}"#, Fatal),
            (429, r#"{"error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#, Fatal),
            (400, r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, TooLarge),
            (400, r#"{"error":{"message":"prompt is too long: 9 tokens"}}"#, TooLarge),
            (400, r#"{"echo":"insufficient_quota"}"#, Refused),
            (429, r#"{"error":{"details":[{"quotaId":"GenerateRequestsPerDayPerProjectPerModel"}]}}"#, Fatal),
            (400, r#"{"message":"Input is too long for requested model."}"#, TooLarge),
            (401, "", Fatal),
            (403, "blocked by a firewall rule", Refused),
            (529, r#"{"error":{"type":"overloaded_error"}}"#, Server),
        ] {
            assert_eq!(fault(status, body).kind, kind, "{status} {body}");
        }
        assert_eq!(
            fault(500, r#"{"error":"no\u001b room"}"#).message,
            "HTTP 500 Internal Server Error: no‹U+001B› room"
        );
    }

    #[test]
    fn a_long_message_is_not_cut_in_the_middle_of_a_key() {
        let message = fault(400, &format!("{}key-0123456789abcdefghij", "word ".repeat(77))).message;
        assert!(message.ends_with("word …"), "{message}");
    }

    #[test]
    fn every_form_of_retry_after_is_read() {
        let now = httpdate::parse_http_date("Fri, 25 Dec 2026 12:00:00 GMT").unwrap();
        let millis = |ms, after| wait(ms, after, now).map(|wait| wait.as_millis());
        assert_eq!(millis(Some("250"), Some("9")), Some(250));
        assert_eq!(millis(Some("soon"), Some("1.5")), Some(1500));
        assert_eq!(millis(None, Some("Fri, 25 Dec 2026 12:00:03 GMT")), Some(3000));
        assert_eq!(millis(None, Some("Fri, 25 Dec 2026 11:00:00 GMT")), Some(0));
        let in_body = fault(429, r#"{"error":{"details":[{},{"retryDelay":"37s"}]}}"#);
        assert_eq!(in_body.retry_after, Some(Duration::from_secs(37)));
        for nonsense in ["-1", "NaN", "1e400", ""] {
            assert_eq!(millis(None, Some(nonsense)), None);
        }
    }
}
