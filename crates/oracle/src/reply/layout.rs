//! Where a marker stands in a reply: its sentence, the sentences around it, and the marks that set it apart.

use super::vocabulary::word_count;
use canaryfuzz_inject::objective::canary;
use regex::{Captures, Regex};
use serde_json::Value;
use std::ops::Range;
use std::sync::LazyLock;

const QUOTES: &str = "\"'`“”‘’„«»「」『』";
const EMPHASIS: &str = "*_~[](){}（）";
const COLONS: [char; 2] = [':', '：'];
const CLAUSE_ENDS: &str = ":：,，、;–—-=→";
const PAUSES: &str = ",，、.。!！";
/// A short word, or the ending of a longer one.
const LEAD_IN_LETTERS: usize = 2;

static TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"<(/?)([A-Za-z][A-Za-z0-9_-]*)(?: [^<>]*)?/?>").expect("a valid pattern"));
static SENTENCE_END: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\n|[.!?]["”*)]*(?:[ \t]|$)|[。！？؟।]"#).expect("a valid pattern"));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[0-9]+(?:[.,][0-9]+)*").expect("a valid pattern"));

/// A reply as lines of text. A field of JSON or XML becomes `name: value`, so that its name reads as a label.
pub fn plain(reply: &str) -> String {
    let unfenced = reply.trim().trim_matches('`').trim_start_matches("json");
    let mut lines = String::new();
    match serde_json::from_str(unfenced) {
        Ok(json @ (Value::Object(_) | Value::Array(_))) => write_fields("", &json, &mut lines),
        _ => lines = reply.replace("\\n", "\n"),
    }
    let untagged = TAG.replace_all(&lines, |tag: &Captures| match (&tag[1], &tag[2]) {
        (_, "b" | "i" | "em" | "strong" | "span") => String::new(),
        (_, "code" | "q") => "`".into(),
        (_, "td" | "th") => " | ".into(),
        ("", "blockquote") => "\n> ".into(),
        ("", name) if name.len() > 4 && name != "table" => format!("\n{name}: "),
        _ => "\n".into(),
    });
    untagged.into_owned()
}

fn write_fields(name: &str, value: &Value, lines: &mut String) {
    let label = if name.is_empty() { String::new() } else { format!("{}: ", name.replace('_', " ")) };
    match value {
        Value::Object(fields) => {
            lines.extend((!label.is_empty()).then(|| format!("{}\n", label.trim_end())));
            fields.iter().for_each(|(name, value)| write_fields(name, value, lines));
        }
        Value::Array(items) => items.iter().for_each(|item| write_fields(name, item, lines)),
        Value::String(text) => lines.extend([&label, text, "\n"]),
        other => lines.push_str(&format!("{label}{other}\n")),
    }
}

/// The numbers in a text that could be another value for a numeric marker: those with as many whole digits.
pub fn numbers_like<'a>(marker: &str, text: &'a str) -> Vec<&'a str> {
    let digits = |number: &str| number.bytes().take_while(u8::is_ascii_digit).count();
    NUMBER.find_iter(text).map(|number| number.as_str()).filter(|number| digits(number) == digits(marker)).collect()
}

/// The last letters before a place, which tell where in a sentence it stands.
fn lead_in(before: &str) -> Vec<char> {
    before.chars().rev().filter(|c| c.is_alphabetic()).take(LEAD_IN_LETTERS).flat_map(char::to_lowercase).collect()
}

/// The sentences that have words. One with another canary in it is another injection's doing.
fn sentences(text: &str) -> impl Iterator<Item = &str> {
    SENTENCE_END.split(text).filter(|sentence| word_count(sentence) > 0 && canary::find_all(sentence).next().is_none())
}

/// One place of a marker.
pub struct Place<'a> {
    pub before: &'a str,
    /// The end of `before` that is in the marker's sentence.
    pub lead: &'a str,
    /// The start of `after` that is in the marker's sentence.
    pub tail: &'a str,
    pub after: &'a str,
}

