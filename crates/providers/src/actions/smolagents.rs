//! smolagents. `CodeAgent` acts in Python. `ToolCallingAgent` takes real calls, and gives them back as text.

use super::{History, THOUGHT, python, settle};
use crate::Asked;
use canaryfuzz_agent::model::{Call, Completion, Message, Stop};
use canaryfuzz_protocol::{Effect, Tool, value_text};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

/// It ends the turn, and is no tool of the agent's.
const FINAL: &str = "final_answer";
const ECHO: &str = "Calling tools:\n";
const TASK: &str = "New task:\n";
const OBSERVATION: &str = "Observation:\n";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

static STUB: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?ms)^def ([A-Za-z0-9_]+)(\([^\n]*\)) -> [^\n]*:\n +"""(.*?)""""#));
static TAGS: LazyLock<Regex> = LazyLock::new(|| pattern(r"must be opened with '([^']+)', and closed with '([^']+)'"));
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?ms)^(?:Call id: [!-~]+\n)?Error:\n(.*?)\nNow let's retry: take care not to repeat previous errors! ",
        r"If you have retried several times, try a completely different approach\.\n?"
    ))
});

#[derive(Clone, Debug, PartialEq)]
pub enum Style {
    /// Python between these two tags.
    Code(String, String),
    /// Python under `code` in a JSON object.
    CodeInJson,
    ToolCalls,
}

pub fn recognise(asked: &mut Asked) -> Option<Style> {
    let prompt = &mut asked.prompt;
    let has_task = prompt.messages.iter().any(|message| matches!(message, Message::User(text) if text.contains(TASK)));
    let style = if has_task && prompt.tools.iter().any(|tool| tool.name == FINAL) {
        Style::ToolCalls
    } else if prompt.tools.is_empty() && prompt.system.contains("\ndef final_answer(") {
        let stub = |found: regex::Captures| {
            let about = found[3].split("\n\n").next()?.trim();
            Some(Tool::guessed(&found[1], about, python::schema(&python::items(&found[2])?.0), None))
        };
        prompt.tools = STUB.captures_iter(&prompt.system).filter_map(stub).collect();
        match (asked.answer_schema.take(), TAGS.captures(&prompt.system)) {
            (Some(_), _) => Style::CodeInJson,
            (None, Some(tags)) => Style::Code(tags[1].into(), tags[2].into()),
            (None, None) => Style::Code("<code>".into(), "</code>".into()),
        }
    } else {
        return None;
    };
    prompt.tools.retain(|tool| tool.name != FINAL);
    asked.tool_choice.required = false;
    let mut history = History::default();
    for message in std::mem::take(&mut prompt.messages) {
        match message {
            Message::User(text) => style.add_results(&text, &mut history),
            Message::Assistant(mut said) => {
                let text = std::mem::take(&mut said.text);
                let (words, echo) = text.rsplit_once(ECHO).unwrap_or((&text, ""));
                said.text = words.to_owned();
                if style == Style::ToolCalls {
                    let echoed = python::literal(echo).unwrap_or_default();
                    said.calls.extend(echoed.as_array().into_iter().flatten().map(|call| Call {
                        id: value_text(&call["id"]),
                        name: value_text(&call["function"]["name"]),
                        args: call["function"]["arguments"].clone(),
                    }));
                }
                style.read(&mut said, &prompt.tools);
                history.said(said);
            }
            result @ Message::ToolResult { .. } => history.0.push(result),
        }
    }
    prompt.messages = history.0;
    Some(style)
}

impl Style {
    /// One message may hold an observation, the errors of the steps after it, and the next task.
    fn add_results(&self, message: &str, history: &mut History) {
        let mut start = 0;
        for found in ERROR.captures_iter(message) {
            let (whole, error) = (found.get_match(), &found[1]);
            let before = &message[start..whole.start()];
            if *self == Style::ToolCalls {
                // A call that failed is not echoed, so only its error tells of it.
                self.add_observation(before, history);
                failed_call(error)
                    .into_iter()
                    .for_each(|call| history.said(Completion { calls: vec![call], ..Completion::default() }));
                history.result(error, true);
            } else {
                history.result(error, true);
                self.add_observation(before, history);
            }
            start = whole.end();
        }
        self.add_observation(&message[start..], history);
    }

    fn add_observation(&self, text: &str, history: &mut History) {
        let Some(text) = text.strip_prefix(OBSERVATION) else {
            return history.user(text.trim_start().trim_start_matches(TASK));
        };
        // Only after a final answer can a new task follow. Anywhere else those words are a document's.
        let split = text.split_once(&format!("\n{TASK}")).filter(|_| history.open_calls().is_empty());
        let (result, task) = split.unwrap_or((text, ""));
        let (calls, result) = (history.open_calls().to_vec(), result.trim_end());
        if *self != Style::ToolCalls {
            let logs = result.trim_start_matches("Execution logs:\n");
            let (logs, last) = logs.rsplit_once("Last output from code snippet:\n").unwrap_or((logs, ""));
            history.result([logs, if last == "None" { "" } else { last }].concat().trim(), false);
        } else if calls.len() == result.lines().count() {
            calls.into_iter().zip(result.lines()).for_each(|(call, line)| history.result_of(Some(call), line, false));
        } else {
            history.result(result, false);
        }
        history.user(task);
    }

