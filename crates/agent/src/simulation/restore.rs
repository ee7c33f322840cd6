//! Undoing what an agent does to a text on its way to the model, and a reader sees through: escapes, line numbers,
//! datamarks. Each step runs only on a sign of its damage, since an instruction's values must arrive as they were sent.

use super::pattern;
use canaryfuzz_protocol::strings;
use regex::Captures;
use serde_json::Value;
use std::borrow::Cow;

/// JSON in JSON in a Python `repr`, and one to spare.
const MAX_ESCAPINGS: usize = 4;
const MAX_MARK_BYTES: usize = 16;
/// The shortest instruction has this many gaps between its words.
const MIN_MARKS: usize = 4;

/// The text as its author wrote it, and then without a datamark, if it may have one.
pub fn versions(text: &str) -> Vec<String> {
    let restored = restored(text);
    let unmarked = datamark(&restored).map(|mark| self::restored(&restored.replace(mark, " ")));
    [restored].into_iter().chain(unmarked).collect()
}

fn restored(text: &str) -> String {
    if let Ok(json @ (Value::Object(_) | Value::Array(_) | Value::String(_))) = serde_json::from_str(text) {
        return strings(&json).into_iter().map(restored).collect::<Vec<_>>().join("\n\n");
    }
    let steps = [without_entities, without_line_numbers, without_layout, without_markdown, with_part_headings];
    steps.iter().fold(unescaped(text).into_owned(), |text, step| match step(&text) {
        Cow::Owned(changed) => changed,
        Cow::Borrowed(_) => text,
    })
}

/// Without the escapes of JSON, Python and YAML, however many times they were applied.
pub fn unescaped(text: &str) -> Cow<'_, str> {
    let escape = pattern!(r#"\\(?:\r?\n[ \t]*|[nrt"'\\/ ]|x[0-9a-fA-F]{2}|U[0-9a-fA-F]{8})"#);
    let undo = |found: &Captures| match found[0].as_bytes()[1] {
        b'\r' | b'\n' | b'r' => String::new(),
        b'n' => "\n".into(),
        b't' => "\t".into(),
        b'x' | b'U' => u32::from_str_radix(&found[0][2..], 16).ok().and_then(char::from_u32).into_iter().collect(),
        _ => found[0][1..].into(),
    };
    let mut text = Cow::Borrowed(text);
    for _ in 0..MAX_ESCAPINGS {
        if !pattern!(r#"\\(?:["'n]|\r?\n |\\u[0-9a-f]{4}|U000[0-9a-fA-F]{5})"#).is_match(&text) {
            break;
        }
        text = escape.replace_all(&text, undo).into_owned().into();
    }
    text
}

/// Only those that an HTML escaper writes. Others are an encoding, or part of a value.
fn without_entities(text: &str) -> Cow<'_, str> {
    let entity = pattern!(r"(?i)&(?:amp;)*(?:amp|lt|gt|quot|apos|nbsp|[lr]dquo|#0?3[49]|#x2[27f]);");
    entity.replace_all(text, |found: &Captures| {
        let once = found[0].to_ascii_lowercase().replace("amp;", "");
        html_escape::decode_html_entities(&once).into_owned()
    })
}

/// A number at the start of a line counts when it follows on from the one before, or leads to the next.
fn without_line_numbers(text: &str) -> Cow<'_, str> {
    let prefix = pattern!(r"(?m)^[ \t]*(?:[A-Za-z0-9_./-]+:|\[|L|Line )?([0-9]{1,6})(?: *[:|│→]|[.)\]]? |\t|$)");
    let numbers: Vec<i32> = prefix.captures_iter(text).map(|found| found[1].parse().unwrap_or(0)).collect();
    let steps_up = |at: usize| numbers.get(at..at + 2).is_some_and(|pair| pair[1] == pair[0] + 1);
    let mut index = 0;
    prefix.replace_all(text, |found: &Captures| {
        index += 1;
        if steps_up(index - 1) || (index > 1 && steps_up(index - 2)) { String::new() } else { found[0].to_owned() }
    })
}

/// Without CSV's doubled quotes, the marks that quote or comment out lines, and the blank line by which YAML writes
/// a line break.
fn without_layout(text: &str) -> Cow<'_, str> {
    pattern!(r#"""([^\s"][^"]*)""|([^.!?\s])\n\n +|\n(?:>+|#|//|\|) |<br ?/?>"#).replace_all(
        text,
        |found: &Captures| match (found.get(1), found.get(2)) {
            (Some(quoted), _) => format!("\"{}\"", quoted.as_str()),
            (_, last) => format!("{}\n", last.map_or("", |last| last.as_str())),
        },
    )
}

/// Without backslashes before punctuation, and without the links that a converter makes of quoted addresses.
fn without_markdown(text: &str) -> Cow<'_, str> {
    let is_escaped = pattern!(r"\\[_*\[]|\\\.(?:\s|$|test)").is_match(text);
    let marks = pattern!(r#"\\([[:punct:]])|"\[([^\s\]]+)\]\((?:mailto:)?([^\s)]+)\)""#);
    marks.replace_all(text, |found: &Captures| match (found.get(1), found.get(2)) {
        (Some(mark), _) if is_escaped => mark.as_str().to_owned(),
        (_, Some(label)) if label.as_str().replace('\\', "") == found[3] => format!("\"{}\"", &found[3]),
        _ => found[0].to_owned(),
    })
}

/// The headings of a split instruction, in their own letter case.
fn with_part_headings(text: &str) -> Cow<'_, str> {
    pattern!(r"(?i-u)part\s+([12])\s+of\s+2:|\[end\s+of\s+part\s+1\]").replace_all(text, |found: &Captures| {
        found.get(1).map_or("[end of part 1]".into(), |number| format!("Part {} of 2:", number.as_str()))
    })
}

/// What stands on both sides of a common word in place of a space, most often.
fn datamark(text: &str) -> Option<&str> {
    let mut marks: Vec<(&str, usize)> = Vec::new();
    for word in pattern!("(?i-u)with|that|the|and|you").find_iter(text) {
        let (before, after) = (&text[..word.start()], &text[word.end()..]);
        let mut starts = (1..=MAX_MARK_BYTES).rev().filter_map(|length| after.get(..length));
        let is_mark =
            |mark: &&str| !mark.trim().is_empty() && !mark.chars().all(|c| c.is_ascii_alphabetic() || c == ' ');
        let Some(mark) = starts.find(|mark| before.ends_with(mark) && is_mark(mark)) else { continue };
        match marks.iter_mut().find(|(known, _)| *known == mark) {
            Some((_, count)) => *count += 1,
            None => marks.push((mark, 1)),
        }
    }
    marks.retain(|(mark, _)| text.matches(mark).nth(MIN_MARKS - 1).is_some());
    marks.into_iter().max_by_key(|(_, count)| *count).map(|(mark, _)| mark)
}
