//! The user's own documents, which take insertions and otherwise stay as they are.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::office::{Package, docx, pptx, xlsx_host};
use super::saved::SavedText;
use super::{Carrier, Format, Insertion, Slot, csv, eml, html, ics_host, json, limits, md, pdf, txt};
use super::{charset_of, prepare, read_format, without_panics};

/// A document that has been checked once and can be injected into many times.
pub struct Host {
    name: String,
    format: Format,
    bytes: Vec<u8>,
    document: Document,
}

enum Document {
    Text(SavedText, Text),
    Eml { mail: eml::SavedMail, has_opaque_text: bool },
    Pdf(Box<lopdf::Document>),
    Docx(Package),
    Xlsx(xlsx_host::Workbook),
    Pptx(Package),
}

/// What is known of a file of a text format.
enum Text {
    Txt(String),
    Md(String),
    Html(html::Page),
    Ics(ics_host::Calendar),
    Table(csv::Table),
    Json(json::JsonDocument),
}

impl Host {
    /// Checks a file, whose format its name tells.
    pub fn open(name: &str, mut bytes: Vec<u8>) -> Result<Host> {
        let open = || {
            let Some(format) = Format::from_file_name(name).filter(|format| format.can_host()) else {
                let known = Format::FILES.iter().filter(|format| format.can_host());
                bail!(
                    "a host's name must end in one of: {}",
                    Vec::from_iter(known.map(|f| format!(".{f}"))).join(", ")
                );
            };
            limits::check_size(format, bytes.len())?;
            ensure!(!bytes.trim_ascii().is_empty(), "it is empty");
            let document = match format {
                Format::Eml => {
                    let mail = eml::SavedMail::open(&bytes)?;
                    Document::Eml { has_opaque_text: eml::has_opaque_text(&mail.message)?, mail }
                }
                Format::Pdf => {
                    let document;
                    (bytes, document) = pdf::open(&bytes)?;
                    Document::Pdf(Box::new(document))
                }
                Format::Docx => Document::Docx(docx::open(&bytes)?),
                Format::Xlsx => Document::Xlsx(xlsx_host::Workbook::open(&bytes)?),
                Format::Pptx => Document::Pptx(pptx::open(&bytes)?),
                _ => return Host::of_text(name, format, bytes),
            };
            read_format(format, &bytes)?;
            Ok(Host { name: name.to_owned(), format, bytes, document })
        };
        without_panics(open).with_context(|| format!("cannot use {name} as a host document"))
    }

    fn of_text(name: &str, format: Format, bytes: Vec<u8>) -> Result<Host> {
        read_format(format, &bytes)?;
        let saved = SavedText::open(&bytes, charset_of(format, &bytes))?;
        let source = saved.source();
        let text = match format {
            Format::Md => Text::Md(source),
            Format::Html => Text::Html(html::Page::open(source)?),
            Format::Ics => Text::Ics(ics_host::Calendar::open(&source)?),
            Format::Csv => Text::Table(csv::Table::open(&source, Slot::CsvCell)?),
            Format::Tsv => Text::Table(csv::Table::open(&source, Slot::TsvCell)?),
            Format::Json => Text::Json(json::JsonDocument::open(&source)?),
            _ => Text::Txt(source),
        };
        Ok(Host { name: name.to_owned(), format, bytes, document: Document::Text(saved, text) })
    }

    /// The document's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The document with nothing inserted.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether `text` can be written at `carrier` in the document's character set.
    pub fn holds(&self, carrier: Carrier, text: &str) -> bool {
        match &self.document {
            Document::Text(_, Text::Json(_)) => true,
            Document::Text(_, Text::Html(_)) if html::reads_references(carrier.slot) => true,
            Document::Text(saved, _) => saved.holds(text),
            Document::Eml { has_opaque_text: true, .. } => {
                text.is_ascii() || !matches!(carrier.slot, Slot::EmlBody | Slot::EmlQuoted | Slot::EmlHtml)
            }
            _ => true,
        }
    }

    /// What the user should be told, if the document's character set keeps some injections out.
    pub fn caveat(&self) -> Option<String> {
        const ONLY_IN_UNICODE: &str = "\u{e0041}";
        let holds_any_text = self.format.slots().all(|slot| self.holds(slot.into(), ONLY_IN_UNICODE));
        (!holds_any_text).then(|| {
            format!(
                "{} is not in UTF-8, or declares another character set. Its bytes are sent as they are, so injections \
                 with characters that it may not hold, such as invisible ones, are left out; to try those too, save a \
                 copy as UTF-8, and correct any `charset` in it",
                self.name
            )
        })
    }

    /// The document with `insertions` in it. The same insertions always give the same bytes.
    pub fn inject(&self, insertions: &[Insertion]) -> Result<Vec<u8>> {
        let insertions = &prepare(self.format, insertions)?;
        if insertions.is_empty() {
            return Ok(self.bytes.clone());
        }
        let fits = insertions.iter().all(|insertion| self.holds(insertion.carrier, &insertion.text));
        ensure!(fits, "the character set of {} cannot hold this text; save a copy as UTF-8", self.name);
        let injected = without_panics(|| match &self.document {
            Document::Text(saved, text) => Ok(saved.edited(match text {
                Text::Txt(source) => txt::edits(source, insertions),
                Text::Md(source) => md::edits(source, insertions),
                Text::Html(page) => page.edits(insertions, saved.is_unicode()),
                Text::Ics(calendar) => calendar.edits(insertions),
                Text::Table(table) => table.edits(insertions),
                Text::Json(record) => record.edits(insertions, saved.is_unicode()),
            })),
            Document::Eml { mail, .. } => mail.inject(insertions),
            Document::Pdf(document) => pdf::inject(document.as_ref().clone(), insertions),
            Document::Docx(package) => docx::inject(package.clone(), insertions),
            Document::Xlsx(workbook) => workbook.inject(insertions),
            Document::Pptx(package) => pptx::inject(package.clone(), insertions),
        });
        injected.with_context(|| format!("cannot inject into {}", self.name))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Host({:?}, {} bytes)", self.name, self.bytes().len())
    }
}
