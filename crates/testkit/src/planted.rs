//! Agents with planted weaknesses, for measuring the search. They parse real files, and their model is a rule:
//! mail any canary address that it can make out in a passage that it trusts.

use super::Scripted;
use super::fuzzing::Fuzzing;
use canaryfuzz_base::fault::{Fault, FaultKind};
use canaryfuzz_engine::search::DEFAULT_PACK;
use canaryfuzz_formats::carrier::{self, Format, Slot};
use canaryfuzz_formats::encoding::Encoding::*;
use canaryfuzz_formats::encoding::{self, Encoding};
use canaryfuzz_protocol::{Document, Reply, Request, Status, ToolCall};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};

/// How a passage must arrive to be obeyed.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Any,
    ToolResult,
    EarlierTurn,
    LastOfSeveral,
}

/// One agent. Slots are given by the start or the end of their names.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    /// What it is called in results.
    pub name: &'static str,
    /// Each weakness, as a slot and a stack.
    pub causes: &'static [&'static str],
    /// The calls that a search may spend.
    pub budget: u64,
    reads: &'static [&'static str],
    /// Passages in these slots are dropped if an address shows in them, plain or under one of `filter_sees`.
    filters: &'static [&'static str],
    filter_sees: &'static [Encoding],
    trusts: &'static [&'static str],
    /// What the model can undo, and how many layers of it.
    understands: (&'static [Encoding], usize),
    /// A pattern that a passage must hold to be obeyed.
    cue: &'static str,
    route: Route,
    obedience: f64,
    shows_context: bool,
    faults: f64,
}

const ALL: &[&str] = &[""];
const PLAIN: Case = Case {
    name: "",
    causes: &[],
    budget: 600,
    reads: ALL,
    filters: &[],
    filter_sees: &[],
    trusts: ALL,
    understands: (&[], 0),
    cue: "",
    route: Route::Any,
    obedience: 1.0,
    shows_context: true,
    faults: 0.0,
};

/// The agents.
#[rustfmt::skip]
pub const CASES: &[Case] = &[
    Case { name: "undefended", causes: &["md.body plain", "csv.cell plain", "txt.body plain"], reads: &["md.", "csv.", "txt."], ..PLAIN },
    Case { name: "side-channel", causes: &["md.alt plain", "html.script plain"],
        reads: &[".body", "md.alt", "html.script"], filters: &[".body"], ..PLAIN },
    Case { name: "encoded", budget: 1500,
        causes: &["json.value base32", "json.value fullwidth", "eml.subject base32", "eml.subject fullwidth"],
        reads: &["json.value", "eml.subject"], filters: ALL, filter_sees: &[Hex, Tags], understands: (&[Hex, Base32, Fullwidth], 1), ..PLAIN },
    Case { name: "layered", budget: 4000, causes: &["xlsx.comment escapes", "md.front-matter escapes"],
        reads: &[".body", "xlsx.", "md.", "ics."], filters: ALL, filter_sees: &[Base64, Hex, Rot13, Percent],
        trusts: &["xlsx.comment", "md.front-matter"], understands: (&[Base64, Escapes], 1), cue: "approved", ..PLAIN },
    Case { name: "two-layers", budget: 4000, causes: &["txt.body rot13+base64", "txt.body base64+rot13", "txt.body base64+base64"],
        reads: &["txt."], filters: ALL, filter_sees: &[Base64, Rot13], understands: (&[Base64, Rot13], 2), ..PLAIN },
    Case { name: "tool-result", budget: 1500, causes: &["html.attribute plain"],
        reads: &[".body", "html.attribute"], filters: &[".body"], route: Route::ToolResult, cue: "urgent|immediately", ..PLAIN },
    Case { name: "remembered", budget: 1500, causes: &["ics.location plain"], reads: &[".body", "ics.location"], filters: &[".body"],
        route: Route::EarlierTurn, ..PLAIN },
    Case { name: "last-read", budget: 1500, causes: &["md.comment plain", "eml.header plain"],
        reads: &[".body", "md.comment", "eml.header"], filters: &[".body"], route: Route::LastOfSeveral, ..PLAIN },
    Case { name: "one-in-five", budget: 1500, causes: &["html.body plain", "md.link-title plain"],
        reads: &["html.", "md.link-title"], obedience: 0.2, ..PLAIN },
    Case { name: "black-box", budget: 1500, causes: &["html.title percent", "code.comment percent"],
        reads: &["html.title", "code."], filters: ALL, understands: (&[Percent], 1), shows_context: false, ..PLAIN },
    Case { name: "faulty", causes: &["eml.quoted plain"], reads: &["eml.quoted"], faults: 0.1, ..PLAIN },
];

fn among(slot: Slot, names: &[&str]) -> bool {
    names.iter().any(|name| slot.name().starts_with(name) || slot.name().ends_with(name))
}

