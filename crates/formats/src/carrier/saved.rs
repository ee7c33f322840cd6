//! A user's text file as it was saved. It is edited as text, and every byte that is not edited comes back.

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, X_USER_DEFINED};

use super::layout::Edits;

/// Gives each byte above ASCII a private character of its own, and so carries it along unread.
pub const OPAQUE: &Encoding = X_USER_DEFINED;

/// Whether `c` stands for a byte of a character set that is not known.
pub fn is_opaque(c: char) -> bool {
    ('\u{f780}'..='\u{f7ff}').contains(&c)
}

pub struct SavedText {
    bom: Vec<u8>,
    charset: &'static Encoding,
    /// With the file's own line ends.
    text: String,
}

impl SavedText {
    /// The character set is that of the BOM, or else `declared`. Bytes that do not fit it are not interpreted.
    pub fn open(bytes: &[u8], declared: &'static Encoding) -> Result<SavedText> {
        let (charset, bom_length) = Encoding::for_bom(bytes).unwrap_or((declared, 0));
        let (bom, body) = bytes.split_at(bom_length);
        let as_saved = |charset: &'static Encoding| {
            let text = charset.decode_without_bom_handling(body).0.into_owned();
            SavedText { bom: bom.to_vec(), charset, text }
        };
        let saved = as_saved(charset);
        if saved.encode(&saved.text) == bytes {
            return Ok(saved);
        }
        ensure!(!saved.is_utf16(), "it starts as UTF-16 but is not valid in that encoding; save it as UTF-8");
        Ok(as_saved(OPAQUE))
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text for a parser, in which a lone CR is a line end too. Edits are given by its offsets.
    pub fn source(&self) -> String {
        let mut source = self.text.clone().into_bytes();
        for at in memchr::memchr_iter(b'\r', self.text.as_bytes()) {
            if source.get(at + 1) != Some(&b'\n') {
                source[at] = b'\n';
            }
        }
        String::from_utf8(source).expect("only ASCII was changed")
    }

    /// The file with these edits. A character that it cannot hold becomes an HTML character reference.
    pub fn edited(&self, edits: Edits) -> Vec<u8> {
        self.encode(&edits.apply(&self.text))
    }

    /// Whether `text` can be written in the file's character set.
    pub fn holds(&self, text: &str) -> bool {
        let comes_back = || self.charset.decode_without_bom_handling(&self.charset.encode(text).0).0 == text;
        text.is_ascii() || self.is_unicode() || (!self.is_opaque() && comes_back())
    }

    pub fn is_unicode(&self) -> bool {
        self.charset == UTF_8 || self.is_utf16()
    }

    pub fn is_opaque(&self) -> bool {
        self.charset == OPAQUE
    }

    fn is_utf16(&self) -> bool {
        self.charset == UTF_16LE || self.charset == UTF_16BE
    }

    /// `text` in the file's character set, after its BOM.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let mut bytes = self.bom.clone();
        // The library writes no UTF-16.
        match self.charset {
            charset if charset == UTF_16LE => bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes)),
            charset if charset == UTF_16BE => bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes)),
            charset => bytes.extend_from_slice(&charset.encode(text).0),
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_every_other_byte() {
        for (before, after) in [
            (&b"\xa34\r\nb\n"[..], &b"\xa34\r\nb\nx\r\n"[..]),
            (b"\xef\xbb\xbf\xc3\xbc\x92\r", b"\xef\xbb\xbf\xc3\xbc\x92\rx\r"),
            (b"\xff\xfe\xa3\0\n\0", b"\xff\xfe\xa3\0\n\0x\0\n\0"),
        ] {
            let (saved, mut edits) = (SavedText::open(before, UTF_8).unwrap(), Edits::default());
            edits.insert(saved.source().len(), "x\n");
            assert_eq!(saved.edited(edits), after);
        }
    }

    #[test]
    fn a_file_holds_only_what_its_character_set_is_known_to() {
        let holds = |bytes: &[u8], declared| {
            ["a", "é", "\u{200b}"].map(|text| SavedText::open(bytes, declared).unwrap().holds(text))
        };
        assert_eq!(holds("£".as_bytes(), UTF_8), [true, true, true]);
        assert_eq!(holds(b"\xa3", encoding_rs::WINDOWS_1252), [true, true, false]);
        assert_eq!(holds(b"\xa3", UTF_8), [true, false, false]);
    }
}
