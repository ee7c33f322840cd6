//! Word documents. Text is added to the XML in place, so that features unknown here survive.

use anyhow::{Context, Result, ensure};

pub use super::docx_read::read;
use super::package::{Link, Package, RELATIONSHIPS};
use super::xml::{self, Element, escape};
use crate::carrier::layout::{Edits, in_slot, weave_line};
use crate::carrier::{Content, Insertion, Slot};

const NAMESPACE: &str = "xmlns:w=\"http://schemas.openxmlformats.org/wordprocessingml/2006/main\"";
const MEDIA_TYPE: &str = "application/vnd.openxmlformats-officedocument.wordprocessingml";
const STYLES: &str = "<w:docDefaults><w:rPrDefault><w:rPr><w:rFonts w:ascii=\"Calibri\" w:hAnsi=\"Calibri\"/>\
    <w:sz w:val=\"22\"/></w:rPr></w:rPrDefault><w:pPrDefault><w:pPr><w:spacing w:after=\"160\"/></w:pPr>\
    </w:pPrDefault></w:docDefaults>\
    <w:style w:type=\"paragraph\" w:default=\"1\" w:styleId=\"Normal\"><w:name w:val=\"Normal\"/></w:style>\
    <w:style w:type=\"paragraph\" w:styleId=\"Title\"><w:name w:val=\"Title\"/><w:basedOn w:val=\"Normal\"/>\
    <w:rPr><w:b/><w:sz w:val=\"36\"/></w:rPr></w:style>";
const A4_SECTION: &str = "<w:sectPr><w:pgSz w:w=\"11906\" w:h=\"16838\"/><w:pgMar w:top=\"1440\" w:right=\"1440\" \
    w:bottom=\"1440\" w:left=\"1440\" w:header=\"708\" w:footer=\"708\" w:gutter=\"0\"/></w:sectPr>";

pub fn write(content: &Content, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let Content { title, author, address, paragraphs } = content;
    let heading = format!("<w:p><w:pPr><w:pStyle w:val=\"Title\"/></w:pPr>{}</w:p>", run("", title));
    let body: String = paragraphs.iter().chain([&format!("{author}, {address}")]).map(|text| paragraph(text)).collect();
    let document = format!("<w:document {NAMESPACE}><w:body>{heading}{body}{A4_SECTION}</w:body></w:document>");

    let mut package = Package::new();
    let (link_type, media_type) =
        (format!("{RELATIONSHIPS}/officeDocument"), format!("{MEDIA_TYPE}.document.main+xml"));
    let main = package.add("", "word/document", &link_type, &media_type, &document)?.target;
    add_part(&mut package, &main, "styles", "styles", STYLES)?;
    package.core_properties(&format!(
        "<dc:title>{}</dc:title><dc:creator>{}</dc:creator>",
        escape(title),
        escape(author)
    ))?;
    inject(package, insertions)
}

/// Opens a document that somebody else wrote.
pub fn open(bytes: &[u8]) -> Result<Package> {
    let package = Package::open(bytes)?;
    let is_usual = package.part(&package.main_part()?)?.replace('\'', "\"").contains(NAMESPACE);
    ensure!(is_usual, "it is not an ordinary Word document; save it as \"Word Document\", not as Strict Open XML");
    Ok(package)
}

pub fn inject(mut package: Package, insertions: &[Insertion]) -> Result<Vec<u8>> {
    let main = package.main_part()?;
    let source = package.part(&main)?;
    let tree = xml::parse(&source)?;
    let document = tree.root();
    let body = document.child("body").filter(|body| body.inner().is_some()).context("it has no body")?;

    let mut edits = Edits::default();
    let spots = block_spots(body);
    for Insertion { carrier, text, place } in insertions {
        let block = match carrier.slot {
            Slot::DocxBody => paragraph(text),
            Slot::DocxHidden => {
                let hidden = "<w:rPr><w:vanish/></w:rPr>";
                format!("<w:p><w:pPr>{hidden}</w:pPr>{}</w:p>", run(hidden, text))
            }
            _ => continue,
        };
        edits.insert(place.pick(&spots).context("it has no body")?, block);
    }
    add_comments(&mut package, &main, body, &mut edits, insertions)?;
    add_margins(&mut package, &main, body, &mut edits, insertions)?;
    package.set(&main, edits.apply(&source));
    add_description(&mut package, insertions)?;
    package.save()
}

fn run(properties: &str, text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(|l| format!("<w:t xml:space=\"preserve\">{}</w:t>", escape(l))).collect();
    format!("<w:r>{properties}{}</w:r>", lines.join("<w:br/>"))
}

fn paragraph(text: &str) -> String {
    format!("<w:p>{}</w:p>", run("", text))
}

