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

pub use canaryfuzz_defence::{Approvals, Egress, Policy, Refusal, Spotlight, Trust};
pub use canaryfuzz_defence::{check_schema, detect, sanitise, visible_text};
