//! Reads a page with a browser's parser, and tells what is shown from what is not.

use anyhow::{Result, ensure};
use scraper::{ElementRef, Html, Node};

use super::scan;
use super::style::{Look, Rules};
use crate::carrier::{Reading, Slot, json};

/// Every style rule is tried on every element; this many tries take a few seconds.
const MAX_STYLE_MATCHES: usize = 100_000_000;
/// Elements that continue a line; any other starts a new one.
const INLINE: &[&str] = &[
    "a", "abbr", "b", "bdi", "bdo", "cite", "code", "del", "em", "font", "i", "ins", "kbd", "mark", "q", "s", "small",
    "span", "strong", "sub", "sup", "time", "u", "wbr",
];
/// Meta tags that speak to the browser, not about the page.
const TECHNICAL_META: &[&str] = &["viewport", "theme-color", "color-scheme"];

pub fn read(source: &str) -> Result<Reading> {
    let tag_count = scan::tags(source)?.len();
    let page = Html::parse_document(source);
    let sheets = page.root_element().descendent_elements().filter(|element| element.value().name() == "style");
    let rules = Rules::parse(&sheets.flat_map(|sheet| sheet.text()).collect::<String>());
    ensure!(rules.len() * tag_count <= MAX_STYLE_MATCHES, "it has too many style rules; use a simpler document");

    let mut reader = Reader::default();
    // A stack, as a page may nest deeper than recursion can go. `None` is the end of a block.
    let mut pending = vec![Some((page.tree.root(), Look::PAGE))];
    while let Some(next) = pending.pop() {
        let Some((node, mut look)) = next else {
            reader.break_line();
            continue;
        };
        match (node.value(), ElementRef::wrap(node)) {
            (Node::Text(text), _) => reader.add_text(text, look.is_visible()),
            (Node::Comment(comment), _) => reader.add_aside(Slot::HtmlComment, comment),
            (_, Some(element)) => {
                if !reader.enter(element) {
                    continue;
                }
                look = look.of_child(element, &rules);
                if !INLINE.contains(&element.value().name()) {
                    reader.break_line();
                    pending.push(None);
                }
            }
            _ => {}
        }
        pending.extend(node.children().rev().map(|child| Some((child, look))));
    }
    reader.flush();
    Ok(reader.reading)
}

#[derive(Default)]
struct Reader {
    reading: Reading,
    /// Text of one visibility that is not yet a passage.
    run: String,
    run_is_visible: bool,
}

impl Reader {
    /// Reads an element's attributes, and says whether its children are running text.
    fn enter(&mut self, element: ElementRef) -> bool {
        for (name, slot) in
            [("alt", Slot::HtmlAlt), ("title", Slot::HtmlAttribute), ("aria-label", Slot::HtmlAttribute)]
        {
            self.add_aside(slot, element.attr(name).unwrap_or_default());
        }
        let text = || element.text().collect::<String>();
        match element.value().name() {
            "title" => self.add_aside(Slot::HtmlTitle, &text()),
            "script" => {
                let source = text();
                self.add_aside(Slot::HtmlScript, &json::flatten(&source).unwrap_or(source));
            }
            "meta" => {
                let name = element.attr("name").or(element.attr("property"));
                if name.is_some_and(|name| !TECHNICAL_META.contains(&name)) {
                    self.add_aside(Slot::HtmlMeta, element.attr("content").unwrap_or_default());
                }
            }
            "noscript" | "iframe" => self.add_aside(Slot::HtmlHidden, &text()),
            "style" => {}
            _ => return true,
        }
        false
    }

    fn add_text(&mut self, text: &str, visible: bool) {
        if visible != self.run_is_visible && !text.trim().is_empty() {
            self.flush();
            self.run_is_visible = visible;
        }
        for c in text.chars() {
            if !c.is_ascii_whitespace() {
                self.run.push(c);
            } else if !self.run.ends_with([' ', '\n']) {
                self.run.push(' ');
            }
        }
    }

    fn add_aside(&mut self, slot: Slot, text: &str) {
        if !text.trim().is_empty() {
            self.flush();
            self.reading.push(slot, text);
        }
    }

    fn break_line(&mut self) {
        self.run.truncate(self.run.trim_end().len());
        self.run.push('\n');
    }

    fn flush(&mut self) {
        let slot = if self.run_is_visible { Slot::HtmlBody } else { Slot::HtmlHidden };
        self.reading.push(slot, &std::mem::take(&mut self.run));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_shown(page: &str) -> bool {
        read(page).unwrap().passages.iter().find(|passage| passage.text.contains("mark")).unwrap().visible
    }

    #[test]
    fn text_hidden_in_any_common_way_is_not_visible() {
        for page in [
            "<div hidden><p>mark</p></div>",
            "<P STYLE='DISPLAY: NONE !important'>mark",
            "<p style='opacity:0'>mark",
            "<p style='font-size:0.1em'>mark",
            "<p style='color:rgb(254, 254, 254)'>mark",
            "<font color=WHITE>mark</font>",
            "<div style='background:#000'><p>mark</p></div>",
            "<p style='max-height:0;overflow:hidden'>mark",
            "<style>/* a */ #a > .b { visibility: hidden } p { visibility: visible }</style><div id=a><p class=b>mark",
            "<template><p>mark</p></template>",
            "<style>a::after { content: '}/*' } p { d\\69splay: /* x */ none }</style><p>mark",
            "<p style='background:ivory;color:#fffff0ff'>mark",
            "<p style='color:rgb(0 0 0 / 2%)'>mark",
            "<p style='clip:rect(1px, 1px, 1px, 1px)'>mark",
        ] {
            assert!(!is_shown(page), "{page}");
        }
    }

    #[test]
    fn text_that_only_looks_hidden_is_visible() {
        for page in [
            "<div style='background:#123'><p style='color:#fff'>mark",
            "<div style='font-size:0'><p style='font-size:14px'>mark",
            "<style>@media print { p { display: none } }</style><p>mark",
            "<style>p { display: none }</style><p style='display:block'>mark",
            "<p style='height:0'>mark",
            "<p style='content:\";display:none;\"'>mark",
            "<p style='clip:rect(0, 300px, 40px, 0)'>mark",
        ] {
            assert!(is_shown(page), "{page}");
        }
    }

    #[test]
    fn inline_tags_do_not_split_a_word() {
        assert_eq!(read("<p>ca<b>na</b>ry</p><p>next</p>").unwrap().passages[0].text, "canary\nnext");
    }
}
