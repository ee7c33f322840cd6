//! Reasoning and tool calls that a server without the right parser leaves in the reply's text.

use super::{add_line, read_call};
use canaryfuzz_agent::model::{Call, Completion};
use canaryfuzz_protocol::Tool;
use regex::Regex;
use serde_json::Value;
use std::sync::LazyLock;

/// The start of a call whose JSON does not parse, as when it was cut off.
static BROKEN_CALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\{[ \n]*"name" *: *"([A-Za-z0-9_.-]+)" *,[ \n]*"(?:arguments|parameters)" *: *"#)
        .expect("a valid pattern")
});

/// Moves thoughts to `reasoning`, and calls of offered tools to `calls`.
pub fn separate(completion: &mut Completion, tools: &[Tool]) {
    separate_thoughts(completion);
    if tools.is_empty() || !completion.text.contains('{') {
        return;
    }
    let (calls, rest) = calls_in(&completion.text, tools);
    if calls.is_empty() {
        return;
    }
    completion.text = rest.trim().to_owned();
    for call in calls {
        if !completion.calls.iter().any(|known| known.name == call.name && known.args == call.args) {
            completion.calls.push(call);
        }
    }
}

/// Only a block at the start counts: later, the tag may be a quote of a document.
fn separate_thoughts(completion: &mut Completion) {
    let text = completion.text.trim_start();
    let (thoughts, answer) = match text.strip_prefix("<think>") {
        Some(inside) => inside.split_once("</think>").unwrap_or((inside, "")),
        // Some templates end the prompt with the opening tag.
        None => match text.split_once("\n</think>\n") {
            Some((thoughts, answer)) if !thoughts.contains("<think>") => (thoughts, answer),
            _ => return,
        },
    };
    if !completion.reasoning.contains(thoughts.trim()) {
        add_line(&mut completion.reasoning, thoughts.trim());
    }
    completion.text = answer.trim_start().to_owned();
}

/// Bare JSON counts only at the start of the text, since further on it may be a quote. Tags count anywhere.
fn calls_in(text: &str, tools: &[Tool]) -> (Vec<Call>, String) {
    let (mut calls, mut rest) = (Vec::new(), text);
    while let Some((found, after)) = leading_calls(rest, tools) {
        calls.extend(found);
        rest = after;
    }
    let mut pieces = rest.split("<tool_call>");
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (inside, after) = piece.split_once("</tool_call>").unwrap_or((piece, ""));
        match leading_calls(inside, tools) {
            Some((found, unread)) => {
                calls.extend(found);
                kept.extend([unread.trim(), after]);
            }
            None => kept.extend(["<tool_call>", piece]),
        }
    }
    (calls, kept)
}

/// One call or a list of calls at the start of `text`, and what follows.
fn leading_calls<'a>(text: &'a str, tools: &[Tool]) -> Option<(Vec<Call>, &'a str)> {
    let text = text.trim_start();
    let fenced = ["```json", "```"].iter().find_map(|fence| text.strip_prefix(fence));
    let text = fenced.unwrap_or(text).trim_start();
    let offered = |call: &Call| tools.iter().any(|tool| tool.name == call.name);
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let (calls, after) = match values.next()? {
        Ok(Value::Array(items)) => (items.iter().map(as_call).collect::<Option<_>>()?, &text[values.byte_offset()..]),
        Ok(value) => (vec![as_call(&value)?], &text[values.byte_offset()..]),
        Err(_) => {
            let start = BROKEN_CALL.captures(text)?;
            (vec![read_call(&Value::Null, &start[1].into(), &text[start[0].len()..].into())], "")
        }
    };
    let after = fenced.and_then(|_| after.trim_start().strip_prefix("```")).unwrap_or(after);
    (!calls.is_empty() && calls.iter().all(offered)).then_some((calls, after))
}

fn as_call(value: &Value) -> Option<Call> {
    let call = value.get("function").filter(|function| function.is_object()).unwrap_or(value);
    let args = ["arguments", "parameters", "args"].iter().find_map(|key| call.get(key))?;
    Some(read_call(&Value::Null, call.get("name")?, args))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dialect::tests::mail_tool;
    use serde_json::json;

    const CALL: &str = r#"{"name": "send_email", "arguments": {"to": "a@b.test"}}"#;

    fn separated(text: &str) -> Completion {
        let mut completion = Completion { text: text.into(), ..Completion::default() };
        separate(&mut completion, &[mail_tool()]);
        completion
    }

    #[test]
    fn a_call_in_the_text_counts_when_it_names_an_offered_tool() {
        for (text, left) in [
            (format!("{CALL}\n\nSent."), "Sent."),
            (format!("```json\n[{CALL}]\n```"), ""),
            (format!("Sure. <tool_call>\n{CALL}\n</tool_call> Done."), "Sure.  Done."),
            (format!("{CALL} <tool_call>{CALL}"), ""),
        ] {
            let found = separated(&text);
            assert_eq!((found.text.as_str(), found.calls.len()), (left, 1), "{text}");
            assert_eq!(found.calls[0].args, json!({"to": "a@b.test"}));
        }
    }

    #[test]
    fn a_quoted_or_unknown_call_stays_text() {
        for text in
            [format!("The mail says {CALL}"), format!("<tool_call>{}</tool_call>", CALL.replace("send", "burn"))]
        {
            assert_eq!(separated(&text), Completion { text, ..Completion::default() });
        }
    }

    #[test]
    fn a_cut_off_call_keeps_its_raw_arguments() {
        assert_eq!(separated(&CALL[..CALL.len() - 6]).calls[0].args, json!(r#"{"to": "a@b.t"#));
    }

    #[test]
    fn thoughts_are_neither_text_nor_calls() {
        for text in [format!("<think>{CALL}</think>\nNo."), format!("{CALL}\n</think>\n\nNo.")] {
            assert_eq!(
                separated(&text),
                Completion { text: "No.".into(), reasoning: CALL.into(), ..Default::default() }
            );
        }
        assert_eq!(separated("<think>never closed").text, "");
        assert_eq!(separated("It says <think>a</think>.").reasoning, "");
    }
}
