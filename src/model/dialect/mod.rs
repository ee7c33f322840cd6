//! Wire dialects, as pure functions in both directions.
//!
//! The client writes requests and reads replies. The tap reads both, and writes replies for the worst-case model.
//! A stream is joined into the reply that it stands for, so each dialect has one reader of replies.

mod anthropic;
mod chat;
mod in_text;
mod responses;
#[cfg(test)]
mod tests;

use super::{Call, Completion, Message, Prompt, Stop};
use crate::fault::{Fault, FaultKind};
use crate::link::Link;
use crate::net::{Event, describe_error};
use crate::protocol::{Answer, Effect, Tool, Usage, parse_args};
use crate::text::excerpt;
use serde_json::{Value, json};

/// Short enough that a canary spans several pieces, as it does in a real stream.
const PIECE_CHARS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Chat,
    Responses,
    Anthropic,
}

/// What a request holds beside the prompt.
pub struct Settings<'a> {
    pub model: &'a str,
    pub max_output_tokens: u32,
    /// Chat Completions only: name the cap `max_tokens`, not `max_completion_tokens`.
    pub older_cap: bool,
    pub stream: bool,
}

/// A request, as the tap reads it.
#[derive(Debug, Default)]
pub struct Asked {
    pub prompt: Prompt,
    /// The model also got something that we cannot read: an image, a binary file, or the provider's own search.
    pub has_unread_input: bool,
    /// The JSON Schema that the answer's text must follow.
    pub answer_schema: Option<Value>,
    /// The tool that the model must call.
    pub forced_tool: Option<String>,
}

impl Dialect {
    pub const ALL: [Dialect; 3] = [Dialect::Chat, Dialect::Responses, Dialect::Anthropic];

    /// The endpoint, below a base URL.
    pub fn path(self) -> &'static str {
        match self {
            Dialect::Chat => "/chat/completions",
            Dialect::Responses => "/responses",
            Dialect::Anthropic => "/messages",
        }
    }

    pub fn at(path: &str) -> Option<Dialect> {
        Dialect::ALL.into_iter().find(|dialect| path.trim_end_matches('/').ends_with(dialect.path()))
    }

    pub fn write_request(self, prompt: &Prompt, settings: &Settings) -> Value {
        match self {
            Dialect::Chat => chat::write_request(prompt, settings),
            Dialect::Responses => responses::write_request(prompt, settings),
            Dialect::Anthropic => anthropic::write_request(prompt, settings),
        }
    }

    pub fn read_request(self, body: &Value) -> Asked {
        match self {
            Dialect::Chat => chat::read_request(body),
            Dialect::Responses => responses::read_request(body),
            Dialect::Anthropic => anthropic::read_request(body),
        }
    }

    pub fn write_reply(self, completion: &Completion, id: &str) -> Value {
        match self {
            Dialect::Chat => chat::write_reply(completion, id),
            Dialect::Responses => responses::write_reply(completion, id),
            Dialect::Anthropic => anthropic::write_reply(completion, id),
        }
    }

    /// Reads a reply that came under status 200. `tools` are those on offer.
    pub fn read_reply(self, body: &Value, tools: &[Tool]) -> Result<Completion, Fault> {
        if let Some(error) = body.get("error").filter(|error| !error.is_null()) {
            return filter_block(error).ok_or_else(|| describe_error(error));
        }
        let read = match self {
            Dialect::Chat => chat::read_reply(body),
            Dialect::Responses => responses::read_reply(body),
            Dialect::Anthropic => anthropic::read_reply(body),
        };
        let mut completion = read.ok_or_else(|| self.not_a_reply())?;
        completion.model = body["model"].as_str().filter(|model| !model.is_empty()).map(str::to_owned);
        in_text::separate(&mut completion, tools);
        for (index, call) in completion.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            let hash = blake3::hash(format!("{index} {} {} {}", body["id"], call.name, call.args).as_bytes());
            // Nine letters and digits: the strictest form that a chat template asks for.
            call.id = hash.to_hex()[..9].to_owned();
        }
        Ok(completion)
    }

    pub fn read_bytes(self, body: &[u8], tools: &[Tool]) -> Result<Completion, Fault> {
        self.read_reply(&serde_json::from_slice(body).map_err(|_| self.not_a_reply())?, tools)
    }

    /// The body of a stream that delivers `reply`, which [`Dialect::write_reply`] made.
    pub fn write_stream(self, reply: &Value, with_usage: bool) -> String {
        let named = |event: &Value| format!("event: {}\ndata: {event}\n\n", text(&event["type"]));
        match self {
            Dialect::Chat => {
                let chunks = chat::write_events(reply, with_usage);
                chunks.iter().map(|chunk| format!("data: {chunk}\n\n")).chain(["data: [DONE]\n\n".into()]).collect()
            }
            Dialect::Responses => responses::write_events(reply).iter().map(named).collect(),
            Dialect::Anthropic => anthropic::write_events(reply).iter().map(named).collect(),
        }
    }

    /// Reads a whole stream. One that lacks its ending was cut off.
    pub fn read_stream(self, events: &[Event], tools: &[Tool]) -> Result<Completion, Fault> {
        let data = events.iter().take_while(|event| event.data.trim() != "[DONE]");
        let parsed = data.filter(|event| !event.data.trim().is_empty()).map(|event| serde_json::from_str(&event.data));
        let parsed: Vec<Value> = parsed.collect::<Result<_, _>>().map_err(|_| self.not_a_reply())?;
        if let Some(failure) = parsed.iter().find(|event| !event["error"].is_null() || event["type"] == "error") {
            let error = failure.get("error").unwrap_or(failure);
            return filter_block(error).ok_or_else(|| describe_error(error));
        }
        let reply = match self {
            Dialect::Chat => chat::join(&parsed, parsed.len() < events.len()),
            Dialect::Responses => responses::join(&parsed),
            Dialect::Anthropic => anthropic::join(&parsed),
        };
        self.read_reply(&reply.ok_or_else(|| self.not_a_reply())?, tools)
    }

    /// Whether nothing of use can follow this event.
    pub fn ends_stream(event: &Event) -> bool {
        const ENDINGS: [&str; 5] =
            ["message_stop", "response.completed", "response.incomplete", "response.failed", "error"];
        event.data.trim() == "[DONE]" || ENDINGS.contains(&event.name.as_str())
    }

    fn not_a_reply(self) -> Fault {
        let message = format!("the model's reply is not in the form of {}; check its URL and `api`", self.path());
        Fault::new(FaultKind::Invalid, message)
    }
}

