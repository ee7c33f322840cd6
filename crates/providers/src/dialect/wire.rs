//! What a dialect's module provides. The defaults are OpenAI's ways, which most others follow.

use super::*;

/// Far more than providers embed in one request.
const MAX_BATCH: usize = 2048;

/// What a request holds beside the prompt.
pub struct Settings<'a> {
    pub model: &'a str,
    pub max_output_tokens: u32,
    /// Chat Completions only: name the cap `max_tokens`, not `max_completion_tokens`.
    pub older_cap: bool,
    pub stream: bool,
}

/// What answers for a provider at the endpoints beside completions.
pub struct StandIn<'a> {
    pub name: &'a str,
    /// The size of the request.
    pub tokens: u64,
    /// A text's vector, of the given width.
    pub embed: fn(&str, u64) -> Vec<f32>,
}

impl StandIn<'_> {
    /// The things to embed, unless there are too many.
    pub fn batch<'v>(&self, inputs: &'v [Value]) -> Option<&'v [Value]> {
        (inputs.len() <= MAX_BATCH).then_some(inputs)
    }
}

pub trait Wire {
    /// The endpoint below a base URL, with any query.
    fn endpoint(&self, model: &str, stream: bool) -> String;

    /// What stands before the endpoint, in a path that ends in it.
    fn base_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_suffix(&self.endpoint("", false))
    }

    /// The field that holds the cap and the temperature, unless the request itself does, and the names of the cap.
    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]);

    fn set_model(&self, model: &str, _path: &mut String, request: &mut Value) {
        request["model"] = model.into();
    }

    /// Mends what changed settings have made invalid in a request.
    fn reconcile(&self, _request: &mut Value) {}

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value;

    fn read_request(&self, body: &Value) -> Asked;

    /// The results of the agent's own tools in a request, in order.
    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>>;

    fn write_reply(&self, completion: &Completion, id: &str) -> Value;

    /// Makes a reply's calls the kind that `request` offered.
    fn fit_reply(&self, _reply: &mut Value, _request: &Value) {}

    /// `None` when the body is no reply in this dialect.
    fn read_reply(&self, body: &Value, offered: &[Tool]) -> Option<Completion>;

    /// The kind of stream that a request asks for, if any.
    fn framing(&self, _endpoint: &str, request: &Value) -> Option<Framing> {
        (request["stream"] == true).then_some(Framing::Sse)
    }

    fn write_events(&self, reply: &Value, request: &Value) -> Vec<Event>;

    /// The reply that a stream stands for. `ended` is whether `[DONE]` came.
    fn join(&self, events: &[Value], ended: bool) -> Option<Value>;

    /// Whether a reply, or the events of a stream, hold a call or a part of one that was not read into `said`.
    fn passes_over_a_call(&self, pieces: &[Value], said: &Completion) -> bool;

    /// Answers a request for embeddings, models or a count of tokens, where the endpoint is this dialect's own.
    fn side_reply(&self, _endpoint: &str, _request: &Value, _stand_in: &StandIn) -> Option<Value> {
        None
    }
}

/// Events that are named by their own `type`.
pub fn named_by_type(events: &[Value]) -> Vec<Event> {
    events.iter().map(|event| Event::of(text(&event["type"]), event)).collect()
}
