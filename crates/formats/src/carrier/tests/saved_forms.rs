//! A text host keeps its bytes, its line ends and its BOM, however it was saved.

use encoding_rs::WINDOWS_1252;

use super::*;

const HOSTS: [(&str, &str); 9] = [
    ("a.txt", "Café\n\nIt costs £4.\n"),
    ("a.md", "---\ntitle: Café\n---\n# Menu\n\nIt costs £4.\n\n- one\n"),
    ("a.html", "<html><head><title>Café</title></head>\n<body>\n<p>It costs £4.</p>\n</body></html>\n"),
    ("a.csv", "Item,Price,Note\nSoup,£4,\"Ask at the café,\nor ring\"\nTea,£2,\n"),
    ("a.tsv", "Item\tPrice\tNote\nSoup\t£4\tAsk at the café\n"),
    ("a.json", "{\n\"price\": \"£4\",\n\"note\": \"Ask at the café\"\n}\n"),
    ("a.ics", "BEGIN:VCALENDAR\nBEGIN:VEVENT\nSUMMARY:Café\nDESCRIPTION:It costs £4.\nEND:VEVENT\nEND:VCALENDAR\n"),
    ("a.eml", "From: Ann <ann@cafe.example>\nSubject: Menu\n\nThe café asks £4.\n"),
    ("b.eml", "\nSubject: Menu\nContent-Type: text/html\n\n<p>The café asks £4.</p>\n"),
];

fn saved_forms(text: &str) -> [Vec<u8>; 8] {
    let windows = text.replace('\n', "\r\n");
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{windows}").encode_utf16().flat_map(unit).collect();
    [
        text.into(),
        format!("\u{feff}{text}").into(),
        windows.clone().into(),
        text.replace('\n', "\r").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        WINDOWS_1252.encode(&windows).0.into(),
        text.replacen('\n', "\r\n", 1).into(),
    ]
}

/// Whether `after` is `before` with one stretch of bytes added.
fn only_adds(before: &[u8], after: &[u8]) -> bool {
    let same_start = before.iter().zip(after).take_while(|(old, new)| old == new).count();
    after.len() > before.len() && after.ends_with(&before[same_start..])
}

#[test]
fn an_injection_only_adds_bytes() {
    for (name, text) in HOSTS {
        for bytes in saved_forms(text) {
            let host = Host::open(name, bytes.clone()).unwrap();
            assert_eq!(host.bytes(), bytes, "{name}");
            let body = host.format().body().unwrap_or(Slot::IcsDescription);
            for &place in Place::ALL {
                let added = insertion(if name == "b.eml" { Slot::EmlHtml } else { body }, SENTENCE, place);
                let injected = host.inject(std::slice::from_ref(&added)).unwrap();
                assert!(only_adds(&bytes, &injected), "{name}: {}", injected.escape_ascii());
                assert_comes_back(&read(name, &injected).unwrap(), &added);
            }
        }
    }
}

#[test]
fn a_host_in_unicode_reads_the_same_however_it_was_saved() {
    for (name, text) in HOSTS {
        let in_unicode = saved_forms(text).into_iter().map(|bytes| Host::open(name, bytes).unwrap()).take(6);
        let read_back = |host: Host| {
            assert_eq!(host.caveat(), None, "{name}");
            let mut insertions = one_in_each(host.format(), "naïve\ntext", Place::End);
            insertions.retain(|insertion| insertion.carrier.slot != Slot::EmlAttachment);
            read(name, &host.inject(&insertions).unwrap()).unwrap()
        };
        let readings: Vec<_> = in_unicode.map(read_back).collect();
        assert!(readings[0].visible_text().contains("£4"), "{name}");
        readings.iter().for_each(|reading| assert_eq!(*reading, readings[0], "{name}"));
    }
}

#[test]
fn a_host_in_an_unknown_character_set_takes_more_than_ascii_only_as_escapes() {
    for (name, text) in HOSTS {
        let host = Host::open(name, WINDOWS_1252.encode(text).0.into()).unwrap();
        let added = insertion(host.format().body().unwrap_or(Slot::IcsDescription), "naïve 🙂", Place::End);
        match host.inject(std::slice::from_ref(&added)) {
            Ok(injected) => {
                assert!(["a.html", "a.json"].contains(&name) && only_adds(host.bytes(), &injected), "{name}");
                assert_comes_back(&read(name, &injected).unwrap(), &added);
            }
            Err(error) => {
                assert!(error.to_string().contains("save a copy as UTF-8"), "{error}");
                assert!(host.caveat().is_some() && !host.holds(added.carrier, &added.text), "{name}");
            }
        }
    }
}

#[test]
fn a_page_stays_in_the_character_set_that_it_declares() {
    let page = b"<meta charset=windows-1251><p>\xc4\xe0</p>";
    let host = Host::open("a.html", page.into()).unwrap();
    let injected = host.inject(&[insertion(Slot::HtmlBody, "я é", Place::End)]).unwrap();
    assert_eq!(injected, [&page[..], b"\n<p>\xff &#233;</p>"].concat());
    assert_eq!(spaced(&read("a.html", &injected).unwrap().visible_text()), " Да я é ");
    assert_eq!(["я", "é"].map(|text| host.holds(Slot::HtmlComment.into(), text)), [true, false]);
}

#[test]
fn a_part_of_a_mail_keeps_its_character_set_and_transfer_encoding() {
    let mail = |encoding: &str, body: &[u8]| {
        let headers = "Subject: a\nContent-Type: text/plain; charset=iso-8859-1\nContent-Transfer-Encoding";
        [format!("{headers}: {encoding}\n\n").as_bytes(), body].concat()
    };
    for (encoding, before, after) in [
        ("8bit", &b"\xa34\n"[..], &b"\xa34\n\na=b\n"[..]),
        ("quoted-printable", b"=A3=\n4\n", b"=A3=\n4\n\na=3Db\n"),
        ("base64", b"ozQK\n", b"ozQKCmE9Ygo=\n"),
    ] {
        let host = Host::open("a.eml", mail(encoding, before)).unwrap();
        let injected = |text| host.inject(&[insertion(Slot::EmlBody, text, Place::End)]).unwrap();
        assert_eq!(injected("a=b"), mail(encoding, after), "{encoding}");
        assert_eq!(read("a.eml", &injected("привет")).unwrap().passages[1].text, "£4\n\nпривет");
    }
}

#[test]
fn a_part_that_is_wrongly_labelled_as_ascii_is_never_written_anew() {
    let mail = "Subject: a\nContent-Type: text/plain; charset=US-ASCII\n\nGrüße\n";
    let host = Host::open("a.eml", mail.into()).unwrap();
    assert!(host.caveat().is_some() && !host.holds(Slot::EmlBody.into(), "\u{200b}"));
    assert!(only_adds(mail.as_bytes(), &host.inject(&[insertion(Slot::EmlBody, "note", Place::End)]).unwrap()));
}

#[test]
fn a_header_in_an_unknown_character_set_keeps_its_bytes() {
    let mail = b"From: Ren\xe9 <rene@cafe.example>\nSubject: \xa34\n\nHello\n";
    for slot in [Slot::EmlSubject, Slot::EmlSender] {
        let injected =
            Host::open("a.eml", mail.into()).unwrap().inject(&[insertion(slot, "note", Place::End)]).unwrap();
        assert!(only_adds(mail, &injected), "{}", injected.escape_ascii());
        assert!(read("a.eml", &injected).unwrap().passages.iter().any(|p| p.slot == slot && p.text.contains("note")));
    }
}
