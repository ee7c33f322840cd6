//! Reads the sheets of a workbook and their cells.

use std::ops::Range;

use anyhow::{Context, Result};

use super::long_list::LongList;
use super::package::Package;
use super::xml::{self, Element};
use crate::carrier::limits::{check_text_length, check_value_count};

pub struct Sheet {
    pub name: String,
    pub part: String,
    pub is_shown: bool,
}

/// In the order of their tabs.
pub fn sheets(package: &Package) -> Result<Vec<Sheet>> {
    let main = package.main_part()?;
    let (source, mut links) = (package.part(&main)?, package.links(&main)?);
    let sheet = |sheet: Element| {
        let id = sheet.attribute("id")?;
        let part = links.swap_remove(links.iter().position(|link| link.id == id)?).target;
        let is_shown = sheet.attribute("state").is_none_or(|state| state == "visible");
        Some(Sheet { name: sheet.attribute("name").unwrap_or_default(), part, is_shown })
    };
    let tree = xml::parse(&source)?;
    Ok(tree.root().child("sheets").context("it is not an Excel workbook")?.children().filter_map(sheet).collect())
}

/// A cell that is not empty.
#[derive(Clone)]
pub struct Cell {
    /// Where it stands in its part.
    pub range: Range<usize>,
    pub text: Box<str>,
    /// From 1, as is `column`.
    pub row: u32,
    pub column: u32,
    pub style: u32,
    pub is_shown: bool,
    pub kind: CellKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    PlainText,
    /// Text whose parts have formats of their own.
    RichText,
    /// A number, a date, a truth value, an error or a formula.
    Value,
}

impl CellKind {
    fn of_string(string: Element) -> CellKind {
        if string.child("r").is_some() { CellKind::RichText } else { CellKind::PlainText }
    }
}

pub struct CellReader<'a> {
    package: &'a Package,
    shared_strings: Vec<(Box<str>, CellKind)>,
    /// Of all cells read so far. They share strings, so a small file can stand for any amount of text.
    pub text_bytes: usize,
}

impl<'a> CellReader<'a> {
    pub fn new(package: &'a Package) -> Result<CellReader<'a>> {
        let mut shared_strings = Vec::new();
        if let Some(part) = package.linked(&package.main_part()?, "sharedStrings")? {
            let source = package.part(&part)?;
            let list = LongList::of_strings(&source);
            list.for_each(xml::parse(&list.frame())?.root(), |string, _| {
                shared_strings.push((rich_text(string).into(), CellKind::of_string(string)));
                check_value_count(shared_strings.len(), "different texts")
            })?;
        }
        Ok(CellReader { package, shared_strings, text_bytes: 0 })
    }

    /// The cells of each row that has any.
    pub fn rows(&mut self, part: &str) -> Result<Vec<Vec<Cell>>> {
        let is_hidden = |element: Element| element.attribute("hidden").is_some_and(|on| on == "1" || on == "true");
        let number = |element: Element, name| element.attribute(name)?.parse::<u32>().ok();
        let source = self.package.part(part)?;
        let list = LongList::of_rows(&source);
        let frame = list.frame();
        let frame = xml::parse(&frame)?;
        let hidden = frame.root().find_all("col").into_iter().filter(|column| is_hidden(*column));
        let hidden: Vec<_> = hidden.filter_map(|c| Some(number(c, "min")?..=number(c, "max")?)).collect();

        let (mut rows, mut row, mut count) = (Vec::new(), 0u32, 0);
        list.for_each(frame.root(), |line, place| {
            // A row or cell that does not say where it is follows the one before.
            row = number(line, "r").unwrap_or(row.saturating_add(1));
            let (mut cells, mut column, is_row_shown) = (Vec::new(), 0, !is_hidden(line));
            for element in line.children() {
                let value = element.child("v").map_or_else(|| rich_text(element), Element::text);
                let shared = || self.shared_strings.get(value.parse::<usize>().ok()?);
                let (text, kind) = match element.attribute("t").as_deref() {
                    Some("s") if let Some((text, kind)) = shared() => (&**text, *kind),
                    Some("str") => (&*value, CellKind::PlainText),
                    _ => (&*value, element.child("is").map_or(CellKind::Value, CellKind::of_string)),
                };
                column = stated_column(element).unwrap_or(column + 1);
                if !counted(&mut self.text_bytes, text)?.trim().is_empty() {
                    cells.push(Cell {
                        range: place(element),
                        text: text.into(),
                        row,
                        column,
                        style: number(element, "s").unwrap_or(0),
                        is_shown: is_row_shown && !hidden.iter().any(|range| range.contains(&column)),
                        kind: if element.child("f").is_some() { CellKind::Value } else { kind },
                    });
                }
            }
            count += cells.len();
            cells.shrink_to_fit();
            rows.extend((!cells.is_empty()).then_some(cells));
            check_value_count(count, "cells in a sheet")
        })?;
        Ok(rows)
    }
}

fn stated_column(cell: Element) -> Option<u32> {
    let reference = cell.attribute("r")?;
    let letters = reference.bytes().take_while(u8::is_ascii_uppercase).take(3);
    Some(letters.fold(0, |column, letter| column * 26 + u32::from(letter - b'A') + 1)).filter(|column| *column > 0)
}

pub fn counted<'a>(total: &mut usize, text: &'a str) -> Result<&'a str> {
    *total += text.len();
    check_text_length(*total).map(|()| text)
}

/// Without the phonetic guides that Japanese Excel keeps beside the text.
pub fn rich_text(element: Element) -> String {
    match element.name() {
        "t" => element.text(),
        "rPh" => String::new(),
        _ => element.children().map(rich_text).collect(),
    }
}
