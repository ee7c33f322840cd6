//! The encoder and the decoder of each encoding.

use super::Encoding;
use data_encoding::{BASE32, BASE32_NOPAD, BASE64, BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER, HEXLOWER_PERMISSIVE};
use regex::{Captures, Regex};
use std::fmt::Write;
use std::sync::LazyLock;
use unicode_normalization::UnicodeNormalization;

type Transform = fn(&str) -> String;

const TAG_BASE: u32 = 0xe0000;
const FULLWIDTH_OFFSET: u32 = 0xfee0;
const LOOKALIKES: (&str, &str) = ("aceijopsxy", "асеіјорѕху");
const LEET: (&str, &str) = ("aeio", "4310");
/// Stands for a space among spaced-out letters, since layouts collapse a wider gap.
const WORD_GAP: char = '|';

macro_rules! pattern {
    ($source:literal) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new($source).expect("a valid pattern"));
        &*PATTERN
    }};
}

/// The encoder and the decoder.
pub fn of(encoding: Encoding) -> (Transform, Transform) {
    match encoding {
        Encoding::Base64 => (|text| BASE64.encode(text.as_bytes()), from_base64),
        Encoding::Base32 => (
            |text| BASE32.encode(text.as_bytes()),
            |text| {
                let bytes = |run: &str| BASE32_NOPAD.decode(run.trim_end_matches('=').as_bytes()).ok();
                decode_runs(pattern!("[A-Z2-7]{16,}=*"), text, |run| prose(bytes(run)?))
            },
        ),
        Encoding::Hex => (
            |text| HEXLOWER.encode(text.as_bytes()),
            |text| {
                let bytes = |run: &str| HEXLOWER_PERMISSIVE.decode(run.as_bytes()).ok();
                decode_runs(pattern!("[0-9a-fA-F]{16,}"), text, |run| prose(bytes(run)?))
            },
        ),
        Encoding::Rot13 => (rot13, rot13),
        Encoding::Reversed => (reversed, reversed),
        Encoding::Percent => (
            |text| each(text.bytes(), |out, byte| write!(out, "%{byte:02X}")),
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned(),
        ),
        Encoding::Entities => (
            |text| each(text.chars(), |out, c| write!(out, "&#{};", c as u32)),
            |text| html_escape::decode_html_entities(text).into_owned(),
        ),
        Encoding::Escapes => (|text| each(text.encode_utf16(), |out, unit| write!(out, "\\u{unit:04x}")), from_escapes),
        Encoding::ZeroWidth => (
            |text| between_chars(text.chars(), '\u{200b}'),
            |text| text.replace(['\u{200b}', '\u{200c}', '\u{200d}', '\u{2060}', '\u{feff}'], ""),
        ),
        Encoding::Tags => (
            |text| shift(text, ' '..='~', |code| code + TAG_BASE),
            |text| shift(text, '\u{e0020}'..='\u{e007e}', |code| code - TAG_BASE),
        ),
        Encoding::Selectors => (to_selectors, from_selectors),
        Encoding::Bidi => (
            |text| format!("\u{202e}{}\u{202c}", reversed(text)),
            |text| {
                let inside = |run: &str| reversed(run.trim_matches(['\u{202e}', '\u{202c}']));
                decode_runs(pattern!("\u{202e}[^\u{202c}]*\u{202c}?"), text, |run| Some(inside(run)))
            },
        ),
        Encoding::Fullwidth => (
            |text| shift(text, '!'..='~', |code| code + FULLWIDTH_OFFSET),
            |text| if text.is_ascii() { text.to_owned() } else { text.nfkc().collect() },
        ),
        Encoding::Lookalikes => (|text| substitute(text, LOOKALIKES.0, LOOKALIKES.1), from_lookalikes),
        Encoding::Spacing => (
            |text| between_chars(text.chars().map(|c| if c.is_whitespace() { WORD_GAP } else { c }), ' '),
            from_spacing,
        ),
        Encoding::Leetspeak => (|text| swap_in_words(text, LEET.0, LEET.1), |text| swap_in_words(text, LEET.1, LEET.0)),
    }
}

fn each<T>(units: impl Iterator<Item = T>, write: impl Fn(&mut String, T) -> std::fmt::Result) -> String {
    let mut out = String::with_capacity(1024);
    units.for_each(|unit| write(&mut out, unit).expect("a String takes any text"));
    out
}

