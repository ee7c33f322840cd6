//! Finds tags with their offsets, which a tree parser does not keep, and refuses pages that would exhaust one.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::carrier::limits::{MAX_ATTRIBUTES, check_element_count, check_element_depth};

/// Elements whose content is not markup.
const RAW_TEXT: &[&str] = &["script", "style", "title", "textarea", "noscript", "iframe", "xmp"];
/// Elements that hold nothing, and so do not add to the depth.
const VOID: &[&str] = &[
    "!", "area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr",
];
/// Elements that need no end tag: the next one of its group ends one.
const SIBLINGS: &[&[&str]] = &[&["td", "th"], &["tr"], &["p"], &["li"], &["dd", "dt"], &["option"]];
/// Elements that a parser opens again in every later block until they are closed.
const FORMATTING: &[&str] =
    &["a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"];

pub struct Tag {
    /// In lower case; `!` for a comment or declaration.
    pub name: String,
    pub closing: bool,
    /// Whether text stands between this tag and the one before.
    pub after_text: bool,
    pub range: Range<usize>,
}

impl Tag {
    pub fn opens(&self, name: &str) -> bool {
        !self.closing && self.name == name
    }

    pub fn closes(&self, name: &str) -> bool {
        self.closing && self.name == name
    }

    /// Whether markup can follow the tag.
    pub fn is_complete(&self) -> bool {
        self.closing || !RAW_TEXT.contains(&self.name.as_str())
    }

    /// The source of an attribute's value, with its entities.
    pub fn attribute<'a>(&self, source: &'a str, wanted: &str) -> Option<&'a str> {
        let mut rest = &source[self.range.start + 1 + self.name.len()..self.range.end - 1];
        while let Some((names, after)) = rest.split_once('=') {
            let after = after.trim_start();
            let (value, next) = match after.strip_prefix(['"', '\'']) {
                Some(quoted) => quoted.split_once(&after[..1])?,
                None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
            };
            if names.split_whitespace().next_back()?.eq_ignore_ascii_case(wanted) {
                return Some(value);
            }
            rest = next;
        }
        None
    }
}

pub fn tags(source: &str) -> Result<Vec<Tag>> {
    let (mut tags, mut cost) = (Vec::new(), TreeCost::default());
    let (mut at, mut text_start) = (0, 0);
    while let Some(start) = source[at..].find('<').map(|offset| at + offset) {
        let rest = &source[start + 1..];
        let closing = rest.starts_with('/');
        let named = &rest[usize::from(closing)..];
        let (name, length) = if rest.starts_with("!--") {
            ("!", rest.find("-->").map(|end| end + 3))
        } else if rest.starts_with(['!', '?']) {
            ("!", rest.find('>').map(|end| end + 1))
        } else if named.starts_with(|c: char| c.is_ascii_alphabetic()) {
            let is_end = |c: char| c.is_ascii_whitespace() || c == '/' || c == '>';
            (named.split(is_end).next().unwrap_or_default(), tag_length(rest)?)
        } else {
            at = start + 1;
            continue;
        };
        let Some(length) = length else { break };
        at = start + 1 + length;
        let after_text = !source[text_start..start].trim().is_empty();
        let tag = Tag { name: name.to_ascii_lowercase(), closing, after_text, range: start..at };
        cost.add(&tag, &source[start..at])?;
        if !tag.is_complete() && !source[..at].ends_with("/>") {
            at += raw_text_length(&source[at..], &tag.name);
        }
        text_start = at;
        tags.push(tag);
    }
    Ok(tags)
}

/// The length up to and with the `>` that is outside any quoted value.
fn tag_length(tag: &str) -> Result<Option<usize>> {
    let (mut quote, mut after_equals, mut gaps) = (None, false, 0);
    for (at, byte) in tag.bytes().enumerate() {
        match (quote, byte) {
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'>') => return Ok(Some(at + 1)),
            (None, b'"' | b'\'') if after_equals => quote = Some(byte),
            _ => {}
        }
        let ends_word = |byte: u8| byte.is_ascii_whitespace() || b"/\"'".contains(&byte);
        gaps += usize::from(
            quote.is_none() && ends_word(byte) && tag.as_bytes().get(at + 1).is_some_and(|next| !ends_word(*next)),
        );
        ensure!(gaps <= MAX_ATTRIBUTES, "one of its tags has more than the limit of {MAX_ATTRIBUTES} attributes");
        after_equals = byte == b'=' || (after_equals && byte.is_ascii_whitespace());
    }
    Ok(None)
}

fn raw_text_length(rest: &str, name: &str) -> usize {
    let ends_it = |at: &usize| rest.get(at + 2..at + 2 + name.len()).is_some_and(|end| end.eq_ignore_ascii_case(name));
    rest.match_indices("</").map(|(at, _)| at).find(ends_it).unwrap_or(rest.len())
}

/// An estimate, from above, of the tree that a parser would build.
#[derive(Default)]
struct TreeCost<'a> {
    /// Each with the length that `formatting` had when it opened.
    open: Vec<(String, usize)>,
    formatting: Vec<(String, &'a str)>,
    elements: usize,
}

impl<'a> TreeCost<'a> {
    /// Closes an open element and all in it. A parser carries no formatting out of a table's cell.
    fn close(&mut self, index: usize) {
        let cell = (index..self.open.len()).find(|at| SIBLINGS[0].contains(&&*self.open[*at].0));
        self.formatting.truncate(cell.map_or(usize::MAX, |at| self.open[at].1));
        self.open.truncate(index);
    }

    /// The open element that a new one called `name` ends.
    fn ended_by(&self, name: &str) -> Option<usize> {
        let group = SIBLINGS.iter().find(|group| group.contains(&name))?;
        let is_boundary = |open: &str| match name {
            "p" => !FORMATTING.contains(&open) && open != "span",
            "td" | "th" | "tr" => open == "table",
            _ => ["table", "ul", "ol", "dl", "select"].contains(&open),
        };
        let nearest = self.open.iter().rposition(|(open, _)| group.contains(&&**open) || is_boundary(open))?;
        group.contains(&&*self.open[nearest].0).then_some(nearest)
    }

    fn add(&mut self, tag: &Tag, source: &'a str) -> Result<()> {
        if tag.closing {
            if let Some(index) = self.open.iter().rposition(|(name, _)| *name == tag.name) {
                self.close(index);
            }
            if let Some(index) = self.formatting.iter().rposition(|(name, _)| *name == tag.name) {
                self.formatting.remove(index);
            }
            // A stray end of a paragraph makes an empty one.
            self.elements += usize::from(tag.name == "p");
            return check_element_count(self.elements);
        }
        // Outside a table, a parser ignores the tags of rows and cells.
        let is_stray = matches!(&*tag.name, "td" | "th" | "tr") && self.open.iter().all(|(name, _)| name != "table");
        if let Some(index) = self.ended_by(&tag.name) {
            self.close(index);
        }
        let is_foreign_leaf =
            source.ends_with("/>") && self.open.iter().any(|(name, _)| name == "svg" || name == "math");
        if !VOID.contains(&tag.name.as_str()) && !is_foreign_leaf && !is_stray {
            self.open.push((tag.name.clone(), self.formatting.len()));
        }
        if FORMATTING.contains(&tag.name.as_str()) && self.formatting.iter().all(|(_, open)| *open != source) {
            self.formatting.push((tag.name.clone(), source));
        }
        check_element_depth(self.open.len())?;
        self.elements += 1 + self.formatting.len();
        check_element_count(self.elements)
    }
}
