//! Fonts that carry any Unicode text and embed next to nothing.
//!
//! Western text is set in Helvetica, which every viewer has. Each other character gets a glyph in a Type 3 font,
//! with a ToUnicode entry so that extractors give it back.

use std::collections::HashMap;
use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, OutlineCurve, Point};
use data_encoding::HEXUPPER;
use lopdf::{Dictionary, Document, Object, Stream, dictionary};
use unicode_normalization::UnicodeNormalization;

use canaryfuzz_base::text::is_invisible;

/// Helvetica's advances from space to tilde, in thousandths of the font size.
const ASCII_WIDTHS: [u16; 95] = [
    278, 278, 355, 556, 556, 889, 667, 191, 333, 333, 389, 584, 278, 333, 278, 278, 556, 556, 556, 556, 556, 556, 556,
    556, 556, 556, 278, 278, 584, 584, 584, 556, 1015, 667, 667, 722, 722, 667, 611, 778, 722, 278, 500, 667, 556, 833,
    722, 778, 667, 778, 722, 667, 611, 722, 667, 944, 667, 667, 611, 278, 278, 278, 469, 556, 333, 556, 556, 500, 556,
    556, 278, 556, 556, 222, 222, 500, 222, 833, 556, 556, 556, 556, 333, 500, 278, 556, 500, 722, 500, 500, 500, 334,
    260, 334, 584,
];
/// Near enough for accented letters and typographic marks.
const OTHER_WIDTH: u16 = 620;
/// Type 3 codes start past the space, which viewers and extractors treat specially.
const FIRST_CODE: usize = 33;
const GLYPHS_PER_FONT: usize = 256 - FIRST_CODE;
/// DejaVu's units scaled to thousandths, and a little down to match Helvetica's size.
const OUTLINE_SCALE: f32 = 0.94 * 1000.0 / 2048.0;

static OUTLINES: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(dejavu::sans::regular()).expect("the bundled font is valid"));

/// Helvetica's advance for a one-byte code, as a share of the font size.
pub fn standard_width(code: usize) -> f32 {
    f32::from(*ASCII_WIDTHS.get(code.wrapping_sub(32)).unwrap_or(&OTHER_WIDTH)) / 1000.0
}

/// How far `c` moves the pen, as a share of the font size.
pub fn advance(c: char) -> f32 {
    match standard_code(c) {
        Some(code) => standard_width(code.into()),
        None if is_invisible(c) => 0.0,
        None => (OUTLINES.h_advance_unscaled(glyph(c)) * OUTLINE_SCALE).round() / 1000.0,
    }
}

fn standard_code(c: char) -> Option<u8> {
    if c.is_ascii() || c.is_whitespace() {
        return Some(if c.is_ascii() { c as u8 } else { b' ' });
    }
    let mut buffer = [0; 4];
    let (bytes, _, unmappable) = encoding_rs::WINDOWS_1252.encode(c.encode_utf8(&mut buffer));
    (!unmappable && !is_invisible(c)).then(|| bytes[0])
}

/// The glyph of `c`, or of its plain form, or an empty box.
fn glyph(c: char) -> ab_glyph::GlyphId {
    [c].into_iter().chain(c.nfkc()).map(|c| OUTLINES.glyph_id(c)).find(|id| id.0 != 0).unwrap_or_default()
}

/// The fonts that the text added to one document needs.
pub struct Fonts {
    prefix: String,
    /// Characters outside Helvetica in order of first use, each with whether it leaves ink.
    glyphs: Vec<(char, bool)>,
    indexes: HashMap<(char, bool), usize>,
}

impl Fonts {
    /// Names are made from a free object number, so they differ from any added to `document` before.
    pub fn new(document: &Document) -> Fonts {
        Fonts { prefix: format!("T{}x", document.max_id), glyphs: Vec::new(), indexes: HashMap::new() }
    }

    /// The operators that show `text`. Without `ink`, added glyphs are blank: not every viewer can hide Type 3 text.
    pub fn show(&mut self, text: &str, size: f32, ink: bool) -> String {
        let codes: Vec<_> = text.chars().map(|c| self.code(c, ink)).collect();
        let mut operators = String::new();
        for run in codes.chunk_by(|a, b| a.0 == b.0) {
            operators += &format!("/{}{} {size:.2} Tf (", self.prefix, run[0].0);
            for &(_, code) in run {
                match code {
                    b'(' | b')' | b'\\' => operators.extend(['\\', code.into()]),
                    b' '..=b'~' => operators.push(code.into()),
                    _ => operators += &format!("\\{code:03o}"),
                }
            }
            operators += ") Tj\n";
        }
        operators
    }

