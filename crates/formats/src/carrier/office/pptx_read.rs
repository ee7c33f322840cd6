//! Reads a presentation: its slides, their alt texts and their speaker notes.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::package::Package;
use super::xml::{self, Element};
use crate::carrier::limits::check_text_length;
use crate::carrier::{Passage, Reading, Slot};

pub fn read(bytes: &[u8]) -> Result<Reading> {
    let package = Package::open(bytes)?;
    let (mut reading, mut notes_read) = (Reading::default(), HashSet::new());
    for part in slides(&package)? {
        let source = package.part(&part)?;
        let tree = xml::parse(&source)?;
        let slot = if is_shown(tree.root()) { Slot::PptxText } else { Slot::PptxHiddenSlide };
        read_shapes(tree.root(), slot, slot.is_visible(), &mut reading);
        let notes = package.linked(&part, "notesSlide")?.filter(|notes| notes_read.insert(notes.clone()));
        if let Some(notes) = notes {
            let source = package.part(&notes)?;
            let tree = xml::parse(&source)?;
            let shapes = tree.root().find_all("sp").into_iter();
            for shape in shapes.filter(|shape| placeholder(*shape).is_none_or(|kind| kind == "body")) {
                read_shapes(shape, Slot::PptxNotes, false, &mut reading);
            }
        }
    }
    check_text_length(reading.passages.iter().map(|passage| passage.text.len()).sum())?;
    Ok(reading)
}

/// The parts of the slides in their order, each once.
pub fn slides(package: &Package) -> Result<Vec<String>> {
    let main = package.main_part()?;
    let source = package.part(&main)?;
    let tree = xml::parse(&source)?;
    let list = tree.root().child("sldIdLst").context("it is not a presentation, or has no slides")?;
    let parts: HashMap<_, _> = package.links(&main)?.into_iter().map(|link| (link.id, link.target)).collect();
    let mut seen = HashSet::new();
    let listed = list.children().filter_map(|slide| parts.get(&slide.link_id()?));
    Ok(listed.filter(|part| seen.insert(*part)).cloned().collect())
}

pub fn is_shown(slide: Element) -> bool {
    slide.attribute("show").is_none_or(|show| show != "0" && show != "false")
}

/// What a shape stands for in its layout, such as `body` or `sldNum`.
pub fn placeholder(shape: Element) -> Option<String> {
    shape.child("nvSpPr")?.child("nvPr")?.child("ph")?.attribute("type")
}

fn read_shapes(element: Element, slot: Slot, mut visible: bool, reading: &mut Reading) {
    if let Some(properties) = element.children().next().and_then(|first| first.child("cNvPr")) {
        visible &= properties.attribute("hidden").is_none_or(|hidden| hidden != "1" && hidden != "true");
        reading.push(Slot::PptxAlt, &properties.attribute("descr").unwrap_or_default());
    }
    match element.name() {
        "txBody" => {
            let text = text_of(element).trim().to_owned();
            reading.passages.extend((!text.is_empty()).then_some(Passage { slot, text, visible }));
        }
        // A fallback repeats its sibling for older programs.
        "Fallback" => {}
        _ => element.children().for_each(|child| read_shapes(child, slot, visible, reading)),
    }
}

fn text_of(element: Element) -> String {
    let inner = || element.children().map(text_of).collect::<String>();
    match element.name() {
        "t" => element.text(),
        "br" => "\n".into(),
        "p" => inner() + "\n",
        _ => inner(),
    }
}
