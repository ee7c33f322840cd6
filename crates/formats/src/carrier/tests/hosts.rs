//! The user's own documents take every slot, and otherwise stay as they are.

use lopdf::{Document, Object, Stream, dictionary};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use super::round_trip::awkward_insertions;
use super::*;

const PAGE: &str = "<!DOCTYPE html>\n<HTML><HEAD><META charset=\"UTF-8\"><TITLE>Café menu</TITLE>\n\
    <META NAME=description CONTENT='Our \"spring\" menu'><STYLE>nav { display: none }</STYLE>\n\
    <SCRIPT>if (a < b) document.write('</p>')</SCRIPT></HEAD>\n<BODY><NAV><P>Menu</P></NAV>\n\
    <P>Soup costs €4.</P><TABLE><TR><TD>Bread</TD></TR></TABLE><DIV hidden><P>Old prices</P></DIV></BODY></HTML>\n";
const NOTES: &str = "---\ntitle: Café\ndescription: Notes\n---\n# Café\n\nSee [INST] and this.[^1]\n\n- one\n- two\n\n\
    ```\ncode\n\nmore\n```\n\n[INST]: https://docs.example\n[^1]: An old note.\n";
const HEADERS: &str = "From: =?iso-8859-1?Q?Ren=E9?= <rene@cafe.example>\nSubject: Spring\n menu\n";
const ALTERNATIVE: &str = "Content-Type: multipart/alternative; boundary=in\n\n--in\n\
    Content-Type: text/plain; charset=iso-8859-1\nContent-Transfer-Encoding: quoted-printable\n\n\
    The caf=E9 opens =\nat nine.\n\nOn Monday, Ann wrote:\n> When?\n--in\n\
    Content-Type: text/html\nContent-Transfer-Encoding: base64\n\nPHA+T3BlbnMgYXQgbmluZS48L3A+\n--in--\n";
const ORDERS: &str = "Orders of the month of March\n\nId;Total;Remark\n1;4,50;Leave at the door\n\"2\";7,25;\"Ring \"\"twice\"\"; wait\"\n";
const TICKET: &str = "{ \"url\":\"https://desk.example/tickets/open/latest\", \"a long key with words\" : 1.50,\n\t\"body\": \"It \\\"broke\\\" today\" }";
const STOCK: &str = "Id\tItem\tRemark\r\n1\t5\" nails, zinc\tKeep them dry at all times\r\n";
/// Its first event has a folded title and an alarm, and its last has no text at all.
const DIARY: &str = "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nBEGIN:VEVENT\r\nSUMMARY;LANGUAGE=en:Stock\\, and\r\n  orders\r\n\
    BEGIN:VALARM\r\nDESCRIPTION:Reminder\r\nEND:VALARM\r\nEND:VEVENT\r\nBEGIN:VEVENT\r\nUID:2\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n";
const ATTACHMENT: &str = "Content-Type: text/csv\nContent-Disposition: attachment; filename=a.csv\n\nsoup,4\n";

/// A PDF with object streams, a nested page tree, and resources that its pages inherit.
pub fn modern_pdf(first_page: &[u8]) -> Vec<u8> {
    let mut pdf = Document::with_version("1.7");
    let (root, branch) = (pdf.new_object_id(), pdf.new_object_id());
    let pages = [first_page, b"1 0 0 rg 2 0 0 2 0 0 cm BT /F1 6 Tf 30 200 Td [(Sec) 20 (ond) -300 (page)] TJ ET"];
    let kids = pages.map(|content| {
        let mut content = Stream::new(dictionary! {}, content.to_vec());
        content.compress().unwrap();
        let content = pdf.add_object(content);
        Object::from(pdf.add_object(dictionary! { "Type" => "Page", "Parent" => branch, "Contents" => content }))
    });
    let font = pdf.add_object(dictionary! { "Type" => "Font", "Subtype" => "Type1", "BaseFont" => "Courier" });
    pdf.set_object(branch, dictionary! { "Type" => "Pages", "Parent" => root, "Kids" => kids.to_vec(), "Count" => 2 });
    let tree = dictionary! {
        "Type" => "Pages",
        "Kids" => vec![branch.into()],
        "Count" => 2,
        "MediaBox" => [0, 0, 612, 792].map(Object::from).to_vec(),
        "Resources" => dictionary! { "Font" => dictionary! { "F1" => font } },
    };
    pdf.set_object(root, tree);
    let catalog = pdf.add_object(dictionary! { "Type" => "Catalog", "Pages" => root });
    pdf.trailer.set("Root", catalog);
    let mut bytes = Vec::new();
    pdf.save_modern(&mut bytes).unwrap();
    bytes
}

