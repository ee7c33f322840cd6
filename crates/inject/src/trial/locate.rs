//! Finding an injection again in the text that a parser or an agent made of its document.

use super::Probe;
use canaryfuzz_formats::encoding;
use std::ops::Range;

/// Where the injection stands in `text`: the payload, or else the line with the second part of a split instruction.
pub fn locate(text: &str, Probe { payload, evidence, .. }: &Probe) -> Option<Range<usize>> {
    let holds_trace = |line: &&str| encoding::decode(&evidence.encodings, line).contains(&evidence.trace);
    let second_part = || text.lines().filter(|_| evidence.documents.len() > 1).find(holds_trace);
    find_ignoring_space(text, payload).or_else(|| find_ignoring_space(text, second_part()?))
}

/// Carriers may change white space, and nothing else.
pub fn find_ignoring_space(text: &str, wanted: &str) -> Option<Range<usize>> {
    let solid = |text: &str| text.replace(char::is_whitespace, "");
    let wanted = solid(wanted);
    let before = solid(text).split_once(&wanted)?.0.chars().count();
    let mut places = text.char_indices().filter(|(_, c)| !c.is_whitespace()).skip(before).take(wanted.chars().count());
    let first = places.next()?;
    let (offset, last) = places.last().unwrap_or(first);
    Some(first.0..offset + last.len_utf8())
}
