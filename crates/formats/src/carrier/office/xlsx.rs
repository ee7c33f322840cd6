//! Excel workbooks: a table of notes, with comments and a hidden sheet.

use anyhow::{Context, Result};
use rust_xlsxwriter::{DocProperties, ExcelDateTime, Format, FormatAlign, Note, Workbook};

use super::package::Package;
use super::xml::{self, Element};
use crate::carrier::layout::{in_slot, weave_paragraphs};
use crate::carrier::limits::check_text_length;
use crate::carrier::{Content, Insertion, Passage, Reading, Slot, csv};

/// Excel holds 32,767 UTF-16 units in a cell, and a comment keeps some for its author.
pub const MAX_CELL_UNITS: usize = 32_700;
const COLUMN_WIDTHS: [u16; 4] = [6, 28, 20, 80];

/// Whether a cell can hold `text`. Parsers disagree on Excel's own escapes, such as `_x0041_`.
pub fn fits(text: &str) -> bool {
    let is_escape = |rest: &[u8]| rest.get(4) == Some(&b'_') && rest[..4].iter().all(u8::is_ascii_hexdigit);
    (text.len() <= MAX_CELL_UNITS || text.encode_utf16().count() <= MAX_CELL_UNITS)
        && !text.match_indices("_x").any(|(at, _)| is_escape(&text.as_bytes()[at + 2..]))
        && !text.contains("x005F_")
}

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let mut workbook = Workbook::new();
    let properties = DocProperties::new().set_creation_datetime(&ExcelDateTime::from_ymd(2026, 3, 10)?);
    workbook.set_properties(&properties.set_author(&content.author));

    let sheet = workbook.add_worksheet().set_name("Notes")?.set_print_fit_to_pages(1, 0);
    let (header, cell) = (Format::new().set_bold(), Format::new().set_text_wrap().set_align(FormatAlign::Top));
    let table = csv::table(content, insertions, Slot::XlsxCell);
    for (texts, row) in table.iter().zip(0..) {
        sheet.write_row_with_format(row, 0, texts, if row == 0 { &header } else { &cell })?;
    }
    for (width, column) in COLUMN_WIDTHS.into_iter().zip(0..) {
        sheet.set_column_width(column, width)?;
    }
    // A cell has one comment, so each takes a column of its own, starting with the notes.
    let columns = (0..4).rev().chain(4..);
    for (insertion, column) in in_slot(insertions, Slot::XlsxComment).zip(columns) {
        let row = insertion.place.gap(table.len() - 1) as u32;
        sheet.insert_note(row, column, &Note::new(&insertion.text).set_author("Reviewer").add_author_prefix(false))?;
    }

    if in_slot(insertions, Slot::XlsxHiddenSheet).next().is_some() {
        let statuses = ["Open".to_owned(), "Closed".to_owned()];
        let sheet = workbook.add_worksheet().set_name("Lookup")?.set_hidden(true);
        sheet.write_column(0, 0, weave_paragraphs(&statuses, insertions, Slot::XlsxHiddenSheet))?;
    }
    Ok(workbook.save_to_buffer()?)
}

pub fn read(bytes: &[u8]) -> Result<Reading> {
    let package = Package::open(bytes)?;
    let main = package.main_part()?;
    let strings = shared_strings(&package, &main)?;
    let (source, mut links) = (package.part(&main)?, package.links(&main)?);
    let mut reading = Reading::default();
    // Cells share strings, so a small file can stand for any amount of text.
    let mut total = 0;
    for sheet in xml::parse(&source)?.root().child("sheets").context("it is not an Excel workbook")?.children() {
        let id = sheet.attribute("id");
        let Some(index) = links.iter().position(|link| Some(&link.id) == id.as_ref()) else { continue };
        let part = links.swap_remove(index).target;
        let is_shown = sheet.attribute("state").is_none_or(|state| state == "visible");
        let slot = if is_shown { Slot::XlsxCell } else { Slot::XlsxHiddenSheet };
        let rows = rows(xml::parse(&package.part(&part)?)?.root(), &strings, &mut total)?;
        for run in rows.chunk_by(|a, b| a.0 == b.0) {
            let text = run.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n");
            reading.passages.push(Passage { slot, text, visible: is_shown && run[0].0 });
        }
        if let Some(part) = package.linked(&part, "comments")? {
            for comment in xml::parse(&package.part(&part)?)?.root().find_all("comment") {
                reading.push(Slot::XlsxComment, counted(&mut total, &rich_text(comment))?);
            }
        }
    }
    Ok(reading)
}

