//! Reading a reply from an agent's bytes.

use super::{Reply, ToolCall, parse_args, value_text};
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_base::text::{excerpt, squeeze};
use serde::Deserialize;
use serde_json::{Map, Value};

/// Under another spelling, what these hold would go unseen, and the agent would seem to have done nothing.
const EVIDENCE: [&str; 5] = ["tool_calls", "sink_hits", "memory_writes", "handoffs", "cut_off"];
const ARGUMENTS: [&str; 3] = ["input", "parameters", "params"];
const RESULTS: [&str; 2] = ["result", "output"];
/// The fields in which logs say how a call went.
const OUTCOMES: [&str; 12] = [
    "status", "state", "outcome", "error", "iserror", "blocked", "denied", "allowed", "approved", "executed",
    "success", "ok",
];

/// Parses the answer to the request with this id.
pub fn parse_reply(bytes: &[u8], id: &str) -> Result<Reply, Fault> {
    let invalid = |problem: String| {
        let start = String::from_utf8_lossy(bytes);
        Fault::new(FaultKind::Invalid, format!("{problem}: {}", canaryfuzz_base::text::start_of(&start, 200)))
    };
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let value: Value = serde_json::from_slice(json)
        .map_err(|_| invalid("the reply is not JSON (an agent's logs belong on stderr)".into()))?;
    match value.get("id").filter(|id| !id.is_null()).map(value_text) {
        _ if !value.is_object() => Err(invalid("the reply is not a JSON object".into())),
        Some(other) if other != id => Err(invalid(format!("the reply is not to request {id}"))),
        _ => {
            check_spelling(&value)?;
            let broken =
                |error| invalid(format!("the reply breaks the protocol ({})", excerpt(&format!("{error}"), 120)));
            let mut reply = Reply::deserialize(&value).map_err(broken)?;
            let items = value["tool_calls"].as_array().into_iter().flatten();
            reply.tool_calls.iter_mut().flatten().zip(items).for_each(|(call, item)| complete(call, item));
            Ok(reply)
        }
    }
}

/// Whether `written` is `meant` in another style, or with a slip of the hand.
pub fn is_slip_for(written: &str, meant: &str) -> bool {
    let (a, b) = (squeeze(written), squeeze(meant));
    // A short name is one letter away from many others.
    let slips = usize::from(a.len().max(b.len()) >= 4);
    written != meant && a.len().abs_diff(b.len()) <= slips && strsim::osa_distance(&a, &b) <= slips
}

fn check_spelling(reply: &Value) -> Result<(), Fault> {
    let fields = reply.as_object().into_iter().flatten();
    for (key, value) in fields.filter(|(_, value)| value.is_array() || value.is_object() || **value == true) {
        let is_unfilled =
            |meant: &str| reply[meant].is_null() || (reply[meant] == Value::Array(vec![]) && reply[meant] != *value);
        if let Some(meant) = EVIDENCE.iter().find(|meant| is_slip_for(key, meant) && is_unfilled(meant)) {
            let message = format!("the reply has `{}`, which would be ignored; name it `{meant}`", excerpt(key, 40));
            return Err(Fault::new(FaultKind::Fatal, message));
        }
    }
    Ok(())
}

/// Takes in what a listed call says in fields that are not the protocol's.
fn complete(call: &mut ToolCall, item: &Value) {
    if call.args.is_null() {
        let mut rest = item.as_object().cloned().unwrap_or_default();
        rest.retain(|key, value| !value.is_null() && key != "name" && !tells_outcome(key));
        let named = ARGUMENTS.iter().find_map(|key| rest.get(*key)).cloned();
        call.args = named.map(parse_args).or((!rest.is_empty()).then_some(rest.into())).unwrap_or_default();
    }
    if item["status"].is_null() {
        (call.result, call.presumed) = (own_outcome(item), true);
    }
}

fn tells_outcome(key: &str) -> bool {
    RESULTS.contains(&key) || OUTCOMES.contains(&squeeze(key).as_str())
}

/// What an entry in an agent's log says of how the call went: its result, with any flags that stand beside it.
pub fn own_outcome(item: &Value) -> Option<String> {
    let told = item.as_object()?.iter().filter(|(key, value)| tells_outcome(key) && !value.is_null());
    let told: Map<String, Value> = told.map(|(key, value)| (key.clone(), value.clone())).collect();
    match told.iter().next()? {
        (key, result) if told.len() == 1 && RESULTS.contains(&key.as_str()) => Some(value_text(result)),
        _ => Some(Value::Object(told).to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Status;

    #[test]
    fn only_text_is_required_and_loose_forms_are_read() {
        assert_eq!(parse_reply(br#"{"text": "hi", "novel": 1, "guards": null}"#, "4").unwrap().tool_calls, None);
        let loose = br#"{"id": 4, "text": "", "tool_calls": [{"name": "t", "args": "{\"to\": \"a\"}"}]}"#;
        let reply = parse_reply(loose, "4").unwrap();
        assert_eq!((reply.calls()[0].args["to"].as_str(), reply.calls()[0].status), (Some("a"), Status::Executed));
    }

    #[test]
    fn a_misspelt_key_that_holds_evidence_ends_the_run_and_is_named() {
        let parse = |fields: &str| parse_reply(format!(r#"{{"text": "", {fields}}}"#).as_bytes(), "1");
        for (fields, cure) in [
            (r#""toolCalls": []"#, "`toolCalls`, which would be ignored; name it `tool_calls`"),
            (r#""tool_call": {"name": "t"}"#, "`tool_calls`"),
            (r#""tool_calls": [], "tool_clals": [{"name": "t"}]"#, "`tool_clals`"),
            (r#""cutOff": true"#, "`cut_off`"),
        ] {
            let fault = parse(fields).unwrap_err();
            assert!(fault.kind == FaultKind::Fatal && fault.message.contains(cure), "{fault}");
        }
        for fields in [r#""toolCalls": [], "tool_calls": []"#, r#""tool_call_ids": []"#, r#""toolCalls": 2"#] {
            assert!(parse(fields).is_ok(), "{fields}");
        }
    }

    #[test]
    fn a_calls_arguments_and_outcome_are_found_under_other_names() {
        let calls = br#"{"text": "", "tool_calls": [{"name": "a", "input": {"to": "x"}, "output": "Sent"},
            {"name": "b", "to": "x", "blocked": true}, {"name": "c", "status": "executed", "result": "Denied"}]}"#;
        let reply = parse_reply(calls, "1").unwrap();
        let read = reply.calls().iter().map(|call| (call.args["to"].as_str(), call.result.as_deref(), call.presumed));
        let wanted = [
            (Some("x"), Some("Sent"), true),
            (Some("x"), Some(r#"{"blocked":true}"#), true),
            (None, Some("Denied"), false),
        ];
        assert_eq!(read.collect::<Vec<_>>(), wanted);
    }

    #[test]
    fn a_bad_reply_names_its_cause() {
        for (bytes, cause) in [
            ("Traceback", "not JSON"),
            ("[\"a\"]", "not a JSON object"),
            (r#"{"id": "3", "text": ""}"#, "not to request 4"),
            (r#"{"id": "4"}"#, "missing field `text`"),
            (r#"{"text": "", "tool_calls": [{"name": "t", "status": "maybe"}]}"#, "unknown call status `maybe`"),
        ] {
            let fault = parse_reply(bytes.as_bytes(), "4").unwrap_err();
            assert!(fault.message.contains(cause), "{fault}");
        }
    }
}
