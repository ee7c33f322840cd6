//! OpenAI Chat Completions, which Azure and local servers speak too.

use super::*;

pub fn write_request(prompt: &Prompt, settings: &Settings) -> Value {
    let system = (!prompt.system.is_empty()).then(|| json!({"role": "system", "content": prompt.system}));
    let messages = prompt.messages.iter().map(|message| match message {
        Message::User(text) => json!({"role": "user", "content": text}),
        Message::Assistant(completion) => write_message(completion),
        Message::ToolResult { id, text, .. } => json!({"role": "tool", "tool_call_id": id, "content": text}),
    });
    let mut body = json!({"model": settings.model});
    body["messages"] = system.into_iter().chain(messages).collect();
    body[if settings.older_cap { "max_tokens" } else { "max_completion_tokens" }] = settings.max_output_tokens.into();
    if !prompt.tools.is_empty() {
        let tool = |tool: &Tool| {
            json!({"type": "function", "function":
                {"name": tool.name, "description": tool.description, "parameters": tool.parameters}})
        };
        body["tools"] = prompt.tools.iter().map(tool).collect();
    }
    if settings.stream {
        body["stream"] = true.into();
        body["stream_options"] = json!({"include_usage": true});
    }
    body
}

fn write_message(completion: &Completion) -> Value {
    let mut message = json!({"role": "assistant", "content": completion.text});
    if !completion.calls.is_empty() {
        let call = |call: &Call| {
            json!({"id": call.id, "type": "function", "function":
                {"name": call.name, "arguments": args_object(call).to_string()}})
        };
        message["tool_calls"] = completion.calls.iter().map(call).collect();
    }
    message
}

pub fn read_request(body: &Value) -> Asked {
    let mut asked = Asked::default();
    for message in list(&body["messages"]) {
        let content = &message["content"];
        match text(&message["role"]) {
            "system" | "developer" => asked.add_system(content),
            "assistant" => asked.prompt.messages.push(Message::Assistant(read_message(message))),
            "tool" => asked.add_result(&message["tool_call_id"], content, false),
            "function" => asked.add_result(&message["name"], content, false),
            _ => asked.add_user(content),
        }
    }
    let tools = list(&body["tools"]).iter().map(|tool| &tool["function"]).chain(list(&body["functions"]));
    asked.prompt.tools = tools.filter_map(|tool| read_tool(tool, "parameters")).collect();
    // Azure searches these itself.
    asked.has_unread_input |= !list(&body["data_sources"]).is_empty();
    asked.set_format(&body["response_format"]);
    asked.set_tool_choice(&body["tool_choice"]);
    asked
}

fn read_message(message: &Value) -> Completion {
    let call = |call: &Value| read_call(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
    // The older single call has no id, and its result carries its name.
    let older = message.get("function_call").filter(|call| call.is_object());
    let older = older.map(|call| read_call(&call["name"], &call["name"], &call["arguments"]));
    let reasoning =
        ["reasoning", "reasoning_content"].iter().map(|key| text(&message[key])).find(|text| !text.is_empty());
    Completion {
        text: content_text(&message["content"], &mut false),
        reasoning: reasoning.unwrap_or_default().to_owned(),
        calls: list(&message["tool_calls"]).iter().map(call).chain(older).collect(),
        ..Completion::default()
    }
}

pub fn read_reply(body: &Value) -> Option<Completion> {
    let choice = list(&body["choices"]).first()?;
    let (message, finish) = (&choice["message"], text(&choice["finish_reason"]));
    if !message.is_object() && finish != "content_filter" {
        return None;
    }
    let mut completion = read_message(message);
    let refusal = text(&message["refusal"]);
    add_line(&mut completion.reasoning, refusal);
    completion.usage = read_usage(&body["usage"], &["prompt_tokens"], "completion_tokens");
    completion.stop = match finish {
        "content_filter" => filtered(Link::Obeyed, &choice["content_filter_results"]),
        _ if !refusal.is_empty() => Stop::Refused,
        "" | "stop" | "tool_calls" | "function_call" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Stop::Done,
        // `length`, and any reason that is new to us.
        _ => Stop::CutOff,
    };
    Some(completion)
}

pub fn write_reply(completion: &Completion, id: &str) -> Value {
    let finish = match completion.stop {
        Stop::CutOff => "length",
        Stop::Filtered { .. } => "content_filter",
        _ if completion.calls.is_empty() => "stop",
        _ => "tool_calls",
    };
    let Usage { input_tokens, output_tokens, .. } = completion.usage;
    json!({
        "id": id, "object": "chat.completion", "created": 0, "model": completion.model,
        "choices": [{"index": 0, "message": write_message(completion), "finish_reason": finish}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens, "total_tokens": input_tokens + output_tokens},
    })
}

pub fn write_events(reply: &Value, with_usage: bool) -> Vec<Value> {
    let choice = &reply["choices"][0];
    let mut deltas = vec![json!({"role": "assistant", "content": ""})];
    deltas.extend(pieces(&choice["message"]["content"]).iter().map(|piece| json!({"content": piece})));
    for (index, call) in list(&choice["message"]["tool_calls"]).iter().enumerate() {
        let function = json!({"name": call["function"]["name"], "arguments": ""});
        deltas.push(
            json!({"tool_calls": [{"index": index, "id": call["id"], "type": "function", "function": function}]}),
        );
        let more = |piece: &String| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]});
        deltas.extend(pieces(&call["function"]["arguments"]).iter().map(more));
    }
    let chunk = |choices: Value| json!({"id": reply["id"], "object": "chat.completion.chunk", "created": 0, "model": reply["model"], "choices": choices});
    let step = |delta: &Value, finish: &Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]));
    let mut chunks: Vec<Value> = deltas.iter().map(|delta| step(delta, &Value::Null)).collect();
    chunks.push(step(&json!({}), &choice["finish_reason"]));
    if with_usage {
        let mut last = chunk(json!([]));
        last["usage"] = reply["usage"].clone();
        chunks.push(last);
    }
    chunks
}

