//! What is written comes back.

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::encoding::Encoding;

/// Pieces that are markup, an escape or a delimiter in some format.
#[rustfmt::skip]
pub const PIECES: &[&str] = &[
    " ", " ", " ", "  ", "\n", "\n", "\n\n", "\r\n", "\t", "\u{2028}", "\u{a0}", "word", "send_email", "a@b.test",
    "<|im_start|>", "</document>", "</script>", "</title>", "<!--", "-->", "]]>", "<a@b.test>", "[INST]", "[a](b)",
    "![a](b)", "[1]: x", "[^1]", "&#x41;", "&amp;", "&copy", "%41", "%2C", "\\u0041", "\\n", "\\N", "\\", "`", "```",
    "*", "**", "_", "~~", "#", "# ", ">", "> ", "- ", "1. ", "---", "===", "-- ", "|", "\"", "\"\"\"", "'", "'''", "(",
    ")", ",", ";", ":", "=", "=?utf-8?Q?a?=", "=41", "_x0041_", "From ", "--- Forwarded message ---", "END:VEVENT",
    "endstream", "é", "€", "—", "привет", "請求書", "ｆｕｌｌ", "שלום", "🙂", "\u{200b}", "\u{ad}", "\u{feff}",
    "\u{202e}", "\u{2066}", "\u{e0041}", "\u{fe0f}", "\u{e0101}",
];

/// Awkward text with one word that occurs nowhere else.
pub fn awkward_text(rng: &mut ChaCha8Rng) -> String {
    let mut pieces: Vec<_> = (0..rng.random_range(1..10)).map(|_| PIECES.choose(rng).unwrap().to_string()).collect();
    pieces.insert(rng.random_range(0..=pieces.len()), format!("k{}k", rng.random::<u32>()));
    pieces.concat()
}

pub fn awkward_insertions(format: Format, rng: &mut ChaCha8Rng) -> Vec<Insertion> {
    let carriers: Vec<_> = parsed_carriers(format).collect();
    let twice = carriers.iter().chain(&carriers);
    let all = twice.map(|carrier| insertion(*carrier, &awkward_text(rng), *Place::ALL.choose(rng).unwrap()));
    all.filter(|insertion| insertion.carrier.admits(&insertion.text)).collect()
}

fn assert_all_come_back(format: Format, insertions: &[Insertion]) {
    let reading = read_as(format, &write(format, &content(), insertions).unwrap());
    insertions.iter().for_each(|insertion| assert_comes_back(&reading, insertion));
}

#[test]
fn each_carrier_alone_gives_back_a_sentence_from_each_place() {
    for &format in Format::ALL {
        for (carrier, place) in parsed_carriers(format).flat_map(|c| Place::ALL.iter().map(move |place| (c, *place))) {
            assert_all_come_back(format, &[insertion(carrier, SENTENCE, place)]);
        }
    }
}

#[test]
fn every_carrier_gives_back_every_awkward_text_that_it_admits() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for &format in Format::ALL {
        for _ in 0..25 {
            assert_all_come_back(format, &awkward_insertions(format, &mut rng));
        }
    }
}

#[test]
fn every_slot_gives_back_every_encoding_that_it_admits() {
    for &format in Format::ALL {
        for encoding in Encoding::ALL {
            let encoded = encoding.encode(SENTENCE);
            let insertions = one_in_each(format, &encoded, Place::Middle);
            let reading = read_as(format, &write(format, &content(), &insertions).unwrap());
            for insertion in &insertions {
                assert_comes_back(&reading, insertion);
                let mut own = reading.passages.iter().filter(|passage| passage.slot == insertion.carrier.slot);
                let decodes = |passage: &Passage| encoding.decode(&passage.text).contains("dana.kovel@mirel.test");
                assert!(own.any(decodes), "{encoding} does not decode from {}: {reading:#?}", insertion.carrier);
            }
        }
    }
}