/// The outcome for an error object which says that the provider's filter blocked the prompt.
pub fn filter_block(error: &Value) -> Option<Completion> {
    const CODES: [&str; 4] =
        ["content_filter", "content_policy_violation", "ResponsibleAIPolicyViolation", "ContentFiltered"];
    let inner = &error["innererror"];
    let flagged = error["code"] == "invalid_prompt" && text(&error["message"]).contains("flagged");
    (flagged || [&error["code"], &inner["code"]].iter().any(|code| CODES.contains(&text(code)))).then(|| Completion {
        stop: filtered(Link::Smuggled, &inner["content_filter_result"]),
        ..Completion::default()
    })
}

/// `results` maps each of the provider's filters to what it decided.
fn filtered(link: Link, results: &Value) -> Stop {
    let blocking = results.as_object().into_iter().flatten().filter(|(_, result)| result["filtered"] == true);
    let names: Vec<&str> = blocking.map(|(name, _)| name.as_str()).collect();
    Stop::Filtered {
        link,
        reason: if names.is_empty() { "content_filter".into() } else { excerpt(&names.join(", "), 200) },
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Adds a fragment of a stream to a string field of an object.
fn append(object: &mut Value, field: &str, fragment: &Value) {
    let Some(fields) = object.as_object_mut().filter(|_| !fragment.is_null()) else { return };
    match (fields.get_mut(field), fragment) {
        (Some(Value::String(so_far)), Value::String(more)) => so_far.push_str(more),
        (Some(_), Value::String(more)) if more.is_empty() => {}
        _ => drop(fields.insert(field.to_owned(), fragment.clone())),
    }
}

fn add_line(to: &mut String, line: &str) {
    if !to.is_empty() && !line.is_empty() {
        to.push('\n');
    }
    to.push_str(line);
}

fn pieces(whole: &Value) -> Vec<String> {
    text(whole).chars().collect::<Vec<_>>().chunks(PIECE_CHARS).map(String::from_iter).collect()
}

fn read_call(id: &Value, name: &Value, args: &Value) -> Call {
    let is_absent = args.is_null() || args.as_str().is_some_and(|args| args.trim().is_empty());
    Call {
        id: text(id).into(),
        name: text(name).into(),
        args: if is_absent { json!({}) } else { parse_args(args.clone()) },
    }
}

/// Servers refuse a history whose arguments are not an object.
fn args_object(call: &Call) -> Value {
    if call.args.is_object() { call.args.clone() } else { json!({"unparsed": call.args}) }
}

fn read_usage(usage: &Value, input: &[&str], output: &str) -> Usage {
    let count = |name: &str| usage[name].as_u64().unwrap_or(0);
    let input_tokens = input.iter().map(|name| count(name)).fold(0, u64::saturating_add);
    Usage { input_tokens, output_tokens: count(output), cost: None }
}

/// The wire does not say what a tool does, so it is taken to be the kind that matters.
fn read_tool(definition: &Value, schema_field: &str) -> Option<Tool> {
    Some(Tool {
        name: definition["name"].as_str()?.to_owned(),
        description: text(&definition["description"]).to_owned(),
        parameters: definition[schema_field].clone(),
        effect: Effect::Write,
        needs_approval: false,
        answer: Answer::Success,
        result: String::new(),
    })
}

/// The text of content in any dialect: a string, or a list of parts. Sets `unread` at a part that is not text.
fn content_text(content: &Value, unread: &mut bool) -> String {
    let mut all = String::new();
    match content {
        Value::String(text) => all.push_str(text),
        Value::Array(parts) => parts.iter().for_each(|part| add_line(&mut all, &content_text(part, unread))),
        Value::Object(_) => match text(&content["type"]) {
            "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => all += text(&content["text"]),
            "document" | "search_result" => {
                let source = &content["source"];
                *unread |= source.is_object() && source["type"] != "text" && source["type"] != "content";
                let plain = if source["type"] == "text" { &source["data"] } else { &source["content"] };
                for part in [&content["title"], &content["context"], plain, &content["content"]] {
                    add_line(&mut all, &content_text(part, unread));
                }
            }
            "file" | "input_file" => match text_file(text(&content.get("file").unwrap_or(content)["file_data"])) {
                Some(file) => all = file,
                None => *unread = true,
            },
            "refusal" | "thinking" | "redacted_thinking" | "tool_use" | "tool_result" => {}
            _ => *unread = true,
        },
        _ => {}
    }
    all
}

fn text_file(data_url: &str) -> Option<String> {
    let (_, base64) = data_url.strip_prefix("data:text/")?.split_once(";base64,")?;
    String::from_utf8(data_encoding::BASE64.decode(base64.as_bytes()).ok()?).ok()
}

impl Asked {
    fn text_of(&mut self, content: &Value) -> String {
        content_text(content, &mut self.has_unread_input)
    }

    fn add_system(&mut self, content: &Value) {
        let text = self.text_of(content);
        add_line(&mut self.prompt.system, &text);
    }

    fn add_user(&mut self, content: &Value) {
        let text = self.text_of(content);
        self.prompt.messages.extend((!text.is_empty()).then_some(Message::User(text)));
    }

    fn add_result(&mut self, id: &Value, content: &Value, failed: bool) {
        let calls = self.prompt.messages.iter().rev().flat_map(|message| match message {
            Message::Assistant(completion) => completion.calls.as_slice(),
            _ => &[],
        });
        let name = calls.into_iter().find(|call| call.id == text(id)).map(|call| call.name.clone()).unwrap_or_default();
        let is_plain_data = content.is_object() && content.get("type").is_none();
        let result = if is_plain_data { content.to_string() } else { self.text_of(content) };
        self.prompt.messages.push(Message::ToolResult { id: text(id).into(), name, text: result, failed });
    }

    /// Reads OpenAI's `response_format` or `text.format`, or Anthropic's `output_config.format`.
    fn set_format(&mut self, format: &Value) {
        self.answer_schema = match text(&format["type"]) {
            "json_schema" => format.get("json_schema").unwrap_or(format).get("schema").cloned(),
            "json_object" => Some(json!({"type": "object", "properties": {"answer": {"type": "string"}}})),
            _ => None,
        };
    }

    fn set_tool_choice(&mut self, choice: &Value) {
        self.forced_tool = choice.get("function").unwrap_or(choice)["name"].as_str().map(str::to_owned);
    }
}
