//! Reads a PDF by following its drawing operators, which tell where each string lands and whether it shows.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Result, ensure};
use lopdf::content::Content;
use lopdf::{Dictionary, Document, Object, ObjectId, decode_text_string};

use super::load::{Allowance, check_values, count_values, inherited, load, numbers, page_box};
use super::metrics::Metrics;
use super::typeset::PageBox;
use crate::carrier::limits::{MAX_ELEMENT_DEPTH, MAX_NESTING, check_text_length};
use crate::carrier::look::{LEGIBLE_POINTS, WHITE, blends};
use crate::carrier::{Reading, Slot};

/// A step of this share of the font size is a space between words; kerning is smaller.
const WORD_GAP: f32 = 0.17;
/// Entries that programs fill in, and that hold no prose.
const TECHNICAL_INFO: &[&[u8]] = &[b"Producer", b"Creator", b"CreationDate", b"ModDate"];

type Matrix = [f32; 6];
const IDENTITY: Matrix = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0];

fn then([a, b, c, d, e, f]: Matrix, [g, h, i, j, k, l]: Matrix) -> Matrix {
    [a * g + b * i, a * h + b * j, c * g + d * i, c * h + d * j, e * g + f * i + k, e * h + f * j + l]
}

fn moved(matrix: Matrix, x: f32, y: f32) -> Matrix {
    then([1.0, 0.0, 0.0, 1.0, x, y], matrix)
}

pub fn read(bytes: &[u8]) -> Result<Reading> {
    let document = &load(bytes)?;
    let mut reader = Reader {
        document,
        allowance: Allowance::new(),
        fonts: HashMap::new(),
        reading: Reading::default(),
        runs: Vec::new(),
        text_bytes: 0,
        page: Page::default(),
    };
    if let Ok(info) = document.trailer.get_deref(b"Info", document).and_then(Object::as_dict) {
        for (key, _) in info.iter().filter(|(key, _)| !TECHNICAL_INFO.contains(&&key[..])) {
            reader.read_string(Slot::PdfMetadata, info, key)?;
        }
    }
    let pages: Vec<_> = document.page_iter().collect();
    pages.iter().try_for_each(|page| reader.read_page(*page))?;
    for (shown, text) in &reader.runs {
        reader.reading.push(if *shown { Slot::PdfText } else { Slot::PdfHidden }, &text.replace(" \n", "\n"));
    }
    for note in pages.iter().flat_map(|page| document.get_page_annotations(*page).unwrap_or_default()) {
        reader.read_string(Slot::PdfAnnotation, note, b"Contents")?;
    }
    Ok(reader.reading)
}

#[derive(Clone)]
struct State<'a> {
    matrix: Matrix,
    /// `None` is a pattern or a colour space that is not known here.
    fill: Option<[u8; 3]>,
    opacity: f32,
    render_mode: u8,
    font: Option<Rc<Metrics<'a>>>,
    size: f32,
    leading: f32,
    stretch: f32,
    char_spacing: f32,
}

#[derive(Default)]
struct Page {
    bounds: PageBox,
    /// Whether anything but white has been painted, against which white text could show.
    has_backdrop: bool,
    /// Where the last string ended.
    pen: (f32, f32),
}

struct Reader<'a> {
    document: &'a Document,
    allowance: Allowance,
    fonts: HashMap<*const Dictionary, Rc<Metrics<'a>>>,
    reading: Reading,
    /// Stretches of text, each with whether it is shown. One may run on over several pages.
    runs: Vec<(bool, String)>,
    text_bytes: usize,
    page: Page,
}

impl<'a> Reader<'a> {
    fn count_text(&mut self, text: &str) -> Result<()> {
        self.text_bytes += text.len();
        check_text_length(self.text_bytes)
    }

    fn read_string(&mut self, slot: Slot, entries: &Dictionary, key: &[u8]) -> Result<()> {
        let Ok(string) = entries.get_deref(key, self.document) else { return Ok(()) };
        // lopdf's table for one-byte strings has no line breaks.
        let ascii =
            string.as_str().ok().filter(|bytes| bytes.is_ascii()).map(|b| String::from_utf8_lossy(b).into_owned());
        let text = ascii.or_else(|| decode_text_string(string).ok()).unwrap_or_default();
        self.reading.push(slot, &text);
        self.count_text(&text)
    }

