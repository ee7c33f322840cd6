//! Somebody else's workbook. Its XML is edited in place, so that formulas, styles and charts survive.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rust_xlsxwriter::utility::row_col_to_cell;

use super::package::{Package, RELATIONSHIPS};
use super::xlsx::{Cell, MAX_CELL_UNITS, cells, shared_strings};
use super::xml::{self, Element, escape};
use crate::carrier::layout::{Edits, appended, free_text_fields, in_slot, rows_above_data, weave_paragraphs};
use crate::carrier::{Insertion, Slot};

const NAMESPACE: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const MEDIA_TYPE: &str = "application/vnd.openxmlformats-officedocument";
/// The children of a sheet that the schema puts after the drawing of its notes.
const AFTER_DRAWING: [&str; 8] =
    ["legacyDrawingHF", "drawingHF", "picture", "oleObjects", "controls", "webPublishItems", "tableParts", "extLst"];
const DRAWING: &str = "<xml xmlns:v=\"urn:schemas-microsoft-com:vml\" xmlns:o=\"urn:schemas-microsoft-com:office:office\">\
    <v:shapetype id=\"_x0000_t202\" coordsize=\"21600,21600\" o:spt=\"202\" path=\"m,l,21600r21600,l21600,xe\"/></xml>";

/// A workbook that has been checked, and the sheet that takes text.
#[derive(Clone)]
pub struct Workbook {
    package: Package,
    sheet: String,
    strings: Arc<[String]>,
}

impl Workbook {
    /// Takes the visible sheet with the most cells, since the first is often a cover.
    pub fn open(bytes: &[u8]) -> Result<Workbook> {
        let package = Package::open(bytes)?;
        let main = package.main_part()?;
        let (source, links) = (package.part(&main)?, package.links(&main)?);
        let cure = "save it as \"Excel Workbook\", not as Strict Open XML";
        ensure!(source.contains(NAMESPACE), "it is not an ordinary workbook; {cure}");
        let (strings, root, mut total) = (shared_strings(&package, &main)?, xml::parse(&source)?, 0);
        let is_shown = |sheet: &Element| sheet.attribute("state").is_none_or(|state| state == "visible");
        let shown: Vec<_> =
            root.root().find_all("sheet").into_iter().filter(is_shown).filter_map(|s| s.attribute("id")).collect();
        let mut best = (0, String::new());
        for link in links.into_iter().filter(|link| shown.contains(&link.id)) {
            let source = package.part(&link.target)?;
            let free =
                cells(xml::parse(&source)?.root(), &strings, &mut total)?.iter().flatten().filter(is_free).count();
            if free > best.0 {
                best = (free, link.target);
            }
        }
        ensure!(best.0 > 0, "no visible sheet has a cell that could take text; use a workbook with some data in it");
        Ok(Workbook { package, sheet: best.1, strings: strings.into() })
    }

    pub fn inject(mut self, insertions: &[Insertion]) -> Result<Vec<u8>> {
        let package = &mut self.package;
        let source = package.part(&self.sheet)?;
        let tree = xml::parse(&source)?;
        let sheet = tree.root();
        let rows = cells(sheet, &self.strings, &mut 0)?;
        let first = rows_above_data(&rows.iter().map(Vec::len).collect::<Vec<_>>());
        let first = if rows[first..].iter().flatten().any(|cell| is_free(&cell)) { first } else { 0 };
        let free = rows[first..].iter().flatten().filter(is_free);
        let spots = free_text_fields(free.map(|cell| (cell, cell.text.as_str())).collect());

        let mut edits = Edits::default();
        for (index, added) in appended(&Vec::from_iter(0..spots.len()), insertions, Slot::XlsxCell) {
            let (cell, text) = (spots[index], format!("{}{added}", spots[index].text));
            ensure!(text.encode_utf16().count() <= MAX_CELL_UNITS, "the text would not fit in its cell");
            let style = cell.element.attribute("s").and_then(|style| style.parse().ok()).unwrap_or(0);
            let written = text_cell(cell.element.prefix(), &reference(cell.row, cell.column), style, &text);
            edits.replace(cell.element.range(), written);
        }
        if in_slot(insertions, Slot::XlsxComment).next().is_some() {
            let shapes = add_notes(package, &self.sheet, &spots, insertions)?;
            add_shapes(package, &self.sheet, sheet, &mut edits, &shapes)?;
        }
        package.set(&self.sheet, edits.apply(&source));
        if in_slot(insertions, Slot::XlsxHiddenSheet).next().is_some() {
            add_hidden_sheet(package, &weave_paragraphs(&[], insertions, Slot::XlsxHiddenSheet))?;
        }
        self.package.save()
    }
}

/// A person sees it, and it holds no formula.
fn is_free(cell: &&Cell) -> bool {
    cell.is_shown && cell.element.child("f").is_none()
}

fn reference(row: usize, column: usize) -> String {
    row_col_to_cell(row.saturating_sub(1) as u32, column.saturating_sub(1) as u16)
}

fn text_cell(x: &str, at: &str, style: u32, text: &str) -> String {
    let text = format!("<{x}t xml:space=\"preserve\">{}</{x}t>", escape(text));
    format!("<{x}c r=\"{at}\" s=\"{style}\" t=\"inlineStr\"><{x}is>{text}</{x}is></{x}c>")
}

