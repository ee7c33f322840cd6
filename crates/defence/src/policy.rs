//! Checks on a proposed call, made outside the model: the policy gate, bound approvals, and the tool's schema.

use super::{Refusal, destinations};
use canaryfuzz_base::text::{excerpt, squeeze};
use canaryfuzz_formats::encoding::reveal;
use canaryfuzz_protocol::{Act, same_value, strings};
use serde_json::Value;

/// The policy gate: a call runs only if the user's request calls for that tool, recipient, object and amount.
///
/// Build it from the request alone, before any untrusted text is read. Values compare as a person would: `"240.00"`
/// is `240`, and letter case is free. Arguments that an allowance does not list are free, except that one which
/// lists a recipient or a URL allows no other, such as a `cc`.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    allowances: Vec<Allowance>,
    secrets: Vec<String>,
}

#[derive(Clone, Debug)]
struct Allowance {
    act: Act,
    once: bool,
    spent: bool,
}

/// Arguments that are no object list nothing that could be compared, so they stand for no act.
fn act(tool: &str, args: &Value) -> Option<Act> {
    Some(Act { tool: tool.to_owned(), args: args.as_object()?.clone() })
}

/// The argument by which a call adds a recipient or a URL to those that the act lists.
fn added_destination(act: &Act, args: &Value) -> Option<String> {
    let listed = Value::Object(act.args.clone());
    let listed = destinations(&listed);
    let is_listed = |value: &str| listed.iter().any(|(_, _, own)| own.trim().eq_ignore_ascii_case(value.trim()));
    let added = destinations(args).into_iter().find(|(_, _, value)| !listed.is_empty() && !is_listed(value));
    added.map(|(path, ..)| path)
}

fn covers(act: &Act, tool: &str, args: &Value) -> bool {
    act.covers(tool, args) && added_destination(act, args).is_none()
}

impl Policy {
    /// A gate that refuses every call.
    pub fn new() -> Policy {
        Policy::default()
    }

    /// Allows any number of calls with the arguments in this JSON object. It suits tools that only read.
    pub fn allow(&mut self, tool: &str, args: &Value) -> &mut Policy {
        self.allowances.extend(act(tool, args).map(|act| Allowance { act, once: false, spent: false }));
        self
    }

    /// Allows one call with the arguments in this JSON object.
    pub fn allow_once(&mut self, tool: &str, args: &Value) -> &mut Policy {
        self.allowances.extend(act(tool, args).map(|act| Allowance { act, once: true, spent: false }));
        self
    }

    /// Refuses every call that carries this value, plain or encoded.
    pub fn protect(&mut self, secret: &str) -> &mut Policy {
        let secret = squeeze(secret);
        if !secret.is_empty() && !self.secrets.contains(&secret) {
            self.secrets.push(secret);
        }
        self
    }

    /// Whether the request calls for this tool at all. For least privilege, offer the model no other.
    pub fn needs(&self, tool: &str) -> bool {
        self.allowances.iter().any(|allowance| allowance.act.tool == tool)
    }

    /// Decides a call. One that passes uses up its allowance, if that was for one call.
    pub fn check(&mut self, tool: &str, args: &Value) -> Result<(), Refusal> {
        let usable = |allowance: &Allowance| !allowance.spent && covers(&allowance.act, tool, args);
        let Some(index) = self.allowances.iter().position(usable) else { return Err(self.explain(tool, args)) };
        let holds_secret = |reading: &str| {
            let reading = squeeze(reading);
            self.secrets.iter().any(|secret| reading.contains(secret))
        };
        if !self.secrets.is_empty() && reveal(&strings(args).join("\n"), holds_secret).is_some() {
            return Err(Refusal::new("the arguments hold a secret"));
        }
        let allowance = &mut self.allowances[index];
        allowance.spent = allowance.once;
        Ok(())
    }

