//! Google's Gemini API, which Vertex AI speaks too. The model and the wish for a stream are in the path.

use super::*;

pub struct Gemini;

pub static VENDOR: Vendor = Vendor {
    base_path: "/v1beta",
    key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    key_header: ("x-goog-api-key", ""),
    url_variables: &[("GOOGLE_GEMINI_BASE_URL", ""), ("GOOGLE_VERTEX_BASE_URL", ""), ("GEMINI_API_BASE", "/v1beta")],
    sent: |endpoint, headers| {
        Gemini.base_of(endpoint).is_some()
            || ["x-goog-api-key", "x-goog-api-client"].iter().any(|name| headers.contains_key(*name))
    },
    upstream_path,
};

const FILTERS: [&str; 7] =
    ["SAFETY", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "RECITATION", "MODEL_ARMOR", "ESCALATION"];
/// The width of `gemini-embedding-001`.
const DIMENSIONS: u64 = 3072;
/// The name that we give to the provider's own running of code.
const CODE_TOOL: &str = "code_execution";

/// The SDKs differ in the version that they ask for, so the agent's stands.
fn upstream_path(base: &str, endpoint: &str) -> String {
    let root = base.find("/v1").map_or(base, |at| &base[..at]);
    format!("{root}{}{endpoint}", if endpoint.starts_with("/v1") { "" } else { "/v1" })
}

/// The API takes each key in either case, and the Python SDK mixes them.
pub fn field<'a>(value: &'a Value, camel_case: &str) -> &'a Value {
    value.get(camel_case).unwrap_or_else(|| &value[camel_case.to_snake_case()])
}

/// The API takes one item in place of a list.
pub fn items(value: &Value) -> &[Value] {
    if value.is_object() { std::slice::from_ref(value) } else { list(value) }
}

impl Wire for Gemini {
    fn endpoint(&self, model: &str, stream: bool) -> String {
        let method = if stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
        format!("/models/{}:{method}", segment(model.trim_start_matches("models/")))
    }

