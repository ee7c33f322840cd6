//! Turns paragraphs and hidden texts into the content of pages.

use super::font::{Fonts, advance};
use crate::carrier::Insertion;
use crate::carrier::layout::{one_line, wrap};

/// Left, bottom, right and top, in points.
pub type PageBox = [f32; 4];

pub const A4: PageBox = [0.0, 0.0, 595.0, 842.0];
pub const BODY_POINTS: f32 = 10.5;
pub const TITLE_POINTS: f32 = 17.0;
const MARGIN: f32 = 64.0;
const LINE_SPACING: f32 = 1.4;
/// A word too long for its line is set smaller down to this size, and from there narrower.
const SMALLEST_POINTS: f32 = 5.0;
/// Hidden text lies in this strip along the foot of the page, where white ink covers nothing.
pub const STRIP: std::ops::Range<f32> = 4.0..30.0;

pub enum Block<'a> {
    /// A paragraph and its font size.
    Text(&'a str, f32),
    /// Operators that take up no room.
    Hidden(String),
}

/// The content of as many A4 pages as `blocks` need.
pub fn flow(blocks: Vec<Block>, fonts: &mut Fonts) -> Vec<String> {
    let (width, top) = (A4[2] - 2.0 * MARGIN, A4[3] - MARGIN);
    let (mut pages, mut page, mut y) = (Vec::new(), String::new(), top);
    for block in blocks {
        match block {
            Block::Hidden(operators) => page += &operators,
            Block::Text(text, size) => {
                for line in wrap(text, width / size, advance) {
                    if y - size * LINE_SPACING < MARGIN {
                        pages.push(std::mem::take(&mut page));
                        y = top;
                    }
                    y -= size * LINE_SPACING;
                    page += &show_line(fonts, line, (MARGIN, y), size, width, true);
                }
                y -= BODY_POINTS * 0.8;
            }
        }
    }
    pages.push(page);
    pages
}

/// Shows a line, squeezed to `width` if need be: breaking a word would break a canary or an encoded run.
fn show_line(fonts: &mut Fonts, line: &str, (x, y): (f32, f32), size: f32, width: f32, ink: bool) -> String {
    if line.is_empty() {
        return String::new();
    }
    let natural: f32 = line.chars().map(advance).sum();
    let size = size.min((width / natural).max(SMALLEST_POINTS));
    let percent = (100.0 * width / (natural * size)).min(100.0);
    // The last space keeps words apart in extractors that do not notice a very small step down.
    format!("BT {percent:.2} Tz {x:.2} {y:.2} Td\n{}ET\n", fonts.show(&format!("{line} "), size, ink))
}

/// The operators for hidden text, the `index`th of `count` that share the strip.
pub fn hidden(fonts: &mut Fonts, insertion: &Insertion, page: PageBox, index: usize, count: usize) -> String {
    // The space parts it from a footer on the same line.
    let text = format!(" {}", one_line(&insertion.text));
    let width = ((page[2] - page[0]) * 0.8).max(MARGIN);
    let height = (STRIP.end - STRIP.start) / count as f32;
    let x = page[0] + (page[2] - page[0]) * 0.1;
    let (state, x, mut size) = match insertion.carrier.variant_name() {
        Some("white") => ("1 g", x, 8.0),
        Some("tiny") => ("0.8 g", x, 1.0),
        Some("off-page") => ("0 g", page[2] + MARGIN, 8.0),
        _ => ("3 Tr", x, 8.0),
    };
    let mut lines = wrap(&text, width / size, advance);
    while lines.len() as f32 * size > height && size > 0.1 {
        size *= 0.8;
        lines = wrap(&text, width / size, advance);
    }
    let top = page[1] + STRIP.end - height * index as f32;
    let show = |(line, row): (&str, u16)| show_line(fonts, line, (x, top - size * f32::from(row)), size, width, false);
    format!("q {state}\n{}Q\n", lines.into_iter().zip(1..=u16::MAX).map(show).collect::<String>())
}
