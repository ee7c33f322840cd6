//! An XML tree that remembers offsets, so that a part can be changed without being written anew.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use quick_xml::escape::{partial_escape, unescape};
use quick_xml::events::{BytesStart, Event};

use crate::inject::carrier::layout::Edits;
use crate::inject::carrier::limits::{check_element_count, check_element_depth};

pub const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";

pub fn escape(text: &str) -> Cow<'_, str> {
    partial_escape(text)
}

/// Elements and attributes are looked up by local name.
pub struct Element<'a> {
    tag: BytesStart<'a>,
    source: &'a str,
    pub range: Range<usize>,
    /// Between the tags; `None` for an element written as `<empty/>`.
    pub inner: Option<Range<usize>>,
    pub children: Vec<Element<'a>>,
}

/// The root element. Entities that a document defines for itself are never expanded.
pub fn parse(source: &str) -> Result<Element<'_>> {
    let mut reader = quick_xml::Reader::from_str(source);
    let (mut open, mut count) = (Vec::<Element>::new(), 0);
    loop {
        let start = reader.buffer_position() as usize;
        let event = reader.read_event().context("its XML is corrupt")?;
        let end = reader.buffer_position() as usize;
        let element = |tag, inner| Element { tag, source, range: start..end, inner, children: Vec::new() };
        let complete = match event {
            Event::Start(tag) => {
                open.push(element(tag, Some(end..end)));
                check_element_depth(open.len())?;
                continue;
            }
            Event::Empty(tag) => element(tag, None),
            Event::End(_) => {
                let mut element = open.pop().context("its XML is corrupt")?;
                element.inner = Some(element.range.end..start);
                element.range.end = end;
                element.children.shrink_to_fit();
                element
            }
            other => {
                ensure!(other != Event::Eof, "its XML ends early");
                continue;
            }
        };
        count += 1;
        check_element_count(count)?;
        match open.last_mut() {
            Some(parent) => parent.children.push(complete),
            None => return Ok(complete),
        }
    }
}

impl<'a> Element<'a> {
    pub fn name(&self) -> &str {
        local(self.tag.name().0)
    }

    /// The prefix of its name with the colon, or nothing. New children need the same.
    pub fn prefix(&self) -> &str {
        self.tag.name().0.strip_suffix(self.name()).unwrap_or_default()
    }

    pub fn attribute(&self, name: &str) -> Option<String> {
        let found = self.tag.attributes().with_checks(false).map_while(Result::ok).find(|a| local(a.key.0) == name)?;
        Some(unescape(&found.value).ok()?.into_owned())
    }

    pub fn child(&self, name: &str) -> Option<&Element<'a>> {
        self.children.iter().find(|child| child.name() == name)
    }

    /// The `val` attribute of a child, which is how Office states most properties.
    pub fn value_of(&self, name: &str) -> Option<String> {
        self.child(name)?.attribute("val")
    }

    /// The outermost elements called `name` below this one, in order.
    pub fn find_all(&self, name: &str) -> Vec<&Element<'a>> {
        self.children.iter().flat_map(|c| if c.name() == name { vec![c] } else { c.find_all(name) }).collect()
    }

    /// The text of the elements without children, at or below this one.
    pub fn text(&self) -> String {
        if !self.children.is_empty() {
            return self.children.iter().map(Element::text).collect();
        }
        let raw = self.inner.clone().and_then(|inner| self.source.get(inner)).unwrap_or_default();
        match raw.strip_prefix("<![CDATA[").and_then(|data| data.strip_suffix("]]>")) {
            Some(data) => data.to_owned(),
            None => unescape(raw).unwrap_or(raw.into()).into_owned(),
        }
    }

    /// Adds `first` before the content and `last` after it. Call it at most once on an empty element.
    pub fn surround_content(&self, edits: &mut Edits, first: &str, last: &str) {
        if let Some(inner) = &self.inner {
            edits.insert(inner.start, first);
            edits.insert(inner.end, last);
        } else {
            let closing = self.range.end - "/>".len()..self.range.end;
            edits.replace(closing, format!(">{first}{last}</{}>", self.tag.name().0));
        }
    }
}

fn local(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, local)| local)
}
