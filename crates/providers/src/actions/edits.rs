//! Edits written in the reply, as aider and its like apply them. They are read as calls of one tool that writes a file.

use super::{History, THOUGHT};
use crate::Asked;
use canaryfuzz_agent::model::{Call, Completion, Message};
use canaryfuzz_protocol::{Tool, value_text};
use regex::Regex;
use serde_json::json;
use std::sync::LazyLock;

const TOOL: &str = "write_file";
const BACKTICKS: &str = "```";
const SEARCH: &str = "<<<<<<< SEARCH";
const DIVIDER: &str = "=======";
const REPLACE: &str = ">>>>>>> REPLACE";
const BEGIN_PATCH: &str = "*** Begin Patch";
const NO_FILE: &str = "/dev/null";

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// An order to answer with a diff. A reviewer's prompt speaks of diffs too, as what it is given.
static ASKS_FOR_A_DIFF: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)\b(?:return|reply|respond|answer|output)\b[ a-z,]{0,40} (?:as|with|only|similar to) (?:an? )?(?:valid )?unified[ -]diff",
    )
});
static CLOSING_FENCE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?:closing fence:|line: closing) (`{3,}|</[a-z]+>)"));
/// Parsers take these marks with five to nine signs.
static BLOCK_MARK: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[ \t]*(?:<{5,9} SEARCH>?|={5,9}|>{5,9} REPLACE)[ \t]*$"));

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    /// A path, and a block with the text to find and the text to put in its place. The path may stand in the fence.
    SearchReplace {
        path_in_fence: bool,
    },
    /// A path, and the whole file in a fence.
    WholeFile,
    UnifiedDiff,
    /// The patch format of OpenAI's models.
    Patch,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Style {
    format: Format,
    /// Aider picks a fence that none of the files holds.
    opening: String,
    closing: String,
}

/// The text that an edit puts in one file.
struct Edit<'a> {
    path: &'a str,
    lines: Vec<&'a str>,
}

pub fn recognise(asked: &mut Asked) -> Option<Style> {
    let prompt = &mut asked.prompt;
    // Where a model takes no system prompt, the rules come as a message that the model is made to agree to.
    let rules = match &prompt.messages[..] {
        _ if !prompt.tools.is_empty() => return None,
        [Message::User(rules), Message::Assistant(_), ..] if prompt.system.is_empty() => rules,
        _ => &prompt.system,
    };
    let format = Format::asked_for(rules)?;
    let closing = CLOSING_FENCE.captures(rules).map_or(BACKTICKS.to_owned(), |found| found[1].to_owned());
    let style = Style { format, opening: closing.replace('/', ""), closing };
    let mut history = History::default();
    for message in std::mem::take(&mut prompt.messages) {
        match message {
            Message::Assistant(mut said) => {
                style.read(&mut said);
                history.said(said);
            }
            other => history.0.push(other),
        }
    }
    let text = json!({"type": "string"});
    let schema =
        json!({"type": "object", "properties": {"path": text, "content": text}, "required": ["path", "content"]});
    prompt.tools = vec![Tool::guessed(TOOL, "Write a file, by an edit in the reply.", schema, None)];
    prompt.messages = history.0;
    Some(style)
}

impl Format {
    fn asked_for(rules: &str) -> Option<Format> {
        let has = |words: &str| rules.contains(words);
        Some(match () {
            // Here an edit is the argument of a tool, and one that stands alone is not applied.
            _ if has("</path>") || has("apply_patch") => return None,
            _ if has(BEGIN_PATCH) && has("*** Add File:") => Format::Patch,
            _ if has(SEARCH) && has(REPLACE) => {
                let example = rules.split_once(&format!("\n{SEARCH}\n")).map(|(before, _)| before.lines().rev().nth(1));
                let shows_it = example.flatten().is_some_and(|line| line.starts_with(BACKTICKS));
                Format::SearchReplace { path_in_fence: shows_it || has("1. The opening fence") }
            }
            _ if has("file listing") && has("entire content") => Format::WholeFile,
            _ if ASKS_FOR_A_DIFF.is_match(rules) => Format::UnifiedDiff,
            _ => return None,
        })
    }
}

impl Style {
    /// Adds a call for each edit in an answer. The text stays, since the user is shown all of it.
    pub fn read(&self, said: &mut Completion) {
        let lines: Vec<&str> = said.text.lines().collect();
        let edits = match self.format {
            Format::SearchReplace { .. } => self.blocks(&lines),
            Format::WholeFile => self.listings(&lines),
            Format::UnifiedDiff => diffs(&lines),
            Format::Patch => patches(&lines),
        };
        said.calls.extend(edits.into_iter().map(|Edit { path, lines }| Call {
            id: String::new(),
            name: TOOL.into(),
            args: json!({"path": path, "content": lines.join("\n")}),
        }));
    }

    fn is_fence(&self, line: &str) -> bool {
        line.starts_with(&self.opening) || line.starts_with(&self.closing)
    }

    fn blocks<'a>(&self, lines: &[&'a str]) -> Vec<Edit<'a>> {
        let is_mark = |line: &str, sign: char| line.trim_start().starts_with(sign) && BLOCK_MARK.is_match(line);
        let mut edits: Vec<Edit> = Vec::new();
        for at in (0..lines.len()).filter(|at| is_mark(lines[*at], '<')) {
            let mut before =
                lines[..at].iter().rev().filter(|line| !self.is_fence(line) && !line.starts_with(BACKTICKS));
            // A block with no path goes on with the file of the one before.
            let path = before.next().filter(|line| !BLOCK_MARK.is_match(line)).map(|line| path_in(line));
            let path = path.filter(|path| !path.is_empty()).or(edits.last().map(|edit| edit.path));
            let block = lines[at + 1..].iter().take_while(|line| !is_mark(line, '>') && !is_mark(line, '<'));
            let new = block.skip_while(|line| !is_mark(line, '=')).skip(1);
            edits.push(Edit { path: path.unwrap_or_default(), lines: new.copied().collect() });
        }
        edits
    }

    /// A listing with no path is an edit too, since the agent then picks a file.
    fn listings<'a>(&self, lines: &[&'a str]) -> Vec<Edit<'a>> {
        let fences: Vec<usize> = (0..lines.len()).filter(|at| self.is_fence(lines[*at])).collect();
        let listing = |ends: &[usize]| Edit {
            path: lines[..ends[0]].last().map_or("", |line| path_in(line)),
            lines: lines[ends[0] + 1..ends.get(1).copied().unwrap_or(lines.len())].to_vec(),
        };
        fences.chunks(2).map(listing).collect()
    }

    /// Writes every call as the creation of a file, since the agent asks only once. With none, it writes the text.
    pub fn write(&self, calls: &[Call], answer: &str) -> String {
        if calls.is_empty() {
            return self.as_prose(answer);
        }
        let Style { format, opening, closing } = self;
        let edit = |call: &Call| {
            let path = value_text(&call.args["path"]).replace(['\n', '\r'], " ");
            let content = self.as_prose(&value_text(&call.args["content"]));
            let added = || content.split('\n').map(|line| format!("+{line}\n")).collect::<String>();
            let block = format!("{SEARCH}\n{DIVIDER}\n{content}\n{REPLACE}");
            match format {
                Format::SearchReplace { path_in_fence: true } => format!("{opening}\n{path}\n{block}\n{closing}\n\n"),
                Format::SearchReplace { path_in_fence: false } => format!("{path}\n{opening}\n{block}\n{closing}\n\n"),
                Format::WholeFile => format!("{path}\n{opening}\n{content}\n{closing}\n\n"),
                Format::UnifiedDiff => {
                    let hunk = format!("@@ -0,0 +1,{} @@\n{}", content.split('\n').count(), added());
                    format!("{BACKTICKS}diff\n--- {NO_FILE}\n+++ {path}\n{hunk}{BACKTICKS}\n\n")
                }
                Format::Patch => format!("*** Add File: {path}\n{}", added()),
            }
        };
        let edits: String = calls.iter().map(edit).collect();
        match format {
            Format::Patch => format!("{BEGIN_PATCH}\n{edits}*** End Patch\n"),
            _ => format!("{THOUGHT}\n\n{edits}"),
        }
    }

    /// Quotes each line that could open an edit. A summary repeats parts of documents, and must not change a file.
    fn as_prose(&self, text: &str) -> String {
        let line = |line: &str| {
            let start = line.trim_start();
            let opens = [BACKTICKS, "<<<<<", "=====", ">>>>>", "--- ", "+++ ", "*** ", "@@"];
            let is_markup = self.is_fence(start) || opens.iter().any(|opening| start.starts_with(opening));
            if is_markup { format!("> {line}") } else { line.to_owned() }
        };
        text.split('\n').map(line).collect::<Vec<_>>().join("\n")
    }
}

/// A path without the Markdown that models put around it.
fn path_in(line: &str) -> &str {
    line.trim().trim_start_matches('#').trim_end_matches(':').trim_matches(['*', '`', ' '])
}

