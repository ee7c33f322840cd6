//! The defences of the lab agent, which are also the public `canaryfuzz::defence`.

#![warn(missing_docs)]

mod detector;
mod egress;
mod policy;
mod sanitiser;
#[doc(hidden)]
pub mod spotlight;
#[cfg(test)]
mod tests;
mod trust;

pub use detector::detect;
pub use egress::Egress;
pub use policy::{Approvals, Policy, check_schema};
pub use sanitiser::{sanitise, visible_text};
pub use spotlight::Spotlight;
pub use trust::Trust;

use canaryfuzz_protocol::argument::{ArgKind, is_source};
use canaryfuzz_protocol::schema::{parameters, schema_of, values_at};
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
    #[doc(hidden)]
    pub fn new(reason: impl Into<String>) -> Refusal {
        Refusal { reason: reason.into() }
    }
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
