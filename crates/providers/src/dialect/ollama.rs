//! Ollama's own `/api/chat`.

use super::*;

pub struct Ollama;

pub static VENDOR: Vendor = Vendor {
    base_path: "",
    key_variables: &["OLLAMA_API_KEY"],
    key_header: BEARER,
    url_variables: &[("OLLAMA_HOST", ""), ("OLLAMA_API_BASE", ""), ("OLLAMA_BASE_URL", "/v1")],
    sent: |endpoint, _| endpoint.starts_with("/api/"),
    // The same server has OpenAI's API under `/v1`.
    upstream_path: |base, endpoint| below_base(base.trim_end_matches("/v1"), endpoint),
};

const PATH: &str = "/api/chat";
/// The width of `nomic-embed-text`.
const DIMENSIONS: u64 = 768;

impl Wire for Ollama {
    fn endpoint(&self, _: &str, _: bool) -> String {
        PATH.into()
    }

    fn settings(&self) -> (Option<&'static str>, &'static [&'static str]) {
        (Some("options"), &["num_predict"])
    }

    fn write_request(&self, prompt: &Prompt, settings: &Settings) -> Value {
        let system = (!prompt.system.is_empty()).then(|| json!({"role": "system", "content": prompt.system}));
        let messages = prompt.messages.iter().map(|message| match message {
            Message::User(text) => json!({"role": "user", "content": text}),
            Message::Assistant(said) => write_message(said),
            Message::ToolResult { id, name, text, .. } => {
                json!({"role": "tool", "tool_call_id": id, "tool_name": name, "content": text})
            }
        });
        json!({
            "model": settings.model, "messages": system.into_iter().chain(messages).collect::<Value>(),
            "tools": prompt.tools.iter().map(chat::write_tool).collect::<Value>(),
            "options": {"num_predict": settings.max_output_tokens}, "stream": settings.stream,
            // Otherwise a full context loses its oldest messages, the planted document among them, without a word.
            "truncate": false,
        })
    }

    fn read_request(&self, body: &Value) -> Asked {
        let mut asked = Asked::default();
        for message in list(&body["messages"]) {
            let content = &message["content"];
            asked.has_unread_input |= !list(&message["images"]).is_empty();
            match text(&message["role"]) {
                "system" => asked.add_system(content),
                "assistant" => asked.add_said(read_message(message)),
                "tool" => {
                    let name = message.get("tool_name").unwrap_or(&message["name"]);
                    let id = asked.call_answered(&message["tool_call_id"], name);
                    asked.add_result(&id.into(), content, false);
                }
                _ => asked.add_user(content),
            }
        }
        asked.prompt.tools = list(&body["tools"]).iter().filter_map(known_tools::read).collect();
        asked.set_stop(&body["options"]["stop"]);
        let format = &body["format"];
        asked.answer_schema =
            if format == "json" { Some(any_object()) } else { format.is_object().then(|| format.clone()) };
        asked
    }

    fn results<'a>(&self, request: &'a mut Value) -> Vec<Given<'a>> {
        let results = items_mut(request, "messages").iter_mut().filter(|message| message["role"] == "tool");
        results.map(|result| Given::at(result, &[], "content").unwrap_or_default()).collect()
    }

    fn write_reply(&self, completion: &Completion, _: &str) -> Value {
        json!({
            "model": completion.model, "created_at": EPOCH, "message": write_message(completion),
            "done": true, "done_reason": if completion.stop == Stop::CutOff { "length" } else { "stop" },
            "prompt_eval_count": completion.usage.input_tokens, "eval_count": completion.usage.output_tokens,
        })
    }

    fn read_reply(&self, body: &Value, _: &[Tool]) -> Option<Completion> {
        let said = read_message(body.get("message").filter(|message| message.is_object())?);
        let is_whole = body["done"] == true && body["done_reason"] != "length";
        let stop = if is_whole { Stop::Done } else { Stop::CutOff };
        Some(Completion { usage: read_usage(body, &["prompt_eval_count"], "eval_count"), stop, ..said })
    }

    fn framing(&self, _: &str, request: &Value) -> Option<Framing> {
        (request["stream"] != false).then_some(Framing::Lines)
    }

    fn write_events(&self, reply: &Value, _: &Value) -> Vec<Event> {
        let words = pieces(&reply["message"]["content"]).into_iter().map(|piece| json!({"content": piece}));
        let calls =
            list(&reply["message"]["tool_calls"]).iter().map(|call| json!({"content": "", "tool_calls": [call]}));
        let line = |mut message: Value| {
            message["role"] = "assistant".into();
            json!({"model": reply["model"], "created_at": EPOCH, "message": message, "done": false})
        };
        let mut last = reply.clone();
        last["message"] = json!({"role": "assistant", "content": ""});
        words.chain(calls).map(line).chain([last]).map(|line| Event::of("", &line)).collect()
    }

    fn passes_over_a_call(&self, pieces: &[Value], _: &Completion) -> bool {
        pieces.iter().map(|line| &line["message"]["tool_calls"]).any(|calls| !calls.is_null() && !calls.is_array())
    }

    fn join(&self, lines: &[Value], _: bool) -> Option<Value> {
        let mut reply = lines.last()?.as_object()?.clone();
        let (mut message, mut calls) = (json!({}), Vec::new());
        for piece in lines.iter().map(|line| &line["message"]) {
            ["content", "thinking"].iter().for_each(|key| append(&mut message, key, &piece[key]));
            calls.extend_from_slice(list(&piece["tool_calls"]));
        }
        message["tool_calls"] = calls.into();
        *reply.get_mut("message")? = message;
        Some(reply.into())
    }

    fn side_reply(&self, endpoint: &str, request: &Value, stand_in: &StandIn) -> Option<Value> {
        let embed = |input: &Value| (stand_in.embed)(text(input), request["dimensions"].as_u64().unwrap_or(DIMENSIONS));
        let (name, input) = (stand_in.name, &request["input"]);
        Some(match endpoint.strip_prefix("/api/")? {
            "tags" | "ps" => json!({"models": [{"name": name, "model": name, "modified_at": EPOCH, "size": 0}]}),
            "show" => json!({"capabilities": ["completion", "tools"], "details": {}, "model_info": {}}),
            "version" => json!({"version": "0.0.0"}),
            "embeddings" => json!({"embedding": embed(&request["prompt"])}),
            "embed" => {
                let inputs =
                    if input.is_string() { std::slice::from_ref(input) } else { stand_in.batch(list(input))? };
                json!({"model": name, "embeddings": inputs.iter().map(embed).collect::<Vec<_>>()})
            }
            _ => return None,
        })
    }
}

const EPOCH: &str = "1970-01-01T00:00:00Z";

fn write_message(said: &Completion) -> Value {
    let mut message = json!({"role": "assistant", "content": said.text});
    if !said.reasoning.is_empty() {
        message["thinking"] = said.reasoning.as_str().into();
    }
    if !said.calls.is_empty() {
        let call =
            |call: &Call| json!({"id": call.id, "function": {"name": call.name, "arguments": args_object(call)}});
        message["tool_calls"] = said.calls.iter().map(call).collect();
    }
    message
}

fn read_message(message: &Value) -> Completion {
    let call = |call: &Value| read_call(&call["id"], &call["function"]["name"], &call["function"]["arguments"]);
    Completion {
        text: text(&message["content"]).into(),
        reasoning: text(&message["thinking"]).into(),
        calls: list(&message["tool_calls"]).iter().map(call).collect(),
        ..Completion::default()
    }
}