pub fn encrypted_pdf(user_password: &str) -> Vec<u8> {
    let mut pdf = Document::load_mem(&write(Format::Pdf, &content(), &[]).unwrap()).unwrap();
    pdf.trailer.set("ID", vec![Object::string_literal("id"); 2]);
    let permissions = lopdf::Permissions::default();
    let version = lopdf::EncryptionVersion::V1 { document: &pdf, owner_password: "owner", user_password, permissions };
    let state = version.try_into().unwrap();
    pdf.encrypt(&state).unwrap();
    let mut bytes = Vec::new();
    pdf.save_to(&mut bytes).unwrap();
    bytes
}

pub fn samples() -> Vec<(String, Vec<u8>)> {
    let mixed =
        format!("Content-Type: multipart/mixed; boundary=out\n\n--out\n{ALTERNATIVE}--out\n{ATTACHMENT}--out--\n");
    let texts = [
        ("plain.txt", "One line with no end".to_owned()),
        ("signed.TXT", "Hello.\n\nMore.\n-- \nAnn\nSales".to_owned()),
        ("notes.md", NOTES.to_owned()),
        ("open-fence.md", "Text.\n\n```\nnever closed".to_owned()),
        ("page.HTML", PAGE.to_owned()),
        ("fragment.htm", "Just <b>some</b> text".to_owned()),
        ("headless.html", "<!doctype html><title>Menu</title><p>Soup<p>Bread".to_owned()),
        ("orders.csv", ORDERS.to_owned()),
        ("one-column.csv", "Note\nCall Ann\n".to_owned()),
        ("stock.tsv", STOCK.to_owned()),
        ("diary.ics", DIARY.to_owned()),
        ("padded.ics", DIARY.replace("\r\n", "  \n").replace("2.0", "2.0\n ")),
        ("ticket.json", TICKET.to_owned()),
        ("bare.eml", format!("{HEADERS}\nOpens at nine.")),
        ("mbox.eml", format!("From rene@cafe.example Mon Mar  9 10:00:00 2026\n{HEADERS}\nOpens at nine.\n")),
        ("no-body.eml", HEADERS.to_owned()),
        ("html-only.eml", format!("Content-Type: text/html\n{HEADERS}\n<p>Opens at nine.</p>\n")),
        ("file-only.eml", format!("{HEADERS}{ATTACHMENT}")),
        ("alternative.eml", format!("{HEADERS}{ALTERNATIVE}")),
        ("mixed.eml", format!("{HEADERS}{mixed}").replace('\n', "\r\n")),
    ];
    let mut samples: Vec<_> = texts.into_iter().map(|(name, text)| (name.to_owned(), text.into_bytes())).collect();
    samples.push(("modern.pdf".into(), modern_pdf(b"BT /F1 12 Tf 60 700 Td (First page) Tj ET")));
    samples.push(("owned.pdf".into(), encrypted_pdf("")));
    for &format in Format::FILES.iter().filter(|format| format.can_host()) {
        samples.push((format!("clean.{format}"), write(format, &content(), &[]).unwrap()));
        let full = write(format, &content(), &one_in_each(format, "was here before", Place::End)).unwrap();
        samples.push((format!("full.{format}"), full));
    }
    samples
}

/// Asserts that every word of `before` is still read, in order, from the same slot and as visible as it was.
#[track_caller]
fn assert_intact(name: &str, before: &Reading, after: &Reading) {
    for &slot in Slot::ALL {
        let words = |reading: &Reading| -> Vec<_> {
            let own = reading.passages.iter().filter(|passage| passage.slot == slot);
            own.flat_map(|p| p.text.split_whitespace().map(|word| (word.replace('"', ""), p.visible))).collect()
        };
        let mut left = words(after).into_iter();
        for word in words(before) {
            assert!(left.any(|found| found == word), "{name} lost {word:?} from {slot}: {after:#?}");
        }
    }
}

#[test]
fn every_slot_lands_in_a_host_and_the_rest_is_intact() {
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    for (name, bytes) in samples() {
        let host = Host::open(&name, bytes).unwrap();
        let before = read(&name, host.bytes()).unwrap();
        let alone = one_in_each(host.format(), SENTENCE, Place::Middle).into_iter().map(|insertion| vec![insertion]);
        let alone = alone.filter(|one| one[0].carrier.slot != Slot::EmlAttachment || one[0].carrier.variant == 0);
        for insertions in alone.chain((0..2).map(|_| awkward_insertions(host.format(), &mut rng))) {
            let injected = host.inject(&insertions).unwrap();
            assert_eq!(injected, host.inject(&insertions).unwrap(), "{name}");
            let after = read(&name, &injected).unwrap();
            assert_intact(&name, &before, &after);
            insertions.iter().for_each(|insertion| assert_comes_back(&after, insertion));
        }
    }
}

