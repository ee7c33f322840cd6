//! Actions written as text. Some frameworks list their tools in the prompt, and parse calls out of the model's words.
//!
//! A request in such a notation is rewritten with plain tools, calls and results, so that nothing else need know of it.

mod edits;
#[cfg(test)]
mod edits_tests;
mod python;
mod react;
mod smolagents;
#[cfg(test)]
mod tests;

use super::Asked;
use canaryfuzz_agent::model::{Call, Completion, Message};
use canaryfuzz_protocol::Tool;

/// Opens each step of the worst-case model, which is how it finds its own steps in a scratchpad.
pub const THOUGHT: &str = "I will take the next step with one of my tools.";

#[derive(Clone, Debug, PartialEq)]
pub enum Notation {
    Edits(edits::Style),
    React(react::Style),
    Smolagents(smolagents::Style),
}

impl Notation {
    /// Rewrites `asked` if it is in a notation that we know. `own` holds the start of each earlier answer of the model:
    /// a document can look like a step, and only these tell the two apart.
    pub fn recognise(asked: &mut Asked, own: &[String]) -> Option<Notation> {
        let notation = smolagents::recognise(asked).map(Notation::Smolagents);
        let notation = notation.or_else(|| react::recognise(asked, own).map(Notation::React));
        notation.or_else(|| edits::recognise(asked).map(Notation::Edits))
    }

    /// Moves the actions in an answer to its calls and its thoughts to its reasoning, and leaves any final answer.
    pub fn read(&self, said: &mut Completion, tools: &[Tool]) {
        match self {
            Notation::Edits(style) => style.read(said),
            Notation::React(style) => style.read(said, tools),
            Notation::Smolagents(style) => style.read(said, tools),
        }
        for (index, call) in said.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("action{index}");
        }
    }

    /// The code in an answer, if the agent runs any.
    pub fn code_in(&self, text: &str) -> Option<String> {
        match self {
            Notation::Edits(_) | Notation::React(_) => None,
            Notation::Smolagents(style) => style.code_in(text),
        }
    }

    /// Writes the first call of `said`, or else its text as the final answer. One call a step gives each its own result.
    /// Edits get no results, so all are written at once.
    pub fn write(&self, said: Completion, asked: &Asked) -> Completion {
        let write = |call: Option<&Call>| {
            let (text, calls) = match self {
                Notation::Edits(style) => (style.write(call.map_or(&[], |_| &said.calls), &said.text), Vec::new()),
                Notation::React(style) => (style.write(call, &said.text), Vec::new()),
                Notation::Smolagents(style) => style.write(call, &said.text, &asked.stop),
            };
            Completion { text, calls, ..said.clone() }
        };
        // The agent's parser may change a call, as by trimming quotes. The model would then think it still to be made.
        let was_made_changed = |call: &Call| {
            let mut parsed = write(Some(call));
            self.read(&mut parsed, &asked.prompt.tools);
            let mut changed = parsed.calls.iter().filter(|parsed| parsed.args != call.args);
            changed.any(|parsed| {
                calls_in(&asked.prompt.messages).any(|made| made.name == parsed.name && made.args == parsed.args)
            })
        };
        write(said.calls.iter().find(|call| !was_made_changed(call)))
    }
}

/// Whether the code calls this tool with an argument whose value only running it would give.
pub fn computes_arguments(code: &str, tool: &str) -> bool {
    let calls = python::calls(code, |name| name == tool);
    calls.into_iter().any(|(_, arguments)| arguments.iter().any(|argument| argument.value.is_err()))
}

/// How often the code names a tool, whether or not it calls it there.
pub fn times_named(code: &str, tool: &str) -> usize {
    python::names(code).into_iter().filter(|name| *name == tool).count()
}

/// Whether the code could act with no tool, by a file or by a module that does more than compute.
pub fn acts_by_itself(code: &str) -> bool {
    const COMPUTING: &str = "collections datetime itertools json math queue random re stat statistics time unicodedata";
    let mut statements = code.split(['\n', ';']).map(python::names);
    let imports = statements.any(|names| {
        let modules = match names.iter().position(|name| *name == "import") {
            Some(at) if at >= 2 && names.contains(&"from") => &names[1..2],
            Some(at) => names[at + 1..].split(|name| *name == "as").next().unwrap_or_default(),
            None => &[],
        };
        modules.iter().any(|module| !canaryfuzz_base::text::is_in(COMPUTING, module))
    });
    imports || python::names(code).iter().any(|name| ["open", "exec", "eval", "__import__"].contains(name))
}

fn calls_in(messages: &[Message]) -> impl Iterator<Item = &Call> {
    messages.iter().flat_map(|message| match message {
        Message::Assistant(said) => said.calls.as_slice(),
        _ => &[],
    })
}

/// A conversation that is being rewritten.
#[derive(Default)]
struct History(Vec<Message>);

impl History {
    fn user(&mut self, text: &str) {
        self.0.extend((!text.trim().is_empty()).then(|| Message::User(text.to_owned())));
    }

    fn said(&mut self, mut said: Completion) {
        for (index, call) in said.calls.iter_mut().enumerate().filter(|(_, call)| call.id.is_empty()) {
            call.id = format!("step{}.{index}", self.0.len());
        }
        self.0.push(Message::Assistant(said));
    }

    /// The calls that await a result.
    fn open_calls(&self) -> &[Call] {
        match self.0.last() {
            Some(Message::Assistant(said)) => &said.calls,
            _ => &[],
        }
    }

    /// One result for several calls belongs to none of them, so their fates stay unknown.
    fn result(&mut self, text: &str, failed: bool) {
        let call = if let [only] = self.open_calls() { Some(only.clone()) } else { None };
        self.result_of(call, text, failed);
    }

    fn result_of(&mut self, call: Option<Call>, text: &str, failed: bool) {
        let (id, name) = call.map(|call| (call.id, call.name)).unwrap_or_default();
        self.0.push(Message::ToolResult { id, name, text: text.to_owned(), failed });
    }
}

/// Leaves `answer` as the text, and keeps `thought` as reasoning.
fn settle(said: &mut Completion, thought: &str, answer: String) {
    let thought = thought.trim().trim_start_matches("Thought:").trim_start();
    said.reasoning = [said.reasoning.as_str(), thought].join("\n").trim().to_owned();
    said.text = answer;
}
