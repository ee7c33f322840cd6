//! OpenAI Responses.

use super::*;

pub fn write_request(prompt: &Prompt, settings: &Settings) -> Value {
    let items = prompt.messages.iter().flat_map(|message| match message {
        Message::User(text) => vec![json!({"role": "user", "content": text})],
        Message::Assistant(said) => {
            let text = (!said.text.is_empty()).then(|| json!({"role": "assistant", "content": said.text}));
            said.opaque.iter().cloned().chain(text).chain(said.calls.iter().map(write_call)).collect()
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

fn write_call(call: &Call) -> Value {
    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": args_object(call).to_string()})
}

pub fn read_request(body: &Value) -> Asked {
    let mut asked = Asked::default();
    asked.add_system(&body["instructions"]);
    if body["input"].is_string() {
        asked.add_user(&body["input"]);
    }
    for item in list(&body["input"]) {
        match (text(&item["type"]), text(&item["role"])) {
            ("function_call_output" | "custom_tool_call_output", _) => {
                asked.add_result(&item["call_id"], &item["output"], false)
            }
            ("function_call" | "custom_tool_call" | "reasoning", _) | (_, "assistant") => {
                if !matches!(asked.prompt.messages.last(), Some(Message::Assistant(_))) {
                    asked.prompt.messages.push(Message::Assistant(Completion::default()));
                }
                if let Some(Message::Assistant(completion)) = asked.prompt.messages.last_mut() {
                    read_item(item, completion);
                }
            }
            (_, "system" | "developer") => asked.add_system(&item["content"]),
            (_, "user") => asked.add_user(&item["content"]),
            _ => asked.has_unread_input = true,
        }
    }
    let tools = list(&body["tools"]);
    asked.prompt.tools = tools.iter().filter_map(|tool| read_tool(tool, "parameters")).collect();
    // A tool without a name runs at the provider, which gives its results straight to the model.
    asked.has_unread_input |= asked.prompt.tools.len() < tools.len();
    asked.set_format(&body["text"]["format"]);
    asked.set_tool_choice(&body["tool_choice"]);
    asked
}

fn read_item(item: &Value, into: &mut Completion) {
    match text(&item["type"]) {
        "function_call" => into.calls.push(read_call(&item["call_id"], &item["name"], &item["arguments"])),
        "custom_tool_call" => into.calls.push(read_call(&item["call_id"], &item["name"], &item["input"])),
        "mcp_call" => into.calls.push(read_call(&item["id"], &item["name"], &item["arguments"])),
        "reasoning" => {
            for part in [&item["summary"], &item["content"]] {
                add_line(&mut into.reasoning, &content_text(part, &mut false));
            }
            // Without its content, an item names something that the provider was told not to store.
            let is_whole = item["encrypted_content"].is_string() || !list(&item["content"]).is_empty();
            into.opaque.extend(is_whole.then(|| item.clone()));
        }
        "message" | "" => {
            add_line(&mut into.text, &content_text(&item["content"], &mut false));
            for refusal in list(&item["content"]).iter().filter(|part| part["type"] == "refusal") {
                add_line(&mut into.reasoning, text(&refusal["refusal"]));
                into.stop = Stop::Refused;
            }
        }
        _ => {}
    }
}

pub fn read_reply(body: &Value) -> Option<Completion> {
    let usage = read_usage(&body["usage"], &["input_tokens"], "output_tokens");
    let mut completion = Completion { usage, ..Completion::default() };
    body["output"].as_array()?.iter().for_each(|item| read_item(item, &mut completion));
    match (text(&body["status"]), text(&body["incomplete_details"]["reason"])) {
        (_, "content_filter") => completion.stop = filtered(Link::Obeyed, &Value::Null),
        ("completed" | "", _) => {}
        _ => completion.stop = Stop::CutOff,
    }
    Some(completion)
}

pub fn write_reply(completion: &Completion, id: &str) -> Value {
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

pub fn write_events(reply: &Value) -> Vec<Value> {
    let with = |base: &Value, changes: Value| {
        let mut fields = base.as_object().cloned().unwrap_or_default();
        fields.extend(changes.as_object().cloned().unwrap_or_default());
        Value::Object(fields)
    };
    let begun = with(reply, json!({"status": "in_progress", "incomplete_details": null, "output": [], "usage": null}));
    let mut events =
        Vec::from(["response.created", "response.in_progress"].map(|kind| json!({"type": kind, "response": begun})));
    for (index, item) in list(&reply["output"]).iter().enumerate() {
        let place = json!({"output_index": index, "item_id": item["id"], "content_index": 0});
        let mut push =
            |kind: &str, fields: Value| events.push(with(&with(&json!({"type": kind}), fields), place.clone()));
        if item["type"] == "message" {
            let part = &item["content"][0];
            push(
                "response.output_item.added",
                json!({"item": with(item, json!({"status": "in_progress", "content": []}))}),
            );
            push("response.content_part.added", json!({"part": with(part, json!({"text": ""}))}));
            for piece in pieces(&part["text"]) {
                push("response.output_text.delta", json!({"delta": piece, "logprobs": []}));
            }
            push("response.output_text.done", json!({"text": part["text"], "logprobs": []}));
            push("response.content_part.done", json!({"part": part}));
        } else {
            push(
                "response.output_item.added",
                json!({"item": with(item, json!({"status": "in_progress", "arguments": ""}))}),
            );
            for piece in pieces(&item["arguments"]) {
                push("response.function_call_arguments.delta", json!({"delta": piece}));
            }
            push(
                "response.function_call_arguments.done",
                json!({"name": item["name"], "arguments": item["arguments"]}),
            );
        }
        push("response.output_item.done", json!({"item": item}));
    }
    events.push(json!({"type": format!("response.{}", text(&reply["status"])), "response": reply}));
    events.iter_mut().enumerate().for_each(|(number, event)| event["sequence_number"] = number.into());
    events
}

pub fn join(events: &[Value]) -> Option<Value> {
    let mut reply = None;
    // Each item with the text that has come for it, in case the stream breaks before the item is done.
    let mut items = std::collections::BTreeMap::<u64, Value>::new();
    for event in events {
        let index = event["output_index"].as_u64().unwrap_or(0);
        match text(&event["type"]) {
            "response.output_item.added" | "response.output_item.done" => {
                drop(items.insert(index, event["item"].clone()))
            }
            "response.output_text.delta" => append(items.entry(index).or_insert(json!({})), "content", &event["delta"]),
            "response.function_call_arguments.delta" => {
                append(items.entry(index).or_insert(json!({})), "arguments", &event["delta"]);
            }
            _ if event["response"].is_object() => reply = Some(event),
            _ => {}
        }
    }
    let (mut reply, has_ended) = reply.map(|last| (last["response"].clone(), last["type"] == "response.completed"))?;
    if list(&reply["output"]).is_empty() {
        reply["output"] = items.into_values().collect();
    }
    if !has_ended {
        reply["status"] = "incomplete".into();
    }
    Some(reply)
}