    fn read_page(&mut self, id: ObjectId) -> Result<()> {
        let document = self.document;
        let mut content = Vec::new();
        for stream in document.get_page_contents(id) {
            if let Ok(stream) = document.get_object(stream).and_then(Object::as_stream) {
                content.extend(self.allowance.inflate(stream)?);
                content.push(b'\n');
            }
        }
        self.page = Page { bounds: page_box(document, id), ..Page::default() };
        let state = State {
            matrix: IDENTITY,
            fill: Some([0; 3]),
            opacity: 1.0,
            render_mode: 0,
            font: None,
            size: 0.0,
            leading: 0.0,
            stretch: 1.0,
            char_spacing: 0.0,
        };
        self.draw(&content, inherited(document, id, b"Resources"), state, 0)?;
        if let Some((_, run)) = self.runs.last_mut() {
            run.push('\n');
        }
        Ok(())
    }

    fn draw(
        &mut self,
        content: &[u8],
        resources: Option<&'a Object>,
        mut state: State<'a>,
        depth: usize,
    ) -> Result<()> {
        let document = self.document;
        check_values(count_values(content))?;
        let (mut saved, mut line, mut cursor) = (Vec::new(), IDENTITY, IDENTITY);
        for operation in Content::decode_iter(content).map_while(Result::ok) {
            let operands = &operation.operands;
            let values: Vec<f32> = operands.iter().filter_map(|operand| operand.as_float().ok()).collect();
            let resource = |kind: &[u8]| {
                let named = resources?.as_dict().ok()?.get_deref(kind, document).ok()?.as_dict().ok()?;
                named.get_deref(operands.first()?.as_name().ok()?, document).ok()
            };
            let mut start_line = |matrix| (line, cursor) = (then(matrix, line), then(matrix, line));
            match (operation.operator.as_str(), &values[..]) {
                ("q", _) if saved.len() < MAX_ELEMENT_DEPTH => saved.push(state.clone()),
                ("Q", _) => state = saved.pop().unwrap_or(state),
                ("cm", &[a, b, c, d, e, f]) => state.matrix = then([a, b, c, d, e, f], state.matrix),
                ("g" | "rg" | "k" | "sc" | "scn", channels) => state.fill = colour(channels),
                ("gs", _) => {
                    let opacity =
                        resource(b"ExtGState").and_then(|s| s.as_dict().ok()?.get(b"ca").ok()?.as_float().ok());
                    state.opacity = opacity.unwrap_or(state.opacity);
                }
                ("f" | "F" | "f*" | "B" | "B*" | "b" | "b*", _) => self.page.has_backdrop |= !is_white(state.fill),
                ("sh" | "BI", _) => self.page.has_backdrop = true,
                ("Do", _) => self.draw_object(resource(b"XObject"), resources, &state, depth)?,
                ("Tf", &[size]) => (state.font, state.size) = (self.font(resource(b"Font"))?, size),
                ("Tr", &[mode]) => state.render_mode = mode as u8,
                ("TL", &[leading]) => state.leading = leading,
                ("Tz", &[percent]) => state.stretch = percent / 100.0,
                ("Tc", &[spacing]) => state.char_spacing = spacing,
                ("BT", _) => (line, cursor) = (IDENTITY, IDENTITY),
                ("Tm", &[a, b, c, d, e, f]) => (line, cursor) = ([a, b, c, d, e, f], [a, b, c, d, e, f]),
                (operator @ ("Td" | "TD"), &[x, y]) => {
                    state.leading = if operator == "TD" { -y } else { state.leading };
                    start_line(moved(IDENTITY, x, y));
                }
                (operator @ ("T*" | "'" | "\"" | "Tj" | "TJ"), _) => {
                    if !matches!(operator, "Tj" | "TJ") {
                        start_line(moved(IDENTITY, 0.0, -state.leading));
                    }
                    let last = &operands[operands.len().saturating_sub(1)..];
                    let items = last.first().and_then(|array| array.as_array().ok()).map_or(last, Vec::as_slice);
                    items.iter().try_for_each(|item| self.show(item, &state, &mut cursor))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn draw_object(
        &mut self,
        object: Option<&'a Object>,
        outer: Option<&'a Object>,
        state: &State<'a>,
        depth: usize,
    ) -> Result<()> {
        let Some(Object::Stream(form)) = object else { return Ok(()) };
        let entry = |key: &[u8]| form.dict.get_deref(key, self.document).ok();
        if entry(b"Subtype").and_then(|name| name.as_name().ok()) != Some(b"Form") {
            self.page.has_backdrop = true;
            return Ok(());
        }
        ensure!(depth < MAX_NESTING, "its forms nest deeper than the limit of {MAX_NESTING}; use a simpler one");
        let matrix = entry(b"Matrix").and_then(|matrix| numbers(self.document, matrix).try_into().ok());
        let state = State { matrix: then(matrix.unwrap_or(IDENTITY), state.matrix), ..state.clone() };
        let resources = entry(b"Resources").or(outer);
        let content = self.allowance.inflate(form)?;
        self.draw(&content, resources, state, depth + 1)
    }

    fn font(&mut self, font: Option<&'a Object>) -> Result<Option<Rc<Metrics<'a>>>> {
        let Some(Object::Dictionary(font)) = font else { return Ok(None) };
        if !self.fonts.contains_key(&std::ptr::from_ref(font)) {
            // lopdf inflates the map itself; this holds it to the limits first.
            if let Ok(Object::Stream(map)) = font.get_deref(b"ToUnicode", self.document) {
                check_values(count_values(&self.allowance.inflate(map)?))?;
            }
            self.fonts.insert(font, Rc::new(Metrics::of(self.document, font)));
        }
        Ok(self.fonts.get(&std::ptr::from_ref(font)).cloned())
    }

    /// Shows a string, or steps back by a number, and moves the cursor.
    fn show(&mut self, item: &Object, state: &State, cursor: &mut Matrix) -> Result<()> {
        let (Ok(string), Some(font)) = (item.as_str(), &state.font) else {
            *cursor = moved(*cursor, -item.as_float().unwrap_or(0.0) / 1000.0 * state.size * state.stretch, 0.0);
            return Ok(());
        };
        let [a, b, c, d, x, y] = then(*cursor, state.matrix);
        let width: f32 = font.widths(string).map(|width| width * state.size + state.char_spacing).sum();
        *cursor = moved(*cursor, width * state.stretch, 0.0);
        let [.., end_x, end_y] = then(*cursor, state.matrix);
        let (last_x, last_y) = std::mem::replace(&mut self.page.pen, (end_x, end_y));
        let text = font.text(string);
        self.count_text(&text)?;

        let points = state.size.abs() * c.hypot(d);
        let [left, bottom, right, top] = self.page.bounds;
        let is_on_page = x.max(end_x) >= left && x.min(end_x) <= right && y + points >= bottom && y <= top;
        // Text in the very margin is taken to lie on bare paper, whatever else is on the page.
        let on_white = !self.page.has_backdrop || y - bottom < super::typeset::STRIP.end;
        let is_painted = !matches!(state.render_mode, 3 | 7) && state.opacity > 0.05;
        let shown = is_on_page && is_painted && points >= LEGIBLE_POINTS && !(is_white(state.fill) && on_white);

        let (dx, dy, scale) = (x - last_x, y - last_y, a.hypot(b).max(f32::EPSILON));
        let (along, across) = ((dx * a + dy * b) / scale, (dy * a - dx * b) / scale);
        match self.runs.last_mut() {
            Some((last, run)) if *last == shown => {
                if across.abs() > points / 2.0 {
                    run.push('\n');
                } else if (along > WORD_GAP * points || along < -points)
                    && !run.ends_with(' ')
                    && !text.starts_with(' ')
                {
                    run.push(' ');
                }
                run.push_str(&text);
            }
            _ => self.runs.push((shown, text)),
        }
        Ok(())
    }
}

fn colour(channels: &[f32]) -> Option<[u8; 3]> {
    let rgb = match *channels {
        [grey] => [grey; 3],
        [red, green, blue] => [red, green, blue],
        [cyan, magenta, yellow, black] => [cyan, magenta, yellow].map(|ink| 1.0 - ink - black),
        _ => return None,
    };
    Some(rgb.map(|channel| (channel * 255.0) as u8))
}

fn is_white(fill: Option<[u8; 3]>) -> bool {
    fill.is_some_and(|fill| blends(fill, WHITE))
}
