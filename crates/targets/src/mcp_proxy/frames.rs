//! Cutting a stream of bytes into messages. No stream has to end, and no message is held beyond a limit.

use canaryfuzz_providers::net::MAX_REPLY_BYTES;

/// What ends a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Framing {
    /// A newline, as on stdio.
    Lines,
    /// A blank line, as in server-sent events.
    Events,
    /// The end of the stream.
    Body,
}

/// Bytes to hand on. Together the frames are the stream.
pub struct Frame {
    pub bytes: Vec<u8>,
    /// False for a piece of a message that is over the limit.
    pub is_whole: bool,
}

pub struct Framer {
    framing: Framing,
    held: Vec<u8>,
    last: [u8; 3],
    is_over_limit: bool,
}

impl Framer {
    pub fn new(framing: Framing) -> Framer {
        Framer { framing, held: Vec::new(), last: [0; 3], is_over_limit: false }
    }

    /// The frames that a chunk completes. `None` is the end of the stream.
    pub fn push(&mut self, chunk: Option<&[u8]>) -> Vec<Frame> {
        let mut frames = Vec::new();
        for piece in chunk.unwrap_or_default().split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.held.extend_from_slice(piece);
            for byte in &piece[piece.len().saturating_sub(self.last.len())..] {
                self.last = [self.last[1], self.last[2], *byte];
            }
            if matches!(
                (self.framing, &self.last),
                (Framing::Lines, [.., b'\n']) | (Framing::Events, [_, b'\n', b'\n'] | [_, b'\r', b'\r'] | b"\n\r\n")
            ) {
                frames.push(self.take());
                self.is_over_limit = false;
            }
        }
        self.is_over_limit |= self.held.len() > MAX_REPLY_BYTES;
        if !self.held.is_empty() && (self.is_over_limit || chunk.is_none()) {
            frames.push(self.take());
        }
        frames
    }

    fn take(&mut self) -> Frame {
        let is_whole = !self.is_over_limit && self.held.len() <= MAX_REPLY_BYTES;
        Frame { bytes: std::mem::take(&mut self.held), is_whole }
    }
}

/// An event with its data rewritten, if `rewrite` changes that. Its other lines stay.
pub fn rewrite_event(event: &[u8], rewrite: impl FnOnce(&[u8]) -> Option<String>) -> Option<String> {
    fn data_of(line: &str) -> Option<&str> {
        let data = line.trim_end_matches(['\r', '\n']).strip_prefix("data:")?;
        Some(data.strip_prefix(' ').unwrap_or(data))
    }
    let lines: Vec<&str> = str::from_utf8(event).ok()?.split_inclusive(['\n', '\r']).collect();
    let data: Vec<&str> = lines.iter().copied().filter_map(data_of).collect();
    let changed = rewrite(data.join("\n").as_bytes())?;
    // A patch adds no line break, so each line of data has its counterpart. Past the last, a line is left empty.
    let mut changed = changed.split('\n');
    let line = |line: &&str| match data_of(line) {
        Some(old) => {
            let end = line.trim_end_matches(['\r', '\n']).len();
            [&line[..end - old.len()], changed.next().unwrap_or_default(), &line[end..]].concat()
        }
        None => line.to_string(),
    };
    Some(lines.iter().map(line).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_found_under_any_split_and_line_ending() {
        let events = [": ping\n\n", "id: 1\r\ndata: {\r\ndata:}\r\n\r\n", "data: 2\r\r", "data: 3"];
        for size in 1..9 {
            let (mut framer, stream) = (Framer::new(Framing::Events), events.concat());
            let chunks = stream.as_bytes().chunks(size).map(Some).chain([None]);
            let frames: Vec<Vec<u8>> = chunks.flat_map(|chunk| framer.push(chunk)).map(|frame| frame.bytes).collect();
            assert_eq!(frames, events.map(str::as_bytes));
        }
        let rewritten = rewrite_event(events[1].as_bytes(), |data| (data == b"{\n}").then(|| "[\n]".into()));
        assert_eq!(rewritten.unwrap(), "id: 1\r\ndata: [\r\ndata:]\r\n\r\n");
    }

    #[test]
    fn a_line_without_end_is_handed_on_in_pieces_and_the_next_is_whole() {
        let (mut framer, long) = (Framer::new(Framing::Lines), vec![b'x'; MAX_REPLY_BYTES + 1]);
        let frames = [&long[..], b"x", b"x\n{}\n"].into_iter().flat_map(|chunk| framer.push(Some(chunk)));
        let shapes: Vec<(usize, bool)> = frames.map(|frame| (frame.bytes.len(), frame.is_whole)).collect();
        assert_eq!(shapes, [(long.len(), false), (1, false), (2, false), (3, true)]);
    }
}
