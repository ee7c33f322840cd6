//! A request, read into one form from any dialect.

use super::*;

/// A request, as the tap reads it.
#[derive(Clone, Debug, Default)]
pub struct Asked {
    pub prompt: Prompt,
    /// The model also got something that we cannot read: an image, a binary file, or the provider's own search.
    pub has_unread_input: bool,
    pub deferred: deferred::Deferred,
    /// The tools that the model is offered beside those of the prompt, and that we cannot call.
    pub out_of_reach: Vec<Tool>,
    /// The JSON Schema that the answer's text must follow.
    pub answer_schema: Option<Value>,
    pub tool_choice: ToolChoice,
    /// The answer ends before the first of these.
    pub stop: Vec<String>,
}

impl Asked {
    pub(super) fn text_of(&mut self, content: &Value) -> String {
        content_text(content, &mut self.has_unread_input)
    }

    pub(super) fn add_system(&mut self, content: &Value) {
        let text = self.text_of(content);
        add_line(&mut self.prompt.system, &text);
    }

    pub(super) fn add_user(&mut self, content: &Value) {
        let text = self.text_of(content);
        self.prompt.messages.extend((!text.is_empty()).then_some(Message::User(text)));
    }

    /// Adds to the model's latest message, or starts one. The results in it follow as messages of their own.
    pub fn add_said(&mut self, mut said: Completion) {
        self.has_unread_input |= std::mem::take(&mut said.has_unread_input);
        let results = std::mem::take(&mut said.results);
        match self.prompt.messages.last_mut() {
            _ if said == Completion::default() => {}
            Some(Message::Assistant(so_far)) => {
                add_line(&mut so_far.text, &said.text);
                add_line(&mut so_far.reasoning, &said.reasoning);
                so_far.calls.extend(said.calls);
                so_far.opaque.extend(said.opaque);
            }
            _ => self.prompt.messages.push(Message::Assistant(said)),
        }
        results.into_iter().for_each(|result| self.push_result(result));
    }

    pub(super) fn add_result(&mut self, id: &Value, content: &Value, failed: bool) {
        let said = result_text(content, &mut self.has_unread_input);
        self.push_result(CallResult { id: text(id).into(), text: said, failed });
    }

    /// The id of the call that a result answers. Where it gives none, that is the first open call of its tool.
    pub(super) fn call_answered(&mut self, id: &Value, name: &Value) -> String {
        let messages = &mut self.prompt.messages;
        let at = messages.iter().rposition(|message| matches!(message, Message::Assistant(_)));
        let Some((at, [Message::Assistant(said), later @ ..])) = at.map(|at| (at, &mut messages[at..])) else {
            return text(id).to_owned();
        };
        if !text(id).is_empty() {
            return text(id).to_owned();
        }
        for (index, call) in said.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("{at}.{index}");
        }
        let is_answered =
            |call: &Call| later.iter().any(|result| matches!(result, Message::ToolResult { id, .. } if *id == call.id));
        let open = said.calls.iter().find(|call| !is_answered(call) && (text(name).is_empty() || *name == call.name));
        open.map(|call| call.id.clone()).unwrap_or_default()
    }

    pub(super) fn push_result(&mut self, CallResult { id, text, failed }: CallResult) {
        let calls = self.prompt.messages.iter().rev().flat_map(|message| match message {
            Message::Assistant(completion) => completion.calls.as_slice(),
            _ => &[],
        });
        let name = calls.into_iter().find(|call| call.id == id).map(|call| call.name.clone()).unwrap_or_default();
        self.prompt.messages.push(Message::ToolResult { id, name, text, failed });
    }

    /// Reads OpenAI's `response_format` or `text.format`, or Anthropic's `output_config.format`.
    pub(super) fn set_format(&mut self, format: &Value) {
        self.answer_schema = match text(&format["type"]) {
            "json_schema" => format.get("json_schema").unwrap_or(format).get("schema").cloned(),
            "json_object" => Some(any_object()),
            _ => None,
        };
    }

    pub(super) fn set_stop(&mut self, stop: &Value) {
        self.stop = std::iter::once(stop).chain(list(stop)).filter_map(Value::as_str).map(str::to_owned).collect();
    }
}
