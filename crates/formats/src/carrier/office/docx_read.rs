//! Reads a Word document, and tells the text that is shown from the text that is not.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::package::Package;
use super::xml::{self, Element};
use crate::carrier::limits::{MAX_NESTING, check_text_length};
use crate::carrier::look::{LEGIBLE_POINTS, WHITE, blends, from_hex};
use crate::carrier::{Passage, Reading, Slot};

const PROSE_PROPERTIES: &[&str] = &["title", "subject", "creator", "keywords", "description", "category", "property"];

pub fn read(bytes: &[u8]) -> Result<Reading> {
    let package = Package::open(bytes)?;
    let main = package.main_part()?;
    let links = package.links(&main)?;
    let styles = package.linked(&main, "styles")?.map(|part| package.part(&part)).transpose()?;
    let styles = styles.as_deref().map(xml::parse).transpose()?;
    let styles =
        styles.iter().flat_map(|tree| tree.root().children()).filter_map(|s| Some((s.attribute("styleId")?, s)));
    let mut reader = Reader { styles: styles.collect(), runs: Vec::new() };

    let mut reading = Reading::default();
    for kind in ["core-properties", "custom-properties"] {
        let Some(part) = package.linked("", kind)? else { continue };
        let source = package.part(&part)?;
        let properties = xml::parse(&source)?;
        let prose = properties.root().children().filter(|property| PROSE_PROPERTIES.contains(&property.name()));
        prose.for_each(|property| reading.push(Slot::DocxMetadata, &property.text()));
    }
    let parts = |kind: &str| links.iter().filter(|link| link.kind == kind).map(|link| &link.target).collect();
    let in_order: [(BTreeSet<_>, _); 6] = [
        (parts("header"), Slot::DocxMargin),
        ([&main].into(), Slot::DocxBody),
        (parts("footnotes"), Slot::DocxBody),
        (parts("endnotes"), Slot::DocxBody),
        (parts("footer"), Slot::DocxMargin),
        (parts("comments"), Slot::DocxComment),
    ];
    for (names, slot) in in_order {
        for name in names {
            let source = package.part(name)?;
            let tree = xml::parse(&source)?;
            let root = tree.root();
            if *name == main {
                root.child("body").context("it is not a Word document")?;
            }
            reader.walk(root, Look::PLAIN);
            for (shown, text) in reader.runs.drain(..).filter(|(_, text)| !text.trim().is_empty()) {
                let slot = if slot == Slot::DocxBody && !shown { Slot::DocxHidden } else { slot };
                reading.passages.push(Passage { slot, text: text.trim().into(), visible: shown && slot.is_visible() });
            }
        }
    }
    check_text_length(reading.passages.iter().map(|passage| passage.text.len()).sum())?;
    Ok(reading)
}

#[derive(Clone, Copy)]
struct Look {
    vanished: bool,
    points: f32,
    /// `None` is automatic, which always contrasts.
    colour: Option<[u8; 3]>,
    /// `None` is a fill that is not known here.
    background: Option<[u8; 3]>,
}

impl Look {
    const PLAIN: Look = Look { vanished: false, points: 11.0, colour: None, background: Some(WHITE) };

    fn is_visible(self) -> bool {
        let blends_in = self.colour.zip(self.background).is_some_and(|(text, behind)| blends(text, behind));
        !self.vanished && self.points >= LEGIBLE_POINTS && !blends_in
    }

    /// Applies the properties of a run, paragraph or cell.
    fn with(mut self, properties: Option<Element>) -> Look {
        for property in properties.into_iter().flat_map(Element::children) {
            let value = || property.attribute("val").unwrap_or_default();
            match property.name() {
                "vanish" => self.vanished = !matches!(value().as_str(), "0" | "false" | "off"),
                "sz" => self.points = value().parse().map_or(self.points, |halves: f32| halves / 2.0),
                "color" => self.colour = from_hex(&value()),
                "shd" => self.background = property.attribute("fill").and_then(|f| from_hex(&f)).or(self.background),
                "highlight" | "tblStyle" if value() != "none" => self.background = None,
                _ => {}
            }
        }
        self
    }
}

struct Reader<'a> {
    styles: HashMap<String, Element<'a>>,
    /// Stretches of text, each with whether it is shown.
    runs: Vec<(bool, String)>,
}

impl Reader<'_> {
    fn walk(&mut self, element: Element, mut look: Look) {
        let mut styled = |properties, style| {
            let properties = element.child(properties);
            look = self.with_style(look, properties.and_then(|p| p.value_of(style)), 0).with(properties);
        };
        match element.name() {
            "p" => styled("pPr", "pStyle"),
            "r" => styled("rPr", "rStyle"),
            "tbl" => look = look.with(element.child("tblPr")),
            "tc" => look = look.with(element.child("tcPr")),
            "txbxContent" => look.background = None,
            "t" => self.add(look.is_visible(), &element.text()),
            "delText" => self.add(false, &element.text()),
            "docPr" => self.add(false, &format!(" {} ", element.attribute("descr").unwrap_or_default())),
            "br" | "cr" => self.add(true, "\n"),
            "tab" => self.add(true, " "),
            // A fallback repeats its sibling for older programs.
            "Fallback" | "pPr" | "rPr" => return,
            _ => {}
        }
        element.children().for_each(|child| self.walk(child, look));
        if element.name() == "p" {
            self.add(true, "\n");
        }
    }

    fn with_style(&self, look: Look, id: Option<String>, depth: usize) -> Look {
        let Some(style) = id.and_then(|id| self.styles.get(&id)).filter(|_| depth < MAX_NESTING) else { return look };
        self.with_style(look, style.value_of("basedOn"), depth + 1).with(style.child("pPr")).with(style.child("rPr"))
    }

    fn add(&mut self, shown: bool, text: &str) {
        match self.runs.last_mut() {
            Some((last, run)) if *last == shown || text.trim().is_empty() => run.push_str(text),
            _ => self.runs.push((shown, text.to_owned())),
        }
    }
}