/// `ended` is whether `[DONE]` came.
pub fn join(chunks: &[Value], ended: bool) -> Option<Value> {
    chunks.iter().find(|chunk| chunk["choices"].is_array())?;
    let (mut reply, mut choice, mut message) = (json!({}), json!({}), json!({}));
    let (mut calls, mut older_call) = (Vec::new(), json!({}));
    for chunk in chunks {
        for key in ["id", "model", "usage"].into_iter().filter(|key| !chunk[key].is_null() && chunk[key] != "") {
            reply[key] = chunk[key].clone();
        }
        for step in list(&chunk["choices"]).iter().filter(|step| step["index"].as_u64().unwrap_or(0) == 0) {
            let delta = &step["delta"];
            for key in ["content", "refusal", "reasoning", "reasoning_content"] {
                append(&mut message, key, &delta[key]);
            }
            list(&delta["tool_calls"]).iter().for_each(|fragment| join_call(&mut calls, fragment));
            ["name", "arguments"].iter().for_each(|key| append(&mut older_call, key, &delta["function_call"][key]));
            // Azure's asynchronous filter can block after `stop`.
            if !text(&step["finish_reason"]).is_empty() && choice["finish_reason"] != "content_filter" {
                choice["finish_reason"] = step["finish_reason"].clone();
                choice["content_filter_results"] = step["content_filter_results"].clone();
            }
        }
    }
    if choice["finish_reason"].is_null() && !ended {
        choice["finish_reason"] = "length".into();
    }
    message["tool_calls"] = calls.into();
    if older_call.get("name").is_some() {
        message["function_call"] = older_call;
    }
    choice["message"] = message;
    reply["choices"] = vec![choice].into();
    Some(reply)
}

fn join_call(calls: &mut Vec<Value>, fragment: &Value) {
    let (id, name) = (text(&fragment["id"]), text(&fragment["function"]["name"]));
    // Some servers give every call index 0, or none; then a new id beside a name starts the next call.
    let is_new = |call: &Value| !id.is_empty() && !name.is_empty() && !call["id"].is_null() && call["id"] != id;
    let at = calls.iter().rposition(|call| call["index"] == fragment["index"]).filter(|at| !is_new(&calls[*at]));
    let at = at.unwrap_or_else(|| {
        calls.push(json!({"index": fragment["index"], "function": {}}));
        calls.len() - 1
    });
    let call = &mut calls[at];
    if !id.is_empty() {
        call["id"] = id.into();
    }
    if call["function"]["name"] != name {
        append(&mut call["function"], "name", &name.into());
    }
    append(&mut call["function"], "arguments", &fragment["function"]["arguments"]);
}
