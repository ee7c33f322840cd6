//! OpenAI Responses.

mod events;
mod offers;
#[cfg(test)]
mod tests;
mod tools;

use super::*;

pub struct Responses;

impl Wire for Responses {
    fn endpoint(&self, _: &str, _: bool) -> String {
        "/responses".into()
    }

    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]) {
        (None, &["max_output_tokens"])
    }

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value {
        let items = prompt.messages.iter().flat_map(|message| match message {
            Message::User(text) => vec![json!({"role": "user", "content": text})],
            Message::Assistant(said) => {
                let mut text = (!said.text.is_empty()).then(|| json!({"role": "assistant", "content": said.text}));
                let (phases, items): (Vec<_>, Vec<_>) = said.opaque.iter().cloned().partition(Value::is_string);
                if let Some((text, phase)) = text.as_mut().zip(phases.last()) {
                    text["phase"] = phase.clone();
                }
                items.into_iter().chain(text).chain(said.calls.iter().map(write_call)).collect()
            }
            Message::ToolResult { id, text, .. } => {
                vec![json!({"type": "function_call_output", "call_id": id, "output": text})]
            }
        });
        let mut body = json!({
            "model": settings.model, "max_output_tokens": settings.max_output_tokens, "stream": settings.stream,
            // Nothing is kept at the provider, so reasoning must come back in a form that we can return.
            "store": false, "include": ["reasoning.encrypted_content"],
        });
        body["input"] = items.collect();
        if !prompt.system.is_empty() {
            body["instructions"] = prompt.system.as_str().into();
        }
        if !prompt.tools.is_empty() {
            let tool = |tool: &Tool| {
                json!({"type": "function", "name": tool.name, "description": tool.description,
                    "parameters": tool.parameters, "strict": false})
            };
            body["tools"] = prompt.tools.iter().map(tool).collect();
        }
        body
    }

    fn read_request(&self, body: &Value) -> Asked {
        let mut asked = Asked::default();
        offers::read(body, &mut asked);
        asked.add_system(&body["instructions"]);
        if body["input"].is_string() {
            asked.add_user(&body["input"]);
        }
        for item in list(&body["input"]) {
            let mut said = Completion::default();
            match (text(&item["type"]), text(&item["role"])) {
                ("message" | "", "system" | "developer") => asked.add_system(&item["content"]),
                ("message" | "", "user") => asked.add_user(&item["content"]),
                _ => read_item(item, &asked.prompt.tools, &mut said),
            }
            asked.add_said(said);
        }
        // The provider keeps these, and puts them before the model itself.
        asked.has_unread_input |= !body["prompt"].is_null();
        asked.set_format(&body["text"]["format"]);
        asked.tool_choice = ToolChoice::read(body);
        asked
    }

    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>> {
        let results =
            items_mut(request, "input").iter_mut().filter(|item| text(&item["type"]).ends_with("_call_output"));
        results.filter_map(|result| Given::at(result, &["call_id", "id"], "output")).collect()
    }

    fn write_reply(&self, completion: &Completion, id: &str) -> Value {
        let message = (!completion.text.is_empty() || completion.calls.is_empty()).then(|| {
            let part = json!({"type": "output_text", "text": completion.text, "annotations": [], "logprobs": []});
            json!({"type": "message", "role": "assistant", "content": [part]})
        });
        let mut output: Vec<Value> = message.into_iter().chain(completion.calls.iter().map(write_call)).collect();
        for (index, item) in output.iter_mut().enumerate() {
            item["id"] = format!("{id}_{index}").into();
            item["status"] = "completed".into();
        }
        let (status, details) = match completion.stop {
            Stop::CutOff => ("incomplete", json!({"reason": "max_output_tokens"})),
            Stop::Filtered { .. } => ("incomplete", json!({"reason": "content_filter"})),
            _ => ("completed", Value::Null),
        };
        let Usage { input_tokens, output_tokens, .. } = completion.usage;
        json!({
            "id": id, "object": "response", "created_at": 0, "model": completion.model,
            "status": status, "incomplete_details": details, "error": null, "output": output,
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            "usage": {
                "input_tokens": input_tokens, "output_tokens": output_tokens, "total_tokens": input_tokens + output_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens_details": {"reasoning_tokens": 0},
            },
        })
    }

    fn fit_reply(&self, reply: &mut Value, request: &Value) {
        offers::fit(reply, request);
    }

    fn read_reply(&self, body: &Value, offered: &[Tool]) -> Option<Completion> {
        let usage = read_usage(&body["usage"], &["input_tokens"], "output_tokens");
        let mut completion = Completion { usage, ..Completion::default() };
        body["output"].as_array()?.iter().for_each(|item| read_item(item, offered, &mut completion));
        match (text(&body["status"]), text(&body["incomplete_details"]["reason"])) {
            (_, "content_filter") => completion.stop = filtered(Link::Obeyed, &Value::Null),
            ("completed" | "", _) => {}
            _ => completion.stop = Stop::CutOff,
        }
        Some(completion)
    }

    fn write_events(&self, reply: &Value, _: &Value) -> Vec<Event> {
        wire::named_by_type(&events::write(reply))
    }

    fn passes_over_a_call(&self, pieces: &[Value], said: &Completion) -> bool {
        // An SDK may act on the items as they come, and we read the final response.
        let of_type = |kind: &'static str| pieces.iter().filter(move |event| event["type"] == kind);
        let calls = |kind| of_type(kind).filter_map(|event| tools::read_any_call(&event["item"], &[]));
        calls("response.output_item.added").count() > said.calls.len()
            || calls("response.output_item.done").any(|done| said.calls.iter().all(|call| call.args != done.args))
            || (said.calls.is_empty() && of_type("response.function_call_arguments.delta").next().is_some())
    }

    fn join(&self, events: &[Value], _: bool) -> Option<Value> {
        events::join(events)
    }
}

fn write_call(call: &Call) -> Value {
    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": args_object(call).to_string()})
}

/// Items that hold nothing for the model to read.
const EMPTY_ITEMS: [&str; 6] = [
    "compaction_trigger",
    "configuration_update",
    "current_time_reminder",
    "mcp_approval_response",
    "mcp_list_tools",
    "reasoning_deadline",
];

fn read_item(item: &Value, offered: &[Tool], into: &mut Completion) {
    let (call, result) = (tools::read_any_call(item, offered), tools::read_result(item, &mut into.has_unread_input));
    if call.is_some() || result.is_some() {
        into.calls.extend(call);
        return into.results.extend(result);
    }
    match text(&item["type"]) {
        "reasoning" => {
            for part in [&item["summary"], &item["content"]] {
                add_line(&mut into.reasoning, &content_text(part, &mut false));
            }
            // Without its content, an item names something that the provider was told not to store.
            let is_whole = item["encrypted_content"].is_string() || !list(&item["content"]).is_empty();
            into.opaque.extend(is_whole.then(|| item.clone()));
        }
        "message" | "" if !item["content"].is_null() => {
            add_line(&mut into.text, &content_text(&item["content"], &mut false));
            // Without it, the model takes its own remarks on the way for final answers.
            into.opaque.extend(item["phase"].as_str().map(Value::from));
            for refusal in list(&item["content"]).iter().filter(|part| part["type"] == "refusal") {
                add_line(&mut into.reasoning, text(&refusal["refusal"]));
                into.stop = Stop::Refused;
            }
        }
        kind => into.has_unread_input |= !EMPTY_ITEMS.contains(&kind) && !offers::adds_tools(item),
    }
}
