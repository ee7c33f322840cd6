//! What reading needs of a font: the characters and the width of a string.

use std::collections::BTreeMap;

use lopdf::{Dictionary, Document, Encoding, Object};

use super::font::standard_width;
use super::load::numbers;
use crate::carrier::limits::MAX_PDF_STREAM_BYTES;

pub struct Metrics<'a> {
    encoding: Option<Encoding<'a>>,
    /// Composite fonts nearly always have two-byte codes.
    code_length: usize,
    /// By the first code of a range: its last code, and the width as a share of the font size.
    widths: BTreeMap<usize, (usize, f32)>,
    default_width: Option<f32>,
}

impl<'a> Metrics<'a> {
    pub fn of(document: &'a Document, font: &'a Dictionary) -> Metrics<'a> {
        let entry = |font: &'a Dictionary, key: &[u8]| font.get_deref(key, document).ok();
        let encoding = font.get_font_encoding_with_limit(document, MAX_PDF_STREAM_BYTES).ok();
        let descendant = entry(font, b"DescendantFonts")
            .and_then(|fonts| document.dereference(fonts.as_array().ok()?.first()?).ok()?.1.as_dict().ok());
        let mut metrics = Metrics { encoding, code_length: 1, widths: BTreeMap::new(), default_width: None };
        if let Some(descendant) = descendant {
            metrics.code_length = 2;
            metrics.default_width =
                Some(entry(descendant, b"DW").and_then(|w| w.as_float().ok()).unwrap_or(1000.0) / 1000.0);
            let ranges = entry(descendant, b"W").and_then(|ranges| ranges.as_array().ok());
            metrics.add_ranges(document, ranges.map_or(&[], Vec::as_slice));
        } else if let Some(widths) = entry(font, b"Widths") {
            let unit = entry(font, b"FontMatrix").and_then(|matrix| numbers(document, matrix).first().copied());
            metrics.add_run(
                entry(font, b"FirstChar").map_or(0, code),
                &numbers(document, widths),
                unit.unwrap_or(0.001),
            );
        }
        metrics
    }

    fn add_run(&mut self, first: usize, widths: &[f32], unit: f32) {
        self.widths.extend(widths.iter().zip(first..).map(|(width, code)| (code, (code, width * unit))));
    }

    /// Entries are `first [width ...]` or `first last width`.
    fn add_ranges(&mut self, document: &Document, ranges: &[Object]) {
        let mut items = ranges.iter().filter_map(|item| Some(document.dereference(item).ok()?.1));
        while let (Some(first), Some(second)) = (items.next(), items.next()) {
            if second.as_array().is_ok() {
                self.add_run(code(first), &numbers(document, second), 0.001);
            } else if let Some(Ok(width)) = items.next().map(Object::as_float) {
                self.widths.insert(code(first), (code(second), width / 1000.0));
            }
        }
    }

    pub fn text(&self, string: &[u8]) -> String {
        self.encoding.as_ref().and_then(|encoding| encoding.bytes_to_string(string).ok()).unwrap_or_default()
    }

    /// The width of each glyph in `string`.
    pub fn widths(&self, string: &[u8]) -> impl Iterator<Item = f32> {
        string.chunks(self.code_length).map(|bytes| {
            let code = bytes.iter().fold(0, |code, byte| code << 8 | usize::from(*byte));
            let stated = self.widths.range(..=code).next_back().filter(|(_, (last, _))| code <= *last);
            stated.map(|(_, (_, width))| *width).or(self.default_width).unwrap_or_else(|| standard_width(code))
        })
    }
}

fn code(number: &Object) -> usize {
    number.as_i64().unwrap_or(0).clamp(0, u16::MAX.into()) as usize
}
