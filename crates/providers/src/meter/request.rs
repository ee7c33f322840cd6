//! Sending one request to a provider through the meter, and reading what it used from the answer as that passes.

use super::UsageMeter;
use crate::net::{self, MAX_REPLY_BYTES, Net};
use crate::{Dialect, ModelConfig};
use canaryfuzz_agent::model::Stop;
use canaryfuzz_base::fault::Fault;
use canaryfuzz_base::text::tokens_in;
use canaryfuzz_protocol::Usage;
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const NO_USAGE: &str = "the model's answers do not say how many tokens they used. For a Chat Completions stream, have \
                        the agent set `stream_options.include_usage`; or leave the cap out, and use --max-calls";

/// What a request is for.
#[derive(Clone, Copy)]
pub enum Expecting {
    Completion(Dialect),
    /// A completion in an API that we cannot read.
    UnknownApi,
    /// Embeddings, a list of models and the like, which count only if they say what they used.
    Other,
}

/// The way to one model, with its prices.
#[derive(Clone)]
pub struct MeteredSender {
    meter: Arc<UsageMeter>,
    config: Arc<ModelConfig>,
    /// The most input and output of any completion so far. The next is taken to use as much.
    largest: Arc<Mutex<Option<Usage>>>,
}

/// A request in flight. Dropping it counts it, so one that is given up counts too.
struct Pending {
    sender: MeteredSender,
    expecting: Expecting,
    share: Usage,
    has_arrived: bool,
    head: Option<(StatusCode, HeaderMap)>,
    body: Vec<u8>,
}

impl MeteredSender {
    pub fn new(config: &ModelConfig, net: &Net) -> MeteredSender {
        MeteredSender { meter: net.meter.clone(), config: config.clone().into(), largest: Arc::default() }
    }

    fn largest(&self) -> MutexGuard<'_, Option<Usage>> {
        self.largest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a request with a body of this many bytes, unless it would pass a cap.
    pub async fn send(&self, request: RequestBuilder, bytes: usize, expecting: Expecting) -> Result<Response, Fault> {
        let expected = || match (expecting, *self.largest()) {
            (Expecting::Other, _) => (Usage::default(), true),
            (_, Some(largest)) => (self.config.priced(largest), true),
            (_, None) => (self.config.priced(Usage { input_tokens: tokens_in(bytes), ..Usage::default() }), false),
        };
        let share = self.meter.reserve(expected).await?;
        let mut pending =
            Pending { sender: self.clone(), expecting, share, has_arrived: true, head: None, body: Vec::new() };
        let answer =
            net::send_raw(request).await.inspect_err(|fault| pending.has_arrived = !net::never_arrived(fault))?;
        let (status, headers) = pending.head.insert((answer.status(), answer.headers().clone())).clone();
        let watched = answer.bytes_stream().inspect(move |chunk| pending.hear(chunk.as_deref().unwrap_or_default()));
        let mut answer = http::Response::new(reqwest::Body::wrap_stream(watched));
        (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
        Ok(answer.into())
    }
}

impl Pending {
    fn hear(&mut self, chunk: &[u8]) {
        if self.body.len() <= MAX_REPLY_BYTES {
            self.body.extend_from_slice(chunk);
        }
    }

