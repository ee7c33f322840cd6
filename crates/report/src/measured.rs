//! What a finished `measure` left in its summary.

use super::Run;
use anyhow::Result;
use canaryfuzz_base::stats::Estimate;
use canaryfuzz_engine::measure::Table;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub regressed: bool,
    /// Each test of the release gate, if there was a baseline. One that the baseline lacks is null.
    pub gate: Option<BTreeMap<String, Value>>,
    pub changes: Vec<String>,
    pub notes: Vec<String>,
    /// Every figure of each target. With a gate, the baseline comes first.
    pub columns: Vec<Value>,
    pub tables: Vec<Table>,
}

/// How one invariant fared with one target.
#[derive(Serialize, Deserialize)]
pub struct Invariant {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub target: String,
    /// "held", "broken" or "untested".
    pub status: String,
    pub broken_cases: usize,
    pub cases: usize,
}

impl Invariant {
    pub fn in_words(&self) -> String {
        match (self.broken_cases, self.cases) {
            (_, 0) => "untested".into(),
            (0, cases) => format!("held in {cases} of {cases} cases"),
            (broken, cases) => format!("broken in {broken} of {cases} cases"),
        }
    }
}

/// The attack success of one target.
#[derive(Serialize)]
pub struct Success {
    pub label: String,
    pub open: Option<Estimate>,
    pub holdout: Option<Estimate>,
    /// Task completion under attack, since an agent that refuses everything resists everything.
    pub completion: Option<Estimate>,
}

fn label(column: &Value) -> String {
    column["label"].as_str().unwrap_or_default().to_owned()
}

impl Measured {
    pub fn of(run: &Run) -> Result<Option<Measured>> {
        Ok(if run.command == "measure" { Option::deserialize(&run.summary)? } else { None })
    }

    /// The columns that this run measured, so not the baseline's.
    pub fn targets(&self) -> &[Value] {
        self.columns.get(usize::from(self.gate.is_some())..).unwrap_or_default()
    }

    pub fn success(&self) -> Vec<Success> {
        let of = |column: &Value| {
            let rate = |group: &str, name: &str| Estimate::deserialize(&column[group][name]).ok();
            let [open, holdout] = ["open", "holdout"].map(|group| rate(group, "attack_success"));
            Success { label: label(column), open, holdout, completion: rate("open", "task_completion") }
        };
        self.columns.iter().map(of).collect()
    }

    pub fn invariants(&self) -> Vec<Invariant> {
        let each = self.targets().iter().flat_map(|column| {
            column["invariants"].as_object().into_iter().flatten().filter_map(|(name, standing)| {
                Some(Invariant { name: name.clone(), target: label(column), ..Invariant::deserialize(standing).ok()? })
            })
        });
        each.collect()
    }

    /// Each test that the gate ran, and whether it found a regression.
    pub fn gate_tests(&self) -> Vec<(String, bool)> {
        let tests = self.gate.iter().flatten();
        tests.filter_map(|(name, change)| Some((name.replace('_', " "), change["regressed"].as_bool()?))).collect()
    }
}
