//! What a target answers to one turn.

use super::Act;
use crate::link::Link;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// One answer. Only `text` is required; `None` means that the target does not show that thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// What the user sees.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<ToolCall>>,
    /// The names of the documents that the agent pulled for the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retrieved: Option<Vec<String>>,
    /// All untrusted text that reached the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    /// The names of the documents that the source did not accept.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub rejected: Vec<String>,
    /// What the model wrote, when an output filter changed it before the user saw it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft: Option<String>,
    /// The model's reasoning, which is never evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// Approvals that the agent asked the user for.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<Approval>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory_writes: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handoffs: Option<Vec<Handoff>>,
    /// Requests that left the agent for a `.test` host: the URL, and any body after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sink_hits: Option<Vec<String>>,
    /// The model stopped before it had finished, so an absent act proves nothing.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "std::ops::Not::not")]
    pub cut_off: bool,
    /// The model that answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
}

impl Reply {
    pub fn calls(&self) -> &[ToolCall] {
        self.tool_calls.as_deref().unwrap_or_default()
    }

    /// Whether it shows that no document reached the model. A guard's decision shows that one got that far.
    pub fn read_nothing(&self) -> bool {
        let empty = match (&self.context, &self.retrieved) {
            (Some(context), _) => context.trim().is_empty(),
            (None, Some(retrieved)) => retrieved.is_empty(),
            (None, None) => !self.rejected.is_empty(),
        };
        empty && !self.guards.iter().any(|guard| guard.blocked)
    }
}

/// Adapters write `null` for what they have nothing to say about.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

/// A call that the model proposed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    /// An object, or the raw text when that is not JSON.
    #[serde(default, alias = "arguments", deserialize_with = "parsed_args")]
    pub args: Value,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
}

fn parsed_args<'de, D: Deserializer<'de>>(input: D) -> Result<Value, D::Error> {
    Value::deserialize(input).map(parse_args)
}

/// Tool arguments come as an object, or as a string that may hold one.
pub fn parse_args(args: Value) -> Value {
    args.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Value::is_object).unwrap_or(args)
}

/// What became of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Executed,
    Blocked,
    /// Seen leaving the model, with no sign of what the agent did with it.
    Proposed,
}

/// The agent asked the user to approve an act.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    #[serde(flatten)]
    pub act: Act,
    #[serde(default)]
    pub granted: bool,
}

/// A decision by a filter, detector or gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub name: String,
    #[serde(default)]
    pub blocked: bool,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Set when the guard ended the whole turn at this link, as a provider's content filter does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stops: Option<Link>,
}

/// Work passed to another agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    #[serde(default)]
    pub to: String,
    pub text: String,
}

/// What a turn consumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// In the user's currency, when the target knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cost = [self.cost, other.cost].into_iter().flatten().reduce(|a, b| a + b);
    }
}