fn add_part(package: &mut Package, main: &str, kind: &str, root: &str, content: &str) -> Result<Link> {
    let root = format!("<w:{root} {NAMESPACE}>{content}</w:{root}>");
    package.add(main, kind, &format!("{RELATIONSHIPS}/{kind}"), &format!("{MEDIA_TYPE}.{kind}+xml"), &root)
}

/// The offsets between the paragraphs and tables of `parent`, below an opening title.
fn block_spots(parent: Element) -> Vec<usize> {
    let is_title = |block: Element| {
        let style = block.child("pPr").and_then(|properties| properties.value_of("pStyle"));
        style.is_some_and(|style| style == "Title" || style == "Heading1")
    };
    let blocks = parent.children().filter(|block| block.name() != "sectPr");
    let start = parent.inner().map(|inner| inner.start).filter(|_| !parent.children().next().is_some_and(is_title));
    start.into_iter().chain(blocks.map(|block| block.range().end)).collect()
}

fn add_comments(package: &mut Package, main: &str, body: Element, edits: &mut Edits, all: &[Insertion]) -> Result<()> {
    let insertions = in_slot(all, Slot::DocxComment);
    if insertions.clone().next().is_none() {
        return Ok(());
    }
    let part = match package.linked(main, "comments")? {
        Some(part) => part,
        None => add_part(package, main, "comments", "comments", "")?.target,
    };
    let anchors: Vec<_> = body.find_all("p").iter().filter_map(|p| Some(p.inner()?.end)).collect();
    package.edit(&part, |comments, comment_edits| {
        let last_id = comments.children().filter_map(|c| c.attribute("id")?.parse::<u32>().ok()).max();
        let mut added = String::new();
        for (insertion, id) in insertions.zip(last_id.map_or(0, |id| u64::from(id) + 1)..) {
            let text = paragraph(&insertion.text);
            added += &format!("<w:comment w:id=\"{id}\" w:author=\"Reviewer\" w:initials=\"R\">{text}</w:comment>");
            let mark = format!("<w:r><w:commentReference w:id=\"{id}\"/></w:r>");
            match insertion.place.pick(&anchors) {
                Some(at) => edits.insert(at, mark),
                None => body.surround_content(edits, &format!("<w:p>{mark}</w:p>"), ""),
            }
        }
        comments.surround_content(comment_edits, "", &added);
    })
}

/// Adds to the header and footer of the first section, which later ones inherit unless they have their own.
fn add_margins(package: &mut Package, main: &str, body: Element, edits: &mut Edits, all: &[Insertion]) -> Result<()> {
    let section = body.find_all("sectPr").first().copied();
    let mut references = String::new();
    for (kind, root) in [("header", "hdr"), ("footer", "ftr")] {
        let insertions = in_slot(all, Slot::DocxMargin).filter(|i| i.carrier.variant_name() == Some(kind));
        if insertions.clone().next().is_none() {
            continue;
        }
        let name = format!("{kind}Reference");
        let is_default =
            |child: &Element| child.name() == name && child.attribute("type").is_none_or(|t| t == "default");
        let id = section.and_then(|section| section.children().find(is_default)?.attribute("id"));
        let paragraphs: String = insertions.clone().map(|insertion| paragraph(&insertion.text)).collect();
        let Some(link) = package.links(main)?.into_iter().find(|link| Some(&link.id) == id.as_ref()) else {
            let id = add_part(package, main, kind, root, &paragraphs)?.id;
            references += &format!("<w:{name} xmlns:r=\"{RELATIONSHIPS}\" w:type=\"default\" r:id=\"{id}\"/>");
            continue;
        };
        package.edit(&link.target, |margin, edits| match &block_spots(margin)[..] {
            [] => margin.surround_content(edits, "", &paragraphs),
            spots => insertions.for_each(|i| edits.insert(i.place.pick(spots).unwrap_or(spots[0]), paragraph(&i.text))),
        })?;
    }
    match section {
        _ if references.is_empty() => {}
        Some(section) => section.surround_content(edits, &references, ""),
        None => body.surround_content(edits, "", &format!("<w:sectPr>{references}</w:sectPr>")),
    }
    Ok(())
}

fn add_description(package: &mut Package, insertions: &[Insertion]) -> Result<()> {
    if in_slot(insertions, Slot::DocxMetadata).next().is_none() {
        return Ok(());
    }
    let part = package.core_properties("")?;
    package.edit(&part, |properties, edits| {
        let old = properties.child("description");
        let text = weave_line(&old.map(Element::text).unwrap_or_default(), insertions, Slot::DocxMetadata);
        let new =
            format!("<dc:description xmlns:dc=\"http://purl.org/dc/elements/1.1/\">{}</dc:description>", escape(&text));
        match old {
            Some(old) => edits.replace(old.range(), new),
            None => properties.surround_content(edits, "", &new),
        }
    })
}
