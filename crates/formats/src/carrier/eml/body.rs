//! The text of one part of a mail, edited within the part's own character set and transfer encoding.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use anyhow::Result;
use data_encoding::BASE64_MIME;
use encoding_rs::UTF_8;
use mail_parser::decoders::{base64::base64_decode, quoted_printable::quoted_printable_decode};
use mail_parser::{Encoding, Message, MessagePart, MimeHeaders};

use super::mime::MAX_LINE_BYTES;
use crate::carrier::layout::{Edits, line_end};
use crate::carrier::saved::{OPAQUE, SavedText};

/// RFC 2045 allows 76 characters, with the `=` of a soft line break.
const QUOTED_LINE_BYTES: usize = 75;

pub struct Body<'a> {
    pub saved: SavedText,
    /// Where it stands in the mail, and the bytes there.
    range: Range<usize>,
    raw: &'a [u8],
    encoding: Encoding,
    takes_utf8: bool,
    line_end: &'static str,
}

impl<'a> Body<'a> {
    /// Nothing if the part has no body, or one that only the mail parser can decode.
    pub fn of(mail: &'a Message, part: &MessagePart) -> Option<Body<'a>> {
        let range = part.offset_body as usize..super::part_end(mail, part);
        let raw = mail.raw_message.get(range.clone()).filter(|raw| !raw.is_empty())?;
        let decoded = match part.encoding {
            Encoding::None => raw.to_vec(),
            Encoding::QuotedPrintable => quoted_printable_decode(raw)?,
            Encoding::Base64 => base64_decode(raw)?,
        };
        let label = part.content_type().and_then(|kind| kind.attribute("charset"));
        let charset = label.map_or(Some(UTF_8), |label| encoding_rs::Encoding::for_label(label.as_bytes()))?;
        // The library takes ASCII for Windows-1252, but such a label says nothing of any other byte.
        let is_labelled_ascii = label.is_some_and(|label| label.to_ascii_lowercase().ends_with("ascii"));
        let charset = if is_labelled_ascii && !decoded.is_ascii() { OPAQUE } else { charset };
        let is_7bit = part.content_transfer_encoding().is_none_or(|name| name.eq_ignore_ascii_case("7bit"));
        let takes_utf8 = label.is_some() && charset == UTF_8 && !is_7bit;
        let (saved, line_end) = (SavedText::open(&decoded, charset).ok()?, line_end(&mail.raw_message));
        Some(Body { saved, range, raw, encoding: part.encoding, takes_utf8, line_end })
    }

    /// The mail's edits that make these edits of its text, or nothing if the part's headers would no longer be true.
    pub fn edit(&self, edit: impl Fn(&str) -> Result<Edits>, is_ascii: bool) -> Result<Option<Edits>> {
        if !is_ascii && !self.takes_utf8 {
            return Ok(None);
        }
        let body = self.saved.edited(edit(&self.saved.source())?);
        let has_long_line = || body.split(|byte| *byte == b'\n').any(|line| line.len() > MAX_LINE_BYTES);
        let raw = match self.encoding {
            // Bytes in no known character set could not be written anew, so their lines stay long.
            Encoding::None if has_long_line() && !self.saved.is_opaque() => return Ok(None),
            Encoding::None => body,
            Encoding::QuotedPrintable => requoted(self.raw, &body, self.line_end),
            Encoding::Base64 => BASE64_MIME.encode(&body).replace("\r\n", self.line_end).into_bytes(),
        };
        let mut edits = Edits::default();
        edits.replace_exactly(self.range.clone(), raw);
        Ok(Some(edits))
    }
}

/// `body` as quoted-printable, in which each line that `old` has too is written as it is there.
fn requoted(old: &[u8], body: &[u8], line_end: &str) -> Vec<u8> {
    let (mut written, mut start, mut end) = (HashMap::<_, VecDeque<_>>::new(), 0, 0);
    for line in old.split_inclusive(|byte| *byte == b'\n') {
        end += line.len();
        if !line.trim_ascii_end().ends_with(b"=") {
            let whole = &old[std::mem::replace(&mut start, end)..end];
            written.entry(quoted_printable_decode(whole).unwrap_or_default()).or_default().push_back(whole);
        }
    }
    let mut quoted = Vec::with_capacity(old.len());
    for line in body.split_inclusive(|byte| *byte == b'\n') {
        match written.get_mut(line).and_then(VecDeque::pop_front) {
            Some(as_written) => quoted.extend_from_slice(as_written),
            None => quoted.extend_from_slice(quote(line).replace('\n', line_end).as_bytes()),
        }
    }
    quoted
}

/// Breaks between words where it can, so that an agent that reads the source finds a canary in one piece.
fn quote(line: &[u8]) -> String {
    let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    let is_literal = |byte: u8| (byte.is_ascii_graphic() && byte != b'=') || byte == b' ';
    let (mut quoted, mut used) = (String::new(), 0);
    for word in text.split_inclusive(|byte| *byte == b' ') {
        let width = |byte: &u8| if is_literal(*byte) { 1 } else { 3 };
        for (index, byte) in word.iter().enumerate() {
            let needed = if index == 0 { word.iter().map(width).sum() } else { width(byte) };
            if used > 0 && used + needed > QUOTED_LINE_BYTES {
                quoted.push_str("=\n");
                used = 0;
            }
            quoted += &if is_literal(*byte) { char::from(*byte).to_string() } else { format!("={byte:02X}") };
            used += width(byte);
        }
    }
    // A reader drops spaces at the end of a line, unless a soft break follows them.
    if quoted.ends_with(' ') {
        quoted.push_str("=\n");
    }
    quoted + if text.len() < line.len() { "\n" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_lines_stay_as_written_and_new_ones_are_quoted() {
        let (old, added) = ("The caf=e9 =\r\nopens.\r\n", format!("a=b {} c \r\n", "é".repeat(40)));
        let body = [b"The caf\xe9 opens.\r\n", added.as_bytes()].concat();
        let quoted = String::from_utf8(requoted(old.as_bytes(), &body, "\r\n")).unwrap();
        assert!(quoted.starts_with(old) && quoted.lines().all(|line| line.len() <= 76), "{quoted}");
        assert_eq!(quoted_printable_decode(quoted.as_bytes()).unwrap(), body);
    }
}
