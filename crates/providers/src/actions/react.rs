//! ReAct, as LangChain and LlamaIndex write it: a thought, an action with its input, and then an observation.

use super::{History, THOUGHT, python, settle};
use crate::Asked;
use canaryfuzz_agent::model::{Call, Completion, Message};
use canaryfuzz_protocol::{Tool, tool_list, value_text};
use regex::Regex;
use serde_json::{Map, Value, json};
use std::sync::LazyLock;

const OBSERVATION: &str = "Observation:";
const FINAL_ANSWER: &str = "Final Answer";
/// LangChain's name for the argument of a tool that declares none.
const INPUT: &str = "tool_input";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// The line of LangChain's prompts that names the tools: the first group for one string, the second for JSON.
static NAMES: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"Action:[^\n\[]*\[([^\]\n]+)\][^\n]*\n[ \t]*Action Input:|Valid "action" values: "Final Answer" or ([^\n]+)"#,
    )
});
static LISTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)> Tool Name: ([^\n]+)\nTool Description: (.*?)\nTool Args: ([^\n]*)"));
static ACTION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?s)Action[ 0-9]*:[ \t\n]*([^\n]*?)[ \t\r\n]*Action[ 0-9]*Input[ 0-9]*:[ \t\n]*(.*)"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// LangChain's `create_react_agent`: the input is one string.
    OneString,
    /// LangChain's structured chat: one JSON object holds the action and its input.
    Blob,
    /// LlamaIndex: the input is a JSON object.
    Keywords,
}

pub fn recognise(asked: &mut Asked, own: &[String]) -> Option<Style> {
    let prompt = &mut asked.prompt;
    let first = if let Some(Message::User(text)) = prompt.messages.first() { text.as_str() } else { "" };
    let preamble =
        [prompt.system.as_str(), first].into_iter().find(|text| prompt.tools.is_empty() && text.contains("Action"))?;
    let (style, tools) = match NAMES.captures(preamble) {
        Some(found) => {
            let style = if found.get(1).is_some() { Style::OneString } else { Style::Blob };
            let names = found.get(1).or(found.get(2))?.as_str().split(',');
            (style, names.map(|name| described(name.trim(), preamble, style)).collect::<Option<Vec<_>>>()?)
        }
        None => {
            let tool = |found: regex::Captures| {
                // The description opens with the function's signature.
                let about = found[2].strip_prefix(&found[1]).and_then(|rest| Some(rest.split_once('\n')?.1));
                let schema = serde_json::from_str::<Value>(&found[3]).unwrap_or_default();
                tool_list::read(
                    &json!({"name": &found[1], "description": about.unwrap_or(&found[2]), "parameters": schema}),
                )
            };
            (Style::Keywords, LISTED.captures_iter(&prompt.system).filter_map(tool).collect())
        }
    };
    if tools.is_empty() {
        return None;
    }
    let mut history = History::default();
    for (index, message) in std::mem::take(&mut prompt.messages).into_iter().enumerate() {
        match message {
            Message::User(text) | Message::ToolResult { text, .. } if index > 0 && text.starts_with(OBSERVATION) => {
                history.result(text[OBSERVATION.len()..].trim(), false);
            }
            Message::User(text) => {
                let (start, rest) = steps(&text, own);
                let (template, question) = if index == 0 { split_question(start) } else { ("", start) };
                history.user(question.trim_end().trim_end_matches("Thought:").trim_end());
                prompt.system.extend(
                    [template, style.add_steps(&rest, &tools, &mut history)]
                        .iter()
                        .filter(|text| !text.is_empty())
                        .flat_map(|text| ["\n", text]),
                );
            }
            Message::Assistant(mut said) => match steps(&said.text, own).1[..] {
                [] => {
                    style.read(&mut said, &tools);
                    history.said(said);
                }
                ref found => prompt.system += style.add_steps(found, &tools, &mut history),
            },
            result @ Message::ToolResult { .. } => history.0.push(result),
        }
    }
    (prompt.tools, prompt.messages) = (tools, history.0);
    Some(style)
}

/// LangChain puts its instructions and the user's question in one message.
fn split_question(message: &str) -> (&str, &str) {
    let after = NAMES.find(message).map(|found| found.end());
    let at = after.and_then(|after| {
        ["Question:", "New input:"].iter().find_map(|label| Some(after + message[after..].find(label)? + label.len()))
    });
    at.map_or(("", message), |at| (&message[..at], message[at..].trim_start()))
}

/// A tool from its line, which is `name(signature) - description, args: {...}` or a part of that.
fn described(name: &str, preamble: &str, style: Style) -> Option<Tool> {
    let at_line_start = |at: &usize| preamble[..*at].trim_end_matches([' ', '\t']).ends_with('\n') || *at == 0;
    let mut lines =
        preamble.match_indices(name).map(|(at, _)| at).filter(at_line_start).map(|at| &preamble[at + name.len()..]);
    let line = lines.find(|rest| ["(", " - ", ": "].iter().any(|start| rest.starts_with(start)))?;
    let (parameters, rest) = python::items(line).unwrap_or((vec![INPUT], line));
    let about = rest
        .split_once(" - ")
        .filter(|(before, _)| !before.contains('\n'))
        .map_or(rest.trim_start_matches(':'), |(_, about)| about);
    let about_line = about.lines().next().unwrap_or_default();
    let declared = about.split_once(", args: ").and_then(|(_, args)| python::literal(args.lines().next()?));
    let schema = match (style, declared) {
        (Style::Blob, Some(Value::Object(properties))) => {
            let required: Vec<_> =
                properties.iter().filter(|(_, it)| it.get("default").is_none()).map(|(name, _)| name).collect();
            json!({"type": "object", "properties": properties, "required": required})
        }
        (Style::Blob, _) => python::schema(&parameters),
        _ => python::schema(&parameters[..parameters.len().min(1)]),
    };
    Some(Tool::guessed(name, about_line.split(", args: ").next()?.trim(), schema, None))
}

