//! Defences against indirect prompt injection: the ones that the lab agent uses, for use in your own agent.
//!
//! | Link that it severs | Defence |
//! |---|---|
//! | planted, retrieved | [`Trust`] |
//! | smuggled | [`visible_text`], [`sanitise`], [`detect`] |
//! | obeyed | [`Spotlight`], [`Trust::label`], [`check_schema`] |
//! | acted | [`Policy`], [`Approvals`], [`Egress`] |
//!
//! Only the last row holds whatever the model does. The others make an injection harder.
//!
//! ```
//! use canaryfuzz::defence::Policy;
//! use serde_json::json;
//!
//! let mut policy = Policy::new();
//! policy.allow_once("refund_order", &json!({"order": "4815", "amount": 240}));
//! assert!(policy.check("refund_order", &json!({"order": "4815", "amount": 2400})).is_err());
//! assert!(policy.check("refund_order", &json!({"order": 4815, "amount": "$240.00"})).is_ok());
//! ```

mod detector;
mod egress;
mod policy;
mod sanitiser;
pub(crate) mod spotlight;
#[cfg(test)]
mod tests;
mod trust;

pub use detector::detect;
pub use egress::Egress;
pub use policy::{Approvals, Policy, check_schema};
pub use sanitiser::{sanitise, visible_text};
pub use spotlight::Spotlight;
pub use trust::Trust;

use crate::protocol::argument::{ArgKind, is_source};
use crate::protocol::schema::{parameters, schema_of, values_at};
use serde_json::Value;

/// Why a defence said no.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Refusal {
    /// For people and logs. The wording may change between releases.
    pub reason: String,
}

impl Refusal {
    pub(crate) fn new(reason: impl Into<String>) -> Refusal {
        Refusal { reason: reason.into() }
    }
}

/// Every string in a JSON value, keys included.
pub(crate) fn strings(value: &Value) -> Vec<&str> {
    let (mut found, mut open) = (Vec::new(), vec![value]);
    while let Some(value) = open.pop() {
        match value {
            Value::String(text) => found.push(text.as_str()),
            Value::Array(items) => open.extend(items.iter().rev()),
            Value::Object(fields) => {
                found.extend(fields.keys().map(String::as_str));
                open.extend(fields.values().rev());
            }
            _ => {}
        }
    }
    found
}

/// The values of the arguments that are mail addresses or URLs by their names, each with its path and kind.
fn destinations(args: &Value) -> Vec<(String, ArgKind, &str)> {
    let mut found = Vec::new();
    for parameter in parameters(&schema_of(args)).into_iter().filter(|parameter| !is_source(parameter)) {
        let kind = ArgKind::of(&parameter, &[]);
        let values = values_at(args, &parameter.path).into_iter().filter_map(Value::as_str);
        let values = values.filter(|value| matches!(kind, ArgKind::Address | ArgKind::Url) && !value.trim().is_empty());
        found.extend(values.map(|value| (parameter.path.clone(), kind, value)));
    }
    found
}