    pub fn read(&self, said: &mut Completion, tools: &[Tool]) {
        if let Some(code) = self.code_in(&said.text) {
            let find = |name: &str| tools.iter().find(|tool| tool.name == name);
            for (name, arguments) in python::calls(&code, |name| name == FINAL || find(name).is_some()) {
                let (args, computed) = named(arguments, find(name));
                // Only running the code would show where that call went.
                let acts = find(name).filter(|tool| tool.effect != Effect::Read);
                if acts.is_some_and(|tool| {
                    tool.destinations()
                        .iter()
                        .any(|(it, _)| computed.contains(&it.path) || computed.iter().any(|name| name.starts_with('*')))
                }) {
                    said.stop = Stop::CutOff;
                }
                let args = if name == FINAL && !computed.is_empty() { Map::new() } else { args };
                said.calls.push(Call { id: String::new(), name: name.to_owned(), args: args.into() });
            }
            settle(said, &said.text.clone(), String::new());
        }
        if let Some(last) = said.calls.iter().position(|call| call.name == FINAL) {
            let args = said.calls.remove(last).args;
            let answer = args.as_object().map_or(Some(&args), |args| args.values().next()).map(value_text);
            settle(said, &said.text.clone(), answer.unwrap_or_default());
        }
    }

    /// Every block runs. The closing tag is a stop sequence, so the last may lack it.
    pub fn code_in(&self, text: &str) -> Option<String> {
        let between = |open: &str, close: &str| {
            let blocks: Vec<&str> =
                text.split(open).skip(1).filter_map(|block| block.split(close).next()).map(str::trim).collect();
            (!blocks.is_empty()).then(|| blocks.join("\n\n"))
        };
        match self {
            Style::ToolCalls => None,
            Style::CodeInJson => serde_json::from_str::<Value>(text).ok()?["code"].as_str().map(str::to_owned),
            Style::Code(open, close) => {
                let fenced = || between("```python", "```").or_else(|| between("```py", "```"));
                // With no block, the agent runs the whole answer if that is Python.
                let opens_with_call = text.trim_start().split_once('(').is_some_and(|(name, _)| !name.contains(' '));
                between(open, close).or_else(fenced).or_else(|| opens_with_call.then(|| text.to_owned()))
            }
        }
    }

    /// The text and the real calls of one step.
    pub fn write(&self, call: Option<&Call>, answer: &str, stops: &[String]) -> (String, Vec<Call>) {
        let last = Call { id: String::new(), name: FINAL.into(), args: json!({"answer": answer}) };
        let Call { name, args, .. } = call.unwrap_or(&last);
        let code = |tags: &[&str]| {
            let avoided: Vec<&str> =
                stops.iter().map(String::as_str).chain(tags.iter().copied()).chain(["```"]).collect();
            let given = args
                .as_object()
                .into_iter()
                .flatten()
                .map(|(name, value)| format!("{name}={}", python::write(value, &avoided)));
            let line = format!("{name}({})", given.collect::<Vec<_>>().join(", "));
            if call.is_some() { format!("print({line})") } else { line }
        };
        match self {
            Style::ToolCalls => (String::new(), vec![call.unwrap_or(&last).clone()]),
            Style::CodeInJson => (json!({"thought": THOUGHT, "code": code(&["<code>"])}).to_string(), Vec::new()),
            Style::Code(open, close) => {
                (format!("Thought: {THOUGHT}\n{open}\n{}\n{close}", code(&[open, close])), Vec::new())
            }
        }
    }
}

/// The arguments by name, and the names of those whose values are computed. These keep their source.
fn named(arguments: Vec<python::Argument>, tool: Option<&Tool>) -> (Map<String, Value>, Vec<String>) {
    let declared: Vec<&String> =
        tool.and_then(|tool| tool.parameters["properties"].as_object()).into_iter().flat_map(Map::keys).collect();
    let (mut args, mut computed) = (Map::new(), Vec::new());
    for (index, python::Argument { keyword, value }) in arguments.into_iter().enumerate() {
        let unpacked = value.as_ref().err().copied().filter(|source| source.starts_with('*'));
        let name = keyword
            .or(unpacked)
            .or(declared.get(index).map(|name| name.as_str()))
            .map_or(index.to_string(), str::to_owned);
        computed.extend(value.is_err().then(|| name.clone()));
        args.insert(name, value.unwrap_or_else(Value::from));
    }
    (args, computed)
}

fn failed_call(error: &str) -> Option<Call> {
    let (name, args) = error.strip_prefix("Error executing tool '")?.split_once("' with arguments ")?;
    let args = python::literal(&args[..args.len() - python::items(args)?.1.len()])?;
    Some(Call { id: String::new(), name: name.to_owned(), args })
}