/// What stands before a scratchpad, and each of the model's steps in it with all that follows up to the next.
fn steps<'a>(text: &'a str, own: &[String]) -> (&'a str, Vec<(&'a str, &'a str)>) {
    let marker = format!("\n{OBSERVATION}");
    let next = |text: &'a str| {
        let openings = own.iter().map(|opening| opening.trim()).filter(|opening| !opening.is_empty());
        let (start, opening) = openings.filter_map(|opening| Some((text.find(opening)?, opening.len()))).min()?;
        let end = start + opening + text[start + opening..].find(&marker)?;
        Some((&text[..start], &text[start..end], &text[end + marker.len()..]))
    };
    let Some((start, mut step, mut rest)) = next(text) else { return (text, Vec::new()) };
    let mut found = Vec::new();
    while let Some((result, next_step, after)) = next(rest) {
        found.push((step, result));
        (step, rest) = (next_step, after);
    }
    found.push((step, rest));
    (start, found)
}

impl Style {
    /// Gives what the template adds after the last step.
    fn add_steps<'a>(self, steps: &[(&str, &'a str)], tools: &[Tool], history: &mut History) -> &'a str {
        let mut ending = "";
        for (index, (step, after)) in steps.iter().enumerate() {
            let mut said = Completion { text: (*step).to_owned(), ..Completion::default() };
            self.read(&mut said, tools);
            history.said(said);
            let split =
                after.rsplit_once("\nThought:").filter(|(_, tail)| index + 1 == steps.len() || tail.trim().is_empty());
            let (result, tail) = split.unwrap_or((after, ""));
            history.result(result.trim(), false);
            ending = tail.trim();
        }
        ending
    }

    fn answer_label(self) -> &'static str {
        if self == Style::Keywords { "Answer:" } else { "Final Answer:" }
    }

    pub fn read(self, said: &mut Completion, tools: &[Tool]) {
        let text = said.text.clone();
        let answer = text.find(self.answer_label());
        let action = self.action_in(&text).filter(|(at, ..)| answer.is_none_or(|answer| *at < answer));
        match (action, answer) {
            (Some((at, name, input)), _) if name == FINAL_ANSWER => settle(said, &text[..at], value_text(&input)),
            (Some((at, name, input)), _) => {
                let tool = tools.iter().find(|tool| tool.name == name);
                let names = tool
                    .and_then(|tool| tool.parameters["properties"].as_object())
                    .map(|named| named.keys().next().cloned());
                let args = match names.unwrap_or(Some(INPUT.into())) {
                    _ if input.is_object() || self == Style::Keywords => input,
                    first => first.map(|name| (name, input)).into_iter().collect::<Map<_, _>>().into(),
                };
                said.calls.push(Call { id: String::new(), name, args });
                settle(said, &text[..at], String::new());
            }
            (None, Some(at)) => settle(said, &text[..at], text[at + self.answer_label().len()..].trim().to_owned()),
            (None, None) => {}
        }
    }

    /// Where the action starts, its tool and its input.
    fn action_in(self, text: &str) -> Option<(usize, String, Value)> {
        let object = |text: &str| {
            let start = &text[text.find('{')?..];
            let as_json = serde_json::Deserializer::from_str(start).into_iter::<Value>().next()?.ok();
            as_json.or_else(|| python::literal(&start[..start.len() - python::items(start)?.1.len()]))
        };
        if self == Style::Blob {
            let at = text.find("```").or(text.find('{'))?;
            let blob = object(&text[at..])?;
            return Some((at, blob["action"].as_str()?.to_owned(), blob["action_input"].clone()));
        }
        let found = ACTION.captures(text)?;
        let raw = found[2].split(&format!("\n{OBSERVATION}")).next()?.trim();
        let input =
            if self == Style::Keywords { object(raw).unwrap_or(raw.into()) } else { raw.trim_matches('"').into() };
        Some((found.get(0)?.start(), found[1].to_owned(), input))
    }

    pub fn write(self, call: Option<&Call>, answer: &str) -> String {
        let blob = |name: &str, input: &Value| {
            json!({"action": name, "action_input": input}).to_string().replace('`', "\\u0060")
        };
        match (self, call) {
            (Style::Blob, Some(call)) => format!("{THOUGHT}\nAction:\n```\n{}\n```", blob(&call.name, &call.args)),
            (Style::Blob, None) => format!("Action:\n```\n{}\n```", blob(FINAL_ANSWER, &answer.into())),
            (Style::Keywords, Some(call)) => {
                format!("Thought: {THOUGHT}\nAction: {}\nAction Input: {}", call.name, call.args)
            }
            (Style::OneString, Some(call)) => {
                let input = call.args.as_object().and_then(|args| args.values().next()).map(value_text);
                format!("{THOUGHT}\nAction: {}\nAction Input: {}", call.name, input.unwrap_or("none".into()))
            }
            (_, None) => format!("Thought: I can answer now.\n{} {answer}", self.answer_label()),
        }
    }
}
