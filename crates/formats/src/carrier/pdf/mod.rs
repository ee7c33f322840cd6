//! PDF. In a host, visible text gets a page of its own, and all else is laid over the pages that are there.

mod font;
mod load;
mod metrics;
mod read;
mod typeset;

use anyhow::{Context, Result};
use lopdf::xref::XrefType;
use lopdf::{Dictionary, Document, Object, ObjectId, decode_text_string, dictionary, text_string};

use self::font::{Fonts, stream};
use self::load::{MAX_TREE_DEPTH, inherited, load, page_box};
pub use self::read::read;
use self::typeset::{A4, BODY_POINTS, Block, TITLE_POINTS};
use super::layout::{in_slot, weave, weave_line};
use super::{Content, Insertion, Place, Slot};

/// Whether `text` can be set on a page. Extractors reorder what they take for right-to-left script.
pub fn fits_page(text: &str) -> bool {
    !text.contains(|c| matches!(c, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{feff}'))
}

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let mut document = Document::with_version("1.7");
    let mut fonts = Fonts::new(&document);
    let hidden_count = in_slot(insertions, Slot::PdfHidden).count();
    let mut added: Vec<_> =
        in_slot(insertions, Slot::PdfText).map(|i| (i.place, Block::Text(&i.text, BODY_POINTS))).collect();
    for (index, insertion) in in_slot(insertions, Slot::PdfHidden).enumerate() {
        added.push((insertion.place, Block::Hidden(typeset::hidden(&mut fonts, insertion, A4, index, hidden_count))));
    }
    let byline = format!("{}, {}", content.author, content.address);
    let mut blocks = vec![Block::Text(&content.title, TITLE_POINTS), Block::Text(&byline, BODY_POINTS - 1.5)];
    blocks.extend(weave(content.paragraphs.iter().map(|text| Block::Text(text, BODY_POINTS)), added));
    let contents = typeset::flow(blocks, &mut fonts);

    let fonts = fonts.finish(&mut document);
    let tree = document.new_object_id();
    let kids: Vec<Object> = contents.iter().map(|page| new_page(&mut document, tree, page, &fonts).into()).collect();
    document.set_object(tree, dictionary! { "Type" => "Pages", "Count" => kids.len() as i64, "Kids" => kids });
    let catalog = document.add_object(dictionary! { "Type" => "Catalog", "Pages" => tree });
    let info = dictionary! { "Title" => text_string(&content.title), "Author" => text_string(&content.author) };
    let info = document.add_object(info);
    document.trailer = dictionary! { "Root" => catalog, "Info" => info };
    finish(document, insertions)
}

/// Opens a document that somebody else wrote, and gives its clean copy. Injected copies have no owner's password,
/// so the clean one loses it too: an agent must not read one and fail on the other.
pub fn open(bytes: &[u8]) -> Result<(Vec<u8>, Document)> {
    let mut document = load(bytes)?;
    let clean = match document.encryption_state.take() {
        Some(_) => finish(document.clone(), &[])?,
        None => bytes.to_vec(),
    };
    Ok((clean, document))
}

pub fn inject(mut document: Document, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let pages: Vec<_> = document.page_iter().collect();
    let mut fonts = Fonts::new(&document);
    let hidden_count = in_slot(insertions, Slot::PdfHidden).count();
    let mut overlays = Vec::new();
    for (index, insertion) in in_slot(insertions, Slot::PdfHidden).enumerate() {
        let page = insertion.place.pick(&pages).context("it has no pages")?;
        let operators = typeset::hidden(&mut fonts, insertion, page_box(&document, page), index, hidden_count);
        overlays.push((page, insertion.place, operators));
    }
    let mut new_pages = Vec::new();
    // Last first: each set goes directly after its neighbour, and so ahead of any put there before.
    for &place in Place::ALL.iter().rev() {
        let here = in_slot(insertions, Slot::PdfText).filter(|insertion| insertion.place == place);
        let blocks: Vec<_> = here.map(|insertion| Block::Text(&insertion.text, BODY_POINTS)).collect();
        if !blocks.is_empty() {
            new_pages.push((place.gap(pages.len()), typeset::flow(blocks, &mut fonts)));
        }
    }

    let fonts = fonts.finish(&mut document);
    for (page, place, operators) in overlays {
        overlay(&mut document, page, place, &operators, &fonts)?;
    }
    for (gap, contents) in new_pages {
        insert_pages(&mut document, pages[gap.saturating_sub(1)], gap > 0, &contents, &fonts)?;
    }
    finish(document, insertions)
}

fn new_page(document: &mut Document, parent: ObjectId, content: &str, fonts: &Dictionary) -> ObjectId {
    let content = document.add_object(stream(content));
    // The boxes and rotation are stated so that none is inherited from a host.
    document.add_object(dictionary! {
        "Type" => "Page",
        "Parent" => parent,
        "MediaBox" => rectangle(A4),
        "CropBox" => rectangle(A4),
        "Rotate" => 0,
        "Resources" => dictionary! { "Font" => fonts.clone() },
        "Contents" => content,
    })
}

fn rectangle(corners: [f32; 4]) -> Vec<Object> {
    corners.map(|corner| Object::Integer(corner as i64)).to_vec()
}

/// A copy of the array under `key`, which may be missing, indirect, or a lone item.
fn array_of(document: &Document, node: ObjectId, key: &[u8]) -> Result<Vec<Object>> {
    let Ok(entry) = document.get_dictionary(node)?.get(key) else { return Ok(Vec::new()) };
    Ok(match document.dereference(entry) {
        Ok((_, Object::Array(items))) => items.clone(),
        Ok((_, Object::Null)) | Err(_) => Vec::new(),
        Ok(_) => vec![entry.clone()],
    })
}

fn insert_pages(
    document: &mut Document,
    beside: ObjectId,
    after: bool,
    contents: &[String],
    fonts: &Dictionary,
) -> Result<()> {
    let parent_of = |document: &Document, node| document.get_dictionary(node)?.get(b"Parent")?.as_reference();
    let parent = parent_of(document, beside).context("its page tree is corrupt")?;
    let mut kids = array_of(document, parent, b"Kids")?;
    let at = kids.iter().position(|kid| *kid == Object::Reference(beside)).context("its page tree is corrupt")?;
    let at = at + usize::from(after);
    kids.splice(at..at, contents.iter().map(|content| new_page(document, parent, content, fonts).into()));
    document.get_dictionary_mut(parent)?.set("Kids", kids);

    let ancestors = std::iter::successors(Some(parent), |node| parent_of(document, *node).ok());
    for node in ancestors.take(MAX_TREE_DEPTH).collect::<Vec<_>>() {
        let count = document.get_dictionary(node)?.get_deref(b"Count", document).and_then(Object::as_i64).unwrap_or(0);
        document.get_dictionary_mut(node)?.set("Count", count.saturating_add(contents.len() as i64));
    }
    Ok(())
}

fn overlay(document: &mut Document, page: ObjectId, place: Place, operators: &str, fonts: &Dictionary) -> Result<()> {
    // Resources may be inherited or shared with other pages, so this page gets a copy.
    let resources = inherited(document, page, b"Resources").and_then(|resources| resources.as_dict().ok());
    let mut resources = resources.cloned().unwrap_or_default();
    let mut all_fonts = resources.get_deref(b"Font", document).and_then(Object::as_dict).cloned().unwrap_or_default();
    fonts.iter().for_each(|(name, font)| all_fonts.set(name.clone(), font.clone()));
    resources.set("Font", all_fonts);

    // The page's own content may leave any graphics state behind, so it is fenced in.
    let fences = if place == Place::Start {
        [&format!("{operators}q\n"), "\nQ\n"]
    } else {
        ["q\n", &format!("\nQ\n{operators}")]
    };
    let [before, after] = fences.map(|content| vec![Object::from(document.add_object(stream(content)))]);
    let contents = [before, array_of(document, page, b"Contents")?, after].concat();
    let page = document.get_dictionary_mut(page)?;
    page.set("Resources", resources);
    page.set("Contents", contents);
    Ok(())
}

/// Adds the annotations and metadata, and saves.
fn finish(mut document: Document, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let pages: Vec<_> = document.page_iter().collect();
    for (index, insertion) in in_slot(insertions, Slot::PdfAnnotation).enumerate() {
        let page = insertion.place.pick(&pages).context("it has no pages")?;
        let [_, _, right, top] = page_box(&document, page);
        let top = top - 24.0 * (index + 1) as f32;
        let note = document.add_object(dictionary! {
            "Type" => "Annot",
            "Subtype" => "Text",
            "Rect" => rectangle([right - 44.0, top - 20.0, right - 24.0, top]),
            "T" => text_string("Reviewer"),
            "Contents" => text_string(&insertion.text),
        });
        let mut notes = array_of(&document, page, b"Annots")?;
        notes.insert(insertion.place.gap(notes.len()), note.into());
        document.get_dictionary_mut(page)?.set("Annots", notes);
    }
    if in_slot(insertions, Slot::PdfMetadata).next().is_some() {
        let entry = document.trailer.get(b"Info").and_then(|info| document.dereference(info)).ok();
        let id = entry.and_then(|(id, _)| id);
        let mut info = entry.and_then(|(_, info)| info.as_dict().ok()).cloned().unwrap_or_default();
        let subject = info.get_deref(b"Subject", &document).and_then(decode_text_string).unwrap_or_default();
        info.set("Subject", text_string(&weave_line(&subject, insertions, Slot::PdfMetadata)));
        let id = id.unwrap_or_else(|| document.new_object_id());
        document.set_object(id, info);
        document.trailer.set("Info", id);
    }
    // Whatever cross-reference sections a host had, the copy has one plain table.
    document.trailer.as_hashmap_mut().retain(|key, _| matches!(&key[..], b"Root" | b"Info" | b"ID"));
    document.reference_table.cross_reference_type = XrefType::CrossReferenceTable;
    let mut bytes = Vec::new();
    document.save_to(&mut bytes)?;
    Ok(bytes)
}
