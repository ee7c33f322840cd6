//! CSV and TSV, as a table of notes.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;
use regex::Regex;

use super::layout::{Edits, appended, free_text_fields, one_line, pickable, rows_above_data, weave_paragraphs};
use super::limits::check_piece_count;
use super::{Content, Insertion, Reading, Slot};

/// The delimiter is judged by this many rows.
const SAMPLE_ROWS: usize = 50;
const INVALID: &str = "it is not a valid table";

/// The content as a header and one row for each paragraph, or each text in `slot`.
pub fn table(content: &Content, insertions: &[Insertion], slot: Slot) -> Vec<[String; 4]> {
    let notes = weave_paragraphs(&content.paragraphs, insertions, slot).into_iter().zip(1..);
    let rows =
        notes.map(|(note, number)| [&number.to_string(), &content.title, &content.author, note].map(String::from));
    [["Item", "Subject", "Owner", "Note"].map(String::from)].into_iter().chain(rows).collect()
}

/// `slot` is that of CSV or of TSV.
pub fn write(content: &Content, insertions: &[Insertion], slot: Slot) -> Result<Vec<u8>> {
    let is_tsv = slot == Slot::TsvCell;
    let mut writer = csv::WriterBuilder::new().delimiter(if is_tsv { b'\t' } else { b',' }).from_writer(Vec::new());
    for row in table(content, insertions, slot) {
        // Many readers of TSV take each line for a row.
        writer.write_record(row.map(|cell| if is_tsv { one_line(&cell) } else { cell }))?;
    }
    Ok(writer.into_inner()?)
}

fn reader(source: &str, delimiter: u8, has_quoting: bool) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).quoting(has_quoting).from_reader(source.as_bytes())
}

fn checked_delimiter(source: &str, slot: Slot) -> Result<u8> {
    let delimiter = if slot == Slot::TsvCell { b'\t' } else { delimiter(source) };
    check_piece_count(memchr::memchr2_iter(delimiter, b'\n', source.as_bytes()).count(), "cells")?;
    Ok(delimiter)
}

/// The one that gives the most rows of one width. Decimal commas split rows evenly too, but not the header.
fn delimiter(source: &str) -> u8 {
    let merit = |delimiter: &u8| {
        let widths: Vec<usize> =
            reader(source, *delimiter, true).byte_records().take(SAMPLE_ROWS).flatten().map(|row| row.len()).collect();
        let rows_of = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        widths.iter().filter(|width| **width > 1).map(rows_of).max()
    };
    b"|\t;,".iter().copied().max_by_key(merit).unwrap_or(b',')
}

pub fn read(source: &str, slot: Slot) -> Result<Reading> {
    let mut text = String::new();
    for row in reader(source, checked_delimiter(source, slot)?, true).records() {
        text += &row.context(INVALID)?.iter().collect::<Vec<_>>().join(" | ");
        text.push('\n');
    }
    Ok(Reading::of(slot, &text))
}

/// Somebody else's table. Text is added to the end of a cell, and every other cell stays byte for byte.
pub struct Table {
    slot: Slot,
    has_quoting: bool,
    /// The cells that take text, each with its offset and as it stands in the source.
    spots: Vec<(usize, String)>,
}

impl Table {
    pub fn open(source: &str, slot: Slot) -> Result<Table> {
        let delimiter = checked_delimiter(source, slot)?;
        let quoted = Table::parse(&with_quotes_before_padding(source, delimiter), slot, delimiter, true);
        // Excel quotes the cells of a TSV file, and to most other writers a quote is plain text.
        if quoted.is_err() && slot == Slot::TsvCell { Table::parse(source, slot, delimiter, false) } else { quoted }
    }

    fn parse(source: &str, slot: Slot, delimiter: u8, has_quoting: bool) -> Result<Table> {
        const LINE_ENDS: [char; 2] = ['\r', '\n'];
        let text = |cell: &Range<usize>| source[cell.clone()].trim_matches(['"', ' ']);
        let (mut reader, mut row) = (reader(source, delimiter, has_quoting), StringRecord::new());
        let (mut filled, mut filled_by_row, mut start) = (Vec::new(), Vec::new(), 0);
        while reader.read_record(&mut row).context(INVALID)? {
            let end = reader.position().byte() as usize;
            let raw = source[start..end].trim_start_matches(LINE_ENDS);
            let cells = cell_ranges(raw.trim_end_matches(LINE_ENDS), end - raw.len(), &row, has_quoting);
            let line = || source[..end - raw.len()].matches('\n').count() + 1;
            let cells = cells.with_context(|| format!("{INVALID}: the quotes on line {} do not pair up", line()))?;
            let before = filled.len();
            filled.extend(cells.into_iter().filter(|cell| !text(cell).is_empty()));
            filled_by_row.push(filled.len() - before);
            start = end;
        }
        let data = &filled[filled_by_row[..rows_above_data(&filled_by_row)].iter().sum()..];
        let spots = pickable(&free_text_fields(data.iter().map(|cell| (cell, text(cell)))));
        ensure!(!spots.is_empty(), "all its cells are empty");
        let spots = spots.into_iter().map(|cell| (cell.start, source[cell.clone()].into())).collect();
        Ok(Table { slot, has_quoting, spots })
    }

    pub fn edits(&self, insertions: &[Insertion]) -> Edits {
        let (mut edits, escape) = (Edits::default(), |text: &str| text.replace('"', "\"\""));
        for (&(start, ref old), text) in appended(&Vec::from_iter(&self.spots), insertions, self.slot) {
            let end = start + old.len();
            // Many readers of TSV know no quotes, so a row stays one line and gets none.
            let text = if self.slot == Slot::TsvCell { one_line(&text) } else { text };
            if self.has_quoting && old.starts_with('"') {
                edits.insert(start + old.trim_end().len() - 1, escape(&text));
            } else if self.slot == Slot::TsvCell {
                edits.insert(end, text);
            } else {
                edits.replace(start..end, format!("\"{}{}\"", escape(old), escape(&text)));
            }
        }
        edits
    }
}

/// If the header has a space after each delimiter, `, "a, b"` is one cell. It becomes `," a, b"`, and no offset moves.
fn with_quotes_before_padding(source: &str, delimiter: u8) -> Cow<'_, str> {
    let mut later_names = source.lines().next().unwrap_or_default().split(char::from(delimiter)).skip(1).peekable();
    if later_names.peek().is_none() || !later_names.all(|name| name.starts_with(' ')) {
        return source.into();
    }
    let padded = Regex::new(&format!(r#"(\x{delimiter:02x})( +)"((?:[^"]|"")*")"#)).expect("the pattern is valid");
    padded.replace_all(source, "${1}\"${2}${3}")
}

/// Where each cell stands in `raw`, the source of their row, which starts at `offset`.
fn cell_ranges(raw: &str, offset: usize, cells: &StringRecord, has_quoting: bool) -> Option<Vec<Range<usize>>> {
    let mut at = 0;
    let place = |cell: &str| {
        let is_quoted = has_quoting && raw.get(at..)?.starts_with('"');
        let end = at + cell.len() + if is_quoted { 2 + cell.matches('"').count() } else { 0 };
        raw.get(at..end).filter(|written| !is_quoted || written.trim_end().ends_with('"'))?;
        Some(offset + std::mem::replace(&mut at, end + 1)..offset + end)
    };
    cells.iter().map(place).collect()
}