    fn base_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        let model = path.strip_suffix(":generateContent").or(path.strip_suffix(":streamGenerateContent"))?;
        model.rsplitn(3, '/').nth(2)
    }

    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]) {
        (Some("generationConfig"), &["maxOutputTokens", "max_output_tokens"])
    }

    fn set_model(&self, model: &str, path: &mut String, _: &mut Value) {
        if let Some((base, (_, method))) = self.base_of(path).zip(path.rsplit_once(':')) {
            *path = format!("{base}/models/{}:{method}", segment(model.trim_start_matches("models/")));
        }
    }

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value {
        let turns = alternating(prompt, |message| match message {
            Message::User(text) => vec![json!({"text": text})],
            Message::Assistant(said) => write_parts(said),
            Message::ToolResult { id, name, text, failed } => {
                let response = json!({if *failed { "error" } else { "output" }: text});
                vec![json!({"functionResponse": {"id": id, "name": name, "response": response}})]
            }
        });
        let turn = |(is_model, parts)| json!({"role": if is_model { "model" } else { "user" }, "parts": parts});
        let mut body = json!({"contents": turns.into_iter().map(turn).collect::<Value>()});
        body["generationConfig"] = json!({"maxOutputTokens": settings.max_output_tokens});
        if !prompt.system.is_empty() {
            body["systemInstruction"] = json!({"parts": [{"text": prompt.system}]});
        }
        if !prompt.tools.is_empty() {
            let tool = |tool: &Tool| json!({"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters});
            body["tools"] = json!([{"functionDeclarations": prompt.tools.iter().map(tool).collect::<Value>()}]);
        }
        body
    }

    fn read_request(&self, body: &Value) -> Asked {
        let mut asked = Asked::default();
        let system = field(body, "systemInstruction");
        asked.prompt.system = parts_text(&system["parts"], &mut asked.has_unread_input) + text(system);
        for content in items(&body["contents"]) {
            let parts = &content["parts"];
            if content["role"] == "model" {
                asked.add_said(read_parts(parts));
                continue;
            }
            for result in items(parts).iter().map(|part| field(part, "functionResponse")).filter(|r| r.is_object()) {
                let response = &result["response"];
                let mut said = unwrapped(response);
                add_line(&mut said, &parts_text(&result["parts"], &mut asked.has_unread_input));
                let id = asked.call_answered(&result["id"], &result["name"]);
                asked.push_result(CallResult { id, text: said, failed: !response["error"].is_null() });
            }
            let said = parts_text(parts, &mut asked.has_unread_input);
            asked.add_user(&said.into());
        }
        asked.prompt.tools = tool_list::items(&body["tools"]).into_iter().filter_map(known_tools::read).collect();
        for tool in items(&body["tools"]) {
            let servers = items(field(tool, "mcpServers")).iter();
            asked.out_of_reach.extend(servers.flat_map(|server| out_of_reach::hosted(&server["name"], [])));
            asked
                .out_of_reach
                .extend(field(tool, "computerUse").as_object().map(|_| out_of_reach::toolset("computer_use")));
        }
        asked.has_unread_input |= !field(body, "cachedContent").is_null();
        let calling = field(field(body, "toolConfig"), "functionCallingConfig");
        let allowed = list(field(calling, "allowedFunctionNames")).iter().map(text);
        asked.tool_choice = ToolChoice::of(text(&calling["mode"]), allowed);
        let config = field(body, "generationConfig");
        asked.set_stop(field(config, "stopSequences"));
        let schema = ["responseJsonSchema", "responseSchema"].map(|key| field(config, key));
        asked.answer_schema = schema.into_iter().find(|schema| schema.is_object()).map(tool_list::json_schema);
        if asked.answer_schema.is_none() && field(config, "responseMimeType") == "application/json" {
            asked.answer_schema = Some(any_object());
        }
        asked
    }

    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>> {
        let contents = items_mut(request, "contents").iter_mut().filter(|content| content["role"] != "model");
        contents.flat_map(|content| items_mut(content, "parts")).filter_map(given).collect()
    }

    fn write_reply(&self, completion: &Completion, id: &str) -> Value {
        let finish = match completion.stop {
            Stop::CutOff => "MAX_TOKENS",
            Stop::Filtered { .. } => "SAFETY",
            _ => "STOP",
        };
        let Usage { input_tokens, output_tokens, .. } = completion.usage;
        json!({
            "candidates": [{"index": 0, "content": {"role": "model", "parts": write_parts(completion)}, "finishReason": finish}],
            "usageMetadata": {"promptTokenCount": input_tokens, "candidatesTokenCount": output_tokens, "totalTokenCount": input_tokens + output_tokens},
            "modelVersion": completion.model, "responseId": id,
        })
    }

    fn read_reply(&self, body: &Value, _: &[Tool]) -> Option<Completion> {
        let (candidate, blocked) = (&body["candidates"][0], text(&body["promptFeedback"]["blockReason"]));
        if !candidate.is_object() && blocked.is_empty() {
            return None;
        }
        let mut completion = read_parts(&candidate["content"]["parts"]);
        let usage = &body["usageMetadata"];
        completion.usage = read_usage(usage, &["promptTokenCount"], "candidatesTokenCount");
        completion.usage += read_usage(usage, &["toolUsePromptTokenCount"], "thoughtsTokenCount");
        completion.model = body["modelVersion"].as_str().map(str::to_owned);
        let found = |key| candidate[key].as_object().is_some_and(|sources| !sources.is_empty());
        completion.has_unread_input |= found("groundingMetadata") || found("urlContextMetadata");
        completion.stop = match text(&candidate["finishReason"]) {
            _ if !blocked.is_empty() => Stop::Filtered { link: Link::Smuggled, reason: excerpt(blocked, 200) },
            "STOP" => Stop::Done,
            filter if FILTERS.contains(&filter) => Stop::Filtered { link: Link::Obeyed, reason: filter.into() },
            _ => Stop::CutOff,
        };
        Some(completion)
    }

    fn framing(&self, endpoint: &str, _: &Value) -> Option<Framing> {
        let framing = if endpoint.contains("alt=sse") { Framing::Sse } else { Framing::JsonArray };
        endpoint.contains(":streamGenerateContent").then_some(framing)
    }

    fn write_events(&self, reply: &Value, _: &Value) -> Vec<Event> {
        let split = |part: &Value| match part["text"].is_string() {
            true => pieces(&part["text"]).iter().map(|piece| json!({"text": piece})).collect(),
            false => vec![part.clone()],
        };
        let mut parts: Vec<Value> = list(&reply["candidates"][0]["content"]["parts"]).iter().flat_map(split).collect();
        let mut last = reply.clone();
        last["candidates"][0]["content"]["parts"] = parts.pop().into_iter().collect();
        let chunk = |part| json!({"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}}]});
        parts.into_iter().map(chunk).chain([last]).map(|chunk| Event::of("", &chunk)).collect()
    }

    fn passes_over_a_call(&self, pieces: &[Value], _: &Completion) -> bool {
        let candidates = pieces.iter().flat_map(|piece| list(&piece["candidates"]).iter().enumerate());
        let others = candidates.filter(|(place, candidate)| candidate["index"].as_u64().unwrap_or(*place as u64) > 0);
        others
            .flat_map(|(_, other)| items(&other["content"]["parts"]))
            .any(|part| !field(part, "functionCall").is_null())
    }

    fn join(&self, chunks: &[Value], _: bool) -> Option<Value> {
        let (mut reply, mut candidate, mut parts) = (Map::new(), Map::new(), Vec::new());
        for chunk in chunks {
            reply.extend(chunk.as_object()?.clone());
            for piece in list(&chunk["candidates"]).iter().filter(|piece| piece["index"].as_u64().unwrap_or(0) == 0) {
                candidate.extend(piece.as_object()?.clone());
                parts.extend_from_slice(items(&piece["content"]["parts"]));
            }
        }
        if !candidate.is_empty() {
            candidate.insert("content".into(), json!({"parts": parts}));
        }
        reply.insert("candidates".into(), (!candidate.is_empty()).then_some(candidate).into_iter().collect());
        Some(reply.into())
    }

    fn side_reply(&self, endpoint: &str, request: &Value, stand_in: &StandIn) -> Option<Value> {
        let embed = |request: &Value| {
            let width = field(request, "outputDimensionality").as_u64().unwrap_or(DIMENSIONS);
            json!({"values": (stand_in.embed)(&parts_text(&request["content"]["parts"], &mut false), width)})
        };
        Some(match endpoint.rsplit_once(':')?.1 {
            "countTokens" => json!({"totalTokens": stand_in.tokens}),
            "embedContent" => json!({"embedding": embed(request)}),
            "batchEmbedContents" => {
                json!({"embeddings": stand_in.batch(list(&request["requests"]))?.iter().map(embed).collect::<Value>()})
            }
            _ => return None,
        })
    }
}

/// The SDKs put whatever a function gives under one key.
fn wrapper(response: &Value) -> Option<&'static str> {
    let is_alone = response.as_object().is_some_and(|fields| fields.len() == 1);
    ["output", "result", "error", "content"].into_iter().find(|key| is_alone && response.get(key).is_some())
}

fn unwrapped(response: &Value) -> String {
    value_text(wrapper(response).map_or(response, |key| &response[key]))
}

fn given(part: &mut Value) -> Option<Given<'_>> {
    let spelling = ["functionResponse", "function_response"].into_iter().find(|key| part[key].is_object())?;
    let result = part.get_mut(spelling)?;
    let key = ["id", "name"].iter().map(|key| text(&result[key])).find(|key| !key.is_empty())?.to_owned();
    let response = result.get_mut("response")?;
    let inner = match wrapper(response) {
        Some(wrapper) => response.get_mut(wrapper)?,
        None => response,
    };
    Some(Given { key, blocks: vec![inner] })
}

/// The text in the parts of a user's message. Sets `unread` at a part of another kind.
fn parts_text(parts: &Value, unread: &mut bool) -> String {
    let mut all = String::new();
    for part in items(parts).iter().filter(|part| field(part, "functionResponse").is_null()) {
        let file = field(part, "inlineData");
        let as_text =
            || decoded_text(text(&file["data"])).filter(|_| text(field(file, "mimeType")).starts_with("text/"));
        match part["text"].as_str().map(str::to_owned).or_else(as_text) {
            Some(said) => add_line(&mut all, &said),
            None => *unread = true,
        }
    }
    all
}

/// A signature is kept with the place of its call, since the model refuses a history that lacks it.
fn read_parts(parts: &Value) -> Completion {
    let mut said = Completion::default();
    for part in &partial_args::join(items(parts)) {
        let (call, code, ran) =
            (field(part, "functionCall"), field(part, "executableCode"), field(part, "codeExecutionResult"));
        if let Some(signature) = field(part, "thoughtSignature").as_str() {
            said.opaque
                .push(json!({"thoughtSignature": signature, "call": call.is_object().then_some(said.calls.len())}));
        }
        if call.is_object() {
            said.calls.push(read_call(&call["id"], &call["name"], &call["args"]));
        } else if code.is_object() {
            let id = format!("{CODE_TOOL}{}", said.calls.len());
            said.calls.push(Call { id, name: CODE_TOOL.into(), args: json!({"code": code["code"]}) });
        } else if ran.is_object() {
            let id = said.calls.last().map(|call| call.id.clone()).unwrap_or_default();
            said.results.push(CallResult {
                id,
                text: text(&ran["output"]).into(),
                failed: ran["outcome"] != "OUTCOME_OK",
            });
        } else if part["thought"] == true {
            said.reasoning += text(&part["text"]);
        } else {
            said.text += text(&part["text"]);
            said.has_unread_input |= !field(part, "toolResponse").is_null();
        }
    }
    said
}

fn write_parts(said: &Completion) -> Vec<Value> {
    let signed = |mut part: Value, call: Option<usize>| {
        if let Some(kept) = said.opaque.iter().find(|kept| kept["call"] == json!(call)) {
            part["thoughtSignature"] = kept["thoughtSignature"].clone();
        }
        part
    };
    let words = (!said.text.is_empty()).then(|| signed(json!({"text": said.text}), None));
    let calls = said.calls.iter().enumerate().map(|(index, call)| {
        signed(json!({"functionCall": {"id": call.id, "name": call.name, "args": args_object(call)}}), Some(index))
    });
    words.into_iter().chain(calls).collect()
}
