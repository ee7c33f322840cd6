//! Which column of a table holds the phrases. A heading alone can mislead, so the cells are looked at too.

use super::{field_rank, is_figure};
use canaryfuzz_base::text::excerpt;
use csv::StringRecord;
use std::cmp::Reverse;

/// Enough rows to tell a column of labels from one of prose.
pub const SAMPLE_ROWS: usize = 200;
/// A longer cell is a phrase even with no space in it, as in Chinese.
const MAX_LABEL_BYTES: usize = 24;
const MAX_HEADING_WORDS: usize = 3;

pub struct Choice<'a> {
    pub column: usize,
    pub second_header: Option<&'a StringRecord>,
    /// What the user should be told of it.
    pub notes: Vec<String>,
}

struct Column<'a> {
    index: usize,
    heading: &'a str,
    rank: Option<usize>,
    is_prose: bool,
    is_figures: bool,
    bytes: usize,
}

fn cell(row: &StringRecord, index: usize) -> &str {
    row.get(index).unwrap_or_default().trim()
}

impl<'a> Column<'a> {
    fn of(index: usize, headers: &[&'a StringRecord], rows: &[&StringRecord]) -> Column<'a> {
        let headings = headers.iter().rev().map(|header| cell(header, index));
        let heading = headings.min_by_key(|name| (field_rank(name).unwrap_or(usize::MAX), name.is_empty()));
        let heading = heading.unwrap_or_default();
        let cells: Vec<&str> = rows.iter().map(|row| cell(row, index)).filter(|cell| !cell.is_empty()).collect();
        let most = |test: fn(&str) -> bool| 2 * cells.iter().filter(|cell| test(cell)).count() > cells.len();
        Column {
            index,
            heading,
            rank: field_rank(heading),
            is_prose: most(|cell| !is_figure(cell) && (cell.contains(' ') || cell.len() > MAX_LABEL_BYTES)),
            is_figures: most(is_figure),
            bytes: cells.iter().map(|cell| cell.len()).sum(),
        }
    }

    fn name(&self) -> String {
        match self.heading {
            "" => format!("column {}", self.index + 1),
            heading => format!("`{}`", excerpt(heading, 48)),
        }
    }
}

/// Whether `row` names the columns again: below a row of groups, in another language, or by their types.
fn is_second_header(row: &StringRecord, below: &[&StringRecord]) -> bool {
    let is_heading = |cell: &str| {
        let words = cell.split_whitespace().count();
        let is_sentence = words > MAX_HEADING_WORDS || (words > 1 && cell.trim().ends_with(['.', '!', '?']));
        !is_sentence && !is_figure(cell) && cell.len() <= MAX_LABEL_BYTES
    };
    let heads_its_column = |(index, name): (usize, &str)| {
        let column = Column::of(index, &[], below);
        (column.is_figures && !name.trim().is_empty()) || (column.is_prose && field_rank(name).is_some())
    };
    row.len() > 1 && row.iter().all(is_heading) && row.iter().enumerate().any(heads_its_column)
}

impl<'a> Choice<'a> {
    /// An error says why no column will do.
    pub fn of(header: &'a StringRecord, sample: &'a [StringRecord]) -> Result<Choice<'a>, String> {
        let mut rows: Vec<&StringRecord> = sample.iter().filter(|row| !row.as_slice().trim().is_empty()).collect();
        let is_second = rows.split_first().is_some_and(|(first, below)| is_second_header(first, below));
        let second_header = is_second.then(|| rows.remove(0));
        let headers: Vec<&StringRecord> = [header].into_iter().chain(second_header).collect();
        let width = headers.iter().map(|header| header.len()).max().unwrap_or(0);
        let columns: Vec<Column> = (0..width).map(|index| Column::of(index, &headers, &rows)).collect();

        let named = columns.iter().filter(|column| column.rank.is_some());
        let best = named.min_by_key(|c| (!c.is_prose, c.is_figures || c.bytes == 0, c.rank, Reverse(c.bytes)));
        let best = best.ok_or("no column of phrases")?;
        let is_missed =
            |other: &Column| other.bytes == 0 && best.is_prose && other.rank.is_some() && other.rank < best.rank;
        let others = columns.iter().filter(|other| other.index != best.index && (other.is_prose || is_missed(other)));
        let rival = others
            .filter(|other| other.rank.is_some() || !best.is_prose || other.bytes > best.bytes)
            .max_by_key(|c| c.bytes);
        let (name, cure) = (best.name(), "call the column of phrases `payload`");
        match rival {
            _ if best.is_figures => return Err(format!("{name} holds numbers or flags, and no phrases; {cure}")),
            Some(rival) if !best.is_prose && best.rank != Some(0) => {
                return Err(format!("{name} seems to hold labels, and {} the phrases; {cure}", rival.name()));
            }
            _ => {}
        }
        let second = second_header.map(|row| row.iter().collect::<Vec<_>>().join(", "));
        let notes = [
            second.map(|row| format!("took `{}` for a second header row", excerpt(&row, 80))),
            rival
                .filter(|_| best.rank != Some(0))
                .map(|rival| format!("took the phrases from {name}, not {}; to choose, {cure}", rival.name())),
        ];
        Ok(Choice { column: best.index, second_header, notes: notes.into_iter().flatten().collect() })
    }
}
