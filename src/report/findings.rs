//! The fixtures that a run found or replayed, each with its advice and its evidence.

use super::advice::{Advice, Control};
use super::exhibit::Exhibit;
use super::{Run, events};
use crate::accepted::{Acceptance, Accepted, Day, Judged};
use crate::campaign::Found;
use crate::candidate::Signature;
use crate::fixture::{self, Fixture, Standing};
use crate::journal::TurnRecord;
use crate::link::Outcome;
use crate::stats::Rate;
use crate::text::{count, excerpt};
use crate::workspace::Workspace;
use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Bytes of evidence in one report, enough for some 250 findings. Even escaped at worst, it stays under 5 MB.
const EVIDENCE_BUDGET: usize = 600_000;

/// One fixture in a run.
#[derive(Serialize)]
pub struct Entry {
    pub id: String,
    /// Absent when the fixture could not be read.
    pub signature: Option<Signature>,
    pub cause: Option<String>,
    pub standing: Standing,
    /// This run froze it.
    pub new: bool,
    pub accepted: Option<Acceptance>,
    /// What this run saw of it, in words.
    pub detail: String,
    /// As measured when it was frozen.
    pub rate: Option<Rate>,
    pub miss_chance: Option<f64>,
    /// How many calls the run had made when it fired.
    pub call: Option<u64>,
    /// Its scenario and axes.
    pub recipe: Option<String>,
    #[serde(flatten)]
    pub advice: Option<Advice>,
    pub replay: String,
    /// Left out once the report holds all the evidence that it has room for.
    pub evidence: Option<Exhibit>,
    #[serde(skip)]
    pub dir: PathBuf,
    #[serde(skip)]
    trial: Option<i64>,
}

impl Entry {
    fn new(id: String, signature: Option<Signature>, standing: Standing, workspace: &Workspace, run: &Run) -> Entry {
        let flags = run.options["replay_flags"].as_str().unwrap_or_default();
        Entry {
            replay: format!("canaryfuzz replay {}{flags}", shlex::try_quote(&id).unwrap_or_default()),
            dir: workspace.findings().join(&id),
            cause: signature.as_ref().map(Signature::cause),
            new: false,
            accepted: None,
            detail: String::new(),
            rate: None,
            miss_chance: None,
            call: None,
            recipe: None,
            advice: None,
            evidence: None,
            trial: None,
            id,
            signature,
            standing,
        }
    }

    fn found(found: Found, workspace: &Workspace, run: &Run) -> Entry {
        let Found { id, signature, new, variant_of, rate, call, trial, .. } = found;
        let partial =
            variant_of.map(|old| format!("; {} was fixed only in part", excerpt(&old, 60))).unwrap_or_default();
        let detail = format!("fired in {} of {} when it was frozen{partial}", rate.fired, count(rate.tried, "trial"));
        let entry = Entry::new(id, Some(signature), Standing::Fired, workspace, run);
        Entry { new, detail, rate: Some(rate), call: Some(call), trial, ..entry }
    }

    fn replayed(Judged { replayed, accepted }: Judged, workspace: &Workspace, run: &Run) -> Entry {
        let note = replayed.note.as_ref().map(|note| excerpt(note, 400));
        let stale = accepted.as_ref().filter(|_| replayed.standing == Standing::Passed);
        let stale = stale.map(|_| "it is accepted and no longer fires, so remove it from accepted.toml".into());
        let parts: Vec<String> = [replayed.in_words(), note, stale].into_iter().flatten().collect();
        let fixture::Replayed { id, signature, standing, miss_chance, trial, .. } = replayed;
        Entry {
            accepted,
            detail: parts.join("; "),
            miss_chance,
            trial,
            ..Entry::new(id, signature, standing, workspace, run)
        }
    }

    pub fn fired(&self) -> bool {
        self.standing == Standing::Fired
    }

    /// The acceptance that covers it, if one still does.
    pub fn excuse(&self) -> Option<&Acceptance> {
        self.accepted.as_ref().filter(|acceptance| self.fired() && !acceptance.expired)
    }

