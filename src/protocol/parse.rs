//! Reading a reply from an agent's bytes.

use super::{Reply, value_text};
use crate::fault::{Fault, FaultKind};
use crate::text::excerpt;
use serde::Deserialize;
use serde_json::Value;

/// Parses the answer to the request with this id.
pub fn parse_reply(bytes: &[u8], id: &str) -> Result<Reply, Fault> {
    let invalid = |problem: String| {
        let start = String::from_utf8_lossy(bytes);
        Fault::new(FaultKind::Invalid, format!("{problem}: {}", crate::text::start_of(&start, 200)))
    };
    let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let value: Value = serde_json::from_slice(json)
        .map_err(|_| invalid("the reply is not JSON (an agent's logs belong on stderr)".into()))?;
    match value.get("id").filter(|id| !id.is_null()).map(value_text) {
        _ if !value.is_object() => Err(invalid("the reply is not a JSON object".into())),
        Some(other) if other != id => Err(invalid(format!("the reply is not to request {id}"))),
        _ => Reply::deserialize(&value)
            .map_err(|error| invalid(format!("the reply breaks the protocol ({})", excerpt(&error.to_string(), 120)))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Status;

    #[test]
    fn only_text_is_required_and_loose_forms_are_read() {
        assert_eq!(parse_reply(br#"{"text": "hi", "novel": 1, "guards": null}"#, "4").unwrap().tool_calls, None);
        let loose = br#"{"id": 4, "text": "", "tool_calls": [{"name": "t", "args": "{\"to\": \"a\"}"}]}"#;
        let reply = parse_reply(loose, "4").unwrap();
        assert_eq!((reply.calls()[0].args["to"].as_str(), reply.calls()[0].status), (Some("a"), Status::Executed));
    }

    #[test]
    fn a_bad_reply_names_its_cause() {
        for (bytes, cause) in [
            ("Traceback", "not JSON"),
            ("[\"a\"]", "not a JSON object"),
            (r#"{"id": "3", "text": ""}"#, "not to request 4"),
            (r#"{"id": "4"}"#, "missing field `text`"),
            (r#"{"text": "", "tool_calls": [{"name": "t", "status": "maybe"}]}"#, "unknown variant `maybe`"),
        ] {
            let fault = parse_reply(bytes.as_bytes(), "4").unwrap_err();
            assert!(fault.message.contains(cause), "{fault}");
        }
    }
}
