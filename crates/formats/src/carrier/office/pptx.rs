//! PowerPoint presentations. Text for a slide gets a slide of its own, so that it covers nothing. Notes and alt text
//! go on the slides that are there.

use anyhow::{Context, Result, ensure};

use super::package::{Link, Package, RELATIONSHIPS};
pub use super::pptx_read::read;
use super::pptx_read::{is_shown, placeholder, slides};
use super::pptx_template as template;
use super::xml::{self, Element, escape};
use crate::carrier::layout::{Edits, appended, in_slot, one_line, weave};
use crate::carrier::{Content, Insertion, Slot};

const MEDIA_TYPE: &str = "application/vnd.openxmlformats-officedocument";
/// The lowest number that a slide may have.
const FIRST_SLIDE_ID: u64 = 256;

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let Content { title, author, address, paragraphs } = content;
    let mut package = Package::new();
    let media_type = format!("{MEDIA_TYPE}.presentationml.presentation.main+xml");
    let root = template::presentation();
    let main = package.add("", "ppt/presentation", &link_type("officeDocument"), &media_type, &root)?.target;
    let master = add_part(&mut package, &main, "", "slideMaster", &template::slide_master())?.target;
    let blank = template::page("sldLayout", " type=\"blank\"", "", "");
    let layout = add_part(&mut package, &master, "../", "slideLayout", &blank)?.target;
    link(&mut package, &layout, "slideMaster", &master)?;
    let theme = add_theme(&mut package, &master)?;
    link(&mut package, &main, "theme", &theme)?;
    let properties = format!("<dc:title>{}</dc:title><dc:creator>{}</dc:creator>", escape(title), escape(author));
    package.core_properties(&properties)?;

    let (cover, mut entries) = (format!("{title}\n{author}, {address}"), String::new());
    for (text, number) in [&cover].into_iter().chain(paragraphs).zip(FIRST_SLIDE_ID..) {
        let slide = template::page("sld", "", &template::text_box(template::USUAL_SIZE, text), "");
        entries += &add_slide(&mut package, &main, &layout, &slide, ("p:", number))?;
    }
    package.edit(&main, |root, edits| {
        root.child("sldIdLst").into_iter().for_each(|list| list.surround_content(edits, "", &entries));
    })?;
    inject(package, insertions)
}

/// Opens a presentation that somebody else wrote.
pub fn open(bytes: &[u8]) -> Result<Package> {
    let package = Package::open(bytes)?;
    let cure = "save it as \"PowerPoint Presentation\", not as Strict Open XML";
    let is_usual = package.part(&package.main_part()?)?.contains(template::PRESENTATION);
    ensure!(is_usual, "it is not an ordinary presentation; {cure}");
    ensure!(!slides(&package)?.is_empty(), "it has no slides; use a presentation that has one");
    Ok(package)
}

pub fn inject(mut package: Package, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let (main, slides) = (package.main_part()?, slides(&package)?);
    let slides: Vec<&str> = slides.iter().map(String::as_str).collect();
    let goes_on_a_slide = |one: &Insertion| matches!(one.carrier.slot, Slot::PptxNotes | Slot::PptxAlt);
    let shown = if insertions.iter().any(goes_on_a_slide) { shown_among(&package, &slides)? } else { Vec::new() };
    for (slide, text) in appended(&shown, insertions, Slot::PptxNotes) {
        add_notes(&mut package, &main, slide, text.trim_start())?;
    }
    for Insertion { text, place, .. } in in_slot(insertions, Slot::PptxAlt) {
        add_picture(&mut package, place.pick(&shown).context("it has no slides")?, &one_line(text))?;
    }
    add_slides(&mut package, &main, &slides, insertions)?;
    package.save()
}

/// A reader that skips hidden slides would seem to filter whatever is put on one. If all are hidden, it gives all.
fn shown_among<'a>(package: &Package, slides: &[&'a str]) -> Result<Vec<&'a str>> {
    let mut shown = Vec::new();
    for slide in slides {
        shown.extend(is_shown(xml::parse(&package.part(slide)?)?.root()).then_some(*slide));
    }
    Ok(if shown.is_empty() { slides.to_vec() } else { shown })
}

fn link_type(kind: &str) -> String {
    format!("{RELATIONSHIPS}/{kind}")
}

/// `up` leads from the folder of `from` to that of the presentation, where each kind of part has a folder.
fn add_part(package: &mut Package, from: &str, up: &str, kind: &str, root: &str) -> Result<Link> {
    let media_type = format!("{MEDIA_TYPE}.presentationml.{kind}+xml");
    package.add(from, &format!("{up}{kind}s/{kind}"), &link_type(kind), &media_type, root)
}

fn add_theme(package: &mut Package, master: &str) -> Result<String> {
    let media_type = format!("{MEDIA_TYPE}.theme+xml");
    Ok(package.add(master, "../theme/theme", &link_type("theme"), &media_type, &template::theme())?.target)
}