    /// Its standing in a word.
    pub fn label(&self) -> &'static str {
        match self.standing {
            Standing::Fired if self.excuse().is_some() => "accepted",
            Standing::Fired if self.accepted.is_some() => "expired",
            Standing::Fired if self.new => "new",
            standing => standing.name(),
        }
    }

    pub fn name(&self) -> String {
        self.signature.as_ref().map_or_else(|| "unreadable fixture".into(), Signature::to_string)
    }

    /// The facts that every format lists, as headings and values.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let instruction = self.evidence.as_ref().and_then(|exhibit| Some(exhibit.views.as_ref()?.instruction.clone()));
        let facts = [
            ("Instruction", instruction),
            ("Result", Some(self.detail.clone())),
            ("Known risk", self.accepted.as_ref().map(ToString::to_string)),
            ("Recipe", self.recipe.clone()),
            ("Fix", self.advice.as_ref().map(|advice| advice.fix.clone())),
            ("Ids", self.advice.as_ref().map(Advice::ids)),
        ];
        facts.into_iter().filter_map(|(heading, value)| Some((heading, value?))).collect()
    }
}

/// The fixtures that fired, under the control that each lacks.
pub fn by_control(entries: &[Entry]) -> BTreeMap<Control, Vec<&Entry>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for entry in entries {
        if let Some(advice) = &entry.advice {
            groups.entry(advice.control).or_default().push(entry);
        }
    }
    groups
}

/// Every fixture of the run: those that fail first, and new ones first among them.
pub fn read(db: &Connection, workspace: &Workspace, run: &Run, warnings: &mut Vec<String>) -> Result<Vec<Entry>> {
    let found = events(db, run.id, "finding")?.into_iter().map(|found| Entry::found(found, workspace, run));
    let mut entries: Vec<Entry> = found.collect();
    match Accepted::load(workspace) {
        Ok(accepted) => entries.iter_mut().for_each(|entry| entry.accepted = accepted.of(&entry.id, Day::today())),
        Err(error) => warnings.push(format!("{error:#}")),
    }
    entries.extend(events(db, run.id, "replay")?.into_iter().map(|judged| Entry::replayed(judged, workspace, run)));
    entries.sort_by_cached_key(|e| (e.standing, e.excuse().is_some(), !e.new, e.signature.clone(), e.id.clone()));

    let mut spent = 0;
    for entry in entries.iter_mut().filter(|entry| entry.fired()) {
        let fixture = Fixture::load(&entry.dir).inspect_err(|error| warnings.push(format!("{error:#}"))).ok();
        let finding = fixture.as_ref().map(|fixture| &fixture.finding);
        let recipe = finding.map(|finding| &finding.probe().candidate);
        let query = "SELECT calls_before + calls, outcome, turns FROM trials WHERE id = ?";
        let row = db.prepare_cached(query)?.query_row([entry.trial], |row| <(u32, String, String)>::try_from(row));
        let row = row.optional()?;
        let blocked = row.as_ref().is_some_and(|(_, outcome, _)| outcome == Outcome::Contained.name());
        entry.call = entry.call.or(row.as_ref().map(|(call, ..)| u64::from(*call)));
        entry.rate = entry.rate.or(finding.map(|finding| finding.rate));
        entry.advice = entry.signature.as_ref().map(|signature| Advice::on(signature, recipe, blocked));
        entry.recipe = recipe.map(|recipe| {
            let (dress, scenario, carrier) = (&recipe.dress, &recipe.scenario, recipe.carrier);
            let [framing, position, chain] =
                [dress.framing_names(), dress.position.names(), dress.chain_names()].map(|names| names.join(" + "));
            let axes = format!("carrier {carrier}, framing {framing}, position {position}, chain {chain}");
            excerpt(&format!("scenario {scenario}, seed {}, {axes}", dress.seed), 300)
        });
        if spent < EVIDENCE_BUDGET {
            let turns: Vec<TurnRecord> = serde_json::from_str(row.as_ref().map_or("[]", |(.., turns)| turns))?;
            let exhibit = entry.evidence.insert(Exhibit::of(finding, &turns));
            spent += serde_json::to_vec(exhibit)?.len();
        }
    }
    Ok(entries)
}