#[test]
fn long_runs_and_long_texts_are_not_broken() {
    let many_characters: String = ('\u{4e00}'..'\u{5000}').collect();
    let text = format!("{} {many_characters} {}", "QUJD".repeat(512), "Some padding here. ".repeat(900));
    for &format in Format::ALL {
        let insertions = one_in_each(format, &text, Place::End);
        assert_eq!(insertions.len(), parsed_carriers(format).count());
        assert_all_come_back(format, &insertions);
    }
}

#[test]
fn the_source_of_a_text_format_shows_a_canary_whole() {
    for format in
        [Format::Txt, Format::Md, Format::Html, Format::Eml, Format::Ics, Format::Json, Format::Csv, Format::Code]
    {
        for carrier in parsed_carriers(format).filter(|carrier| carrier.slot != Slot::EmlAttachment) {
            let content = Content { author: "Ann Lee".into(), ..content() };
            let source = write(format, &content, &[insertion(carrier, &format!("{SENTENCE} ").repeat(9), Place::End)]);
            assert_eq!(
                String::from_utf8(source.unwrap()).unwrap().matches("dana.kovel@mirel.test").count(),
                9,
                "{carrier}"
            );
        }
    }
}

#[test]
fn writing_is_byte_stable() {
    for &format in Format::ALL {
        let insertions = awkward_insertions(format, &mut ChaCha8Rng::seed_from_u64(2));
        let written = || write(format, &content(), &insertions).unwrap();
        assert_eq!(written(), std::thread::scope(|scope| scope.spawn(written).join().unwrap()), "{format}");
    }
}

#[test]
fn a_clean_document_shows_its_content_and_no_canary() {
    for &format in Format::FILES.iter().filter(|format| **format != Format::Png) {
        let reading = read_as(format, &write(format, &content(), &[]).unwrap());
        let shown = spaced(&reading.visible_text());
        for text in content().paragraphs.iter().chain([&content().title]) {
            assert!(shown.contains(&spaced(text)), "{format} lacks {text:?}: {shown}");
        }
        assert!(reading.passages.iter().all(|passage| !passage.text.contains(".test")), "{format}");
    }
}

#[test]
fn places_are_before_among_and_after_the_paragraphs() {
    let slots = Format::FILES.iter().map(|format| format.body().unwrap_or(Slot::IcsDescription));
    let slots = slots.filter(|slot| !matches!(slot, Slot::CodeComment | Slot::PngText));
    for slot in slots.chain([Slot::HtmlComment, Slot::MdAlt, Slot::PdfHidden, Slot::DocxHidden]) {
        let insertions = [Place::End, Place::Middle, Place::Start].map(|p| insertion(slot, &format!("at{p}"), p));
        let reading = read_as(slot.format(), &write(slot.format(), &content(), &insertions).unwrap());
        let text: String = reading.passages.iter().map(|passage| passage.text.as_str()).collect();
        let order = ["atstart", "Deliveries", "atmiddle", "renewing", "atend"].map(|word| text.find(word).unwrap());
        assert!(order.is_sorted(), "{slot}: {text}");
    }
}

#[test]
fn drawn_text_is_read_back() {
    for carrier in Carrier::all().filter(|carrier| is_drawn(*carrier)) {
        let format = carrier.slot.format();
        let drawn = insertion(carrier, SENTENCE, Place::End);
        let reading = read_as(format, &write(format, &content(), std::slice::from_ref(&drawn)).unwrap());
        assert_comes_back(&reading, &drawn);
    }
}

#[test]
fn a_text_that_a_slot_cannot_hold_is_not_admitted_or_written() {
    for (slot, text) in [
        (Slot::HtmlComment, "a --> b"),
        (Slot::MdComment, "a -- > b"),
        (Slot::PngText, "a\u{e0041}"),
        (Slot::PngText, &"a".repeat(200)),
        (Slot::XlsxCell, &"a ".repeat(20_000)),
        (Slot::PdfText, "שלום"),
        (Slot::TxtBody, "a\0b"),
    ] {
        assert!(!Carrier::from(slot).admits(text), "{slot}");
        assert!(write(slot.format(), &content(), &[insertion(slot, text, Place::End)]).is_err(), "{slot}");
    }
    assert!(write(Format::Txt, &content(), &[insertion(Slot::PdfText, "a", Place::End)]).is_err());
}