    /// The number of the font that has `c`, where 0 is Helvetica, and its code there.
    fn code(&mut self, c: char, ink: bool) -> (usize, u8) {
        if let Some(code) = standard_code(c) {
            return (0, code);
        }
        let key = (c, ink && !is_invisible(c));
        let index = *self.indexes.entry(key).or_insert_with(|| {
            self.glyphs.push(key);
            self.glyphs.len() - 1
        });
        (1 + index / GLYPHS_PER_FONT, (FIRST_CODE + index % GLYPHS_PER_FONT) as u8)
    }

    /// Adds the fonts to `document`, and returns the entries for a page's font resources.
    pub fn finish(self, document: &mut Document) -> Dictionary {
        let mut fonts = vec![
            dictionary! { "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Helvetica", "Encoding" => "WinAnsiEncoding" },
        ];
        fonts.extend(self.glyphs.chunks(GLYPHS_PER_FONT).map(|glyphs| type3_font(document, glyphs)));
        let entry = |(number, font)| (format!("{}{number}", self.prefix), Object::from(document.add_object(font)));
        fonts.into_iter().enumerate().map(entry).collect()
    }
}

fn type3_font(document: &mut Document, glyphs: &[(char, bool)]) -> Dictionary {
    let (mut procedures, mut widths, mut mappings) = (Dictionary::new(), Vec::new(), Vec::new());
    let mut differences = vec![Object::from(FIRST_CODE as i64)];
    let mut shared = HashMap::new();
    for (&(c, ink), code) in glyphs.iter().zip(FIRST_CODE..) {
        let width = (advance(c) * 1000.0).round() as i64;
        let drawing = format!("{width} 0 d0\n{}", if ink { outline(c) } else { String::new() });
        let procedure = *shared.entry(drawing).or_insert_with_key(|drawing| document.add_object(stream(drawing)));
        procedures.set(format!("g{code}"), procedure);
        differences.push(Object::Name(format!("g{code}").into_bytes()));
        widths.push(Object::from(width));
        let units: Vec<u8> = c.encode_utf16(&mut [0; 2]).iter().flat_map(|unit| unit.to_be_bytes()).collect();
        mappings.push(format!("<{code:02X}> <{}>\n", HEXUPPER.encode(&units)));
    }
    // A CMap allows a hundred entries a block.
    let blocks: String =
        mappings.chunks(100).map(|b| format!("{} beginbfchar\n{}endbfchar\n", b.len(), b.concat())).collect();
    let to_unicode = format!(
        "/CIDInit /ProcSet findresource begin\n12 dict begin\nbegincmap\n\
         /CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def\n\
         /CMapName /Adobe-Identity-UCS def\n/CMapType 2 def\n1 begincodespacerange\n<00> <FF>\nendcodespacerange\n\
         {blocks}endcmap\nCMapName currentdict /CMap defineresource pop\nend\nend\n"
    );
    dictionary! {
        "Type" => "Font",
        "Subtype" => "Type3",
        "FontBBox" => [0, -250, 1000, 750].map(Object::from).to_vec(),
        "FontMatrix" => [0.001, 0.0, 0.0, 0.001, 0.0, 0.0].map(Object::Real).to_vec(),
        "FirstChar" => FIRST_CODE as i64,
        "LastChar" => (FIRST_CODE + glyphs.len() - 1) as i64,
        "Widths" => widths,
        "Encoding" => dictionary! { "Type" => "Encoding", "Differences" => differences },
        "CharProcs" => procedures,
        "ToUnicode" => document.add_object(stream(&to_unicode)),
    }
}

fn outline(c: char) -> String {
    let Some(outline) = OUTLINES.outline(glyph(c)) else { return String::new() };
    let at = |point: Point| format!("{:.0} {:.0}", point.x * OUTLINE_SCALE, point.y * OUTLINE_SCALE);
    let control = |end: Point, pull: Point| at(((end.x + 2.0 * pull.x) / 3.0, (end.y + 2.0 * pull.y) / 3.0).into());
    let (mut path, mut pen) = (String::new(), None);
    for curve in outline.curves {
        let (from, to, operator) = match curve {
            OutlineCurve::Line(a, b) => (a, b, format!("{} l", at(b))),
            OutlineCurve::Quad(a, b, c) => (a, c, format!("{} {} {} c", control(a, b), control(c, b), at(c))),
            OutlineCurve::Cubic(a, b, c, d) => (a, d, format!("{} {} {} c", at(b), at(c), at(d))),
        };
        if pen.replace(to) != Some(from) {
            path += &format!("{} m\n", at(from));
        }
        path += &(operator + "\n");
    }
    path + "f"
}

/// A stream, compressed once it is long enough to repay setting up the compressor.
pub fn stream(content: &str) -> Stream {
    let mut stream = Stream::new(Dictionary::new(), content.into());
    if content.len() > 2048 {
        // A stream that fails to compress is left as it was.
        stream.compress().ok();
    }
    stream
}
