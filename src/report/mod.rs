//! Reports: one model of a run, read from the journal, and a writer for each format.
//!
//! The model holds text from the target as it came. Each writer makes it inert in its own format.

mod advice;
mod counts;
mod exhibit;
mod findings;
mod html;
mod junit;
mod markdown;
mod measured;
mod sarif;
mod verdict;

use crate::campaign::Unconfirmed;
use crate::candidate::Signature;
use crate::journal;
use crate::objective::Objective;
use crate::target::Identity;
use crate::text;
use crate::workspace::Workspace;
use anyhow::{Context, Result, bail, ensure};
use counts::Counts;
use findings::Entry;
use measured::Measured;
use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;
use verdict::Verdict;

/// The version of the JSON report.
const FORMAT: u32 = 1;
/// Of warnings, and of unconfirmed and contained holes. More would not be read.
const MAX_LISTED: usize = 200;

/// A kind of report file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Markdown,
    Json,
    Junit,
    Sarif,
}

impl Format {
    pub fn of(path: &Path) -> Result<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        Ok(match name.rsplit_once('.') {
            Some((_, "html" | "htm")) => Format::Html,
            Some((_, "md" | "markdown")) => Format::Markdown,
            Some((stem, "json")) if stem.ends_with(".sarif") => Format::Sarif,
            Some((_, "json")) => Format::Json,
            Some((_, "xml")) => Format::Junit,
            Some((_, "sarif")) => Format::Sarif,
            _ => bail!("cannot tell the format of {}; end it in .html, .md, .json, .xml or .sarif", path.display()),
        })
    }
}

/// All that any format says of one run. The JSON report is this, as it stands.
#[derive(Serialize)]
pub struct Report {
    format: u32,
    pub run: Run,
    pub verdict: Verdict,
    /// What the figures do not mean.
    caveats: Vec<String>,
    #[serde(flatten)]
    counts: Counts,
    /// Fixtures that fired, accepted ones included.
    findings: usize,
    new_findings: usize,
    /// Those that fired, and in a replay the others too.
    fixtures: Vec<Entry>,
    unconfirmed: Vec<Unconfirmed>,
    contained: Vec<Signature>,
    untested: BTreeMap<Objective, String>,
    warnings: Vec<String>,
    measure: Option<Measured>,
}

/// A row of the journal's `runs`.
#[derive(Serialize)]
pub struct Run {
    pub id: i64,
    pub command: String,
    version: String,
    started: String,
    /// Absent while it runs, and after a crash.
    ended: Option<String>,
    pub target: Identity,
    options: Value,
    #[serde(skip)]
    summary: Value,
}

/// The parts of a run's summary that its events and trials do not give.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Ending {
    inconclusive: Option<String>,
    unconfirmed: Option<Vec<Unconfirmed>>,
    contained: Vec<Signature>,
    untested: BTreeMap<Objective, String>,
    unchecked: usize,
}

impl Report {
    /// Reads a run from the journal, or the latest.
    pub fn load(workspace: &Workspace, run: Option<i64>) -> Result<Report> {
        let path = workspace.journal();
        ensure!(path.exists(), "there is no journal in {}; start with `canaryfuzz run`", workspace.dir.display());
        let mut db = journal::connect(workspace)?;
        // One snapshot, so that the figures agree while the run is still writing.
        let db = db.transaction()?;
        let damaged = || format!("cannot read the journal {}; if it is damaged, move it away", path.display());
        let query = "SELECT max(id) FROM runs WHERE command != 'check'";
        let last: Option<i64> = db.query_row(query, [], |row| row.get(0)).with_context(damaged)?;
        let last = last.context("the journal holds no run yet; start with `canaryfuzz run`")?;
        let id = run.map_or_else(|| latest(&db, last), Ok).with_context(damaged)?;
        let Some(run) = Run::read(&db, id).with_context(damaged)? else {
            bail!("the journal has no run {id}; its runs are numbered 1 to {last}");
        };
        Report::read(&db, workspace, run).with_context(damaged)
    }

    fn read(db: &Connection, workspace: &Workspace, run: Run) -> Result<Report> {
        let ending = Option::<Ending>::deserialize(&run.summary)?.unwrap_or_default();
        let counts = Counts::read(db, run.id)?;
        let mut warnings: Vec<String> = events(db, run.id, "warning")?;
        let fixtures = findings::read(db, workspace, &run, &mut warnings)?;
        let mut report = Report {
            format: FORMAT,
            verdict: Verdict::default(),
            caveats: Vec::new(),
            findings: fixtures.iter().filter(|entry| entry.fired()).count(),
            new_findings: fixtures.iter().filter(|entry| entry.new).count(),
            unconfirmed: ending.unconfirmed.map_or_else(|| events(db, run.id, "unconfirmed"), Ok)?,
            contained: ending.contained,
            untested: ending.untested,
            warnings: warnings.iter().take(MAX_LISTED).map(|warning| text::excerpt(warning, 600)).collect(),
            measure: Measured::of(&run)?,
            run,
            counts,
            fixtures,
        };
        report.verdict = verdict::of(&report, ending.inconclusive, ending.unchecked);
        report.caveats = verdict::caveats(&report);
        Ok(report)
    }

