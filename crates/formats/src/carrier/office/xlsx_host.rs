//! Somebody else's workbook. Its XML is edited in place, so that formulas, styles and charts survive.

use anyhow::{Context, Result, ensure};
use rust_xlsxwriter::utility::row_col_to_cell;

use super::long_list::LongList;
use super::package::{Package, RELATIONSHIPS};
use super::xlsx::MAX_CELL_UNITS;
use super::xlsx_cells::{Cell, CellKind, CellReader, sheets};
use super::xml::{self, escape};
use crate::carrier::layout::{Edits, appended, free_text_fields, in_slot, pickable, rows_above_data, weave_paragraphs};
use crate::carrier::{Insertion, Slot};

const NAMESPACE: &str = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
const MEDIA_TYPE: &str = "application/vnd.openxmlformats-officedocument";
/// The children of a sheet that the schema puts after the drawing of its notes.
const AFTER_DRAWING: [&str; 8] =
    ["legacyDrawingHF", "drawingHF", "picture", "oleObjects", "controls", "webPublishItems", "tableParts", "extLst"];
const DRAWING: &str = "<xml xmlns:v=\"urn:schemas-microsoft-com:vml\" xmlns:o=\"urn:schemas-microsoft-com:office:office\">\
    <v:shapetype id=\"_x0000_t202\" coordsize=\"21600,21600\" o:spt=\"202\" path=\"m,l,21600r21600,l21600,xe\"/></xml>";

/// A workbook that has been checked, and the sheet and cells that take text.
pub struct Workbook {
    package: Package,
    sheet: String,
    spots: Vec<Cell>,
}

impl Workbook {
    /// Takes the visible sheet with the most cells, since the first is often a cover.
    pub fn open(bytes: &[u8]) -> Result<Workbook> {
        let package = Package::open(bytes)?;
        let cure = "save it as \"Excel Workbook\", not as Strict Open XML";
        ensure!(package.part(&package.main_part()?)?.contains(NAMESPACE), "it is not an ordinary workbook; {cure}");
        let (mut reader, mut most, mut best) = (CellReader::new(&package)?, 0, None);
        for sheet in sheets(&package)?.into_iter().filter(|sheet| sheet.is_shown) {
            let rows = reader.rows(&sheet.part)?;
            let (shown, spots) = (rows.iter().flatten().filter(|cell| cell.is_shown).count(), spots(&rows));
            if shown > most && !spots.is_empty() {
                (most, best) = (shown, Some((sheet.part, spots)));
            }
        }
        let (sheet, spots) =
            best.context("no visible sheet has a cell that could take text; use a workbook with some words in it")?;
        Ok(Workbook { package, sheet, spots })
    }

    pub fn inject(&self, insertions: &[Insertion]) -> Result<Vec<u8>> {
        let mut package = self.package.clone();
        if insertions.iter().any(|insertion| insertion.carrier.slot != Slot::XlsxHiddenSheet) {
            self.edit_sheet(&mut package, insertions)?;
        }
        if in_slot(insertions, Slot::XlsxHiddenSheet).next().is_some() {
            add_hidden_sheet(&mut package, &weave_paragraphs(&[], insertions, Slot::XlsxHiddenSheet))?;
        }
        package.save()
    }

    fn edit_sheet(&self, package: &mut Package, insertions: &[Insertion]) -> Result<()> {
        let (source, mut edits) = (package.part(&self.sheet)?, Edits::default());
        let cells: Vec<_> = self.spots.iter().map(|cell| cell.range.start).collect();
        for (start, added) in appended(&cells, insertions, Slot::XlsxCell) {
            let cell = self.spots.iter().find(|cell| cell.range.start == start).context("it has no cells")?;
            let text = format!("{}{added}", cell.text);
            ensure!(text.encode_utf16().count() <= MAX_CELL_UNITS, "the text would not fit in its cell");
            let name = source[start + 1..].split([' ', '\t', '\n', '>']).next().unwrap_or_default();
            let prefix = name.strip_suffix('c').unwrap_or_default();
            edits.replace(cell.range.clone(), text_cell(prefix, &reference(cell.row, cell.column), cell.style, &text));
        }
        if in_slot(insertions, Slot::XlsxComment).next().is_some() {
            let shapes = add_notes(package, &self.sheet, &Vec::from_iter(&self.spots), insertions)?;
            add_shapes(package, &self.sheet, &LongList::of_rows(&source), &mut edits, &shapes)?;
        }
        package.set(&self.sheet, edits.apply(&source));
        Ok(())
    }
}

/// The cells that take text: the wordiest visible texts, below the header if there are any. Rich text comes last,
/// since a cell that is written anew has one format.
fn spots(rows: &[Vec<Cell>]) -> Vec<Cell> {
    let data = &rows[rows_above_data(&rows.iter().map(Vec::len).collect::<Vec<_>>())..];
    let wordiest = |(rows, kind): (&[Vec<Cell>], CellKind)| -> Vec<Cell> {
        let texts = rows.iter().flatten().filter(|cell| cell.is_shown && cell.kind == kind);
        pickable(&free_text_fields(texts.map(|cell| (cell, &*cell.text)))).into_iter().cloned().collect()
    };
    let choices = [(data, CellKind::PlainText), (rows, CellKind::PlainText), (rows, CellKind::RichText)];
    choices.into_iter().map(wordiest).find(|spots| !spots.is_empty()).unwrap_or_default()
}

fn reference(row: u32, column: u32) -> String {
    row_col_to_cell(row.saturating_sub(1), column.saturating_sub(1) as u16)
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

/// Excel draws notes from a VML part, which is not always well-formed XML or UTF-8, so it is edited as bytes.
fn add_shapes(package: &mut Package, part: &str, rows: &LongList, edits: &mut Edits, shapes: &str) -> Result<()> {
    let frame = rows.frame();
    let frame = xml::parse(&frame)?;
    let sheet = frame.root();
    if let Some(old) = sheet.child("legacyDrawing") {
        let link = package.links(part)?.into_iter().find(|link| Some(&link.id) == old.attribute("id").as_ref());
        let name = link.context("its notes are corrupt")?.target;
        let mut drawing = package.bytes(&name)?;
        if let Some(end) = memchr::memmem::rfind(&drawing, b"</xml>") {
            drawing.splice(end..end, shapes.bytes());
        }
        package.set_bytes(&name, drawing);
        return Ok(());
    }
    let (link_type, media_type) = (format!("{RELATIONSHIPS}/vmlDrawing"), format!("{MEDIA_TYPE}.vmlDrawing"));
    let drawing = DRAWING.replace("</xml>", &format!("{shapes}</xml>"));
    let id = package.add(part, "../drawings/notes", &link_type, &media_type, &drawing)?.id;
    let before = sheet.children().take_while(|child| !AFTER_DRAWING.contains(&child.name())).last();
    let element = format!("<{}legacyDrawing xmlns:r=\"{RELATIONSHIPS}\" r:id=\"{id}\"/>", sheet.prefix());
    edits.insert(rows.offset_in_part(before.context("it has no cells")?.range().end), element);
    Ok(())
}

fn add_hidden_sheet(package: &mut Package, texts: &[&str]) -> Result<()> {
    let row = |(text, n): (&&str, u32)| format!("<row r=\"{n}\">{}</row>", text_cell("", &reference(n, 1), 0, text));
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