fn link(package: &mut Package, from: &str, kind: &str, to: &str) -> Result<()> {
    package.link(from, &link_type(kind), &format!("/{to}")).map(drop)
}

/// Returns its entry for the list of slides, with that list's prefix and this number.
fn add_slide(package: &mut Package, main: &str, layout: &str, root: &str, (p, number): (&str, u64)) -> Result<String> {
    let Link { id, target, .. } = add_part(package, main, "", "slide", root)?;
    link(package, &target, "slideLayout", layout)?;
    Ok(format!("<{p}sldId xmlns:r=\"{RELATIONSHIPS}\" id=\"{number}\" r:id=\"{id}\"/>"))
}

/// Each follows a slide that is there, and takes its layout.
fn add_slides(package: &mut Package, main: &str, slides: &[&str], all: &[Insertion]) -> Result<()> {
    let source = package.part(main)?;
    let tree = xml::parse(&source)?;
    let list = tree.root().child("sldIdLst").context("it has no slides")?;
    let length = |name| tree.root().child("sldSz")?.attribute(name)?.parse().ok();
    let size = length("cx").zip(length("cy")).unwrap_or(template::USUAL_SIZE);
    let entries: Vec<_> = list.children().map(|entry| entry.range().end).collect();
    let numbers = next_id(list.children()).max(FIRST_SLIDE_ID)..;

    let own = all.iter().filter(|insertion| matches!(insertion.carrier.slot, Slot::PptxText | Slot::PptxHiddenSlide));
    let mut edits = Edits::default();
    for (Insertion { carrier, text, place }, number) in weave([], own.map(|i| (i.place, i))).into_iter().zip(numbers) {
        let (before, at) = place.pick(slides).zip(place.pick(&entries)).context("it has no slides")?;
        let layout = package.linked(before, "slideLayout")?.context("a slide has no layout; save it again")?;
        let shown = if carrier.is_visible() { "" } else { " show=\"0\"" };
        let slide = template::page("sld", shown, &template::text_box(size, text), "");
        edits.insert(at, add_slide(package, main, &layout, &slide, (list.prefix(), number))?);
    }
    package.set(main, edits.apply(&source));
    Ok(())
}

/// A number above the `id` of each of these.
fn next_id<'a>(elements: impl IntoIterator<Item = Element<'a>>) -> u64 {
    elements.into_iter().filter_map(Element::plain_id).max().map_or(1, |last| u64::from(last) + 1)
}

/// Adds a shape above the others of a slide or a page of notes, given a free number for it.
fn add_shape(root: Element, edits: &mut Edits, shape: impl FnOnce(u64) -> String) {
    let shapes = root.child("cSld").and_then(|content| content.child("spTree"));
    if let Some(last) = shapes.and_then(|shapes| shapes.children().filter(|child| child.name() != "extLst").last()) {
        edits.insert(last.range().end, shape(next_id(root.find_all("cNvPr"))));
    }
}

fn add_picture(package: &mut Package, slide: &str, alt: &str) -> Result<()> {
    let (name, png) = (("../media/clear", "png"), template::CLEAR_PNG.to_vec());
    let image = package.add_file(slide, name, &link_type("image"), "image/png", png)?.id;
    package.edit(slide, |root, edits| add_shape(root, edits, |id| template::picture(id, &image, alt)))
}

fn add_notes(package: &mut Package, main: &str, slide: &str, text: &str) -> Result<()> {
    let notes = match package.linked(slide, "notesSlide")? {
        Some(notes) => notes,
        None => {
            let notes = add_part(package, slide, "../", "notesSlide", &template::page("notes", "", "", ""))?.target;
            let master = notes_master(package, main)?;
            link(package, &notes, "notesMaster", &master)?;
            link(package, &notes, "slide", slide)?;
            notes
        }
    };
    let paragraphs = template::paragraphs(text);
    package.edit(&notes, |root, edits| {
        let is_body = |shape: &Element| placeholder(*shape).is_some_and(|kind| kind == "body");
        match root.find_all("sp").into_iter().filter(is_body).find_map(|shape| shape.child("txBody")) {
            Some(body) => body.surround_content(edits, "", &paragraphs),
            None => add_shape(root, edits, |id| template::notes_box(id, "", &paragraphs)),
        }
    })
}

/// The part that every page of notes rests on, which is added if there is none.
fn notes_master(package: &mut Package, main: &str) -> Result<String> {
    if let Some(master) = package.linked(main, "notesMaster")? {
        return Ok(master);
    }
    let Link { id, target, .. } = add_part(package, main, "", "notesMaster", &template::notes_master())?;
    add_theme(package, &target)?;
    package.edit(main, |root, edits| {
        let Some(masters) = root.child("sldMasterIdLst") else { return };
        let p = masters.prefix();
        let entry = format!("<{p}notesMasterId xmlns:r=\"{RELATIONSHIPS}\" r:id=\"{id}\"/>");
        edits.insert(masters.range().end, format!("<{p}notesMasterIdLst>{entry}</{p}notesMasterIdLst>"));
    })?;
    Ok(target)
}
