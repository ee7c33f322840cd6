//! CSV, as a table of notes.

use anyhow::{Context, Result};

use super::layout::weave_paragraphs;
use super::{Content, Insertion, Reading, Slot};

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

pub fn read(source: &str) -> Result<Reading> {
    let header = source.lines().find(|line| line.contains([',', ';', '\t'])).unwrap_or_default();
    let delimiter = b"\t;,".iter().max_by_key(|delimiter| header.bytes().filter(|byte| byte == *delimiter).count());
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(*delimiter.unwrap_or(&b','));
    let mut text = String::new();
    for row in reader.from_reader(source.as_bytes()).records() {
        text += &row.context("it is not valid CSV")?.iter().collect::<Vec<_>>().join(" | ");
        text.push('\n');
    }
    Ok(Reading::of(Slot::CsvCell, &text))
}
