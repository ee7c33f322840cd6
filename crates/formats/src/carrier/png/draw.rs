//! Draws a note in black on white, large enough for OCR, and reads such a drawing back.

use std::cmp::Reverse;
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
/// Most ink first, as a full stop is also a part of a colon.
static BY_INK: LazyLock<Vec<(char, Stamp)>> = LazyLock::new(|| {
    let drawable = (' '..='€').filter(|c| super::is_latin(*c) && !c.is_control());
    let mut stamps: Vec<_> = drawable.map(|c| (c, Stamp::of(c))).collect();
    stamps.sort_by_cached_key(|(_, stamp)| Reverse(stamp.ink.iter().map(|ink| usize::from(ink.2)).sum::<usize>()));
    stamps
});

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
    let mut bitmap = Bitmap::blank(width, height);
    for (row, line) in lines.iter().enumerate() {
        let mut x = MARGIN;
        for c in line.chars() {
            x += Stamp::with(c, |stamp| bitmap.stamp(stamp, x, MARGIN + row * LINE_PIXELS));
        }
    }
    bitmap
}

/// The text of an image that `draw` made, matched glyph by glyph. It is given only if drawing it again makes the
/// same pixels, so any other image gives nothing.
pub fn read(bitmap: &Bitmap) -> Option<String> {
    let (mut text, mut again) = (String::new(), Bitmap::blank(bitmap.width, bitmap.height));
    for row in 0..bitmap.height.checked_sub(2 * MARGIN)? / LINE_PIXELS {
        let (mut x, top) = (MARGIN, MARGIN + row * LINE_PIXELS);
        while x + MARGIN < bitmap.width {
            let (c, stamp) = BY_INK.iter().find(|(_, stamp)| stamp.advance > 0 && bitmap.holds(stamp, x, top))?;
            text.push(*c);
            x += again.stamp(stamp, x, top);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    (again.rows == bitmap.rows).then_some(text)
}

impl Bitmap {
    fn blank(width: usize, height: usize) -> Bitmap {
        Bitmap { width, height, rows: vec![0xff; width * height / PIXELS_PER_BYTE] }
    }

    /// Whether all the ink of `stamp` is there.
    fn holds(&self, stamp: &Stamp, left: usize, top: usize) -> bool {
        stamp.ink.iter().all(|&(dx, dy, darkness)| {
            let (x, y) = (left.wrapping_add_signed(dx), top.wrapping_add_signed(dy));
            x < self.width
                && y < self.height
                && self.rows[(y * self.width + x) / PIXELS_PER_BYTE] & (darkness << (6 - 2 * (x % PIXELS_PER_BYTE)))
                    == 0
        })
    }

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

#[cfg(test)]
mod tests {
    use super::*;
    use rand::SeedableRng;
    use rand::seq::IndexedRandom;

    #[test]
    fn a_drawing_is_read_back_exactly_and_another_image_is_not_read() {
        let (random, letters) =
            (&mut rand_chacha::ChaCha8Rng::seed_from_u64(1), Vec::from_iter(('!'..='~').chain("éñß’€—".chars())));
        let words: Vec<String> = (0..150).map(|_| (0..12).map(|_| letters.choose(random).unwrap()).collect()).collect();
        let mut bitmap = draw(&words.join(" "));
        assert_eq!(read(&bitmap).unwrap().split_whitespace().collect::<Vec<_>>(), words);
        bitmap.rows[0] = 0;
        assert_eq!(read(&bitmap), None);
    }
}
