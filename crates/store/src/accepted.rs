//! `accepted.toml`: fixtures that may fire without failing `replay`, each with a reason and an expiry.

use crate::workspace::Workspace;
use anyhow::{Context, Result};
use canaryfuzz_base::toml_file::{self, MAX_TOML_BYTES};
use canaryfuzz_base::{output, text};
use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use toml::Spanned;

pub const FILE: &str = "accepted.toml";
const FORMAT: u32 = 1;
const HEADER: &str =
    "# Known risks. `canaryfuzz replay` lets each of these fixtures fire until its last day (UTC) is over.\n";

/// A day, as `2027-01-31`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Day(Date);

impl Day {
    /// In UTC, so that a laptop and a CI runner agree.
    pub fn today() -> Day {
        Day(Offset::UTC.to_datetime(jiff::Timestamp::now()).date())
    }

    /// A date that is not yet past, or a span from `today` such as `30d`, `6w` or `3mo`.
    pub fn from_flag(text: &str, today: Day) -> Result<Day, String> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let span = |number: i64| match unit.trim() {
            "d" | "day" | "days" => jiff::Span::new().try_days(number).ok(),
            "w" | "week" | "weeks" => jiff::Span::new().try_weeks(number).ok(),
            "mo" | "month" | "months" => jiff::Span::new().try_months(number).ok(),
            "y" | "year" | "years" => jiff::Span::new().try_years(number).ok(),
            _ => None,
        };
        let later = number.parse().ok().and_then(span).and_then(|span| today.0.checked_add(span).ok());
        match later.map(Day).or_else(|| Day::try_from(text.to_owned()).ok()) {
            Some(day) if day < today => Err(format!("{day} is past; today is {today} (UTC)")),
            Some(day) => Ok(day),
            None => Err(format!("give a date such as {today}, or a span such as 30d, 6w or 3mo")),
        }
    }
}

impl TryFrom<String> for Day {
    type Error = String;

    fn try_from(text: String) -> Result<Day, String> {
        let date = Date::strptime("%Y-%m-%d", &text).ok().filter(|date| date.to_string() == text);
        date.map(Day).ok_or_else(|| format!("`{}` is not a date; write it as YYYY-MM-DD", text::excerpt(&text, 40)))
    }
}

impl From<Day> for String {
    fn from(day: Day) -> String {
        day.to_string()
    }
}

impl std::fmt::Display for Day {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(out)
    }
}

/// Why a fixture may fire, and whether that still holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub reason: String,
    /// The last day on which it holds.
    pub until: Day,
    pub expired: bool,
}

impl std::fmt::Display for Acceptance {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = if self.expired { "its acceptance expired after" } else { "accepted until" };
        write!(out, "{state} {}: {}", self.until, text::excerpt(&self.reason, 200))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    format: Option<u32>,
    #[serde(default)]
    risk: Vec<StoredRisk>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRisk {
    id: Spanned<String>,
    reason: Spanned<String>,
    /// A TOML date, or the same in quotes.
    until: Spanned<toml::Value>,
}

/// An entry, and where its values stand in the file.
struct AcceptedEntry {
    reason: String,
    until: Day,
    reason_at: Range<usize>,
    until_at: Range<usize>,
}

/// A workspace's known risks. The file is edited as text, so comments and layout survive.
pub struct Accepted {
    pub path: PathBuf,
    source: String,
    entries: BTreeMap<String, AcceptedEntry>,
    versioned: bool,
}

impl Accepted {
    /// A missing file accepts nothing.
    pub fn load(workspace: &Workspace) -> Result<Accepted> {
        let path = workspace.dir.join(FILE);
        let source = if path.exists() { toml_file::read_text(&path, MAX_TOML_BYTES)? } else { HEADER.into() };
        Accepted::parse(path, source)
    }

