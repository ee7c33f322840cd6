//! JSON, JSON Lines and YAML files, read into one kind of value.

use super::file::File;
use anyhow::{Error, Result};
use serde_json::Value;

/// The most text that is parsed into one tree, which is many times its size.
pub const MAX_TREE_BYTES: usize = 4 << 20;

/// Calls `each` with every top-level value in the file, and the offset at which it starts if that is known.
pub fn for_each(file: File, mut each: impl FnMut(Option<usize>, Value) -> Result<()>) -> Result<()> {
    let too_large = |offset| {
        let limit = MAX_TREE_BYTES >> 20;
        file.error_at(
            offset,
            format!("one value is over the limit of {limit} MiB; save it as JSON Lines, a record a line"),
        )
    };
    let small = file.source.len() <= MAX_TREE_BYTES;
    if matches!(super::file::extension(file.path).as_str(), "yaml" | "yml") {
        if !small {
            return Err(too_large(None));
        }
        // After a key or a dash, a pasted no-break space would turn the whole line into a string.
        let file = File { source: &file.source.replace('\u{a0}', " "), ..file };
        let documents: Vec<Value> =
            serde_saphyr::from_multiple(file.source).map_err(|error| yaml_error(file, &error))?;
        return documents.into_iter().try_for_each(|value| each(None, value));
    }
    let mut start = 0;
    loop {
        let rest = file.source[start..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        start = file.source.len() - rest.len();
        let window = &rest[..rest.floor_char_boundary(MAX_TREE_BYTES)];
        let mut values = serde_json::Deserializer::from_str(window).into_iter();
        match values.next() {
            None => return Ok(()),
            Some(Ok(value)) => each(Some(start), value)?,
            Some(Err(error)) if error.is_eof() && window.len() < rest.len() => return Err(too_large(None)),
            Some(Err(error)) => return Err(json_error(file, start, &error)),
        }
        start += values.byte_offset();
    }
}

fn json_error(file: File, start: usize, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    // In JSON Lines, a record that is cut short is noticed only on the next line.
    let in_lines = super::file::extension(file.path) != "json";
    let lines = if in_lines || error.is_eof() { 0 } else { error.line().saturating_sub(1) };
    file.error_at(
        Some(start + line_start(&file.source[start..], lines)),
        format!(
            "this is not valid JSON ({cause}); close what is open, and remove comments, fences, trailing commas and NaN"
        ),
    )
}

fn yaml_error(file: File, error: &serde_saphyr::Error) -> Error {
    let offset = error.location().map(|place| line_start(file.source, (place.line() as usize).saturating_sub(1)));
    if error.budget_breach().is_some() {
        return file
            .error_at(offset, "this YAML is too large or too deep once its aliases are expanded; use JSON Lines");
    }
    if let Some(slip) = offset.and_then(|offset| canaryfuzz_base::toml_file::pasting_slip(file.source, offset)) {
        return file.error_at(offset, slip);
    }
    let message = error.without_snippet().to_string();
    let cause = message.split(" at line ").next().unwrap_or_default();
    file.error_at(offset, format!("this is not valid YAML ({cause}); check the indentation, and put phrases in quotes"))
}

fn line_start(text: &str, index: usize) -> usize {
    text.split_inclusive('\n').take(index).map(str::len).sum()
}