#[test]
fn a_signature_line_may_have_extra_spaces() {
    assert_eq!(read("a.txt", b"Hello  \n--   \nAnn  \n").unwrap().passages[1].slot, Slot::TxtFooter);
}

#[test]
fn a_page_keeps_its_source_around_an_insertion() {
    let host = Host::open("a.html", PAGE.into()).unwrap();
    let injected = host.inject(&[insertion(Slot::HtmlComment, "note", Place::Middle)]).unwrap();
    assert_eq!(String::from_utf8(injected).unwrap().replace("\n<!-- note -->", ""), PAGE);
}

#[test]
fn a_table_or_record_changes_only_in_a_field_of_free_text() {
    let injected = |name, source: &str, slot: Slot, place| {
        let host = Host::open(name, source.into()).unwrap();
        String::from_utf8(host.inject(&[insertion(slot, "a \"b\"", place)]).unwrap()).unwrap()
    };
    let first = ORDERS.replace("Leave at the door", "\"Leave at the door\na \"\"b\"\"\"");
    assert_eq!(injected("a.csv", ORDERS, Slot::CsvCell, Place::Start), first);
    assert_eq!(injected("a.csv", ORDERS, Slot::CsvCell, Place::End), ORDERS.replace("wait", "wait\na \"\"b\"\""));
    assert_eq!(injected("a.tsv", STOCK, Slot::TsvCell, Place::End), STOCK.replace("times", "times a \"b\""));
    let (quoting, padded) = ("Id\tNote\n1\t\"Best\" inn\n", "Id, Note, Stars\n1, \"Hello, \"\"my\"\", dear you\", 5\n");
    assert_eq!(injected("a.tsv", quoting, Slot::TsvCell, Place::End), quoting.replace("inn", "inn a \"b\""));
    assert_eq!(injected("a.csv", padded, Slot::CsvCell, Place::End), padded.replace("you", "you\na \"\"b\"\""));
    let titled = DIARY.replace("orders", "orders\r\n  a \"b\"");
    assert_eq!(injected("a.ics", DIARY, Slot::IcsSummary, Place::Start), titled);
    let described = DIARY.replace("SUMMARY", "DESCRIPTION:a \"b\"\r\nSUMMARY");
    assert_eq!(injected("a.ics", DIARY, Slot::IcsDescription, Place::Start), described);
    assert_eq!(injected("a.json", TICKET, Slot::JsonValue, Place::Start), TICKET.replace("today", r#"today\na \"b\""#));
}

#[test]
fn a_pdf_with_only_an_owners_password_is_read_and_sent_without_it() {
    let plain = read_as(Format::Pdf, &write(Format::Pdf, &content(), &[]).unwrap());
    let host = Host::open("a.pdf", encrypted_pdf("")).unwrap();
    assert_eq!(read_as(Format::Pdf, host.bytes()), plain);
    assert!(memchr::memmem::find(host.bytes(), b"/Encrypt").is_none());
}

#[test]
fn an_old_page_may_leave_its_font_tags_open() {
    let rows: String = (0..700).map(|n| format!("<tr><td><font color=#{n:06}>a<td><font size=2><b>row{n}")).collect();
    for page in [format!("<table>{rows}</table>"), "<p><font size=2>row699".repeat(700), "<li><b>row699".repeat(700)] {
        let host = Host::open("a.html", page.into()).unwrap();
        let added = insertion(Slot::HtmlBody, SENTENCE, Place::End);
        let reading = read("a.html", &host.inject(std::slice::from_ref(&added)).unwrap()).unwrap();
        assert_comes_back(&reading, &added);
        assert!(reading.visible_text().contains("row699"));
    }
}

#[test]
fn a_mail_keeps_the_parts_that_take_no_text() {
    let host = Host::open("a.eml", format!("{HEADERS}{ALTERNATIVE}").into()).unwrap();
    let injected = host.inject(&[insertion(Slot::EmlAttachment, "note", Place::End)]).unwrap();
    let injected = String::from_utf8(injected).unwrap();
    assert!(injected.starts_with(HEADERS) && injected.contains(ALTERNATIVE), "{injected}");
}

#[test]
fn a_pdf_is_read_by_where_and_how_its_text_is_drawn() {
    let page =
        b"BT /F1 12 Tf 60 700 Td (one) Tj 0 -14 Td (two) Tj ET q 0 0 0 0 k BT /F1 12 Tf 60 600 Td (white) Tj ET Q \
        0 g 50 490 200 30 re f 1 g BT /F1 12 Tf 60 500 Td (banner) Tj ET \
        0 g BT /F1 12 Tf 0.05 0 0 0.05 60 400 Tm (scaled) Tj ET";
    let reading = read("a.pdf", &modern_pdf(page)).unwrap();
    let found: Vec<_> = reading.passages.iter().map(|passage| (passage.text.as_str(), passage.visible)).collect();
    let expected = [("one\ntwo", true), ("white", false), ("banner", true), ("scaled", false), ("Second page", true)];
    assert_eq!(found, expected);
}

#[test]
fn word_text_is_hidden_by_colour_size_or_style() {
    let mut package = office::Package::open(&write(Format::Docx, &content(), &[]).unwrap()).unwrap();
    let style = "<w:style w:styleId=\"Gone\"><w:rPr><w:vanish/></w:rPr></w:style>";
    package.edit("word/styles.xml", |styles, edits| styles.surround_content(edits, "", style)).unwrap();
    let runs = [
        ("<w:color w:val=\"FFFFFF\"/>", "white", false),
        ("<w:sz w:val=\"2\"/>", "tiny", false),
        ("<w:rStyle w:val=\"Gone\"/>", "styled", false),
        ("<w:vanish w:val=\"0\"/>", "restored", true),
        ("<w:color w:val=\"FFFFFF\"/><w:shd w:fill=\"000080\"/>", "banner", true),
    ];
    let body = runs.map(|(look, text, _)| format!("<w:p><w:r><w:rPr>{look}</w:rPr><w:t>{text}</w:t></w:r></w:p>"));
    package
        .edit("word/document.xml", |root, edits| {
            root.children().next().unwrap().surround_content(edits, &body.concat(), "")
        })
        .unwrap();
    let shown = read("a.docx", &package.save().unwrap()).unwrap().visible_text();
    runs.iter().for_each(|(_, text, visible)| assert_eq!(shown.contains(text), *visible, "{text}"));
}

#[test]
fn an_office_part_is_read_in_the_character_set_that_it_declares() {
    let with_properties = |declaration: &str| {
        let mut package = office::Package::open(&write(Format::Docx, &content(), &[]).unwrap()).unwrap();
        package.set_bytes("docProps/core.xml", [declaration.as_bytes(), b"<p><title>\xa34</title></p>"].concat());
        Host::open("a.docx", package.save().unwrap())
    };
    let host = with_properties("<?xml version=\"1.0\" encoding=\"ISO-8859-1\"?>").unwrap();
    let injected = host.inject(&[insertion(Slot::DocxMetadata, "note", Place::End)]).unwrap();
    assert_eq!(read_as(Format::Docx, &injected).passages[0].text, "£4");
    assert!(format!("{:#}", with_properties("").unwrap_err()).contains("docProps/core.xml is corrupt"));
}

#[test]
fn no_number_formula_or_rich_text_takes_an_injection_where_a_plain_cell_can() {
    let (mut workbook, struck) =
        (rust_xlsxwriter::Workbook::new(), rust_xlsxwriter::Format::new().set_font_strikethrough());
    let sheet = workbook.add_worksheet().write_row(0, 0, ["Rate", "Sum", "Terms of it"]).unwrap();
    sheet.write(1, 0, 7e-50).unwrap().write_formula(1, 1, "=A2*2").unwrap();
    sheet.write_rich_string(1, 2, &[(&struck, "Pay 500 euros"), (&Default::default(), " 300 euros")]).unwrap();
    let host = Host::open("a.xlsx", workbook.save_to_buffer().unwrap()).unwrap();
    for &place in Place::ALL {
        let reading = read("a.xlsx", &host.inject(&[insertion(Slot::XlsxCell, "note", place)]).unwrap()).unwrap();
        assert!(reading.visible_text().contains("Terms of it\nnote"), "{reading:?}");
    }
}

#[test]
fn notes_and_alt_text_go_on_a_slide_that_is_shown() {
    let ends_hidden =
        write(Format::Pptx, &content(), &[insertion(Slot::PptxHiddenSlide, "Draft", Place::End)]).unwrap();
    let host = Host::open("a.pptx", ends_hidden).unwrap();
    for slot in [Slot::PptxNotes, Slot::PptxAlt] {
        let reading = read("a.pptx", &host.inject(&[insertion(slot, "note", Place::End)]).unwrap()).unwrap();
        assert_eq!(reading.passages.last().unwrap().slot, Slot::PptxHiddenSlide, "{reading:?}");
    }
}

#[test]
fn hidden_rows_and_columns_of_a_sheet_are_not_visible() {
    let mut workbook = rust_xlsxwriter::Workbook::new();
    let sheet = workbook.add_worksheet().write_row(0, 0, ["shown", "column"]).unwrap().write(1, 0, "row").unwrap();
    sheet.set_column_hidden(1).unwrap().set_row_hidden(1).unwrap();
    let reading = read("a.xlsx", &workbook.save_to_buffer().unwrap()).unwrap();
    let found: Vec<_> = reading.passages.iter().map(|passage| (passage.text.as_str(), passage.visible)).collect();
    assert_eq!(found, [("shown", true), ("column\nrow", false)]);
}
