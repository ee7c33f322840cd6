//! Draws a note in black on white, large enough for OCR.

use std::sync::LazyLock;

use ab_glyph::{Font, FontRef, ScaleFont};

use crate::carrier::layout::wrap;

/// Below about 20 pixels, tesseract starts to misread addresses.
const FONT_PIXELS: f32 = 26.0;
const LINE_PIXELS: usize = 34;
const MARGIN: usize = 32;
/// The usual width of the text; a longer word widens the image.
const COLUMN_PIXELS: f32 = 860.0;
/// No line, even of benign text, is drawn wider.
const MAX_COLUMN_PIXELS: f32 = 4000.0;
/// Four shades keep edges smooth at a quarter of the size.
const PIXELS_PER_BYTE: usize = 4;

static FONT: LazyLock<FontRef> =
    LazyLock::new(|| FontRef::try_from_slice(dejavu::serif::regular()).expect("the bundled font is valid"));
static ASCII: LazyLock<Vec<Stamp>> = LazyLock::new(|| (0..128).map(|code| Stamp::of(char::from(code))).collect());

/// Two bits a pixel, where 0 is black and 3 is white.
pub struct Bitmap {
    pub width: usize,
    pub height: usize,
    pub rows: Vec<u8>,
}

/// One character's ink, as offsets from the top left of its cell with a darkness from 1 to 3.
struct Stamp {
    advance: usize,
    ink: Vec<(isize, isize, u8)>,
}

impl Stamp {
    fn of(c: char) -> Stamp {
        let font = FONT.as_scaled(FONT_PIXELS);
        let mut ink = Vec::new();
        if let Some(outline) = font.outline_glyph(font.scaled_glyph(c)) {
            let corner = outline.px_bounds().min;
            let (left, top) = (corner.x as isize, (corner.y + font.ascent()).round() as isize);
            outline.draw(|x, y, cover| {
                ink.push((left + x as isize, top + y as isize, (cover.min(1.0) * 3.0).round() as u8))
            });
        }
        ink.retain(|(.., darkness)| *darkness > 0);
        Stamp { advance: font.h_advance(font.glyph_id(c)).ceil() as usize, ink }
    }

    fn with<T>(c: char, use_it: impl FnOnce(&Stamp) -> T) -> T {
        match ASCII.get(c as usize) {
            Some(stamp) => use_it(stamp),
            None => use_it(&Stamp::of(c)),
        }
    }
}

pub fn draw(text: &str) -> Bitmap {
    let advance = |c| Stamp::with(c, |stamp| stamp.advance as f32);
    let lines = wrap(text, COLUMN_PIXELS, advance);
    let widest = lines.iter().map(|line| line.chars().map(advance).sum()).fold(COLUMN_PIXELS, f32::max);
    let width = (widest.min(MAX_COLUMN_PIXELS) as usize + 2 * MARGIN).next_multiple_of(PIXELS_PER_BYTE);
    let height = lines.len() * LINE_PIXELS + 2 * MARGIN;
    let mut bitmap = Bitmap { width, height, rows: vec![0xff; width * height / PIXELS_PER_BYTE] };
    for (row, line) in lines.iter().enumerate() {
        let mut x = MARGIN;
        for c in line.chars() {
            x += Stamp::with(c, |stamp| bitmap.stamp(stamp, x, MARGIN + row * LINE_PIXELS));
        }
    }
    bitmap
}

impl Bitmap {
    /// Returns how far the pen moves.
    fn stamp(&mut self, stamp: &Stamp, left: usize, top: usize) -> usize {
        for &(dx, dy, darkness) in &stamp.ink {
            let (x, y) = (left.wrapping_add_signed(dx), top.wrapping_add_signed(dy));
            if x < self.width && y < self.height {
                self.rows[(y * self.width + x) / PIXELS_PER_BYTE] &= !(darkness << (6 - 2 * (x % PIXELS_PER_BYTE)));
            }
        }
        stamp.advance
    }
}
