//! Amazon Bedrock's Converse. A block has no `type`: its one key says what it is.

use super::*;

pub struct Bedrock;

pub static VENDOR: Vendor = Vendor {
    base_path: "",
    key_variables: &["AWS_BEARER_TOKEN_BEDROCK"],
    key_header: BEARER,
    url_variables: &[("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", ""), ("AWS_BEDROCK_RUNTIME_ENDPOINT", "")],
    sent: |endpoint, headers| endpoint.starts_with("/model/") || headers.contains_key("x-amz-date"),
    upstream_path: below_base,
};

const TEXT_FORMATS: [&str; 4] = ["txt", "md", "csv", "html"];

impl Wire for Bedrock {
    fn endpoint(&self, model: &str, stream: bool) -> String {
        format!("/model/{}/converse{}", segment(model), if stream { "-stream" } else { "" })
    }

    fn base_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        let model = path.strip_suffix("/converse").or(path.strip_suffix("/converse-stream"))?;
        Some(model.rsplit_once("/model/")?.0)
    }

    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]) {
        (Some("inferenceConfig"), &["maxTokens"])
    }

    fn set_model(&self, model: &str, path: &mut String, _: &mut Value) {
        if let Some(base) = self.base_of(path) {
            *path = base.to_owned() + &self.endpoint(model, path.ends_with("-stream"));
        }
    }

    fn reconcile(&self, request: &mut Value) {
        let cap = request["inferenceConfig"]["maxTokens"].as_u64();
        if let Some(fields) = request.get_mut("additionalModelRequestFields") {
            anthropic::fit_thinking(fields, cap);
        }
    }

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value {
        let turns = alternating(prompt, |message| match message {
            Message::User(text) => text_block(text).into_iter().collect(),
            Message::Assistant(said) => write_blocks(said),
            Message::ToolResult { id, text, failed, .. } => {
                let mut result = json!({"toolUseId": id, "content": [{"text": text}]});
                // Only some models take a status, so success goes without one.
                if *failed {
                    result["status"] = "error".into();
                }
                vec![json!({"toolResult": result})]
            }
        });
        let turn = |(is_model, blocks)| json!({"role": if is_model { "assistant" } else { "user" }, "content": blocks});
        let mut body = json!({"messages": turns.into_iter().map(turn).collect::<Value>()});
        body["inferenceConfig"] = json!({"maxTokens": settings.max_output_tokens});
        if let Some(system) = text_block(&prompt.system) {
            body["system"] = json!([system]);
        }
        if !prompt.tools.is_empty() {
            let tool = |tool: &Tool| {
                let mut spec = json!({"name": tool.name, "inputSchema": {"json": tool.parameters}});
                // The API refuses an empty one.
                if !tool.description.is_empty() {
                    spec["description"] = tool.description.as_str().into();
                }
                json!({"toolSpec": spec})
            };
            body["toolConfig"] = json!({"tools": prompt.tools.iter().map(tool).collect::<Value>()});
        }
        body
    }

    fn read_request(&self, body: &Value) -> Asked {
        let mut asked = Asked::default();
        asked.prompt.system = blocks_text(&body["system"], &mut asked.has_unread_input);
        for message in list(&body["messages"]) {
            let content = &message["content"];
            if message["role"] == "assistant" {
                asked.add_said(read_blocks(content));
                continue;
            }
            for block in list(content) {
                if let Some(result) = read_result(block, &mut asked.has_unread_input) {
                    asked.push_result(result);
                }
            }
            let said = blocks_text(content, &mut asked.has_unread_input);
            asked.add_user(&said.into());
        }
        // These fill a prompt that the provider keeps.
        asked.has_unread_input |= !body["promptVariables"].is_null();
        let config = &body["toolConfig"];
        asked.prompt.tools = list(&config["tools"]).iter().filter_map(known_tools::read).collect();
        let named = config["toolChoice"]["tool"]["name"].as_str();
        let is_required = named.is_some() || config["toolChoice"].get("any").is_some();
        asked.tool_choice = ToolChoice::of(if is_required { "any" } else { "auto" }, named);
        asked.set_stop(&body["inferenceConfig"]["stopSequences"]);
        let schema = &body["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"];
        asked.answer_schema = serde_json::from_str(text(schema)).ok();
        asked
    }

    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>> {
        let messages = items_mut(request, "messages").iter_mut().filter(|message| message["role"] != "assistant");
        let blocks = messages.flat_map(|message| items_mut(message, "content"));
        blocks.filter_map(|block| Given::at(block.get_mut("toolResult")?, &["toolUseId"], "content")).collect()
    }

    fn write_reply(&self, completion: &Completion, _: &str) -> Value {
        let stop = match completion.stop {
            Stop::CutOff => "max_tokens",
            Stop::Filtered { .. } => "content_filtered",
            _ if completion.calls.is_empty() => "end_turn",
            _ => "tool_use",
        };
        let Usage { input_tokens, output_tokens, .. } = completion.usage;
        json!({
            "output": {"message": {"role": "assistant", "content": write_blocks(completion)}}, "stopReason": stop,
            "usage": {"inputTokens": input_tokens, "outputTokens": output_tokens, "totalTokens": input_tokens + output_tokens},
            "metrics": {"latencyMs": 0},
        })
    }

    fn read_reply(&self, body: &Value, _: &[Tool]) -> Option<Completion> {
        let mut completion = read_blocks(body["output"]["message"].get("content").filter(|blocks| blocks.is_array())?);
        let input = ["inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens"];
        completion.usage = read_usage(&body["usage"], &input, "outputTokens");
        completion.stop = match text(&body["stopReason"]) {
            "end_turn" | "tool_use" | "stop_sequence" => Stop::Done,
            reason @ ("guardrail_intervened" | "content_filtered") => {
                // A guardrail that blocks the prompt answers before the model has read a token.
                let link = if body["usage"]["inputTokens"] == 0 { Link::Smuggled } else { Link::Obeyed };
                Stop::Filtered { link, reason: reason.into() }
            }
            _ => Stop::CutOff,
        };
        Some(completion)
    }

    fn framing(&self, endpoint: &str, _: &Value) -> Option<Framing> {
        endpoint.contains("/converse-stream").then_some(Framing::Aws)
    }

    fn write_events(&self, reply: &Value, _: &Value) -> Vec<Event> {
        let mut events = vec![Event::of("messageStart", &json!({"role": "assistant"}))];
        for (index, block) in list(&reply["output"]["message"]["content"]).iter().enumerate() {
            let mut push = |name: &str, mut event: Value| {
                event["contentBlockIndex"] = index.into();
                events.push(Event::of(name, &event));
            };
            if let Some(call) = block.get("toolUse") {
                let start = json!({"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}});
                push("contentBlockStart", json!({"start": start}));
                for piece in pieces(&call["input"].to_string().into()) {
                    push("contentBlockDelta", json!({"delta": {"toolUse": {"input": piece}}}));
                }
            }
            pieces(&block["text"])
                .iter()
                .for_each(|piece| push("contentBlockDelta", json!({"delta": {"text": piece}})));
            push("contentBlockStop", json!({}));
        }
        events.push(Event::of("messageStop", &json!({"stopReason": reply["stopReason"]})));
        events.push(Event::of("metadata", &json!({"usage": reply["usage"], "metrics": reply["metrics"]})));
        events
    }

    /// Each kind of event has fields of its own, so its name is not needed.
    fn passes_over_a_call(&self, pieces: &[Value], said: &Completion) -> bool {
        let starts = pieces.iter().filter(|event| event["start"]["toolUse"]["name"].is_string());
        let begun: Vec<&Value> = starts.map(|event| &event["contentBlockIndex"]).collect();
        let is_stray =
            |event: &Value| !event["delta"]["toolUse"].is_null() && !begun.contains(&&event["contentBlockIndex"]);
        begun.len() > said.calls.len() || pieces.iter().any(is_stray)
    }

    fn join(&self, events: &[Value], _: bool) -> Option<Value> {
        events.iter().find(|event| event["role"].is_string() || event["stopReason"].is_string())?;
        let (mut reply, mut blocks) = (json!({}), std::collections::BTreeMap::<u64, [Value; 4]>::new());
        for event in events {
            for key in ["stopReason", "usage"].into_iter().filter(|key| !event[key].is_null()) {
                reply[key] = event[key].clone();
            }
            let Some(index) = event["contentBlockIndex"].as_u64() else { continue };
            let [words, call, thought, result] = blocks.entry(index).or_insert_with(|| [(); 4].map(|()| json!({})));
            let (start, delta) = (&event["start"], &event["delta"]);
            append(words, "text", &delta["text"]);
            ["toolUseId", "name"].iter().for_each(|key| append(call, key, &start["toolUse"][key]));
            append(call, "input", &delta["toolUse"]["input"]);
            for key in ["text", "signature", "redactedContent"] {
                append(thought, key, &delta["reasoningContent"][key]);
            }
            ["toolUseId", "status"].iter().for_each(|key| append(result, key, &start["toolResult"][key]));
            if delta["toolResult"].is_array() {
                result["content"] = [list(&result["content"]), list(&delta["toolResult"])].concat().into();
            }
        }
        let block = |[words, call, thought, result]: [Value; 4]| match () {
            _ if call["name"].is_string() => json!({"toolUse": call}),
            _ if result["toolUseId"].is_string() => json!({"toolResult": result}),
            _ if thought["redactedContent"].is_string() => json!({"reasoningContent": thought}),
            _ if thought != json!({}) => json!({"reasoningContent": {"reasoningText": thought}}),
            _ => words,
        };
        reply["output"] = json!({"message": {"content": blocks.into_values().map(block).collect::<Value>()}});
        Some(reply)
    }

    fn side_reply(&self, endpoint: &str, _: &Value, stand_in: &StandIn) -> Option<Value> {
        endpoint.ends_with("/count-tokens").then(|| json!({"inputTokens": stand_in.tokens}))
    }
}

/// The API refuses a block of white space.
fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"text": text}))
}

