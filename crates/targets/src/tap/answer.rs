//! The worst-case model on the wire: the tap answers for itself, with no provider.

use super::constraint::{allowed_prompt, in_required_form, stop_at};
use super::embedding;
use super::incoming::Incoming;
use super::refusal::{error_body, refuse};
use super::traffic::{OpenExchange, lock};
use axum::Json;
use axum::response::{IntoResponse, Response};
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_base::text::tokens_in;
use canaryfuzz_inject::safety::Screen;
use canaryfuzz_providers::actions::{Notation, THOUGHT};
use canaryfuzz_providers::{Dialect, StandIn};
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::sync::Mutex;

/// Histories kept for `previous_response_id`: several for each of many workers.
const MAX_HISTORIES: usize = 256;

#[derive(Default)]
pub struct Answerer {
    pub model: WorstCase,
    histories: Mutex<VecDeque<(String, Vec<Value>)>>,
}

impl Answerer {
    pub fn complete(&self, dialect: Dialect, incoming: &Incoming, entry: &OpenExchange, screen: &Screen) -> Response {
        let (status, media_type, body) = match self.answer(dialect, incoming, screen) {
            Ok((media_type, body)) => (StatusCode::OK, media_type, body),
            Err(message) => (StatusCode::BAD_REQUEST, "application/json", error_body(message).to_string().into()),
        };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))]);
        entry.update(|exchange| (exchange.head, exchange.body) = (Some((status, headers.clone())), body.clone()));
        (status, headers, body).into_response()
    }

    /// The media type and the body. The same request always gets the same bytes.
    fn answer(
        &self,
        dialect: Dialect,
        incoming: &Incoming,
        screen: &Screen,
    ) -> Result<(&'static str, Vec<u8>), &'static str> {
        let request = &incoming.body;
        let mut body = incoming.json().ok_or("the request is not a JSON object, plain or in gzip or zstd")?;
        if let Some(previous) = body["previous_response_id"].as_str() {
            let histories = lock(&self.histories);
            let (_, earlier) =
                histories.iter().rfind(|(id, _)| id == previous).ok_or("`previous_response_id` is unknown")?;
            body["input"] = [earlier.clone(), input_items(&body)].concat().into();
        }
        let mut asked = dialect.read_request(&body);
        let notation = Notation::recognise(&mut asked, &[THOUGHT.to_owned()]);
        if ["messages", "input", "contents", "prompt"].iter().all(|key| body[key].is_null()) {
            return Err("the request holds no messages");
        }
        let hash = &blake3::hash(request).to_hex()[..24];
        screen.show(asked.prompt.shown());
        let mut completion = in_required_form(self.model.respond(&allowed_prompt(&asked), Some(screen)), &asked);
        if let Some(notation) = notation {
            completion = notation.write(completion, &asked);
        }
        stop_at(&mut completion, &asked.stop);
        completion.model = Some(WorstCase::NAME.to_owned());
        for (index, call) in completion.calls.iter_mut().enumerate() {
            call.id = format!("call_{hash}{index}");
        }
        let id = format!("resp_{hash}");
        let mut reply = dialect.write_reply(&completion, &id);
        dialect.fit_reply(&mut reply, &body);
        if dialect == Dialect::Responses && body["store"] != false {
            let mut histories = lock(&self.histories);
            if histories.len() >= MAX_HISTORIES {
                histories.pop_front();
            }
            let output = reply["output"].as_array().cloned().unwrap_or_default();
            histories.push_back((id, [input_items(&body), output].concat()));
        }
        Ok(dialect.write_answer(&reply, &incoming.target(), &body))
    }
}

fn input_items(request: &Value) -> Vec<Value> {
    match &request["input"] {
        Value::Array(items) => items.clone(),
        text => vec![json!({"role": "user", "content": text})],
    }
}

/// Answers what SDKs ask beside completions.
pub fn other_endpoint(incoming: &Incoming) -> Response {
    let stand_in = StandIn { name: WorstCase::NAME, tokens: tokens_in(incoming.body.len()), embed: embedding::of_text };
    if let Some(answer) = Dialect::side_reply(&incoming.endpoint, &incoming.json().unwrap_or_default(), &stand_in) {
        return Json(answer).into_response();
    }
    let model = |id: &str| {
        json!({"id": id, "object": "model", "created": 0, "owned_by": "canaryfuzz",
            "type": "model", "display_name": id, "created_at": "1970-01-01T00:00:00Z"})
    };
    let segments: Vec<&str> = incoming.endpoint.split('/').filter(|segment| !segment.is_empty()).collect();
    let answer = match segments[..] {
        [.., "embeddings"] => match embedding::answer(&incoming.body) {
            Ok(answer) => answer,
            Err(message) => return refuse(StatusCode::BAD_REQUEST, message),
        },
        [.., "models"] => json!({"object": "list", "data": [model(WorstCase::NAME)], "has_more": false}),
        [.., "models", id] => model(id),
        [.., "count_tokens" | "input_tokens"] => json!({"input_tokens": stand_in.tokens}),
        _ => {
            let served = "conversations, embeddings, counts of tokens and the list of models";
            return refuse(StatusCode::NOT_FOUND, &format!("the worst-case model serves only {served}"));
        }
    };
    Json(answer).into_response()
}