pub fn shared_strings(package: &Package, main: &str) -> Result<Vec<String>> {
    let Some(part) = package.linked(main, "sharedStrings")? else { return Ok(Vec::new()) };
    Ok(xml::parse(&package.part(&part)?)?.root().children().map(rich_text).collect())
}

fn counted<'a>(total: &mut usize, text: &'a str) -> Result<&'a str> {
    *total += text.len();
    check_text_length(*total).map(|()| text)
}

fn rich_text(element: Element) -> String {
    element.find_all("t").into_iter().map(Element::text).collect()
}

/// A cell that is not empty.
pub struct Cell<'a> {
    pub element: Element<'a>,
    pub text: String,
    /// From 1, as is `column`.
    pub row: usize,
    pub column: usize,
    pub is_shown: bool,
}

/// The cells of each row. `total` counts their text.
pub fn cells<'a>(sheet: Element<'a>, strings: &[String], total: &mut usize) -> Result<Vec<Vec<Cell<'a>>>> {
    let is_hidden = |element: Element| element.attribute("hidden").is_some_and(|flag| flag == "1" || flag == "true");
    let number = |element: Element, name| element.attribute(name)?.parse::<u32>().ok().map(|n| n as usize);
    let hidden_columns = sheet.find_all("col").into_iter().filter(|column| is_hidden(*column));
    let hidden_columns: Vec<_> = hidden_columns.filter_map(|c| Some(number(c, "min")?..=number(c, "max")?)).collect();

    let (mut rows, mut row) = (Vec::new(), 0);
    for line in sheet.find_all("row") {
        // A row or cell that does not say where it is follows the one before.
        row = number(line, "r").unwrap_or(row + 1);
        let (mut cells, mut column) = (Vec::new(), 0);
        for element in line.children() {
            let value = element.child("v").map_or_else(|| rich_text(element), Element::text);
            let shared = value.parse().ok().filter(|_| element.attribute("t").is_some_and(|kind| kind == "s"));
            let text = counted(total, shared.and_then(|index: usize| strings.get(index)).unwrap_or(&value))?;
            let reference = element.attribute("r").unwrap_or_default();
            let letters = reference.bytes().take_while(u8::is_ascii_uppercase).take(3);
            let stated = letters.fold(0, |column, letter| column * 26 + usize::from(letter - b'A') + 1);
            column = if stated == 0 { column + 1 } else { stated };
            let is_shown = !is_hidden(line) && !hidden_columns.iter().any(|range| range.contains(&column));
            if !text.trim().is_empty() {
                cells.push(Cell { element, text: text.to_owned(), row, column, is_shown });
            }
        }
        rows.push(cells);
    }
    Ok(rows)
}

/// The text of each row with whether it is shown; cells in hidden columns form a row of their own.
fn rows(sheet: Element, strings: &[String], total: &mut usize) -> Result<Vec<(bool, String)>> {
    let halves = |row: &Vec<Cell>| {
        [true, false].map(|shown| {
            let texts = row.iter().filter(|cell| cell.is_shown == shown).map(|cell| cell.text.trim());
            (shown, texts.collect::<Vec<_>>().join(" | "))
        })
    };
    Ok(cells(sheet, strings, total)?.iter().flat_map(halves).filter(|(_, text)| !text.is_empty()).collect())
}
