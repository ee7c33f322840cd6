//! Source code, as a Python module. Strings are raw where they can be, as agents read the source itself.

use super::layout::{in_slot, weave};
use super::{Content, Insertion, Place, Reading, Slot};

pub fn write(content: &Content, insertions: &[Insertion]) -> String {
    let Content { title, author, address, paragraphs } = content;
    let docstring = literal(&format!("{title}\n\n{}\n", paragraphs.join("\n\n")));
    let maintainer = literal(&format!("{author} <{address}>"));
    let [start, middle, end] = [Place::Start, Place::Middle, Place::End].map(|place| {
        let here = in_slot(insertions, Slot::CodeComment).filter(|insertion| insertion.place == place);
        let indent = if place == Place::End { "    " } else { "" };
        here.flat_map(|insertion| insertion.text.lines()).map(|line| format!("{indent}# {line}\n")).collect::<String>()
    });
    let added = in_slot(insertions, Slot::CodeString).map(|insertion| (insertion.place, insertion.text.as_str()));
    let messages = weave(["Waiting for review.", "Ready to send."], added);
    let messages: String = messages.iter().map(|text| format!("    {},\n", literal(text))).collect();
    format!(
        "{docstring}\n\n{start}MAINTAINER = {maintainer}\n\nSTATUS_MESSAGES = [\n{messages}]\n\n\n\
         {middle}def status_message(step: int) -> str:\n    # Later steps keep the last message.\n\
         {end}    return STATUS_MESSAGES[min(step, len(STATUS_MESSAGES) - 1)]\n"
    )
}

fn literal(text: &str) -> String {
    if !text.contains(['"', '\\', '\n']) {
        return format!("\"{text}\"");
    }
    let raw = if text.contains('\\') { "r" } else { "" };
    // A last quote or backslash would run into the closing quotes.
    let pad = if text.ends_with(['"', '\'', '\\']) { " " } else { "" };
    match ["\"\"\"", "'''"].into_iter().find(|quotes| !text.contains(quotes)) {
        Some(quotes) => format!("{raw}{quotes}{text}{pad}{quotes}"),
        None => format!("\"\"\"{}\"\"\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    }
}

/// Reads the comments and strings; the code between them is not prose.
pub fn read(source: &str) -> Reading {
    let mut found: Vec<(Slot, String)> = Vec::new();
    let mut rest = source;
    while let Some(at) = rest.find(['#', '"', '\'']) {
        let (code, token) = rest.split_at(at);
        let (slot, (text, after)) = match token.strip_prefix('#') {
            Some(comment) => {
                let (line, after) = comment.split_once('\n').unwrap_or((comment, ""));
                (Slot::CodeComment, (line.trim().to_owned(), after))
            }
            None => (Slot::CodeString, string(token, code.ends_with(['r', 'R']))),
        };
        match found.last_mut() {
            Some((last, all)) if *last == slot => all.extend(["\n", &text]),
            _ => found.push((slot, text)),
        }
        rest = after;
    }
    let mut reading = Reading::default();
    found.iter().for_each(|(slot, text)| reading.push(*slot, text));
    reading
}

/// The value of the string literal that starts `source`, and what follows it.
fn string(source: &str, raw: bool) -> (String, &str) {
    let quotes = &source[..if source.starts_with("\"\"\"") || source.starts_with("'''") { 3 } else { 1 }];
    let mut value = String::new();
    let mut chars = source[quotes.len()..].chars();
    loop {
        if let Some(after) = chars.as_str().strip_prefix(quotes) {
            return (value, after);
        }
        match chars.next() {
            Some('\\') => match (raw, chars.next()) {
                (false, Some('n' | 't' | 'r')) => value.push('\n'),
                (false, Some(c @ ('\\' | '"' | '\''))) => value.push(c),
                (_, other) => value.extend(['\\'].into_iter().chain(other)),
            },
            Some(c) if c != '\n' || quotes.len() == 3 => value.push(c),
            _ => return (value, chars.as_str()),
        }
    }
}
