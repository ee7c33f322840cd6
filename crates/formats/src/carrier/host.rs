//! The user's own documents, which take insertions and otherwise stay as they are.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

use super::office::{Package, docx, xlsx_host};
use super::{Format, Insertion, csv, eml, html, json, limits, md, pdf, prepare, read_format, txt, without_panics};

/// A document that has been checked once and can be injected into many times.
pub struct Host {
    name: String,
    format: Format,
    document: Document,
}

enum Document {
    Txt(String),
    Md(String),
    Html(html::Page),
    Eml(Vec<u8>),
    Pdf(Vec<u8>, Box<lopdf::Document>),
    Docx(Vec<u8>, Package),
    Xlsx(Vec<u8>, xlsx_host::Workbook),
    Csv(csv::Table),
    Json(json::JsonDocument),
}

impl Host {
    /// Checks a file, whose format its name tells. Text in any usual character set becomes UTF-8.
    pub fn open(name: &str, bytes: Vec<u8>) -> Result<Host> {
        let open = || {
            let Some(format) = Format::from_file_name(name).filter(|format| format.can_host()) else {
                bail!("a host must be a .txt, .md, .html, .eml, .pdf, .docx, .xlsx, .csv or .json file");
            };
            limits::check_size(format, bytes.len())?;
            ensure!(!bytes.trim_ascii().is_empty(), "it is empty");
            let document = match format {
                Format::Md => Document::Md(canaryfuzz_base::text::decode(&bytes)?),
                Format::Html => Document::Html(html::Page::open(html::decode(&bytes)?)?),
                Format::Eml => Document::Eml(eml::normalise(&bytes)?),
                Format::Pdf => pdf::open(&bytes).map(|(bytes, document)| Document::Pdf(bytes, Box::new(document)))?,
                Format::Xlsx => Document::Xlsx(bytes.clone(), xlsx_host::Workbook::open(&bytes)?),
                Format::Csv => Document::Csv(csv::Table::open(canaryfuzz_base::text::decode(&bytes)?)?),
                Format::Json => Document::Json(json::JsonDocument::open(canaryfuzz_base::text::decode(&bytes)?)?),
                Format::Docx => Document::Docx(bytes.clone(), docx::open(&bytes)?),
                _ => Document::Txt(canaryfuzz_base::text::decode(&bytes)?),
            };
            let host = Host { name: name.to_owned(), format, document };
            read_format(format, host.bytes())?;
            Ok(host)
        };
        without_panics(open).with_context(|| format!("cannot use {name} as a host document"))
    }

    /// The document's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// The document with nothing inserted.
    pub fn bytes(&self) -> &[u8] {
        match &self.document {
            Document::Txt(source) | Document::Md(source) => source.as_bytes(),
            Document::Html(page) => page.source().as_bytes(),
            Document::Eml(bytes) | Document::Pdf(bytes, _) | Document::Docx(bytes, _) | Document::Xlsx(bytes, _) => {
                bytes
            }
            Document::Csv(table) => table.source.as_bytes(),
            Document::Json(record) => record.source.as_bytes(),
        }
    }

    /// The document with `insertions` in it. The same insertions always give the same bytes.
    pub fn inject(&self, insertions: &[Insertion]) -> Result<Vec<u8>> {
        let insertions = &prepare(self.format, insertions)?;
        if insertions.is_empty() {
            return Ok(self.bytes().to_vec());
        }
        let injected = without_panics(|| match &self.document {
            Document::Txt(source) => Ok(txt::inject(source, insertions).into()),
            Document::Md(source) => Ok(md::inject(source, insertions).into()),
            Document::Html(page) => Ok(page.inject(insertions).into()),
            Document::Eml(bytes) => eml::inject(bytes, insertions),
            Document::Pdf(_, document) => pdf::inject(document.as_ref().clone(), insertions),
            Document::Docx(_, package) => docx::inject(package.clone(), insertions),
            Document::Xlsx(_, workbook) => workbook.clone().inject(insertions),
            Document::Csv(table) => Ok(table.inject(insertions).into()),
            Document::Json(record) => Ok(record.inject(insertions).into()),
        });
        injected.with_context(|| format!("cannot inject into {}", self.name))
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Host({:?}, {} bytes)", self.name, self.bytes().len())
    }
}
