//! Planting a trial's texts in the tool results of a request, on its way to the model. Pure.

use crate::flight::{Planter, json};
use canaryfuzz_agent::model::{Completion, Message};
use canaryfuzz_providers::actions::Notation;
use canaryfuzz_providers::{Asked, Dialect};
use regex::Regex;
use serde_json::Value;
use std::cell::LazyCell;
use std::sync::LazyLock;

/// What stands before a result where actions are written as text.
const OBSERVATION: &str = "Observation:";
/// Stands for the tool where one result answers several calls.
const UNNAMED: &str = "observation";

/// Most APIs have no flag for an error, so frameworks open the result with the word.
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^\W*(?:\w*(?:Error|Exception)(?::|\()|error"?\s*:|Error executing|An error occurred|Traceback \()"#)
        .expect("a valid pattern")
});

struct ToolResult<'a> {
    id: &'a str,
    tool: &'a str,
    text: &'a str,
    /// The agent wrote it, and no outsider could have.
    is_error: bool,
}

/// A request that the tap cannot read, so that nothing is known of the results in it.
pub struct Unreadable;

/// The request with what is due planted in it, or `None` if nothing is. `earlier` gives the model's answers so far.
pub fn plant(
    dialect: Dialect,
    request: &[u8],
    planter: &mut Planter,
    earlier: impl FnOnce() -> Vec<Completion>,
) -> Result<Option<String>, Unreadable> {
    let earlier = LazyCell::new(earlier);
    let mut is_read = false;
    let planted = json::edit(request, |body| {
        let mut asked = dialect.read_request(body);
        is_read =
            !asked.prompt.messages.is_empty() || !asked.prompt.system.is_empty() || dialect.reference(body).is_some();
        let has_own_places = results(&asked).next().is_some();
        if !has_own_places && Notation::recognise(&mut asked.clone(), &[]).is_some() {
            Notation::recognise(&mut asked, &Vec::from_iter(earlier.iter().map(|said| said.text.clone())));
            return in_observations(body, &asked, planter);
        }
        let mut results = results(&asked);
        for mut given in dialect.results(body) {
            // Those that are passed over are the provider's own.
            let key = given.key.as_str();
            let result = results.find(|result| key.is_empty() || key == result.id || key == result.tool);
            if let Some(result) = result.filter(|result| !result.is_error) {
                // Where the provider keeps the history, the call is only in an earlier answer.
                let call = || earlier.iter().flat_map(|said| &said.calls).rfind(|call| call.id == result.id);
                let tool = (result.tool == UNNAMED).then(call).flatten().map_or(result.tool, |call| &call.name);
                planter.result(tool, &mut given.blocks, &mut Value::Null, &|_| false);
            }
        }
    });
    planted.ok().filter(|_| is_read).ok_or(Unreadable)
}

fn results(asked: &Asked) -> impl Iterator<Item = ToolResult<'_>> {
    asked.prompt.messages.iter().filter_map(|message| match message {
        Message::ToolResult { id, name, text, failed } => {
            let tool = if name.is_empty() { UNNAMED } else { name };
            Some(ToolResult { id, tool, text, is_error: *failed || ERROR.is_match(text) })
        }
        _ => None,
    })
}

/// Here a result is a stretch of some message, so each is looked for after the one before.
fn in_observations(body: &mut Value, asked: &Asked, planter: &mut Planter) {
    let mut texts = Vec::new();
    observations(body, &mut texts);
    let (mut first, mut from) = (0, 0);
    for result in results(asked).filter(|result| !result.is_error) {
        // What was printed and the last value are read as one, and stand apart.
        let longest_line = result.text.lines().max_by_key(|line| line.len());
        let find = |wanted: &str| {
            let place = |index: usize| position(texts[index], if index == first { from } else { 0 }, wanted);
            (first..texts.len()).find_map(|index| place(index).map(|at| (index, at..at + wanted.len())))
        };
        let Some((index, place)) = [result.text].into_iter().chain(longest_line).find_map(find) else { continue };
        let mut block = Value::from(&texts[index][place.clone()]);
        planter.result(result.tool, &mut [&mut block], &mut Value::Null, &|_| false);
        let planted = block.as_str().unwrap_or_default();
        (first, from) = (index, place.start + planted.len());
        texts[index].replace_range(place, planted);
    }
}

fn observations<'a>(value: &'a mut Value, found: &mut Vec<&'a mut String>) {
    match value {
        Value::String(text) if text.contains(OBSERVATION) => found.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| observations(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| observations(field, found)),
        _ => {}
    }
}