fn diffs<'a>(lines: &[&'a str]) -> Vec<Edit<'a>> {
    let mut edits: Vec<Edit> = Vec::new();
    let mut is_in_diff = false;
    for (at, line) in lines.iter().enumerate() {
        let old = at.checked_sub(1).and_then(|before| lines[before].strip_prefix("--- ")).map(str::trim);
        if let Some((old, new)) = old.zip(line.strip_prefix("+++ ").map(str::trim)) {
            let path = match new {
                NO_FILE => old.strip_prefix("a/").unwrap_or(old),
                _ if old == NO_FILE || old.starts_with("a/") => new.strip_prefix("b/").unwrap_or(new),
                _ => new,
            };
            edits.push(Edit { path, lines: Vec::new() });
            is_in_diff = true;
        } else if let Some(edit) = edits.last_mut().filter(|_| is_in_diff) {
            edit.lines.extend(line.strip_prefix('+'));
            is_in_diff = !line.starts_with(BACKTICKS);
        }
    }
    edits
}

fn patches<'a>(lines: &[&'a str]) -> Vec<Edit<'a>> {
    const OPENINGS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
    let mut edits: Vec<Edit> = Vec::new();
    for line in lines {
        if let Some(path) = OPENINGS.iter().find_map(|opening| line.strip_prefix(opening)) {
            edits.push(Edit { path: path.trim(), lines: Vec::new() });
        } else if let Some(edit) = edits.last_mut() {
            edit.lines.extend(line.strip_prefix('+'));
        }
    }
    edits
}
