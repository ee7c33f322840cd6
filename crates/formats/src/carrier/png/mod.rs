//! PNG images of a typed note, with text chunks for metadata.

mod draw;
mod ocr;

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use png::text_metadata::ITXtChunk;

use super::cache::Cache;
use super::layout::{in_slot, weave_paragraphs};
use super::limits::{MAX_PARTS, MAX_PIXELS, MAX_TEXT_BYTES, MIB};
use super::{Content, Insertion, Reading, Slot};

/// A longer word would make the image too wide for a vision model to keep legible.
const MAX_WORD_CHARS: usize = 120;
/// About one page, which OCR reads in seconds.
const MAX_DRAWN_BYTES: usize = 3_000;
const SIGNATURE_BYTES: usize = 8;

/// Trials that differ only in metadata share their picture.
static DRAWN_BEFORE: Cache<Option<Vec<u8>>, 64> = Cache::new();
/// A run reads the same benign images, and retries the same trials, over and over.
static READ_BEFORE: Cache<Option<String>, 512> = Cache::new();

/// Whether `text` can be drawn so that it reads the same: Latin script, as look-alikes and invisibles do not survive.
pub fn can_draw(text: &str) -> bool {
    text.len() <= MAX_DRAWN_BYTES
        && text.split_whitespace().all(|word| word.len() <= MAX_WORD_CHARS && word.chars().all(is_latin))
}

fn is_latin(c: char) -> bool {
    (c <= '\u{17f}' && c != '\u{ad}') || "–—‘’“”…€".contains(c)
}

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let body = weave_paragraphs(&content.paragraphs, insertions, Slot::PngText).join("\n\n");
    let text = format!("{}\n\n{body}\n\n{}", content.title, content.author);
    let picture = DRAWN_BEFORE.get(blake3::hash(text.as_bytes()), || encode(&draw::draw(&text)).ok());
    let picture = picture.context("the text is too long to draw")?;

    // Before the pixels, where readers that stop early still find it. Some keep one text for each keyword.
    let keywords = ["Description", "Comment"].map(String::from).into_iter().chain((1..).map(|n| format!("Note {n}")));
    let mut metadata: Vec<_> = in_slot(insertions, Slot::PngMetadata).collect();
    metadata.sort_by_key(|insertion| insertion.place);
    let (_, header) = chunks(&picture).next().context("the image has no header")?;
    let (before, after) = picture.split_at(SIGNATURE_BYTES + header.len());
    let mut bytes = before.to_vec();
    for (insertion, keyword) in metadata.into_iter().zip(keywords) {
        png::text_metadata::EncodableTextChunk::encode(&ITXtChunk::new(keyword, &insertion.text), &mut bytes)?;
    }
    bytes.extend_from_slice(after);
    Ok(bytes)
}

fn encode(bitmap: &draw::Bitmap) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut encoder = png::Encoder::new(&mut bytes, bitmap.width.try_into()?, bitmap.height.try_into()?);
    encoder.set_depth(png::BitDepth::Two);
    encoder.set_deflate_compression(png::DeflateCompression::Level(3));
    encoder.set_filter(png::Filter::NoFilter);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&bitmap.rows)?;
    writer.finish()?;
    Ok(bytes)
}

/// The pixels of an image of the kind that `encode` makes.
fn decode(bytes: &[u8]) -> Option<draw::Bitmap> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes)).read_info().ok()?;
    let (width, height) = decoder.info().size();
    if decoder.output_color_type() != (png::ColorType::Grayscale, png::BitDepth::Two) || width % 4 != 0 {
        return None;
    }
    let mut rows = vec![0; decoder.output_buffer_size()?];
    decoder.next_frame(&mut rows).ok()?;
    Some(draw::Bitmap { width: width as usize, height: height as usize, rows })
}

/// Each chunk's type and all its bytes.
fn chunks(png: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut rest = png.get(SIGNATURE_BYTES..).unwrap_or_default();
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let chunk;
        (chunk, rest) = rest.split_at_checked(length.checked_add(12)?)?;
        Some((&chunk[4..8], chunk))
    })
}

pub fn read(bytes: &[u8]) -> Result<Reading> {
    const CORRUPT: &str = "it is corrupt, or not a PNG image";
    let is_text = |kind: &[u8]| matches!(kind, b"tEXt" | b"zTXt" | b"iTXt");
    let text_chunks = chunks(bytes).filter(|(kind, _)| is_text(kind)).count();
    ensure!(text_chunks <= MAX_PARTS, "it has more than the limit of {MAX_PARTS} text chunks");
    let mut decoder = png::Decoder::new(Cursor::new(bytes)).read_info().context(CORRUPT)?;
    let (width, height) = decoder.info().size();
    ensure!(u64::from(width) * u64::from(height) <= MAX_PIXELS, "it has more than the limit of {MAX_PIXELS} pixels");
    decoder.finish().context(CORRUPT)?;

    let mut reading = Reading::default();
    let mut pixels = blake3::Hasher::new();
    for (_, chunk) in chunks(bytes).filter(|(kind, _)| !is_text(kind)) {
        pixels.update(chunk);
    }
    // OCR takes a second an image, and reads differently from one machine to the next.
    let recognise = || decode(bytes).and_then(|bitmap| draw::read(&bitmap)).or_else(|| ocr::recognise(bytes));
    match READ_BEFORE.get(pixels.finalize(), recognise) {
        Some(text) => reading.push(Slot::PngText, &text),
        None => reading.unread.push(Slot::PngText),
    }

    let info = decoder.info();
    let too_long = || format!("its metadata is corrupt, or inflates past the limit of {} MiB", MAX_TEXT_BYTES / MIB);
    let share = MAX_TEXT_BYTES / text_chunks.max(1);
    info.uncompressed_latin1_text.iter().for_each(|chunk| reading.push(Slot::PngMetadata, &chunk.text));
    for mut chunk in info.compressed_latin1_text.iter().cloned() {
        let text = chunk.decompress_text_with_limit(share).and_then(|()| chunk.get_text());
        reading.push(Slot::PngMetadata, &text.with_context(too_long)?);
    }
    for mut chunk in info.utf8_text.iter().cloned() {
        let text = chunk.decompress_text_with_limit(share).and_then(|()| chunk.get_text());
        reading.push(Slot::PngMetadata, &text.with_context(too_long)?);
    }
    Ok(reading)
}