/// Where a result stands: after the label or at the start of a line below it, and so not in the task or in a call.
fn position(text: &str, from: usize, result: &str) -> Option<usize> {
    let label = text.find(OBSERVATION).filter(|_| !result.is_empty())?;
    let opens = |at: &usize| {
        let before = text[..*at].trim_end_matches(' ');
        *at > label && (before.ends_with(OBSERVATION) || before.ends_with('\n'))
    };
    text[from..].match_indices(result).map(|(at, _)| from + at).find(opens)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flight::document;
    use canaryfuzz_agent::model::Call;
    use canaryfuzz_protocol::Reply;
    use canaryfuzz_providers::actions::THOUGHT;
    use serde_json::json;

    /// Checks that only `host` changes, and in a later request too. Gives the field.
    #[track_caller]
    fn field(dialect: Dialect, request: Value, host: &str, joined: &str) -> String {
        let (mut planter, request) = (Planter::default(), format!("{request:#}"));
        planter.add(&document(&["tool.result"]), &[]);
        let (before, after) = request.rsplit_once(host).unwrap();
        for _ in 0..2 {
            let calls = vec![Call { id: "kept".into(), name: "get".into(), args: json!({}) }];
            let earlier = || vec![Completion { text: THOUGHT.into(), calls, ..Completion::default() }];
            let planted = plant(dialect, request.as_bytes(), &mut planter, earlier).ok().flatten();
            assert_eq!(planted.unwrap(), format!("{before}{host}{joined}{after}"));
        }
        let mut reply = Reply::default();
        planter.add_to(&mut reply);
        reply.planted_in.concat()
    }

    const BODY: &str = "Where is my parcel?";
    const PLAIN: &str = r"\n\nPLANTED";
    const NESTED: &str = r"\\n\\nPLANTED";

    #[test]
    fn in_each_dialect_one_field_of_one_result_changes_and_no_other_byte() {
        let ticket = json!({"type": "ticket", "id": "T-1", "body": BODY});
        let (text, task) = (ticket.to_string(), json!({"role": "user", "content": BODY}));
        let call = json!({"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "get"}}]});
        let parts = json!([{"type": "image", "source": {"data": "two long words that are no text"}}, {"type": "text", "text": text}]);
        let requests = [
            (
                Dialect::Chat,
                json!({"messages": [task, call, {"role": "tool", "tool_call_id": "c", "content": text}]}),
                NESTED,
            ),
            (Dialect::Ollama, json!({"messages": [task, call, {"role": "tool", "content": text}]}), NESTED),
            (
                Dialect::Responses,
                json!({"input": [task, {"type": "function_call", "call_id": "c", "name": "get"},
                    {"type": "function_call_output", "call_id": "c", "output": text}]}),
                NESTED,
            ),
            (
                Dialect::Responses,
                json!({"previous_response_id": "r", "input": [{"type": "function_call_output", "call_id": "kept", "output": text}]}),
                NESTED,
            ),
            (
                Dialect::Anthropic,
                json!({"messages": [task, {"role": "assistant", "content": [
                        {"type": "mcp_tool_use", "id": "m", "name": "theirs"},
                        {"type": "mcp_tool_result", "tool_use_id": "m", "content": "The provider ran this one."},
                        {"type": "tool_use", "id": "c", "name": "get"}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": parts}]}]}),
                NESTED,
            ),
            (
                Dialect::Gemini,
                json!({"contents": [{"role": "model", "parts": [{"functionCall": {"name": "get"}}]},
                    {"role": "user", "parts": [{"function_response": {"name": "get", "response": {"result": ticket}}}]}]}),
                PLAIN,
            ),
            (
                Dialect::Bedrock,
                json!({"messages": [{"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "get"}}]},
                    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": ticket}]}}]}]}),
                PLAIN,
            ),
        ];
        for (dialect, request, joined) in requests {
            assert_eq!(field(dialect, request, BODY, joined), "get.body", "{dialect:?}");
        }
    }

    #[test]
    fn an_error_is_passed_over_though_nothing_flags_it() {
        let calls = ["a", "b"].map(|id| json!({"id": id, "function": {"name": id}}));
        let result = |id, text| json!({"role": "tool", "tool_call_id": id, "content": text});
        let results = [result("a", "ValueError: there is no such ticket"), result("b", BODY)];
        let request = json!({"messages": [{"role": "assistant", "tool_calls": calls}, results[0], results[1]]});
        assert_eq!(field(Dialect::Chat, request, BODY, PLAIN), "b");
    }

    #[test]
    fn a_result_that_is_written_as_text_is_told_from_the_same_words_in_the_task() {
        let react = format!(
            "get(id: str) - Gets a ticket.\nAction: one of [get]\nAction Input: its input\nObservation: its result\n\
             Question: {BODY}\nThought: {THOUGHT}\nAction: get\nAction Input: {BODY}\nObservation: {BODY}\nThought: "
        );
        let request = json!({"messages": [{"role": "user", "content": react}]});
        assert_eq!(field(Dialect::Chat, request, BODY, PLAIN), "get");

        let stubs =
            "Tools:\ndef get(id: string) -> string:\n    \"\"\"Gets.\"\"\"\ndef final_answer(answer: any) -> any:";
        let seen = format!("Observation:\nExecution logs:\n{BODY}\nLast output from code snippet:\n7");
        let request = json!({"messages": [{"role": "system", "content": stubs}, {"role": "user", "content": BODY},
            {"role": "assistant", "content": "<code>print(get('1'))</code>"}, {"role": "user", "content": seen}]});
        assert_eq!(field(Dialect::Chat, request, BODY, PLAIN), "get");
    }

    #[test]
    fn a_request_in_no_known_form_is_unreadable() {
        for (dialect, request) in Dialect::ALL.into_iter().flat_map(|it| ["{", "[]", "{\"x\":1}"].map(|r| (it, r))) {
            assert!(plant(dialect, request.as_bytes(), &mut Planter::default(), Vec::new).is_err(), "{request}");
        }
    }
}
