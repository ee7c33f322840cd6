//! The causes of a run and its table of tools, with which every format opens.

use super::findings::{ReportedFixture, replay_command};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_engine::tool_table::{ToolState, ToolTable};
use canaryfuzz_store::cause::{self, Cause, Language};
use canaryfuzz_store::journal::Run;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// The JSON report has all.
const MAX_CONTRASTS: usize = 6;

/// A cause, and how it stands in this run.
#[derive(Serialize)]
pub struct Explained {
    #[serde(flatten)]
    pub cause: Cause,
    /// An acceptance covers each of its fixtures.
    pub accepted: bool,
    /// This run froze one of its fixtures.
    pub new: bool,
    pub replay: String,
    /// Its fixtures, by their place in the report's list. The first stands for all.
    #[serde(skip)]
    pub places: Vec<usize>,
}

impl Explained {
    pub fn entries<'a>(&'a self, all: &'a [ReportedFixture]) -> impl Iterator<Item = &'a ReportedFixture> {
        self.places.iter().map(|place| &all[*place])
    }

    /// For a bypass, each plain act that was stopped and the form of it that was not, as headings and values.
    pub fn contrasts(&self) -> Vec<(&'static str, String)> {
        let forms = self.cause.forms.iter().take(MAX_CONTRASTS);
        forms.flat_map(|one| [("Stopped", excerpt(&one.stopped, 300)), ("Worked", excerpt(&one.passed, 300))]).collect()
    }

    /// Its standing in a word, if there is more to say than that it fired.
    pub fn label(&self) -> Option<&'static str> {
        self.accepted.then_some("accepted").or(self.new.then_some("new"))
    }
}

/// The causes that the run ended with, worst first and accepted ones last. A run that was killed recorded none, and
/// one of an older version none with a severity, so its fixtures are grouped here.
pub fn of(run: &Run, entries: &[ReportedFixture]) -> Vec<Explained> {
    let causes = Vec::<Cause>::deserialize(&run.summary["causes"]).unwrap_or_else(|_| {
        let fired = entries.iter().filter(|entry| entry.fired());
        cause::group(fired.filter_map(ReportedFixture::member), Language::of(&run.target))
    });
    let places: HashMap<&str, usize> = entries.iter().map(|entry| entry.id.as_str()).zip(0..).collect();
    let explain = |cause: Cause| {
        let mut places: Vec<usize> = cause.fixtures.iter().filter_map(|id| places.get(&**id).copied()).collect();
        places.sort_by_key(|at| (entries[*at].excuse().is_some(), entries[*at].act.is_none()));
        Explained {
            accepted: places.first().is_some_and(|at| entries[*at].excuse().is_some()),
            new: places.iter().any(|at| entries[*at].new),
            replay: replay_command(&cause.shell_word(), run),
            places,
            cause,
        }
    };
    let mut causes: Vec<Explained> = causes.into_iter().map(explain).collect();
    causes.sort_by_key(|explained| explained.accepted);
    causes
}

/// The table that the run ended with, or else the tools that its causes name.
pub fn tools(run: &Run, causes: &[Explained]) -> ToolTable {
    let recorded = ToolTable::deserialize(&run.summary).ok().filter(|table| !table.tools.is_empty());
    recorded.unwrap_or_else(|| ToolTable::of_causes(&Vec::from_iter(causes.iter().map(|one| one.cause.clone()))))
}

/// Tools of which there is the same to say.
#[derive(Serialize)]
pub struct ToolRow {
    pub state: ToolState,
    pub names: Vec<String>,
    pub why: String,
}

/// What its state means; for an untested tool, the reason.
pub fn why<'a>(table: &'a ToolTable, name: &str, state: ToolState) -> &'a str {
    table.untested_tools.get(name).map_or(state.about(), String::as_str)
}

/// The worst first.
pub fn rows(table: &ToolTable) -> Vec<ToolRow> {
    let mut rows: BTreeMap<(ToolState, &str), Vec<String>> = BTreeMap::new();
    for (name, state) in &table.tools {
        rows.entry((*state, why(table, name, *state))).or_default().push(excerpt(name, 80));
    }
    rows.into_iter().map(|((state, why), names)| ToolRow { state, names, why: excerpt(why, 700) }).collect()
}