/// Returns the shapes that show the notes.
fn add_notes(package: &mut Package, sheet: &str, spots: &[&Cell], insertions: &[Insertion]) -> Result<String> {
    let part = match package.linked(sheet, "comments")? {
        Some(part) => part,
        None => {
            let root = format!("<comments xmlns=\"{NAMESPACE}\"><authors/><commentList/></comments>");
            let media_type = format!("{MEDIA_TYPE}.spreadsheetml.comments+xml");
            package.add(sheet, "../comments", &format!("{RELATIONSHIPS}/comments"), &media_type, &root)?.target
        }
    };
    let source = package.part(&part)?;
    let tree = xml::parse(&source)?;
    let root = tree.root();
    let (authors, list) = root.child("authors").zip(root.child("commentList")).context("its notes are corrupt")?;
    let mut taken: Vec<String> = list.children().filter_map(|note| note.attribute("ref")).collect();
    let (x, author, mut notes, mut shapes) = (root.prefix(), authors.children().count(), String::new(), String::new());
    for Insertion { text, place, .. } in in_slot(insertions, Slot::XlsxComment) {
        let &Cell { row, column, .. } = place.pick(spots).context("it has no cells")?;
        // A cell has one note.
        let column = (column..).find(|column| !taken.contains(&reference(row, *column))).unwrap_or(column);
        let at = taken.push_mut(reference(row, column));
        let text = format!("<{x}text><{x}t xml:space=\"preserve\">{}</{x}t></{x}text>", escape(text));
        notes += &format!("<{x}comment ref=\"{at}\" authorId=\"{author}\">{text}</{x}comment>");
        shapes += &format!(
            "<shape xmlns=\"urn:schemas-microsoft-com:vml\" id=\"note{at}\" type=\"#_x0000_t202\" fillcolor=\"#ffffe1\" \
             style=\"position:absolute;width:200pt;height:80pt;visibility:hidden\"><textbox/>\
             <ClientData xmlns=\"urn:schemas-microsoft-com:office:excel\" ObjectType=\"Note\">\
             <Row>{}</Row><Column>{}</Column></ClientData></shape>",
            row.saturating_sub(1),
            column - 1
        );
    }
    let mut edits = Edits::default();
    authors.surround_content(&mut edits, "", &format!("<{x}author>Reviewer</{x}author>"));
    list.surround_content(&mut edits, "", &notes);
    package.set(&part, edits.apply(&source));
    Ok(shapes)
}

/// Excel draws notes from a VML part, which is not always well-formed XML, so it is edited as text.
fn add_shapes(package: &mut Package, part: &str, sheet: Element, edits: &mut Edits, shapes: &str) -> Result<()> {
    let with_shapes = |drawing: &str| drawing.replacen("</xml>", &format!("{shapes}</xml>"), 1);
    if let Some(old) = sheet.child("legacyDrawing") {
        let link = package.links(part)?.into_iter().find(|link| Some(&link.id) == old.attribute("id").as_ref());
        let drawing = link.context("its notes are corrupt")?.target;
        package.set(&drawing, with_shapes(&package.part(&drawing)?));
        return Ok(());
    }
    let (link_type, media_type) = (format!("{RELATIONSHIPS}/vmlDrawing"), format!("{MEDIA_TYPE}.vmlDrawing"));
    let id = package.add(part, "../drawings/notes", &link_type, &media_type, &with_shapes(DRAWING))?.id;
    let before = sheet.children().take_while(|child| !AFTER_DRAWING.contains(&child.name())).last();
    let element = format!("<{}legacyDrawing xmlns:r=\"{RELATIONSHIPS}\" r:id=\"{id}\"/>", sheet.prefix());
    edits.insert(before.context("it has no cells")?.range().end, element);
    Ok(())
}

fn add_hidden_sheet(package: &mut Package, texts: &[&str]) -> Result<()> {
    let row = |(text, n): (&&str, usize)| format!("<row r=\"{n}\">{}</row>", text_cell("", &reference(n, 1), 0, text));
    let rows: String = texts.iter().zip(1..).map(row).collect();
    let root = format!("<worksheet xmlns=\"{NAMESPACE}\"><sheetData>{rows}</sheetData></worksheet>");
    let (main, media_type) = (package.main_part()?, format!("{MEDIA_TYPE}.spreadsheetml.worksheet+xml"));
    let id = package.add(&main, "worksheets/sheet", &format!("{RELATIONSHIPS}/worksheet"), &media_type, &root)?.id;
    package.edit(&main, |workbook, edits| {
        let Some(sheets) = workbook.child("sheets") else { return };
        let all = |name| sheets.children().filter_map(move |sheet| sheet.attribute(name));
        let number = all("sheetId").filter_map(|id| id.parse::<u32>().ok()).max().map_or(1, |last| u64::from(last) + 1);
        let mut names = (number..).map(|n| format!("Lookup{n}"));
        let name = names.find(|name| all("name").all(|taken| !taken.eq_ignore_ascii_case(name))).unwrap_or_default();
        let entry = format!(
            "<{}sheet xmlns:r=\"{RELATIONSHIPS}\" name=\"{name}\" sheetId=\"{number}\" state=\"hidden\" r:id=\"{id}\"/>",
            sheets.prefix()
        );
        sheets.surround_content(edits, "", &entry);
    })
}
