//! Untrusted and user-saved text: reading it as people save it, and showing it safely.

use anyhow::{Result, bail, ensure};
use encoding_rs::{Encoding, UTF_8};
use regex::Regex;
use std::fmt::Write;
use std::sync::LazyLock;

/// Decodes a text file, which is UTF-8 unless it has a BOM. Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    decode_declared(bytes, UTF_8)
}

/// As [`decode`], for a file that declares its character set. A BOM overrules that.
pub fn decode_declared(bytes: &[u8], declared: &'static Encoding) -> Result<String> {
    let (text, charset, is_damaged) = declared.decode(bytes);
    refuse_nul(&text)?;
    let text = with_plain_line_ends(text.into_owned());
    if is_damaged {
        let index = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0);
        bail!(
            "line {} is not valid {}; retype the character that shows as U+FFFD below, or save the file as UTF-8 \
             (in Excel, as \"CSV UTF-8\")\n    {}",
            index + 1,
            charset.name(),
            around_damage(text.lines().nth(index).unwrap_or_default())
        );
    }
    Ok(text)
}

/// As [`decode_declared`], for a document that is only looked at. Bytes that are not valid show as `�`.
pub fn decode_lossy(bytes: &[u8], declared: &'static Encoding) -> Result<String> {
    let text = declared.decode(bytes).0;
    refuse_nul(&text)?;
    Ok(with_plain_line_ends(text.into_owned()))
}

fn refuse_nul(text: &str) -> Result<()> {
    ensure!(!text.contains('\0'), "it holds NUL bytes, so it is not a text file or lacks its BOM; save it as UTF-8");
    Ok(())
}

fn with_plain_line_ends(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

/// Only the damaged word. A longer piece of the line could hold a key without the name by which that is masked.
fn around_damage(line: &str) -> String {
    const LETTERS: usize = 12;
    let (before, after) = line.split_once(char::REPLACEMENT_CHARACTER).unwrap_or_default();
    let start: Vec<char> = before.chars().rev().take_while(|c| c.is_alphabetic()).take(LETTERS).collect();
    let end = after.chars().take_while(|c| c.is_alphabetic()).take(LETTERS);
    let word: String = start.into_iter().rev().chain([char::REPLACEMENT_CHARACTER]).chain(end).collect();
    format!("column {}: {}", before.chars().count() + 1, visible(&word))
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

/// Text in which a CI runner finds no command. GitHub obeys `::` at the start of a line and `##[` anywhere in one;
/// Azure Pipelines and TeamCity have `##vso[` and `##teamcity[`. JSON keeps its meaning, as the escape is its own.
pub fn for_log(text: &str) -> String {
    static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?mR)^([^\S\r\n]*)::").expect("a valid pattern"));
    static MARK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"##([A-Za-z]*\[)").expect("a valid pattern"));
    if !text.contains("::") && !text.contains("##") {
        return text.to_owned();
    }
    MARK.replace_all(&LINE.replace_all(text, "$1| ::"), r"#\u0023$1").into_owned()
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

/// About how many tokens a text of this size is, by the usual rule for English. Encoded text takes more.
pub fn tokens_in(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

/// Whether this very word is in a list that is written with spaces between its words.
pub fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_decode_alike() {
        let utf16: Vec<u8> = "café\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let marked = [&[0xff, 0xfe][..], &utf16].concat();
        for bytes in ["café\nb".as_bytes(), "\u{feff}café\r\nb".as_bytes(), "café\rb".as_bytes(), &marked] {
            assert_eq!(decode(bytes).unwrap(), "café\nb");
        }
        assert!(decode(&utf16).unwrap_err().to_string().contains("lacks its BOM"));
        assert!(decode(b"PK\x03\x04\0\0\0\0").unwrap_err().to_string().contains("not a text file"));
    }

    #[test]
    fn a_character_set_is_never_guessed() {
        let pasted = ["Grüße\r\n\r\n".as_bytes(), &[b'a'; 500], b" don\x92t\n"].concat();
        let message = decode(&pasted).unwrap_err().to_string();
        assert!(message.starts_with("line 3 is not valid UTF-8") && message.ends_with(": don‹U+FFFD›t"), "{message}");
        assert_eq!(decode_declared(b"\xa34", encoding_rs::WINDOWS_1252).unwrap(), "£4");
        assert_eq!(decode_lossy(b"\xc3\xbc \xa34", UTF_8).unwrap(), "ü �4");
    }

    #[test]
    fn hidden_and_control_characters_are_spelled_out() {
        assert_eq!(visible("a\u{1b}[2J\u{202e}\u{e0068}\u{e0069}\nb"), "a‹U+001B›[2J‹U+202E›‹tags:hi›\nb");
        assert_eq!(excerpt("one\n two   three", 9), "one two …");
    }

    #[test]
    fn a_log_holds_no_command_and_json_keeps_its_meaning() {
        assert_eq!(for_log("::a::\n \u{a0}::b::\r::c a::b"), "| ::a::\n \u{a0}| ::b::\r| ::c a::b");
        let said = r"a ###[error]b \##vso[task.complete]";
        let logged = for_log(&serde_json::to_string(said).unwrap());
        assert!(!logged.contains("##[") && !logged.contains("##vso["), "{logged}");
        assert_eq!(serde_json::from_str::<String>(&logged).unwrap(), said);
    }

    #[test]
    fn a_near_name_is_suggested() {
        assert!(unknown_name("objective", "toolcall", ["hijack", "tool-call"]).contains("did you mean `tool-call`"));
        assert!(unknown_name("objective", "zzz", ["hijack", "tool-call"]).ends_with("hijack, tool-call"));
    }
}
