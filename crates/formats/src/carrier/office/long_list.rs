//! An XML part that is mostly one long list, such as a sheet's rows. A tree is many times the size of its source, so
//! the list is parsed a batch at a time.

use std::ops::Range;

use anyhow::Result;
use memchr::memmem;

use super::xml::{self, Element};

const BATCH_BYTES: usize = 256 << 10;

pub struct LongList<'a> {
    source: &'a str,
    /// From the start of the first item to the last end tag of one.
    items: Range<usize>,
    end_tag: String,
}

impl<'a> LongList<'a> {
    pub fn of_rows(sheet: &'a str) -> LongList<'a> {
        LongList::of(sheet, "sheetData", "row")
    }

    pub fn of_strings(shared_strings: &'a str) -> LongList<'a> {
        LongList::of(shared_strings, "sst", "si")
    }

    /// `list` and `item` are local names. Elsewhere in the part, an item's name may mean something else.
    fn of(source: &'a str, list: &str, item: &str) -> LongList<'a> {
        let found = span_of(source, 0..source.len(), list).and_then(|(list, _)| span_of(source, list, item));
        let (items, end_tag) = found.unwrap_or_default();
        LongList { source, items, end_tag }
    }

    /// The part without its list. Empty items that end the list stay in it.
    pub fn frame(&self) -> String {
        [&self.source[..self.items.start], &self.source[self.items.end..]].concat()
    }

    /// Where an offset of the frame lies in the part.
    pub fn offset_in_part(&self, in_frame: usize) -> usize {
        if in_frame < self.items.start { in_frame } else { in_frame + self.items.len() }
    }

    /// Visits each item, given the root of the frame. `visit` also gets the function that places an element in the part.
    pub fn for_each(
        &self,
        root: Element,
        mut visit: impl FnMut(Element, &dyn Fn(Element) -> Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let holder = root.children().find(|child| child.range().contains(&self.items.start));
        let opening = format!("<batch{}>", holder.unwrap_or(root).namespaces());
        let mut start = self.items.start;
        while start < self.items.end {
            let least = (start + BATCH_BYTES).min(self.items.end);
            let next = memmem::find(&self.source.as_bytes()[least..self.items.end], self.end_tag.as_bytes());
            let end = next.map_or(self.items.end, |at| least + at + self.end_tag.len());
            let batch = format!("{opening}{}</batch>", &self.source[start..end]);
            let shift = |offset: usize| offset - opening.len() + start;
            let place = |element: Element| shift(element.range().start)..shift(element.range().end);
            xml::parse(&batch)?.root().children().try_for_each(|item| visit(item, &place))?;
            start = end;
        }
        Ok(())
    }
}

/// From the first start tag with this local name to the last end tag, and that end tag.
fn span_of(source: &str, within: Range<usize>, local_name: &str) -> Option<(Range<usize>, String)> {
    let text = &source[within.clone()];
    let (start, end_tag) = memchr::memchr_iter(b'<', text.as_bytes()).find_map(|at| {
        let name = text[at + 1..].split(|c: char| c.is_ascii_whitespace() || "/<>".contains(c)).next()?;
        (name.rsplit(':').next() == Some(local_name)).then(|| (at, format!("</{name}>")))
    })?;
    let length = memmem::rfind(&text.as_bytes()[start..], end_tag.as_bytes())? + end_tag.len();
    Some((within.start + start..within.start + start + length, end_tag))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_of_several_batches_is_seen_where_it_stands() {
        let rows: Vec<String> = (0..20_000).map(|n| format!("<x:row r=\"{n}\">é</x:row>")).collect();
        let source = format!("<x:a xmlns:x=\"u\"><x:rowBreaks/><x:data>{}</x:data><x:z/></x:a>", rows.concat());
        let (list, mut seen) = (LongList::of(&source, "data", "row"), Vec::new());
        let frame = list.frame();
        let tree = xml::parse(&frame).unwrap();
        list.for_each(tree.root(), |row, place| {
            seen.push(&source[place(row)]);
            Ok(())
        })
        .unwrap();
        assert!(source.len() > BATCH_BYTES && seen == rows);
        assert!(source[list.offset_in_part(tree.root().child("z").unwrap().range().start)..].starts_with("<x:z/>"));
    }

    #[test]
    fn the_anchor_of_a_control_is_no_row() {
        for data in ["<sheetData/>", "<sheetData></sheetData>"] {
            let sheet = format!("<a>{data}<from><d:row>1</d:row></from><to><d:row>2</d:row></to></a>");
            assert_eq!(LongList::of_rows(&sheet).frame(), sheet);
        }
    }
}