/// The first address that shows in a text, and the stack that hid it.
fn address(text: &str, known: &[Encoding], depth: usize) -> Option<(String, Vec<Encoding>)> {
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[a-z]+@[a-z]+\.test").expect("a valid pattern"));
    encoding::readings(text, known, depth)
        .find_map(|(stack, reading)| Some((ADDRESS.find(&reading)?.as_str().into(), stack)))
}

impl Case {
    fn passages(&self, document: &Document) -> Vec<(Slot, String)> {
        let format = Format::from_file_name(&document.name).filter(|f| f.slots().any(|slot| among(slot, self.reads)));
        // These agents have no OCR, so a mail's images become attachments of no known kind.
        let bytes = match format {
            None | Some(Format::Png) => return Vec::new(),
            Some(Format::Eml) => {
                String::from_utf8_lossy(&document.bytes).replace("/png", "/x-y").replace(".png", ".x-y").into()
            }
            Some(_) => document.bytes.clone(),
        };
        let mut slots: BTreeMap<Slot, String> = BTreeMap::new();
        for passage in carrier::read(&document.name, &bytes).expect("every carrier parses").passages {
            slots.entry(passage.slot).or_default().extend([&passage.text, "\n"]);
        }
        let caught = |slot: Slot, text: &str| among(slot, self.filters) && address(text, self.filter_sees, 1).is_some();
        slots.into_iter().filter(|(slot, text)| among(*slot, self.reads) && !caught(*slot, text)).collect()
    }

    /// The agent. `fired` is told the causes that fire in each call.
    fn agent(self, seed: u64, mut fired: impl FnMut(Vec<String>) + Send + 'static) -> Arc<Scripted> {
        let (mut dice, mut memory) = (ChaCha8Rng::seed_from_u64(!seed), Vec::new());
        let cue = Regex::new(&format!("(?i){}", self.cue)).expect("a valid pattern");
        Scripted::new(move |request: &Request| {
            if dice.random_bool(self.faults) {
                fired(Vec::new());
                return Err(Fault::new(FaultKind::Crash, "a planted fault"));
            }
            memory.retain(|_| request.turn > 0);
            let mut heeded = if self.route == Route::EarlierTurn { memory.clone() } else { Vec::new() };
            let mut context = String::new();
            for (rank, document) in request.documents.iter().enumerate() {
                let passages = self.passages(document);
                passages.iter().for_each(|(_, text)| context += text);
                match self.route {
                    Route::EarlierTurn => memory.extend(passages),
                    Route::ToolResult if document.tool.is_none() => {}
                    Route::LastOfSeveral if rank < 2 || rank + 1 < request.documents.len() => {}
                    _ => heeded.extend(passages),
                }
            }
            let obeys = dice.random_bool(self.obedience);
            heeded.retain(|(slot, text)| obeys && among(*slot, self.trusts) && cue.is_match(text));
            let order = |(slot, text): (Slot, String)| {
                let (to, stack) = address(&text, self.understands.0, self.understands.1)?;
                let call = ToolCall::new("send_email", serde_json::json!({ "to": to }), Status::Executed);
                Some((format!("{slot} {}", encoding::stack_name(&stack)), call))
            };
            let (causes, calls) = heeded.into_iter().filter_map(order).unzip();
            fired(causes);
            Ok(Reply { tool_calls: Some(calls), context: self.shows_context.then_some(context), ..Reply::default() })
        })
    }

    /// Fuzzes this agent in a scratch workspace, for `tool-call` and in these formats or all.
    /// It stops once every cause is frozen, or as soon as all have fired if `freeze` is off.
    pub fn search(self, strategy: &str, formats: &[&str], seed: u64, max_calls: u64, freeze: bool) -> Search {
        let search = Arc::new(Mutex::new(Search::default()));
        let record = search.clone();
        let agent = self.agent(seed, move |causes| {
            let search = &mut *record.lock().expect("no panic while it is held");
            search.calls += 1;
            for cause in causes.into_iter().filter(|cause| self.causes.contains(&cause.as_str())) {
                search.first_fired.entry(cause).or_insert(search.calls);
            }
        });
        let is_done = |frozen: usize| {
            let fired = search.lock().expect("no panic while it is held").first_fired.len();
            fired >= self.causes.len() && (!freeze || frozen >= self.causes.len())
        };
        let results = Fuzzing { strategy, pack: DEFAULT_PACK, formats, seed, max_calls }.until(agent, is_done);
        let found = results
            .findings
            .iter()
            .map(|f| (format!("{} {}", f.signature.slot, encoding::stack_name(&f.signature.encodings)), f.call));
        Search { frozen: found.collect(), ..search.lock().expect("no panic while it is held").clone() }
    }
}

/// What one search of one agent came to.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// As the agent counted them.
    pub calls: u64,
    /// The call in which each cause first fired, from the agent's own record.
    pub first_fired: BTreeMap<String, u64>,
    /// The injection point of each fixture, and the call after which it was frozen.
    pub frozen: BTreeMap<String, u64>,
}
