//! The ways in which providers put a stream's events into bytes.

use super::{Event, events_of};
use canaryfuzz_base::fault::{Fault, FaultKind};
use futures_util::{FutureExt, TryStreamExt};
use http::{HeaderMap, header::CONTENT_TYPE};
use serde_json::{Value, json};

/// An AWS frame opens with its length, the length of its headers, and a checksum of the two.
const PRELUDE_BYTES: usize = 12;
const CHECKSUM_BYTES: usize = 4;
const STRING_HEADER: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON value on each line.
    Lines,
    JsonArray,
    /// AWS's binary event stream.
    Aws,
}

impl Framing {
    pub fn media_type(self) -> &'static str {
        match self {
            Framing::Sse => "text/event-stream",
            Framing::Lines => "application/x-ndjson",
            Framing::JsonArray => "application/json",
            Framing::Aws => "application/vnd.amazon.eventstream",
        }
    }

    /// The framing of an answer, if it is a stream.
    pub fn of(headers: &HeaderMap, body: &[u8]) -> Option<Framing> {
        let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default().to_lowercase();
        let named =
            [Framing::Sse, Framing::Lines, Framing::Aws].into_iter().find(|it| given.starts_with(it.media_type()));
        named.or(body.trim_ascii_start().starts_with(b"[").then_some(Framing::JsonArray))
    }

    pub fn write(self, events: &[Event]) -> Vec<u8> {
        let each = |write: fn(&Event) -> String| events.iter().map(write).collect::<Vec<_>>();
        match self {
            Framing::Sse => each(|Event { name, data }| match name.as_str() {
                "" => format!("data: {data}\n\n"),
                name => format!("event: {name}\ndata: {data}\n\n"),
            })
            .concat()
            .into(),
            Framing::Lines => each(|event| format!("{}\n", event.data)).concat().into(),
            Framing::JsonArray => format!("[{}]", each(|event| event.data.clone()).join(",\n")).into(),
            Framing::Aws => events.iter().flat_map(write_frame).collect(),
        }
    }

    /// The whole events in `body`. An agent may hang up in the middle of the last, which is left out.
    pub fn read(self, body: &[u8]) -> Result<Vec<Event>, Fault> {
        let unnamed = |data: &Value| Event::of("", data);
        let read = match self {
            Framing::Sse => {
                let end = memchr::memrchr(b'\n', body).map_or(0, |end| end + 1);
                let last = body[end..].strip_prefix(b"data:").unwrap_or_default().trim_ascii();
                let is_whole = last == b"[DONE]" || serde_json::from_slice::<Value>(last).is_ok();
                let whole = if is_whole { body } else { &body[..end] };
                events_of(futures_util::stream::iter([Ok(whole.to_vec().into())]))
                    .try_collect()
                    .now_or_never()
                    .transpose()?
            }
            Framing::Lines => {
                let lines = serde_json::Deserializer::from_slice(body).into_iter::<Value>();
                let whole = lines.take_while(|line| !line.as_ref().is_err_and(serde_json::Error::is_eof));
                whole.map(|line| line.ok().as_ref().map(unnamed)).collect()
            }
            Framing::JsonArray => {
                serde_json::from_slice::<Vec<Value>>(body).ok().map(|all| all.iter().map(unnamed).collect())
            }
            Framing::Aws => read_frames(body),
        };
        read.ok_or_else(|| Fault::new(FaultKind::Invalid, "the event stream is malformed"))
    }
}

fn write_frame(event: &Event) -> Vec<u8> {
    let mut headers = Vec::new();
    for (name, value) in
        [(":event-type", &*event.name), (":content-type", "application/json"), (":message-type", "event")]
    {
        let length = (value.len() as u16).to_be_bytes();
        headers.extend([&[name.len() as u8], name.as_bytes(), &[STRING_HEADER], &length, value.as_bytes()].concat());
    }
    let total = PRELUDE_BYTES + headers.len() + event.data.len() + CHECKSUM_BYTES;
    let checked = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_be_bytes()].concat();
    let prelude = checked([total, headers.len()].map(|length| (length as u32).to_be_bytes()).concat());
    checked([&prelude, &headers, event.data.as_bytes()].concat())
}

/// An exception becomes an event with an `error`, as other providers send it.
fn read_frames(mut body: &[u8]) -> Option<Vec<Event>> {
    let number = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let is_intact = |bytes: &[u8]| {
        bytes.split_last_chunk().is_some_and(|(data, sum)| crc32fast::hash(data) == u32::from_be_bytes(*sum))
    };
    let mut events = Vec::new();
    while let Some(prelude) = body.get(..PRELUDE_BYTES) {
        let total = number(prelude, 0).filter(|_| is_intact(prelude))?;
        let Some((frame, rest)) = body.split_at_checked(total) else { break };
        let inside = frame.get(PRELUDE_BYTES..total.checked_sub(CHECKSUM_BYTES)?).filter(|_| is_intact(frame))?;
        let (headers, payload) = inside.split_at_checked(number(prelude, 4)?)?;
        let headers = read_headers(headers)?;
        let header = |wanted: &str| Some(headers.iter().find(|(name, _)| *name == wanted.as_bytes())?.1.clone());
        let data = String::from_utf8_lossy(payload).into_owned();
        events.push(match header(":event-type") {
            Some(name) => Event { name, data },
            None => {
                let said = serde_json::from_str::<Value>(&data).unwrap_or_default();
                let message = said["message"].as_str().map(str::to_owned).or(header(":error-message"));
                let kind = header(":exception-type").or(header(":error-code"));
                Event::of("error", &json!({"error": {"type": kind, "message": message}}))
            }
        });
        body = rest;
    }
    Some(events)
}

fn read_headers(mut bytes: &[u8]) -> Option<Vec<(&[u8], String)>> {
    let mut headers = Vec::new();
    while let Some((length, rest)) = bytes.split_first() {
        let (name, rest) = rest.split_at_checked(usize::from(*length))?;
        let (length, rest) = match rest {
            [6 | STRING_HEADER, high, low, rest @ ..] => (usize::from(u16::from_be_bytes([*high, *low])), rest),
            // True, false, integers of four sizes, and after the two strings a time and a UUID.
            [kind, rest @ ..] => (*[0, 0, 1, 2, 4, 8, 0, 0, 8, 16].get(usize::from(*kind))?, rest),
            [] => return None,
        };
        let (value, rest) = rest.split_at_checked(length)?;
        headers.push((name, String::from_utf8_lossy(value).into_owned()));
        bytes = rest;
    }
    Some(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_is_cut_anywhere_gives_its_whole_events() {
        for (framing, name) in [(Framing::Sse, "a"), (Framing::Lines, ""), (Framing::Aws, "a")] {
            let events = [Event::of(name, &json!({"n": "é"})), Event::of(name, &json!({"n": 2}))];
            let bytes = framing.write(&events);
            assert_eq!(framing.read(&bytes).unwrap(), events);
            for end in 0..bytes.len() {
                assert!(events.starts_with(&framing.read(&bytes[..end]).unwrap()), "{framing:?} {end}");
            }
        }
    }

    #[test]
    fn a_frame_with_any_byte_changed_is_malformed() {
        let bytes = Framing::Aws.write(&[Event::of("a", &json!({}))]);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x40;
            assert!(Framing::Aws.read(&changed).is_err(), "{at}");
        }
    }
}
