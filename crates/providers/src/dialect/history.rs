//! History that the provider keeps: a request that only names it is made whole again. Pure.

use super::*;
use http::StatusCode;

/// Anthropic takes these from the thread, and refuses a request that repeats them.
const KEPT_WITH_A_THREAD: [&str; 3] = ["system", "tools", "thread"];

/// What a request names in place of its history.
#[derive(Clone, Debug, PartialEq)]
pub enum Reference {
    /// An earlier reply, with all that led up to it.
    Reply(String),
    /// One of OpenAI's conversations.
    Conversation(String),
}

impl Dialect {
    /// Whether the provider may keep this request and its reply for a later one to name. The JSON is not parsed.
    pub fn may_keep(self, request: &[u8]) -> bool {
        self == Dialect::Responses || (self == Dialect::Anthropic && holds(request, "\"thread\""))
    }

    /// Whether this request may name something that the provider has kept. The JSON is not parsed.
    pub fn may_refer(self, request: &[u8]) -> bool {
        let words: &[&str] = match self {
            Dialect::Anthropic => &["\"previous_message_id\""],
            Dialect::Responses => &["\"previous_response_id\"", "\"conversation\"", "\"item_reference\""],
            _ => &[],
        };
        words.iter().any(|word| holds(request, word))
    }

    /// The history that a request names and does not hold.
    pub fn reference(self, request: &Value) -> Option<Reference> {
        let id = |value: &Value| value.as_str().map(str::to_owned);
        match self {
            Dialect::Anthropic => id(&request["thread"]["previous_message_id"]).map(Reference::Reply),
            Dialect::Responses => id(&request["previous_response_id"]).map(Reference::Reply).or_else(|| {
                id(&request["conversation"]).or(id(&request["conversation"]["id"])).map(Reference::Conversation)
            }),
            _ => None,
        }
    }

    /// Puts an `earlier` request and its `reply` in place of the reference to them. Whatever `earlier` only named,
    /// `request` now names. Gives `false` if the provider was not asked to keep them.
    pub fn resume(self, request: &mut Value, earlier: &Value, reply: &Value) -> bool {
        let inherited: &[&str] = match self {
            Dialect::Anthropic if earlier["thread"].is_object() => {
                let said = [json!({"role": "assistant", "content": reply["content"]})];
                request["messages"] = [list(&earlier["messages"]), &said, list(&request["messages"])].concat().into();
                &KEPT_WITH_A_THREAD
            }
            Dialect::Responses if earlier["store"] != false => {
                request["input"] = [input_items(earlier), output_items(reply), input_items(request)].concat().into();
                &["previous_response_id", "conversation"]
            }
            _ => return false,
        };
        let Some(fields) = request.as_object_mut() else { return false };
        for key in inherited {
            fields.shift_remove(*key);
            fields.extend(earlier.get(key).map(|value| ((*key).to_owned(), value.clone())));
        }
        true
    }

    /// The reply that an answer holds, whole or as a stream.
    pub fn reply_in(self, headers: &http::HeaderMap, body: &[u8]) -> Option<Value> {
        let Some(framing) = Framing::of(headers, body) else { return serde_json::from_slice(body).ok() };
        let events = framing.read(body).ok()?;
        let parsed: Vec<Value> = events.iter().filter_map(|event| serde_json::from_str(&event.data).ok()).collect();
        self.wire().join(&parsed, true)
    }

    /// The provider's status and error for a reference that it does not know. Anthropic's SDK knows this error by its
    /// code, and sends the whole history in answer.
    pub fn not_found(self, reference: &Reference) -> (StatusCode, Value) {
        let (status, mut error, what) = match (self, reference) {
            (Dialect::Anthropic, Reference::Reply(id)) => (
                StatusCode::NOT_FOUND,
                json!({"type": "not_found_error", "details": {"error_code": "thread_not_found"}}),
                format!("No thread holds the message '{}'.", excerpt(id, 80)),
            ),
            (_, Reference::Reply(id)) => (
                StatusCode::BAD_REQUEST,
                json!({"type": "invalid_request_error", "param": "previous_response_id", "code": "previous_response_not_found"}),
                format!("Previous response with id '{}' not found.", excerpt(id, 80)),
            ),
            (_, Reference::Conversation(id)) => (
                StatusCode::NOT_FOUND,
                json!({"type": "invalid_request_error", "param": null, "code": null}),
                format!("Conversation with id '{}' not found.", excerpt(id, 80)),
            ),
        };
        let cure = "The worst-case model knows only what began in this run, so have the agent start afresh.";
        error["message"] = format!("canaryfuzz tap: {what} {cure}").into();
        (status, json!({"type": "error", "error": error}))
    }
}

fn holds(request: &[u8], word: &str) -> bool {
    memchr::memmem::find(request, word.as_bytes()).is_some()
}

/// The input of a request to Responses, which may be one string, as items.
pub fn input_items(request: &Value) -> Vec<Value> {
    match &request["input"] {
        Value::String(text) => vec![json!({"role": "user", "content": text})],
        items => list(items).to_vec(),
    }
}

pub fn output_items(reply: &Value) -> Vec<Value> {
    list(&reply["output"]).to_vec()
}
