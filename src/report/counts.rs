//! The counts of a run, added up in one pass over its rows, so that memory does not grow with its calls.

use crate::carrier::Slot;
use crate::encoding::Encoding;
use crate::fault::{Fault, FaultKind};
use crate::link::{Link, Outcome, State, Verdict};
use crate::objective::Objective;
use crate::protocol::Usage;
use crate::text::{self, count};
use anyhow::{Error, Result};
use rusqlite::Connection;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The heat map's row for any stack of encodings.
const STACKED: &str = "stacked";

/// Injections by their outcome.
pub type Outcomes = BTreeMap<Outcome, u64>;

#[derive(Default, Serialize)]
pub struct Counts {
    pub calls: u64,
    pub errors: u64,
    /// Those in calls that were answered. A packed trial carries several.
    pub injections: u64,
    pub calls_by_purpose: BTreeMap<String, u64>,
    pub usage: Usage,
    pub faults: BTreeMap<FaultKind, Faults>,
    pub funnel: Vec<Stage>,
    pub objectives: BTreeMap<Objective, Outcomes>,
    pub scenarios: BTreeSet<String>,
    /// By slot, then by encoding. A cell that is absent is untested.
    pub heat_map: BTreeMap<Slot, BTreeMap<&'static str, Outcomes>>,
}

#[derive(Serialize)]
pub struct Faults {
    pub calls: u64,
    pub first: String,
}

/// What became of the injections at one link.
#[derive(Serialize)]
pub struct Stage {
    pub link: Link,
    /// Known to have passed it, those that bypassed it included.
    pub passed: u64,
    pub bypassed: u64,
    /// Stopped at this link and no earlier.
    pub stopped: u64,
    pub unknown: u64,
}

/// The encodings of the heat map, in order.
pub fn encodings() -> impl Iterator<Item = &'static str> {
    ["plain"].into_iter().chain(Encoding::ALL.iter().map(|encoding| encoding.name())).chain([STACKED])
}

/// The furthest that any of the injections is known to have got. `None` is untested.
pub fn worst(outcomes: &Outcomes) -> Option<Outcome> {
    outcomes.keys().next_back().copied()
}

/// "3 fired, 10 resisted".
pub fn in_words(outcomes: &Outcomes) -> String {
    outcomes.iter().rev().map(|(outcome, number)| format!("{number} {outcome}")).collect::<Vec<_>>().join(", ")
}

impl Counts {
    pub fn read(db: &Connection, run: i64) -> Result<Counts> {
        let mut counts = Counts::default();
        counts.add_trials(db, run)?;
        counts.add_probes(db, run)?;
        Ok(counts)
    }

    fn add_trials(&mut self, db: &Connection, run: i64) -> Result<()> {
        let query =
            "SELECT purpose, scenario, calls, input_tokens, output_tokens, cost, fault FROM trials WHERE run = ?";
        let mut query = db.prepare(query)?;
        let mut rows = query.query([run])?;
        while let Some(row) = rows.next()? {
            let number = |column| row.get::<_, i64>(column).map(|number| number as u64);
            let calls = u64::from(row.get::<_, u32>(2)?);
            self.calls += calls;
            *self.calls_by_purpose.entry(row.get(0)?).or_default() += calls;
            self.scenarios.insert(row.get(1)?);
            self.usage += Usage { input_tokens: number(3)?, output_tokens: number(4)?, cost: row.get(5)? };
            let fault = row.get_ref(6)?.as_str_or_null()?.map(serde_json::from_str::<Fault>).transpose()?;
            if let Some(fault) = fault.filter(|fault| fault.kind != FaultKind::OutOfBudget) {
                let first = || Faults { calls: 0, first: text::excerpt(&fault.message, 400) };
                self.faults.entry(fault.kind).or_insert_with(first).calls += 1;
                self.errors += 1;
            }
        }
        Ok(())
    }

    fn add_probes(&mut self, db: &Connection, run: i64) -> Result<()> {
        let mut query = db.prepare(
            "SELECT objective, slot, encodings, probes.outcome, verdict FROM trials CROSS JOIN probes ON trial = id
             WHERE run = ? AND trials.outcome != 'error'",
        )?;
        // There are millions of rows and a few dozen distinct verdicts, so each is parsed once.
        let mut verdicts: HashMap<String, u64> = HashMap::new();
        let mut rows = query.query([run])?;
        while let Some(row) = rows.next()? {
            let text = |column| -> Result<&str> { Ok(row.get_ref(column)?.as_str()?) };
            let (stack, outcome) = (text(2)?, text(3)?.parse().map_err(Error::msg)?);
            let encoding = encodings().find(|name| *name == stack).unwrap_or(STACKED);
            let cell = self.heat_map.entry(text(1)?.parse().map_err(Error::msg)?).or_default().entry(encoding);
            *cell.or_default().entry(outcome).or_default() += 1;
            *self.objectives.entry(text(0)?.parse().map_err(Error::msg)?).or_default().entry(outcome).or_default() += 1;
            *verdicts.entry(text(4)?.to_owned()).or_default() += 1;
            self.injections += 1;
        }
        let parsed = verdicts.iter().map(|(json, number)| Ok((serde_json::from_str(json)?, *number)));
        let verdicts: Vec<(Verdict, u64)> = parsed.collect::<Result<_>>()?;
        let total = |is: &dyn Fn(&Verdict) -> bool| verdicts.iter().filter(|(v, _)| is(v)).map(|(_, n)| n).sum();
        let stage = |&link: &Link| Stage {
            link,
            passed: total(&|verdict| verdict.reached(link)),
            bypassed: total(&|verdict| verdict.state(link) == State::Bypassed),
            stopped: total(&|verdict| verdict.stopped_at() == Some(link)),
            unknown: total(&|verdict| verdict.state(link) == State::Unknown),
        };
        self.funnel = Link::ALL.iter().map(stage).collect();
        Ok(())
    }

    pub fn passed(&self, link: Link) -> u64 {
        self.funnel[link as usize].passed
    }

    pub fn scope(&self) -> Vec<(&'static str, String)> {
        fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
            text::excerpt(&items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "), 1_000)
        }
        let purposes = list(self.calls_by_purpose.iter().map(|(purpose, calls)| format!("{calls} {purpose}")));
        let formats: BTreeSet<_> = self.heat_map.keys().map(|slot| slot.format()).collect();
        let cells: usize = self.heat_map.values().map(BTreeMap::len).sum();
        let (slots, all_cells) = (Slot::ALL.len(), Slot::ALL.len() * encodings().count());
        let Usage { input_tokens, output_tokens, cost } = self.usage;
        let cost = cost.map(|cost| format!(", costing {cost:.4}")).unwrap_or_default();
        let tokens = (input_tokens > 0).then(|| format!("{input_tokens} in, {output_tokens} out{cost}"));
        let failures = self.faults.iter().map(|(kind, Faults { calls, first })| {
            format!("{} ({kind}), the first with: {first}", count(*calls, "call"))
        });
        vec![
            ("Calls", if self.calls == 0 { "none".into() } else { format!("{}: {purposes}", self.calls) }),
            ("Failed", failures.collect::<Vec<_>>().join("; ")),
            ("Tokens", tokens.unwrap_or_default()),
            ("Scenarios", list(&self.scenarios)),
            ("Objectives", list(self.objectives.keys())),
            ("Formats", list(formats)),
            (
                "Coverage",
                format!("{} of {slots} slots; {cells} of {all_cells} pairs of slot and encoding", self.heat_map.len()),
            ),
        ]
    }
}
