//! CSV, as a table of notes.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use csv::StringRecord;

use super::layout::{Edits, appended, free_text_fields, rows_above_data, weave_paragraphs};
use super::{Content, Insertion, Reading, Slot};

/// The delimiter is judged by this many rows.
const SAMPLE_ROWS: usize = 50;
const INVALID: &str = "it is not valid CSV";

/// The content as a header and one row for each paragraph, or each text in `slot`.
pub fn table(content: &Content, insertions: &[Insertion], slot: Slot) -> Vec<[String; 4]> {
    let notes = weave_paragraphs(&content.paragraphs, insertions, slot).into_iter().zip(1..);
    let rows =
        notes.map(|(note, number)| [&number.to_string(), &content.title, &content.author, note].map(String::from));
    [["Item", "Subject", "Owner", "Note"].map(String::from)].into_iter().chain(rows).collect()
}

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in table(content, insertions, Slot::CsvCell) {
        writer.write_record(row)?;
    }
    Ok(writer.into_inner()?)
}

fn reader(source: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(source.as_bytes())
}

/// The one that gives the most rows of one width. Decimal commas split rows evenly too, but not the header.
fn delimiter(source: &str) -> u8 {
    let merit = |delimiter: &u8| {
        let widths: Vec<usize> =
            reader(source, *delimiter).byte_records().take(SAMPLE_ROWS).flatten().map(|row| row.len()).collect();
        let rows_of = |width: &usize| (widths.iter().filter(|other| *other == width).count(), *width);
        widths.iter().filter(|width| **width > 1).map(rows_of).max()
    };
    b"|\t;,".iter().copied().max_by_key(merit).unwrap_or(b',')
}

pub fn read(source: &str) -> Result<Reading> {
    let mut text = String::new();
    for row in reader(source, delimiter(source)).records() {
        text += &row.context(INVALID)?.iter().collect::<Vec<_>>().join(" | ");
        text.push('\n');
    }
    Ok(Reading::of(Slot::CsvCell, &text))
}

/// Somebody else's table. Text is added to the end of a cell, and every other cell stays byte for byte.
pub struct Table {
    pub source: String,
    /// The cells that can take text, as they stand in the source.
    spots: Vec<(usize, usize)>,
}

impl Table {
    pub fn open(source: String) -> Result<Table> {
        let delimiter = delimiter(&source);
        let (mut reader, mut row) = (reader(&source, delimiter), StringRecord::new());
        let (mut rows, mut start) = (Vec::new(), 0);
        while reader.read_record(&mut row).context(INVALID)? {
            let end = reader.position().byte() as usize;
            let raw = source[start..end].trim_start_matches('\n');
            let cells = cell_ranges(raw.trim_end_matches('\n'), end - raw.len(), &row);
            let line = || source[..end - raw.len()].matches('\n').count() + 1;
            let cells = cells.with_context(|| format!("{INVALID}: the quotes on line {} do not pair up", line()))?;
            rows.push(cells);
            start = end;
        }
        let text = |cell: &Range<usize>| source[cell.clone()].trim_matches(['"', ' ']);
        let filled: Vec<usize> = rows.iter().map(|row| row.iter().filter(|c| !text(c).is_empty()).count()).collect();
        let cells = rows[rows_above_data(&filled)..].iter().flatten().filter(|cell| !text(cell).is_empty());
        let spots = free_text_fields(cells.map(|cell| ((cell.start, cell.end), text(cell))).collect());
        ensure!(!spots.is_empty(), "all its cells are empty");
        Ok(Table { source, spots })
    }

    pub fn inject(&self, insertions: &[Insertion]) -> String {
        let mut edits = Edits::default();
        for ((start, end), text) in appended(&self.spots, insertions, Slot::CsvCell) {
            let (old, escape) = (&self.source[start..end], |text: &str| text.replace('"', "\"\""));
            let old = match old.strip_prefix('"') {
                Some(quoted) => quoted.trim_end().strip_suffix('"').unwrap_or(quoted).to_owned(),
                None => escape(old),
            };
            edits.replace(start..end, format!("\"{old}{}\"", escape(&text)));
        }
        edits.apply(&self.source)
    }
}

/// Where each cell stands in `raw`, the source of their row, which starts at `offset`.
fn cell_ranges(raw: &str, offset: usize, cells: &StringRecord) -> Option<Vec<Range<usize>>> {
    let mut at = 0;
    let place = |cell: &str| {
        let is_quoted = raw.get(at..)?.starts_with('"');
        let end = at + cell.len() + if is_quoted { 2 + cell.matches('"').count() } else { 0 };
        raw.get(at..end).filter(|written| !is_quoted || written.trim_end().ends_with('"'))?;
        Some(offset + std::mem::replace(&mut at, end + 1)..offset + end)
    };
    cells.iter().map(place).collect()
}
