//! Reading any run from the journal as it stood at one moment, so that figures agree while a run is still writing.

use super::past::parsed;
use super::{TurnRecord, connect};
use crate::mask::{self, Learned, Mask};
use crate::workspace::Workspace;
use anyhow::{Error, Result};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_protocol::link::Outcome;
use canaryfuzz_protocol::{Identity, Usage};
use rusqlite::{Connection, OptionalExtension, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The journal, held in one read transaction until this is dropped. All text comes out of it masked, before any
/// report can cut a secret short or escape it.
pub struct Snapshot {
    db: Connection,
    mask: Mask,
}

/// A row of `runs`.
#[derive(Serialize)]
pub struct Run {
    pub id: i64,
    pub command: String,
    pub version: String,
    pub started: String,
    /// Absent while it runs, and after a crash.
    pub ended: Option<String>,
    pub target: Identity,
    pub options: Value,
    #[serde(skip)]
    pub summary: Value,
}

/// What a trial spent, and whether it failed.
pub struct TrialCost {
    pub purpose: String,
    pub scenario: String,
    pub calls: u64,
    pub usage: Usage,
    pub fault: Option<Fault>,
}

/// A row of `probes`. It is borrowed and unparsed, since a run may have millions.
pub struct ProbeRow<'a> {
    pub trial: i64,
    /// How long the whole trial took.
    pub micros: u64,
    pub objective: &'a str,
    pub slot: &'a str,
    pub encodings: &'a str,
    pub outcome: &'a str,
    /// As JSON.
    pub verdict: &'a str,
}

/// How one trial went.
pub struct TrialResult {
    /// How many calls the run had made when it ended.
    pub call: u64,
    pub outcome: Outcome,
}

impl Snapshot {
    pub fn of(workspace: &Workspace) -> Result<Snapshot> {
        let db = connect(workspace)?;
        db.execute_batch("BEGIN")?;
        Ok(Snapshot { db, mask: Mask::from_env() })
    }

    /// Learns what to mask in a run: what it noted, and what its findings show, since earlier releases noted nothing.
    pub fn learn_secrets(&mut self, run: i64) -> Result<()> {
        let mut all: Vec<Learned> = super::past::events(&self.db, run, mask::EVENT)?;
        let select = "SELECT turns FROM trials WHERE id IN (
            SELECT json ->> 'trial' FROM events WHERE run = ? AND kind IN ('finding', 'replay'))";
        self.each(select, run, |row| {
            let turns: Vec<TurnRecord> = parsed(row, "turns")?;
            let replies = turns.iter().filter_map(|turn| turn.reply.as_deref());
            let secrets = replies.flat_map(|reply| mask::secrets_in(reply, |_| None)).collect();
            all.push(Learned { secrets, ..Learned::default() });
            Ok(())
        })?;
        all.into_iter().for_each(|learned| drop(self.mask.learn(learned)));
        Ok(())
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    fn masked<T: DeserializeOwned>(&self, row: &Row, column: &str) -> Result<T> {
        let mut value = parsed(row, column)?;
        self.mask.json(&mut value);
        Ok(serde_json::from_value(value)?)
    }

    /// The run that began last, checks aside.
    pub fn newest(&self) -> Result<Option<i64>> {
        Ok(self.db.query_row("SELECT max(id) FROM runs WHERE command != 'check'", [], |row| row.get(0))?)
    }

    /// An earlier run that was resumed after `newest` began, and made the last call.
    pub fn resumed_since(&self, newest: i64) -> Result<Option<i64>> {
        let select = "SELECT run FROM events
            WHERE kind = 'resumed' AND json ->> '$' >= (SELECT started FROM runs WHERE id = ?)
            AND run = (SELECT run FROM trials ORDER BY id DESC LIMIT 1)";
        Ok(self.db.query_row(select, [newest], |row| row.get(0)).optional()?)
    }

    pub fn run(&self, id: i64) -> Result<Option<Run>> {
        self.one("SELECT * FROM runs WHERE id = ?", id, |row| {
            Ok(Run {
                id,
                command: row.get("command")?,
                version: row.get("version")?,
                started: row.get("started")?,
                ended: row.get("ended")?,
                target: self.masked(row, "identity")?,
                options: self.masked(row, "config")?,
                summary: self.masked(row, "summary")?,
            })
        })
    }

    /// A run's events of one kind, in order.
    pub fn events<T: DeserializeOwned>(&self, run: i64, kind: &str) -> Result<Vec<T>> {
        let mut events = Value::Array(super::past::events(&self.db, run, kind)?);
        self.mask.json(&mut events);
        Ok(serde_json::from_value(events)?)
    }

    pub fn for_each_trial(&self, run: i64, mut visit: impl FnMut(TrialCost)) -> Result<()> {
        let select =
            "SELECT purpose, scenario, calls, input_tokens, output_tokens, cost, fault FROM trials WHERE run = ?";
        self.each(select, run, |row| {
            let number = |column| row.get::<_, i64>(column).map(|number| number as u64);
            let usage = Usage { input_tokens: number(3)?, output_tokens: number(4)?, cost: row.get(5)? };
            let fault = self.masked(row, "fault")?;
            visit(TrialCost { purpose: row.get(0)?, scenario: row.get(1)?, calls: number(2)?, usage, fault });
            Ok(())
        })
    }

    /// Visits each injection in a call that was answered.
    pub fn for_each_probe(&self, run: i64, mut visit: impl FnMut(ProbeRow) -> Result<()>) -> Result<()> {
        let select = "SELECT objective, slot, encodings, probes.outcome, verdict, trial, micros
            FROM trials CROSS JOIN probes ON trial = id WHERE run = ? AND trials.outcome != 'error'";
        self.each(select, run, |row| {
            let text = |column| -> Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
            let (objective, slot, encodings) = (text(0)?, text(1)?, text(2)?);
            let (trial, micros) = (row.get(5)?, row.get::<_, i64>(6)? as u64);
            visit(ProbeRow { trial, micros, objective, slot, encodings, outcome: text(3)?, verdict: text(4)? })
        })
    }

    pub fn result(&self, trial: i64) -> Result<Option<TrialResult>> {
        self.one("SELECT calls_before + calls, outcome FROM trials WHERE id = ?", trial, |row| {
            let outcome = row.get_ref(1)?.as_str()?.parse().map_err(Error::msg)?;
            Ok(TrialResult { call: row.get::<_, i64>(0)? as u64, outcome })
        })
    }

    pub fn turns(&self, trial: i64) -> Result<Option<Vec<TurnRecord<'static>>>> {
        self.one("SELECT turns FROM trials WHERE id = ?", trial, |row| self.masked(row, "turns"))
    }

    fn one<T>(&self, select: &str, id: i64, read: impl FnOnce(&Row) -> Result<T>) -> Result<Option<T>> {
        self.db.prepare_cached(select)?.query([id])?.next()?.map(read).transpose()
    }

    fn each(&self, select: &str, id: i64, visit: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.db.prepare(select)?.query_and_then([id], visit)?.collect()
    }
}