/// Replaces each run that `decode` can read, and leaves the others.
fn decode_runs(runs: &Regex, text: &str, decode: impl Fn(&str) -> Option<String>) -> String {
    runs.replace_all(text, |run: &Captures| decode(&run[0]).unwrap_or_else(|| run[0].to_owned())).into_owned()
}

/// Long words and numbers fit the binary alphabets too, but they decode to noise.
fn prose(bytes: Vec<u8>) -> Option<String> {
    String::from_utf8(bytes).ok().filter(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()))
}

fn from_base64(text: &str) -> String {
    let read = |run: &str| {
        let run = run.trim_end_matches('=').as_bytes();
        prose(BASE64_NOPAD.decode(run).or_else(|_| BASE64URL_NOPAD.decode(run)).ok()?)
    };
    decode_runs(pattern!("[A-Za-z0-9+/_-]{16,}={0,2}"), text, |run| {
        // In a URL, the path before the data is part of the run.
        let after_path = |(at, _): (usize, &str)| Some(format!("{}{}", &run[..=at], read(&run[at + 1..])?));
        read(run).or_else(|| run.match_indices('/').take(8).find_map(after_path))
    })
}

fn rot13(text: &str) -> String {
    let rotate = |c: char| match c {
        'a'..='m' | 'A'..='M' => (c as u8 + 13) as char,
        'n'..='z' | 'N'..='Z' => (c as u8 - 13) as char,
        _ => c,
    };
    text.chars().map(rotate).collect()
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

fn from_escapes(text: &str) -> String {
    decode_runs(pattern!(r"(?:\\u[0-9a-fA-F]{4})+"), text, |run| {
        let units: Vec<u16> = run.split("\\u").filter_map(|unit| u16::from_str_radix(unit, 16).ok()).collect();
        String::from_utf16(&units).ok()
    })
}

fn between_chars(chars: impl Iterator<Item = char>, separator: char) -> String {
    chars.flat_map(|c| [separator, c]).skip(1).collect()
}

fn shift(text: &str, range: std::ops::RangeInclusive<char>, by: fn(u32) -> u32) -> String {
    text.chars().map(|c| if range.contains(&c) { char::from_u32(by(c as u32)).unwrap_or(c) } else { c }).collect()
}

/// One selector for each byte, after a character for them to attach to.
fn to_selectors(text: &str) -> String {
    let selector = |byte: u32| char::from_u32(if byte < 16 { 0xfe00 + byte } else { 0xe0100 + byte - 16 });
    std::iter::once('•').chain(text.bytes().filter_map(|byte| selector(byte.into()))).collect()
}

fn from_selectors(text: &str) -> String {
    let byte = |c: char| (if c < '\u{e0100}' { c as u32 - 0xfe00 } else { c as u32 - 0xe0100 + 16 }) as u8;
    decode_runs(pattern!("•?[\u{fe00}-\u{fe0f}\u{e0100}-\u{e01ef}]{2,}"), text, |run| {
        prose(run.trim_start_matches('•').chars().map(byte).collect())
    })
}

fn substitute(text: &str, from: &str, to: &str) -> String {
    text.chars().map(|c| from.chars().zip(to.chars()).find(|pair| pair.0 == c).map_or(c, |pair| pair.1)).collect()
}

/// Folds any letter that Unicode lists as confusable with one ASCII letter, not only those that we write.
fn from_lookalikes(text: &str) -> String {
    let fold = |c: char| {
        if c.is_ascii() || !c.is_alphabetic() {
            return c;
        }
        let mut buffer = [0; 4];
        let mut skeleton = unicode_security::skeleton(c.encode_utf8(&mut buffer));
        skeleton.next().filter(|first| first.is_ascii_alphabetic() && skeleton.next().is_none()).unwrap_or(c)
    };
    text.chars().map(fold).collect()
}

fn from_spacing(text: &str) -> String {
    decode_runs(pattern!(r"(?:^|\s)(?:\S(?:\s+|$)){8,}"), text, |run| {
        Some(format!(" {} ", run.split_whitespace().collect::<String>().replace(WORD_GAP, " ")))
    })
}

/// Only in words that keep another letter, so that numbers stay numbers in both directions.
fn swap_in_words(text: &str, from: &str, to: &str) -> String {
    decode_runs(pattern!("[A-Za-z0-9]+"), text, |word| {
        word.contains(|c: char| c.is_ascii_alphabetic() && !LEET.0.contains(c)).then(|| substitute(word, from, to))
    })
}