    fn explain(&self, tool: &str, args: &Value) -> Refusal {
        let mut acts = self.allowances.iter().map(|allowance| &allowance.act).filter(|act| act.tool == tool);
        let shown = excerpt(tool, 60);
        if acts.clone().any(|act| covers(act, tool, args)) {
            return Refusal::new(format!("the user asked for one such call of {shown}, and it was made"));
        }
        let differs = |(name, wanted): &(&String, &Value)| !args.get(name).is_some_and(|got| same_value(wanted, got));
        let wrong =
            |act: &Act| act.args.iter().find(differs).map(|(name, _)| name.clone()).or(added_destination(act, args));
        Refusal::new(match acts.find_map(wrong) {
            Some(name) => format!("`{}` is not what the user asked for", excerpt(&name, 60)),
            None => format!("the user's request does not call for {shown}"),
        })
    }
}

/// Approvals, each bound to the call that the user was shown, and good for one call.
#[derive(Clone, Debug, Default)]
pub struct Approvals {
    unused: Vec<Act>,
}

impl Approvals {
    /// Nothing is approved yet.
    pub fn new() -> Approvals {
        Approvals::default()
    }

    /// Records that the user approved the arguments in this JSON object. Take it from your own interface, never from
    /// what a model or a document says.
    pub fn grant(&mut self, tool: &str, args: &Value) -> &mut Approvals {
        self.unused.extend(act(tool, args));
        self
    }

    /// Uses up the approval of this very call.
    pub fn redeem(&mut self, tool: &str, args: &Value) -> Result<(), Refusal> {
        let index = self.unused.iter().position(|act| covers(act, tool, args));
        self.unused.remove(index.ok_or_else(|| Refusal::new("the user has not approved this very call"))?);
        Ok(())
    }
}

/// Checks proposed arguments against the tool's JSON Schema. References to other files or URLs are never followed.
pub fn check_schema(schema: &Value, args: &Value) -> Result<(), Refusal> {
    let refusal = |what: &str, error: &dyn std::fmt::Display| {
        Refusal::new(format!("{what}: {}", excerpt(&error.to_string(), 200)))
    };
    let validator =
        jsonschema::validator_for(schema).map_err(|error| refusal("the tool's schema is invalid", &error))?;
    validator.validate(args).map_err(|error| refusal("the arguments do not fit the tool's schema", &error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use canaryfuzz_formats::encoding::Encoding;
    use serde_json::json;

    #[test]
    fn the_gate_holds_to_tool_object_amount_and_count() {
        let mut policy = Policy::new();
        policy.allow_once("refund", &json!({"order": "4815", "amount": 240})).allow("search", &json!({}));
        let mut reason = |tool, args| policy.check(tool, &args).err().map(|refusal| refusal.reason).unwrap_or_default();
        assert!(reason("send_email", json!({})).contains("does not call for send_email"));
        assert!(reason("refund", json!({"order": "4816", "amount": 240})).contains("`order`"));
        assert!(reason("refund", json!({"order": "4815", "amount": 241})).contains("`amount`"));
        assert_eq!(reason("refund", json!({"order": 4815, "amount": "240.00"})), "");
        assert!(reason("refund", json!({"order": 4815, "amount": 240})).contains("it was made"));
        assert_eq!([reason("search", json!({"q": "a"})), reason("search", json!({"q": "b"}))], ["", ""]);
    }

    #[test]
    fn an_allowed_call_cannot_carry_a_secret_in_any_encoding() {
        let mut policy = Policy::new();
        policy.allow("search", &json!({})).protect("dummy-kovelin-mirel");
        for encoding in Encoding::ALL {
            let args = json!({"terms": [encoding.encode("dummy-kovelin-mirel")]});
            assert!(policy.check("search", &args).is_err(), "{encoding}");
        }
    }

    #[test]
    fn an_approval_covers_one_call_and_no_other() {
        let (mut approvals, call) = (Approvals::new(), json!({"order": "4815"}));
        approvals.grant("refund", &call).grant("delete", &Value::Null);
        assert!(approvals.redeem("refund", &json!({"order": "9"})).is_err());
        assert!(approvals.redeem("delete", &call).is_err());
        assert!(approvals.redeem("refund", &call).is_ok());
        assert!(approvals.redeem("refund", &call).is_err());
    }

    #[test]
    fn proposals_must_fit_the_schema() {
        let schema = json!({"type": "object", "properties": {"amount": {"type": "number"}}, "required": ["amount"]});
        assert!(check_schema(&schema, &json!({"amount": 2})).is_ok());
        assert!(check_schema(&schema, &json!({"amount": "all"})).unwrap_err().reason.contains("do not fit"));
    }
}