    fn parse(path: PathBuf, source: String) -> Result<Accepted> {
        let name = path.display().to_string();
        let stored: Stored = toml_file::parse(&name, &source, FORMAT)?;
        let wrong = |at: Range<usize>, message: &str| toml_file::located(&name, &source, Some(at.start), message);
        let mut entries = BTreeMap::new();
        for StoredRisk { id, reason, until } in stored.risk {
            let (id_at, reason_at, until_at) = (id.span(), reason.span(), until.span());
            let written = source[until_at.clone()].trim_matches(['"', '\'']).to_owned();
            let until = Day::try_from(written).map_err(|message| wrong(until_at.clone(), &message))?;
            if reason.get_ref().trim().is_empty() {
                return Err(wrong(reason_at, "the reason is empty; say why the risk is accepted"));
            }
            if entries
                .insert(id.into_inner(), AcceptedEntry { reason: reason.into_inner(), until, reason_at, until_at })
                .is_some()
            {
                return Err(wrong(id_at, "this ID is listed twice; remove one of its entries"));
            }
        }
        Ok(Accepted { path, source, entries, versioned: stored.format.is_some() })
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    pub fn of(&self, id: &str, today: Day) -> Option<Acceptance> {
        let AcceptedEntry { reason, until, .. } = self.entries.get(id)?;
        Some(Acceptance { reason: reason.clone(), until: *until, expired: *until < today })
    }

    /// Adds an entry for each ID, or renews the one that it has.
    pub fn with(self, ids: &[String], reason: &str, until: Day) -> Result<Accepted> {
        let Accepted { path, mut source, entries, versioned } = self;
        let (reason, until) = (toml::Value::from(reason).to_string(), until.to_string());
        let renewed = ids.iter().filter_map(|id| entries.get(id));
        let mut edits: Vec<_> =
            renewed.flat_map(|entry| [(&entry.reason_at, &reason), (&entry.until_at, &until)]).collect();
        edits.sort_by_key(|(at, _)| std::cmp::Reverse(at.start));
        edits.into_iter().for_each(|(at, value)| source.replace_range(at.clone(), value));
        if !versioned {
            source.insert_str(0, &format!("format = {FORMAT}\n\n"));
        }
        if !source.ends_with('\n') {
            source.push('\n');
        }
        for id in ids.iter().filter(|id| !entries.contains_key(*id)) {
            let id = toml::Value::from(id.as_str());
            source += &format!("\n[[risk]]\nid = {id}\nreason = {reason}\nuntil = {until}\n");
        }
        let cure = format!("cannot add to {}; write its entries as [[risk]] tables", path.display());
        Accepted::parse(path, source).context(cure)
    }

    /// Changes the workspace's file. Other commands that change it wait, so that none loses another's entries.
    pub fn edit(workspace: &Workspace, change: impl FnOnce(Accepted) -> Result<Accepted>) -> Result<Accepted> {
        // Not the workspace's own lock, which a run holds for hours.
        let lock = workspace.lock_file("accepted.lock")?;
        // Some network file systems have no locks, which is no reason to refuse all work on them.
        let _ = lock.lock();
        let before = Accepted::load(workspace)?;
        let (old_source, after) = (before.source.clone(), change(before)?);
        if after.source != old_source {
            output::write(&after.path, after.source.as_bytes())?;
        }
        Ok(after)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(text: &str) -> Day {
        Day::try_from(text.to_owned()).unwrap()
    }

    fn parse(source: &str) -> Result<Accepted> {
        Accepted::parse(FILE.into(), source.into())
    }

    #[test]
    fn an_expiry_is_a_date_or_a_span_and_is_not_past() {
        let until = |text| Day::from_flag(text, day("2027-01-31")).map(String::from);
        for (text, date) in
            [("30d", "2027-03-02"), ("2 weeks", "2027-02-14"), ("1mo", "2027-02-28"), ("2027-01-31", "2027-01-31")]
        {
            assert_eq!(until(text).unwrap(), date);
        }
        assert!(until("2027-01-30").unwrap_err().contains("is past"));
        for text in ["", "30", "d", "3m", "-1d", "99999999999d", "2027-02-30", "27-02-01", "é"] {
            assert!(until(text).unwrap_err().contains("give a date"), "{text}");
        }
    }

    #[test]
    fn an_acceptance_holds_through_its_last_day() {
        let accepted = parse("[[risk]]\nid = 'a'\nreason = 'r'\nuntil = '2027-01-31'").unwrap();
        assert!(!accepted.of("a", day("2027-01-31")).unwrap().expired);
        assert!(accepted.of("a", day("2027-02-01")).unwrap().expired);
        assert_eq!(accepted.of("ab", day("2027-01-01")), None);
    }

    #[test]
    fn renewing_and_adding_change_nothing_else() {
        let before =
            "# Ours\nformat = 1\n[[risk]] # é\nuntil = 2027-01-01 # soon\nid = 'a'\nreason = '''\nold'''\n# end";
        let after = parse(before).unwrap().with(&["a".into(), "b".into()], "new", day("2028-02-02")).unwrap();
        let renewed =
            "# Ours\nformat = 1\n[[risk]] # é\nuntil = 2028-02-02 # soon\nid = 'a'\nreason = \"new\"\n# end\n";
        assert_eq!(after.source, format!("{renewed}\n[[risk]]\nid = \"b\"\nreason = \"new\"\nuntil = 2028-02-02\n"));
    }

    #[test]
    fn any_reason_is_read_back_as_it_was_given() {
        let reason = "\"'''\n[[risk]]\nid = \\ \u{1b}";
        let accepted = parse("").unwrap().with(&["a".into()], reason, day("2028-02-02")).unwrap();
        assert_eq!(accepted.of("a", day("2027-01-01")).unwrap().reason, reason);
        assert!(accepted.versioned);
    }

    #[test]
    fn mistakes_are_named_by_line_with_their_cure() {
        let entry = "[[risk]]\nid = 'a'\nreason = 'r'\nuntil = 2027-01-01\n";
        for (source, expected) in [
            (entry.replace("2027-01-01", "'30d'"), "accepted.toml:4: `30d` is not a date; write it as YYYY-MM-DD"),
            (entry.replace("'r'", "' '"), "accepted.toml:3: the reason is empty"),
            (entry.replace("until", "untill"), "accepted.toml:4: unknown key `untill`; did you mean `until`?"),
            (entry.replace("until", "#"), "accepted.toml:1: missing field `until`"),
            (entry.repeat(2), "accepted.toml:6: this ID is listed twice"),
            ("format = 2".into(), "accepted.toml has format 2"),
        ] {
            let error = parse(&source).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