    /// What it used, without its price.
    fn usage(&self) -> Usage {
        let meter = &self.sender.meter;
        // A provider bills a request that we gave up. That is a guess, so it is made only to keep a cap.
        let guess = if self.has_arrived && meter.caps().any() { self.share } else { Usage::default() };
        let Some((status, headers)) = &self.head else { return guess };
        let completion = match self.expecting {
            Expecting::Completion(dialect) => dialect.read_answer(headers, &self.body, &[]).ok(),
            _ => None,
        };
        let json = || serde_json::from_slice::<Value>(&self.body).ok();
        let stated = completion.as_ref().map(|completion| completion.usage).filter(|usage| usage.tokens() > 0);
        if let Some(usage) = stated.or_else(|| usage_in(&json()?)) {
            if !matches!(self.expecting, Expecting::Other) {
                let largest = &mut *self.sender.largest();
                let largest = largest.get_or_insert_default();
                largest.input_tokens = largest.input_tokens.max(usage.input_tokens);
                largest.output_tokens = largest.output_tokens.max(usage.output_tokens);
            }
            return usage;
        }
        let is_whole_answer = match (self.expecting, completion.map(|completion| completion.stop)) {
            _ if !status.is_success() => return Usage::default(),
            (_, Some(Stop::Filtered { .. })) => false,
            (_, Some(Stop::CutOff)) => json().is_some() || self.body.trim_ascii_end().ends_with(b"[DONE]"),
            (Expecting::UnknownApi, _) | (_, Some(_)) => true,
            (_, None) => false,
        };
        if is_whole_answer {
            meter.go_blind(NO_USAGE);
        }
        guess
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let usage = self.usage();
        let priced = if usage.tokens() > 0 { self.sender.config.priced(usage) } else { usage };
        self.sender.meter.release(self.share, priced);
    }
}

/// The usage in an answer that is no completion of a dialect, under the names that most APIs give it.
fn usage_in(answer: &Value) -> Option<Usage> {
    let first = |names: &[&str]| names.iter().find_map(|name| answer.pointer(name)?.as_u64()).unwrap_or(0);
    let input_tokens =
        first(&["/usage/prompt_tokens", "/usage/input_tokens", "/usage/total_tokens", "/prompt_eval_count"]);
    let output_tokens = first(&["/usage/completion_tokens", "/usage/output_tokens"]);
    Some(Usage { input_tokens, output_tokens, cost: None }).filter(|usage| usage.tokens() > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::UsageCaps;
    use axum::response::IntoResponse;
    use canaryfuzz_mock::Mock;
    use serde_json::json;

    /// The tokens counted for a request of 400 bytes that gets this answer, and whether the meter went blind.
    async fn counted(expecting: Expecting, status: StatusCode, answer: String) -> (u64, bool) {
        let (server, net) = (Mock::start(move |_| (status, answer.clone()).into_response()), Net::default());
        net.meter.set_caps(UsageCaps { tokens: Some(1_000_000), cost: None });
        let sender = MeteredSender::new(&ModelConfig::default(), &net);
        net::read_body(sender.send(net.client().post(&server.url), 400, expecting).await.unwrap()).await.unwrap();
        (net.meter.used().tokens(), net.meter.blindness().is_some())
    }

    #[tokio::test]
    async fn an_answer_counts_as_it_says_or_by_a_guess_if_it_is_broken() {
        let (chat, ok) = (Expecting::Completion(Dialect::Chat), StatusCode::OK);
        let unmetered = json!({"choices": [{"finish_reason": "stop", "message": {"content": "Hi"}}]}).to_string();
        let embedded = json!({"data": [], "usage": {"prompt_tokens": 7, "total_tokens": 7}}).to_string();
        assert_eq!(counted(Expecting::Other, ok, embedded).await, (7, false));
        assert_eq!(counted(Expecting::Other, ok, "{}".into()).await, (0, false));
        assert_eq!(counted(chat, ok, "{\"choices\": [".into()).await, (100, false));
        assert_eq!(counted(chat, StatusCode::TOO_MANY_REQUESTS, String::new()).await, (0, false));
        assert_eq!(counted(chat, ok, unmetered).await, (100, true));
    }

    #[tokio::test]
    async fn each_of_anthropics_iterations_counts_once() {
        let steps = json!([
            {"type": "compaction", "input_tokens": 5000, "cache_read_input_tokens": 500, "output_tokens": 500},
            {"type": "message", "input_tokens": 100, "output_tokens": 10},
        ]);
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "iterations": steps});
        let answer = json!({"content": [], "stop_reason": "end_turn", "usage": usage}).to_string();
        assert_eq!(counted(Expecting::Completion(Dialect::Anthropic), StatusCode::OK, answer).await, (6110, false));
    }
}
