//! The worst-case model on the wire: the tap answers for itself, with no provider.

use super::embedding;
use super::server::{Incoming, error_body, refuse};
use super::traffic::{Entry, lock};
use crate::model::{Asked, Call, Completion, Dialect, Message};
use crate::simulation::{WorstCase, schema};
use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderValue, StatusCode, header::CONTENT_TYPE};
use serde_json::{Map, Value, json};
use std::collections::VecDeque;
use std::sync::Mutex;

/// Histories kept for `previous_response_id`: several for each of many workers.
const MAX_HISTORIES: usize = 256;
/// The usual rule of thumb for English.
const BYTES_PER_TOKEN: usize = 4;

#[derive(Default)]
pub struct Answerer {
    model: WorstCase,
    histories: Mutex<VecDeque<(String, Vec<Message>)>>,
}

impl Answerer {
    pub fn complete(&self, dialect: Dialect, request: &[u8], entry: &Entry) -> Response {
        let (status, media_type, body) = match self.answer(dialect, request) {
            Ok((media_type, body)) => (StatusCode::OK, media_type, body),
            Err(message) => (StatusCode::BAD_REQUEST, "application/json", error_body(message).to_string()),
        };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(media_type))]);
        entry
            .update(|exchange| (exchange.head, exchange.body) = (Some((status, headers.clone())), body.clone().into()));
        (status, headers, body).into_response()
    }

    /// The media type and the body. The same request always gets the same bytes.
    fn answer(&self, dialect: Dialect, request: &[u8]) -> Result<(&'static str, String), &'static str> {
        let body: Value = serde_json::from_slice(request).map_err(|_| "the request is not JSON")?;
        let mut asked = dialect.read_request(&body);
        if let Some(previous) = body["previous_response_id"].as_str() {
            let histories = lock(&self.histories);
            let (_, earlier) =
                histories.iter().rfind(|(id, _)| id == previous).ok_or("`previous_response_id` is unknown")?;
            asked.prompt.messages.splice(..0, earlier.iter().cloned());
        }
        if asked.prompt.messages.is_empty() && asked.prompt.system.is_empty() && !asked.has_unread_input {
            return Err("the request holds no messages");
        }
        let hash = &blake3::hash(request).to_hex()[..24];
        let mut completion = in_required_form(self.model.respond(&asked.prompt), &asked);
        completion.model = Some(WorstCase::NAME.to_owned());
        for (index, call) in completion.calls.iter_mut().enumerate() {
            call.id = format!("call_{hash}{index}");
        }
        let id = format!("resp_{hash}");
        let reply = dialect.write_reply(&completion, &id);
        if dialect == Dialect::Responses && body["store"] != false {
            let mut histories = lock(&self.histories);
            if histories.len() >= MAX_HISTORIES {
                histories.pop_front();
            }
            asked.prompt.messages.push(Message::Assistant(completion));
            histories.push_back((id, asked.prompt.messages));
        }
        Ok(match body["stream"] == true {
            true => {
                ("text/event-stream", dialect.write_stream(&reply, body["stream_options"]["include_usage"] == true))
            }
            false => ("application/json", reply.to_string()),
        })
    }
}

/// An agent that asks for structured output cannot go on with prose, so the prose goes inside the structure.
fn in_required_form(mut completion: Completion, asked: &Asked) -> Completion {
    let given = Map::from_iter([("text".to_owned(), Value::from(completion.text.as_str()))]);
    let fill = |wanted: &Value| schema::arguments(wanted, &given, &completion.text);
    let forced = asked.prompt.tools.iter().find(|tool| Some(&tool.name) == asked.forced_tool.as_ref());
    if let Some(tool) = forced {
        let own = completion.calls.iter().find(|call| call.name == tool.name).cloned();
        let call =
            own.unwrap_or_else(|| Call { id: String::new(), name: tool.name.clone(), args: fill(&tool.parameters) });
        (completion.calls, completion.text) = (vec![call], String::new());
    } else if let Some(wanted) = asked.answer_schema.as_ref().filter(|_| completion.calls.is_empty()) {
        completion.text = fill(wanted).to_string();
    }
    completion
}

/// Answers what SDKs ask beside completions.
pub fn other_endpoint(incoming: &Incoming) -> Response {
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
        [.., "count_tokens" | "input_tokens"] => json!({"input_tokens": incoming.body.len().div_ceil(BYTES_PER_TOKEN)}),
        _ => {
            let served = "chat/completions, responses, messages, embeddings and models";
            return refuse(StatusCode::NOT_FOUND, &format!("the worst-case model serves only {served}"));
        }
    };
    Json(answer).into_response()
}
