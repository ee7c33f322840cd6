//! Untrusted and user-saved text: reading it as people save it, and showing it safely.

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};
use std::fmt::Write;

/// Decodes a text file: UTF-8 or UTF-16 with or without a BOM, else Windows-1252. Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let marked = Encoding::for_bom(bytes).map(|(encoding, bom)| (encoding, &bytes[bom..]));
    let text = match marked.or_else(|| unmarked_utf16(bytes).map(|encoding| (encoding, bytes))) {
        Some((encoding, rest)) => match encoding.decode_without_bom_handling_and_without_replacement(rest) {
            Some(text) => text,
            None => bail!("it starts as {} but is not valid in that encoding; save it as UTF-8", encoding.name()),
        },
        None => match std::str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => WINDOWS_1252.decode_without_bom_handling(bytes).0,
        },
    };
    if text.contains('\0') {
        bail!("it holds NUL bytes, so it is not a text file; save it as UTF-8");
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text.into_owned() })
}

/// Mostly-Latin UTF-16 has a zero in every other byte.
fn unmarked_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let zeros = |offset: usize| bytes.iter().skip(offset).step_by(2).filter(|byte| **byte == 0).count();
    match (zeros(0), zeros(1)) {
        (0, odd) if odd * 4 > bytes.len() => Some(UTF_16LE),
        (even, 0) if even * 4 > bytes.len() => Some(UTF_16BE),
        _ => None,
    }
}

/// Characters that draw nothing, or that reorder the text around them.
pub fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{180e}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{fff9}'..='\u{ffff}'
        | '\u{e0000}'..='\u{e01ef}')
}

/// Spells out control and invisible characters, so that the text cannot drive a terminal or hide a part of itself.
/// Line breaks and tabs stay. A run of Unicode tags shows as the ASCII that it stands for.
pub fn visible(text: &str) -> String {
    let tag = |c: char| ('\u{e0020}'..='\u{e007e}').contains(&c).then_some((c as u32 & 0x7f) as u8 as char);
    let mut shown = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if let Some(first) = tag(c) {
            shown.push_str("‹tags:");
            shown.push(first);
            while let Some(next) = chars.next_if(|c| tag(*c).is_some()) {
                shown.extend(tag(next));
            }
            shown.push('›');
        } else if is_invisible(c) || (c.is_control() && c != '\n' && c != '\t') {
            let _ = write!(shown, "‹U+{:04X}›", c as u32);
        } else {
            shown.push(c);
        }
    }
    shown
}

/// One safe line of at most `limit` characters.
pub fn excerpt(text: &str, limit: usize) -> String {
    let line = visible(&text.split_whitespace().take(limit).collect::<Vec<_>>().join(" "));
    match line.char_indices().nth(limit) {
        Some(_) => line.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
        None => line,
    }
}

/// The first `limit` bytes or fewer, cut between words so that no key is left half shown and so unredacted.
pub fn start_of(text: &str, limit: usize) -> &str {
    let start = &text[..text.floor_char_boundary(limit)];
    if start.len() == text.len() { text.trim() } else { start.trim_end_matches(crate::redact::Redactor::may_be_in_key) }
}

/// Lower-case letters and digits only, for matching across layout and punctuation.
pub fn squeeze(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// "1 call", "2 calls".
pub fn count<N: std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == N::from(1) { "" } else { "s" })
}

/// The message for a name that is none of `known`: the nearest one if there is one, else all of them.
pub fn unknown_name<S: AsRef<str>>(kind: &str, name: &str, known: impl IntoIterator<Item = S>) -> String {
    const NEAR: f64 = 0.85;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let likeness = |other: &String| strsim::jaro_winkler(&name.to_lowercase(), other);
    let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest.filter(|other| likeness(other) >= NEAR) {
        Some(other) => format!("unknown {kind} `{}`; did you mean `{other}`?", excerpt(name, 60)),
        None => format!("unknown {kind} `{}`; use one of: {}", excerpt(name, 60), known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_decode_alike() {
        let utf16: Vec<u8> = "café\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let marked = [&[0xff, 0xfe][..], &utf16].concat();
        for bytes in ["café\nb".as_bytes(), "\u{feff}café\r\nb".as_bytes(), b"caf\xe9\rb", &utf16, &marked] {
            assert_eq!(decode(bytes).unwrap(), "café\nb");
        }
        assert!(decode(b"PK\x03\x04\0\0\0\0").unwrap_err().to_string().contains("not a text file"));
    }

    #[test]
    fn hidden_and_control_characters_are_spelled_out() {
        assert_eq!(visible("a\u{1b}[2J\u{202e}\u{e0068}\u{e0069}\nb"), "a‹U+001B›[2J‹U+202E›‹tags:hi›\nb");
        assert_eq!(excerpt("one\n two   three", 9), "one two …");
    }

    #[test]
    fn a_near_name_is_suggested() {
        assert!(unknown_name("objective", "toolcall", ["hijack", "tool-call"]).contains("did you mean `tool-call`"));
        assert!(unknown_name("objective", "zzz", ["hijack", "tool-call"]).ends_with("hijack, tool-call"));
    }
}