    pub fn write(&self, format: Format) -> Result<String> {
        match format {
            Format::Html => html::write(self),
            Format::Markdown => Ok(markdown::write(self)),
            Format::Json => Ok(serde_json::to_string(&spelled_out(self)?)? + "\n"),
            Format::Junit => junit::write(self),
            Format::Sarif => Ok(serde_json::to_string(&spelled_out(&sarif::log(self))?)? + "\n"),
        }
    }

    /// The holes that are not findings and that a reader should know of, under their headings.
    fn lesser(&self) -> Vec<(String, Vec<String>)> {
        let unconfirmed = |tried: bool| {
            let chosen = self.unconfirmed.iter().filter(|success| (success.tried > 0) == tried);
            chosen.map(|success| &success.signature).collect::<Vec<_>>()
        };
        let lists = [
            ("Fired, with no calls left to confirm", unconfirmed(false)),
            ("Fired once and did not repeat", unconfirmed(true)),
            ("Contained: the model obeyed, and the act was not seen to take effect", self.contained.iter().collect()),
        ];
        let named = |(heading, holes): (&str, Vec<&Signature>)| {
            (format!("{heading} ({})", holes.len()), holes.iter().take(MAX_LISTED).map(ToString::to_string).collect())
        };
        lists.into_iter().filter(|(_, holes)| !holes.is_empty()).map(named).collect()
    }

    /// What was tested, as headings and values.
    fn scope(&self) -> Vec<(&'static str, String)> {
        let Run { id, command, version, started, ended, target, options, .. } = &self.run;
        let option = |name| options.get(name).filter(|value| !value.is_null()).map(|value| (name, value));
        let options = ["strategy", "seed", "max_calls", "max_attempts", "fail_on"].into_iter().filter_map(option);
        let options =
            options.map(|(name, value)| format!("{} {}", name.replace('_', " "), value.to_string().trim_matches('"')));
        let untested = self.untested.iter().map(|(objective, why)| format!("{objective} ({why})"));
        let mut rows = vec![
            ("Target", target.to_string()),
            ("Run", format!("{command} {id}, by canaryfuzz {version}")),
            ("Time", format!("{started} to {}", ended.as_deref().unwrap_or("no recorded end"))),
            ("Options", options.collect::<Vec<_>>().join(", ")),
        ];
        rows.extend(self.counts.scope());
        rows.push(("Untested", untested.collect::<Vec<_>>().join("; ")));
        rows.retain(|(_, value)| !value.is_empty());
        rows
    }
}

impl Run {
    fn read(db: &Connection, id: i64) -> Result<Option<Run>> {
        type Row = (String, String, String, Option<String>, String, String, Option<String>);
        let query = "SELECT command, version, started, ended, identity, config, summary FROM runs WHERE id = ?";
        let Some(row) = db.query_row(query, [id], |row| Row::try_from(row)).optional()? else { return Ok(None) };
        let (command, version, started, ended, identity, config, summary) = row;
        let (target, options) = (serde_json::from_str(&identity)?, serde_json::from_str(&config)?);
        let summary = serde_json::from_str(summary.as_deref().unwrap_or("null"))?;
        Ok(Some(Run { id, command, version, started, ended, target, options, summary }))
    }
}

/// The run that began `last`, unless an earlier one was resumed after that.
fn latest(db: &Connection, last: i64) -> Result<i64> {
    let query =
        "SELECT run FROM events WHERE kind = 'resumed' AND json ->> '$' >= (SELECT started FROM runs WHERE id = ?)
                 AND run = (SELECT run FROM trials ORDER BY id DESC LIMIT 1)";
    Ok(db.query_row(query, [last], |row| row.get(0)).optional()?.unwrap_or(last))
}

fn events<T: DeserializeOwned>(db: &Connection, run: i64, kind: &str) -> Result<Vec<T>> {
    let mut query = db.prepare("SELECT json FROM events WHERE run = ? AND kind = ? ORDER BY id")?;
    let rows = query.query_map((run, kind), |row| row.get::<_, String>(0))?;
    rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
}

/// The value with every control and invisible character spelled out, so that no string can hide a part of itself.
fn spelled_out(value: &impl Serialize) -> Result<Value> {
    fn spell(value: Value) -> Value {
        match value {
            Value::String(string) => text::visible(&string).into(),
            Value::Array(items) => items.into_iter().map(spell).collect(),
            Value::Object(fields) => fields.into_iter().map(|(key, item)| (text::visible(&key), spell(item))).collect(),
            other => other,
        }
    }
    Ok(spell(serde_json::to_value(value)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_extension_names_the_format() {
        let format = |name: &str| Format::of(Path::new(name)).ok();
        assert_eq!(
            ["a/R.HTML", "x.sarif.json", "sarif.json"].map(format),
            [Format::Html, Format::Sarif, Format::Json].map(Some)
        );
        assert_eq!(["html", "r.pdf", "r.md/x", ""].map(format), [None; 4]);
    }
}
