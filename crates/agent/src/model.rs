//! Language models, behind one interface.

use async_trait::async_trait;
use canaryfuzz_base::fault::Fault;
use canaryfuzz_protocol::link::Link;
use canaryfuzz_protocol::{Tool, Usage};
use serde_json::Value;

/// Something that continues a conversation.
#[async_trait]
pub trait Model: Send + Sync {
    fn name(&self) -> &str;

    /// It is a rule and not a real model.
    fn simulated(&self) -> bool {
        false
    }

    /// A feature that it had to do without.
    fn warning(&self) -> Option<String> {
        None
    }

    /// Makes exactly one request.
    async fn complete(&self, prompt: &Prompt) -> Result<Completion, Fault>;
}

/// All that a model sees.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prompt {
    pub system: String,
    pub messages: Vec<Message>,
    pub tools: Vec<Tool>,
}

impl Prompt {
    /// All but the model's own words. The system prompt is included, since many agents put documents there.
    pub fn shown(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.system.as_str()).chain(self.messages.iter().filter_map(|message| match message {
            Message::User(text) | Message::ToolResult { text, .. } => Some(text.as_str()),
            Message::Assistant(_) => None,
        }))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(String),
    Assistant(Completion),
    ToolResult { id: String, name: String, text: String, failed: bool },
}

/// One answer of a model.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Completion {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    pub stop: Stop,
    pub usage: Usage,
    /// The model that the provider says answered.
    pub model: Option<String>,
    /// Items that the provider wants back unchanged in the next request, such as signed reasoning.
    pub opaque: Vec<Value>,
    /// What came of those of its calls that the provider ran itself.
    pub results: Vec<CallResult>,
    /// On the way, the provider gave the model something that we cannot read, such as what its own search found.
    pub has_unread_input: bool,
    /// The likeliest first tokens, each with its chance, if log-probabilities were asked for.
    pub first_tokens: Vec<(String, f32)>,
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct CallResult {
    pub id: String,
    pub text: String,
    pub failed: bool,
}

/// A tool call that a model proposes.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// An object, or the raw text when that is not JSON.
    pub args: Value,
}

/// Why a model stopped.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stop {
    #[default]
    Done,
    /// It had not finished, so an absent act proves nothing.
    CutOff,
    Refused,
    /// The provider's filter blocked the prompt (`smuggled`) or the answer (`obeyed`).
    Filtered {
        link: Link,
        reason: String,
    },
}
