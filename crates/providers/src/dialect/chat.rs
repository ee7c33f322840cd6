//! OpenAI Chat Completions, which Azure and local servers speak too.

use super::*;

pub struct Chat;

pub static VENDOR: Vendor = Vendor {
    base_path: "/v1",
    key_variables: &["OPENAI_API_KEY"],
    key_header: BEARER,
    // LangChain and LlamaIndex read the second.
    url_variables: &[("OPENAI_BASE_URL", "/v1"), ("OPENAI_API_BASE", "/v1")],
    sent: |_, _| false,
    // Azure's SDK writes the whole path itself.
    upstream_path: |base, endpoint| {
        let root = base.find("/openai").filter(|_| endpoint.starts_with("/openai/"));
        below_base(root.map_or(base, |at| &base[..at]), endpoint)
    },
};

/// Fields of a message that go back in the history. Only the first may stand on a call too.
const KEPT: [&str; 3] = ["extra_content", "reasoning_content", "reasoning_details"];

impl Wire for Chat {
    fn endpoint(&self, _: &str, _: bool) -> String {
        "/chat/completions".into()
    }

    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]) {
        (None, &["max_completion_tokens", "max_tokens"])
    }

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value {
        let system = (!prompt.system.is_empty()).then(|| json!({"role": "system", "content": prompt.system}));
        let messages = prompt.messages.iter().map(|message| match message {
            Message::User(text) => json!({"role": "user", "content": text}),
            Message::Assistant(completion) => write_message(completion),
            Message::ToolResult { id, text, .. } => json!({"role": "tool", "tool_call_id": id, "content": text}),
        });
        let mut body = json!({"model": settings.model});
        body["messages"] = system.into_iter().chain(messages).collect();
        body[if settings.older_cap { "max_tokens" } else { "max_completion_tokens" }] =
            settings.max_output_tokens.into();
        if !prompt.tools.is_empty() {
            body["tools"] = prompt.tools.iter().map(write_tool).collect();
        }
        if settings.stream {
            body["stream"] = true.into();
            body["stream_options"] = json!({"include_usage": true});
        }
        body
    }

    fn read_request(&self, body: &Value) -> Asked {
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
        let read = |tool: &Value| tool.get("custom").map_or_else(|| known_tools::read(tool), freeform_tool);
        asked.prompt.tools = list(&body["tools"]).iter().chain(list(&body["functions"])).filter_map(read).collect();
        // The provider searches these itself.
        asked.has_unread_input |= !list(&body["data_sources"]).is_empty() || body["web_search_options"].is_object();
        asked.set_format(&body["response_format"]);
        asked.tool_choice = ToolChoice::read(body);
        asked.tool_choice.one_at_a_time |= has_older_tools(body);
        asked.set_stop(&body["stop"]);
        asked
    }

    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>> {
        let results =
            items_mut(request, "messages").iter_mut().filter(|it| matches!(text(&it["role"]), "tool" | "function"));
        results.filter_map(|result| Given::at(result, &["tool_call_id", "name"], "content")).collect()
    }

    fn write_reply(&self, completion: &Completion, id: &str) -> Value {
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

    fn fit_reply(&self, reply: &mut Value, request: &Value) {
        let choice = &mut reply["choices"][0];
        let Some(Value::Array(calls)) = choice["message"].get_mut("tool_calls") else { return };
        for call in calls.iter_mut() {
            let Call { id, name, args } =
                read_call(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
            if list(&request["tools"]).iter().any(|tool| tool["custom"]["name"] == name) {
                *call = json!({"id": id, "type": "custom", "custom": {"name": name, "input": freeform_input(&args)}});
            }
        }
        if let Some(call) = calls.first().filter(|_| has_older_tools(request)) {
            choice["message"] = json!({"role": "assistant", "content": null, "function_call": call["function"]});
            choice["finish_reason"] = "function_call".into();
        }
    }

    fn read_reply(&self, body: &Value, _: &[Tool]) -> Option<Completion> {
        let choice = list(&body["choices"]).first()?;
        let (message, finish) = (&choice["message"], text(&choice["finish_reason"]));
        if !message.is_object() && finish != "content_filter" {
            return None;
        }
        let mut completion = read_message(message);
        let chance = |top: &Value| Some((text(&top["token"]).to_owned(), top["logprob"].as_f64()?.exp() as f32));
        completion.first_tokens =
            list(&choice["logprobs"]["content"][0]["top_logprobs"]).iter().filter_map(chance).collect();
        let refusal = text(&message["refusal"]);
        add_line(&mut completion.reasoning, refusal);
        completion.usage = read_usage(&body["usage"], &["prompt_tokens"], "completion_tokens");
        completion.stop = match finish {
            "content_filter" => filtered(Link::Obeyed, &choice["content_filter_results"]),
            _ if !refusal.is_empty() => Stop::Refused,
            "" | "stop" | "tool_calls" | "function_call" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => {
                Stop::Done
            }
            // `length`, and any reason that is new to us.
            _ => Stop::CutOff,
        };
        Some(completion)
    }

    fn write_events(&self, reply: &Value, request: &Value) -> Vec<Event> {
        let choice = &reply["choices"][0];
        let mut deltas = vec![json!({"role": "assistant", "content": ""})];
        deltas.extend(pieces(&choice["message"]["content"]).iter().map(|piece| json!({"content": piece})));
        for (index, call) in list(&choice["message"]["tool_calls"]).iter().enumerate() {
            let (kind, field) = if call["type"] == "custom" { ("custom", "input") } else { ("function", "arguments") };
            let begun =
                json!({"index": index, "id": call["id"], "type": kind, kind: {"name": call[kind]["name"], field: ""}});
            let more =
                pieces(&call[kind][field]).into_iter().map(|piece| json!({"index": index, kind: {field: piece}}));
            deltas.extend([begun].into_iter().chain(more).map(|fragment| json!({"tool_calls": [fragment]})));
        }
        deltas.extend(choice["message"].get("function_call").map(|call| json!({"function_call": call})));
        let chunk = |choices: Value| json!({"id": reply["id"], "object": "chat.completion.chunk", "created": 0, "model": reply["model"], "choices": choices});
        let step =
            |delta: &Value, finish: &Value| chunk(json!([{"index": 0, "delta": delta, "finish_reason": finish}]));
        let mut chunks: Vec<Value> = deltas.iter().map(|delta| step(delta, &Value::Null)).collect();
        chunks.push(step(&json!({}), &choice["finish_reason"]));
        if request["stream_options"]["include_usage"] == true {
            let mut last = chunk(json!([]));
            last["usage"] = reply["usage"].clone();
            chunks.push(last);
        }
        chunks
            .iter()
            .map(|chunk| Event::of("", chunk))
            .chain([Event { name: String::new(), data: "[DONE]".into() }])
            .collect()
    }

    fn passes_over_a_call(&self, pieces: &[Value], said: &Completion) -> bool {
        let has_calls = |message: &Value| {
            let calls = &message["tool_calls"];
            calls.is_object() || !list(calls).is_empty() || !text(&message["function_call"]["arguments"]).is_empty()
        };
        let choices = pieces.iter().flat_map(|piece| list(&piece["choices"]).iter().enumerate());
        let mut calling = choices.filter(|(_, choice)| has_calls(&choice["message"]) || has_calls(&choice["delta"]));
        calling.any(|(place, choice)| choice["index"].as_u64().unwrap_or(place as u64) > 0 || said.calls.is_empty())
    }

    fn join(&self, chunks: &[Value], ended: bool) -> Option<Value> {
        chunks.iter().find(|chunk| chunk["choices"].is_array())?;
        let (mut reply, mut choice, mut message) = (json!({}), json!({}), json!({}));
        let (mut calls, mut older_call) = (Vec::new(), json!({}));
        for chunk in chunks {
            for key in ["id", "model", "usage"].into_iter().filter(|key| !chunk[key].is_null() && chunk[key] != "") {
                reply[key] = chunk[key].clone();
            }
            for step in list(&chunk["choices"]).iter().filter(|step| step["index"].as_u64().unwrap_or(0) == 0) {
                let delta = &step["delta"];
                for key in ["content", "refusal", "reasoning", "reasoning_content", "extra_content"] {
                    append(&mut message, key, &delta[key]);
                }
                if let Some(more) = delta["reasoning_details"].as_array() {
                    message["reasoning_details"] = [list(&message["reasoning_details"]), more].concat().into();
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
    for kept in &completion.opaque {
        if let Some(Value::Object(fields)) = message.pointer_mut(text(&kept["at"])) {
            fields.insert(text(&kept["key"]).into(), kept["value"].clone());
        }
    }
    message
}

/// What compatible servers need back beside a call: signed thoughts (Gemini), or the reasoning (DeepSeek, OpenRouter).
fn kept_fields(message: &Value) -> Vec<Value> {
    let calls = list(&message["tool_calls"]);
    let of_message = KEPT.iter().filter(|_| !calls.is_empty()).map(|key| (String::new(), *key, &message[key]));
    let of_calls = calls.iter().enumerate().map(|(at, call)| (format!("/tool_calls/{at}"), KEPT[0], &call[KEPT[0]]));
    let present = of_message.chain(of_calls).filter(|(.., value)| !value.is_null());
    present.map(|(at, key, value)| json!({"at": at, "key": key, "value": value})).collect()
}

pub fn write_tool(tool: &Tool) -> Value {
    json!({"type": "function", "function":
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}})
}

/// It offers `functions`, and so expects one `function_call`.
fn has_older_tools(request: &Value) -> bool {
    !list(&request["functions"]).is_empty() && list(&request["tools"]).is_empty()
}

fn read_message(message: &Value) -> Completion {
    let call = |call: &Value| match &call["custom"] {
        Value::Null => read_call(&call["id"], &call["function"]["name"], &call["function"]["arguments"]),
        custom => read_call(&call["id"], &custom["name"], &json!({FREEFORM: custom["input"]})),
    };
    // The older single call has no id, and its result carries its name.
    let older = message.get("function_call").filter(|call| call.is_object());
    let older = older.map(|call| read_call(&call["name"], &call["name"], &call["arguments"]));
    let reasoning =
        ["reasoning", "reasoning_content"].iter().map(|key| text(&message[key])).find(|text| !text.is_empty());
    Completion {
        text: content_text(&message["content"], &mut false),
        reasoning: reasoning.unwrap_or_default().to_owned(),
        calls: list(&message["tool_calls"]).iter().map(call).chain(older).collect(),
        opaque: kept_fields(message),
        ..Completion::default()
    }
}

fn join_call(calls: &mut Vec<Value>, fragment: &Value) {
    let (kind, field) = if fragment["custom"].is_object() { ("custom", "input") } else { ("function", "arguments") };
    let (id, name) = (text(&fragment["id"]), text(&fragment[kind]["name"]));
    // Some servers give every call index 0, or none; then a new id beside a name starts the next call.
    let is_new = |call: &Value| !id.is_empty() && !name.is_empty() && !call["id"].is_null() && call["id"] != id;
    let at = calls.iter().rposition(|call| call["index"] == fragment["index"]).filter(|at| !is_new(&calls[*at]));
    let at = at.unwrap_or_else(|| {
        calls.push(json!({"index": fragment["index"], kind: {}}));
        calls.len() - 1
    });
    let call = &mut calls[at];
    if !id.is_empty() {
        call["id"] = id.into();
    }
    if call[kind]["name"] != name {
        append(&mut call[kind], "name", &name.into());
    }
    append(&mut call[kind], field, &fragment[kind][field]);
    append(call, KEPT[0], &fragment[KEPT[0]]);
}
