//! Opens a PDF within the limits, and looks up what pages inherit.

use std::cell::Cell;

use anyhow::{Context, Result, bail, ensure};
use lopdf::{Dictionary, Document, LoadOptions, Object, ObjectId, Stream};
use memchr::memmem;

use super::typeset::{A4, PageBox};
use crate::carrier::limits::{MAX_PDF_STREAM_BYTES, MAX_PDF_VALUES, MAX_UNPACKED_BYTES, MIB};

/// Page trees are a few levels deep; this ends a loop of parents.
pub const MAX_TREE_DEPTH: usize = 64;
const CORRUPT: &str = "it is corrupt, or not a PDF; save it again";

thread_local! {
    /// The values in the file being loaded. lopdf's filter is a plain function, so it has no other place to count.
    static VALUES: Cell<usize> = const { Cell::new(0) };
}

pub fn load(bytes: &[u8]) -> Result<Document> {
    VALUES.set(values_outside_streams(bytes));
    check_values(VALUES.get())?;
    let options = LoadOptions {
        filter: Some(count_packed_objects),
        ..LoadOptions::with_max_decompressed_size(MAX_PDF_STREAM_BYTES)
    };
    let loaded = Document::load_mem_with_options(bytes, options);
    check_values(VALUES.get())?;
    // One that has only an owner's password opens for anyone, and has been decrypted by now.
    let is_encrypted = match &loaded {
        Ok(document) => document.is_encrypted(),
        Err(_) => memmem::find(bytes, b"/Encrypt").is_some(),
    };
    ensure!(!is_encrypted, "it is encrypted; save it again without a password");
    let document = loaded.context(CORRUPT)?;
    ensure!(document.page_iter().next().is_some(), "it has no pages, or is corrupt; save it again");
    Ok(document)
}

/// Drops object streams once they hold too much, before lopdf parses them.
fn count_packed_objects(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
    if let Some(stream) = object.as_stream().ok().filter(|stream| stream.dict.has_type(b"ObjStm")) {
        check_values(VALUES.get()).ok()?;
        let added = match stream.get_plain_content_with_limit(MAX_PDF_STREAM_BYTES) {
            // Padding counts too, so that inflating it has an end.
            Ok(content) => count_values(&content).max(content.len() / (MAX_UNPACKED_BYTES / MAX_PDF_VALUES)),
            Err(error) if is_too_large(&error) => MAX_PDF_VALUES,
            Err(_) => 0,
        };
        VALUES.set(VALUES.get() + added);
        check_values(VALUES.get()).ok()?;
    }
    Some((id, object.clone()))
}

fn is_too_large(error: &lopdf::Error) -> bool {
    matches!(error, lopdf::Error::Decompress(lopdf::DecompressError::MemoryLimitExceeded { .. }))
}

pub fn check_values(count: usize) -> Result<()> {
    ensure!(count <= MAX_PDF_VALUES, "it has more than the limit of {MAX_PDF_VALUES} PDF values; use a simpler one");
    Ok(())
}

/// Roughly how many numbers, names, strings and containers `source` holds.
pub fn count_values(source: &[u8]) -> usize {
    let starts_value =
        |pair: &[u8]| matches!(pair[1], b'/' | b'(' | b'[' | b'<') || (pair[0] <= b' ' && pair[1] > b' ');
    source.windows(2).filter(|pair| starts_value(pair)).count()
}

fn values_outside_streams(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while let Some(start) = memmem::find(bytes, b"stream") {
        let Some(length) = memmem::find(&bytes[start..], b"endstream") else { break };
        count += count_values(&bytes[..start]);
        bytes = &bytes[start + length + b"endstream".len()..];
    }
    count + count_values(bytes)
}

/// What may still be inflated while one document is read.
pub struct Allowance(usize);

impl Allowance {
    pub fn new() -> Allowance {
        Allowance(MAX_UNPACKED_BYTES)
    }

    pub fn inflate(&mut self, stream: &Stream) -> Result<Vec<u8>> {
        // Even an empty form costs something to draw, and forms can draw each other over and over.
        const LEAST_COST: usize = 256;
        match stream.get_plain_content_with_limit(MAX_PDF_STREAM_BYTES) {
            Ok(content) if content.len() + LEAST_COST <= self.0 => {
                self.0 -= content.len() + LEAST_COST;
                Ok(content)
            }
            Err(error) if !is_too_large(&error) => Err(error).context(CORRUPT),
            _ => bail!(
                "it inflates to more than the limit of {} MiB a stream or {} MiB in all; use a smaller one",
                MAX_PDF_STREAM_BYTES / MIB,
                MAX_UNPACKED_BYTES / MIB
            ),
        }
    }
}

/// An entry of a page, or of its nearest ancestor that has one.
pub fn inherited<'a>(document: &'a Document, page: ObjectId, key: &[u8]) -> Option<&'a Object> {
    let parent = |node: &&'a Dictionary| node.get_deref(b"Parent", document).and_then(Object::as_dict).ok();
    let ancestry = std::iter::successors(document.get_dictionary(page).ok(), parent);
    ancestry.take(MAX_TREE_DEPTH).find_map(|node| node.get_deref(key, document).ok())
}

/// The part of a page that viewers show.
pub fn page_box(document: &Document, page: ObjectId) -> PageBox {
    let corners = |key: &[u8]| <[f32; 4]>::try_from(numbers(document, inherited(document, page, key)?)).ok();
    let [a, b, c, d] = corners(b"CropBox").or_else(|| corners(b"MediaBox")).unwrap_or(A4);
    [a.min(c), b.min(d), a.max(c), b.max(d)]
}

pub fn numbers(document: &Document, array: &Object) -> Vec<f32> {
    let number = |item| document.dereference(item).ok()?.1.as_float().ok();
    array.as_array().map(|items| items.iter().filter_map(number).collect()).unwrap_or_default()
}