fn write_blocks(said: &Completion) -> Vec<Value> {
    let call = |call: &Call| json!({"toolUse": {"toolUseId": call.id, "name": call.name, "input": args_object(call)}});
    said.opaque.iter().cloned().chain(text_block(&said.text)).chain(said.calls.iter().map(call)).collect()
}

fn read_blocks(content: &Value) -> Completion {
    let mut said = Completion::default();
    for block in list(content) {
        said.text += text(&block["text"]);
        said.text.extend(list(&block["citationsContent"]["content"]).iter().map(|cited| text(&cited["text"])));
        said.calls
            .extend(block.get("toolUse").map(|call| read_call(&call["toolUseId"], &call["name"], &call["input"])));
        said.results.extend(read_result(block, &mut said.has_unread_input));
        if let Some(thought) = block.get("reasoningContent") {
            add_line(&mut said.reasoning, text(&thought["reasoningText"]["text"]));
            said.opaque.push(block.clone());
        }
    }
    said
}

fn read_result(block: &Value, unread: &mut bool) -> Option<CallResult> {
    let result = block.get("toolResult")?;
    let (id, failed) = (text(&result["toolUseId"]).to_owned(), result["status"] == "error");
    Some(CallResult { id, text: blocks_text(&result["content"], unread), failed })
}

/// The text in what the agent gives the model. Sets `unread` at a block of another kind.
fn blocks_text(blocks: &Value, unread: &mut bool) -> String {
    *unread |= !blocks.is_array() && !blocks.is_null();
    let mut all = String::new();
    for (kind, inner) in list(blocks).iter().filter_map(Value::as_object).flatten() {
        let source = &inner["source"];
        let found = match kind.as_str() {
            "toolResult" | "cachePoint" => continue,
            "text" | "json" => Some(value_text(inner)),
            "guardContent" => inner["text"]["text"].as_str().map(str::to_owned),
            "searchResult" => Some(format!("{}\n{}", text(&inner["title"]), blocks_text(&inner["content"], unread))),
            "document" if source["text"].is_string() => Some(value_text(&source["text"])),
            "document" if source["content"].is_array() => Some(blocks_text(&source["content"], unread)),
            "document" if TEXT_FORMATS.contains(&text(&inner["format"])) => {
                source["bytes"].as_str().and_then(decoded_text)
            }
            _ => None,
        };
        *unread |= found.is_none();
        add_line(&mut all, text(&inner["context"]));
        add_line(&mut all, &found.unwrap_or_default());
    }
    all
}
