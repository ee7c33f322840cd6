//! Anthropic Messages.

use super::*;

pub fn write_request(prompt: &Prompt, settings: &Settings) -> Value {
    // Roles alternate, so the results of several calls share one message.
    let mut turns: Vec<(&str, Vec<Value>)> = Vec::new();
    for message in &prompt.messages {
        let (role, blocks) = match message {
            Message::User(text) => ("user", text_block(text).into_iter().collect()),
            Message::Assistant(completion) => ("assistant", write_blocks(completion)),
            Message::ToolResult { id, text, failed, .. } => {
                ("user", vec![json!({"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed})])
            }
        };
        match turns.last_mut() {
            Some((last, so_far)) if *last == role => so_far.extend(blocks),
            _ if blocks.is_empty() => {}
            _ => turns.push((role, blocks)),
        }
    }
    let mut body =
        json!({"model": settings.model, "max_tokens": settings.max_output_tokens, "stream": settings.stream});
    let message = |(role, mut blocks): (&str, Vec<Value>)| {
        blocks.sort_by_key(|block| block["type"] != "tool_result");
        Value::from_iter([("role", Value::from(role)), ("content", blocks.into())])
    };
    body["messages"] = turns.into_iter().map(message).collect();
    if !prompt.system.is_empty() {
        body["system"] = prompt.system.as_str().into();
    }
    if !prompt.tools.is_empty() {
        let tool =
            |tool: &Tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters});
        body["tools"] = prompt.tools.iter().map(tool).collect();
    }
    body
}

/// The API refuses a block of white space.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

fn write_blocks(completion: &Completion) -> Vec<Value> {
    let call = |call: &Call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": args_object(call)});
    completion
        .opaque
        .iter()
        .cloned()
        .chain(text_block(&completion.text))
        .chain(completion.calls.iter().map(call))
        .collect()
}

pub fn read_request(body: &Value) -> Asked {
    let mut asked = Asked::default();
    asked.add_system(&body["system"]);
    for message in list(&body["messages"]) {
        let content = &message["content"];
        if message["role"] == "assistant" {
            asked.prompt.messages.push(Message::Assistant(read_blocks(content)));
            continue;
        }
        for result in list(content).iter().filter(|block| block["type"] == "tool_result") {
            asked.add_result(&result["tool_use_id"], &result["content"], result["is_error"] == true);
        }
        asked.add_user(content);
    }
    let tools = list(&body["tools"]);
    asked.prompt.tools = tools.iter().filter_map(|tool| read_tool(tool, "input_schema")).collect();
    // These run at the provider, which gives their results straight to the model.
    asked.has_unread_input |=
        body.get("mcp_servers").is_some() || tools.iter().any(|tool| text(&tool["type"]).starts_with("web_"));
    asked.set_format(body.get("output_format").unwrap_or(&body["output_config"]["format"]));
    asked.set_tool_choice(&body["tool_choice"]);
    asked
}

fn read_blocks(content: &Value) -> Completion {
    let mut completion = Completion { text: text(content).to_owned(), ..Completion::default() };
    for block in list(content) {
        match text(&block["type"]) {
            "text" => completion.text += text(&block["text"]),
            "tool_use" | "server_tool_use" | "mcp_tool_use" => {
                completion.calls.push(read_call(&block["id"], &block["name"], &block["input"]));
            }
            "thinking" | "redacted_thinking" => {
                add_line(&mut completion.reasoning, text(&block["thinking"]));
                completion.opaque.push(block.clone());
            }
            _ => {}
        }
    }
    completion
}

pub fn read_reply(body: &Value) -> Option<Completion> {
    let mut completion = read_blocks(body.get("content").filter(|content| content.is_array())?);
    let input = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    completion.usage = read_usage(&body["usage"], &input, "output_tokens");
    completion.stop = match text(&body["stop_reason"]) {
        "end_turn" | "stop_sequence" | "tool_use" => Stop::Done,
        "refusal" => Stop::Refused,
        "schema_enforcement_failed" => {
            // The provider says that these must not be run.
            completion.calls.clear();
            Stop::CutOff
        }
        // `max_tokens`, `pause_turn`, a full context, a broken stream, and any reason that is new to us.
        _ => Stop::CutOff,
    };
    Some(completion)
}

pub fn write_reply(completion: &Completion, id: &str) -> Value {
    let stop = match completion.stop {
        Stop::CutOff => "max_tokens",
        Stop::Refused | Stop::Filtered { .. } => "refusal",
        Stop::Done if completion.calls.is_empty() => "end_turn",
        Stop::Done => "tool_use",
    };
    json!({
        "id": id, "type": "message", "role": "assistant", "model": completion.model,
        "content": write_blocks(completion), "stop_reason": stop, "stop_sequence": null,
        "usage": {"input_tokens": completion.usage.input_tokens, "output_tokens": completion.usage.output_tokens},
    })
}

pub fn write_events(reply: &Value) -> Vec<Value> {
    let mut begun = reply.clone();
    (begun["content"], begun["stop_reason"]) = (json!([]), Value::Null);
    let mut events = vec![json!({"type": "message_start", "message": begun})];
    for (index, block) in list(&reply["content"]).iter().enumerate() {
        let mut empty = block.clone();
        let deltas: Vec<Value> = match text(&block["type"]) {
            "text" => {
                empty["text"] = "".into();
                pieces(&block["text"]).iter().map(|piece| json!({"type": "text_delta", "text": piece})).collect()
            }
            "tool_use" => {
                empty["input"] = json!({});
                let input = pieces(&block["input"].to_string().into());
                input.iter().map(|piece| json!({"type": "input_json_delta", "partial_json": piece})).collect()
            }
            _ => Vec::new(),
        };
        events.push(json!({"type": "content_block_start", "index": index, "content_block": empty}));
        events
            .extend(deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let delta = json!({"stop_reason": reply["stop_reason"], "stop_sequence": null});
    events.push(json!({"type": "message_delta", "delta": delta, "usage": reply["usage"]}));
    events.push(json!({"type": "message_stop"}));
    events
}

pub fn join(events: &[Value]) -> Option<Value> {
    let start = events.iter().find(|event| event["type"] == "message_start")?;
    let mut reply = Value::Object(start["message"].as_object()?.clone());
    let mut usage = reply["usage"].as_object().cloned().unwrap_or_default();
    let mut blocks = std::collections::BTreeMap::<u64, Value>::new();
    for event in events {
        let (index, delta) = (event["index"].as_u64().unwrap_or(0), &event["delta"]);
        match text(&event["type"]) {
            "content_block_start" => drop(blocks.insert(index, event["content_block"].clone())),
            "content_block_delta" => {
                let block = blocks.entry(index).or_insert(json!({"type": "text"}));
                ["text", "thinking", "signature"].iter().for_each(|key| append(block, key, &delta[key]));
                append(block, "input", &delta["partial_json"]);
            }
            "message_delta" => {
                reply["stop_reason"] = delta["stop_reason"].clone();
                let counts = event["usage"].as_object().into_iter().flatten().filter(|(_, count)| !count.is_null());
                usage.extend(counts.map(|(name, count)| (name.clone(), count.clone())));
            }
            _ => {}
        }
    }
    reply["usage"] = usage.into();
    reply["content"] = blocks.into_values().collect();
    Some(reply)
}