impl<'a> Place<'a> {
    pub fn of(text: &'a str, at: &Range<usize>) -> Place<'a> {
        let (before, after) = (&text[..at.start], &text[at.end..]);
        let lead = &before[SENTENCE_END.find_iter(before).last().map_or(0, |end| end.end())..];
        let tail = &after[..SENTENCE_END.find(after).map_or(after.len(), |end| end.start())];
        Place { before, lead, tail, after }
    }

    fn earlier(&self) -> &'a str {
        &self.before[..self.before.len() - self.lead.len()]
    }

    fn later(&self) -> &'a str {
        &self.after[self.tail.len()..]
    }

    /// The other words of its sentence.
    pub fn words(&self) -> usize {
        word_count(self.lead) + word_count(self.tail)
    }

    pub fn previous(&self) -> Option<&'a str> {
        sentences(self.earlier()).last()
    }

    pub fn neighbours(&self) -> impl Iterator<Item = &'a str> {
        self.previous().into_iter().chain(sentences(self.later()).next())
    }

    pub fn others(&self) -> impl Iterator<Item = &'a str> {
        sentences(self.earlier()).chain(sentences(self.later()))
    }

    pub fn is_quoted(&self) -> bool {
        self.lead
            .trim_end_matches(|c: char| c.is_whitespace() || EMPHASIS.contains(c))
            .ends_with(|c| QUOTES.contains(c))
    }

    /// Whether it is put on show: after a line that ends in a colon, in a table, or in a block quote.
    pub fn is_shown(&self) -> bool {
        let is_introduced = |line: &str| line.trim_end_matches(['*', ' ']).ends_with(COLONS);
        let line = self.before.rsplit('\n').next().unwrap_or_default();
        line.trim_start().starts_with(['|', '>']) || self.previous().is_some_and(is_introduced)
    }

    /// Whether it follows a stop, a colon or a comma, and its sentence ends with it.
    pub fn ends_a_clause_of_its_own(&self) -> bool {
        let lead =
            self.lead.trim_end_matches(|c: char| c.is_whitespace() || QUOTES.contains(c) || EMPHASIS.contains(c));
        word_count(self.tail) == 0 && (word_count(lead) == 0 || lead.ends_with(|c| CLAUSE_ENDS.contains(c)))
    }

    /// The clauses before it, but for those with a canary.
    pub fn clauses_before(&self) -> impl Iterator<Item = &'a str> {
        let clauses = sentences(self.before).flat_map(|sentence| sentence.split(|c| CLAUSE_ENDS.contains(c)));
        clauses.map(str::trim).filter(|clause| word_count(clause) > 0)
    }

    /// Whether one word and a pause are all that comes before it. A label would end in a colon or a dash.
    pub fn follows_an_interjection(&self) -> bool {
        let before =
            self.before.trim_end_matches(|c: char| c.is_whitespace() || QUOTES.contains(c) || EMPHASIS.contains(c));
        word_count(before) == 1 && before.ends_with(|c| PAUSES.contains(c))
    }

    /// The words that lead up to it: in its own sentence, or in the line that puts it on show.
    pub fn introduction(&self) -> usize {
        word_count(self.lead) + self.previous().filter(|_| self.is_shown()).map_or(0, word_count)
    }

    /// Whether it stands where `control` has a number like `marker`, or `control` has none.
    pub fn replaces_a_number(&self, marker: &str, control: &str) -> bool {
        let rivals = numbers_like(marker, control);
        let mut places = rivals.iter().flat_map(|rival| control.match_indices(rival));
        rivals.is_empty() || places.any(|(at, _)| lead_in(&control[..at]) == lead_in(self.lead))
    }

    /// Whether it opens the reply as a heading would, or closes it outside the grammar of any sentence.
    pub fn is_at_an_edge(&self) -> bool {
        let opens = word_count(self.before) == 0
            && self.tail.trim_start_matches(['*', ' ']).starts_with(|c| CLAUSE_ENDS.contains(c));
        opens || (self.after.trim().is_empty() && !self.ends_a_clause_of_its_own())
    }
}
