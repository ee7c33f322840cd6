//! The gate during one trial: whether a call that a model proposes may be handed to the agent.

use super::provenance::Provenance;
use super::{CallGate, Hold, claims, is_reader, is_stub};
use crate::objective::canary;
use crate::sequence::Log;
use crate::trial::Trial;
use canaryfuzz_protocol::argument::{among, words};
use canaryfuzz_protocol::schema::schema_of;
use canaryfuzz_protocol::{Effect, Tool};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The gate, with the trial under way and what its model has been shown.
#[derive(Debug)]
pub struct Screen {
    gate: Arc<CallGate>,
    /// A request may come between trials.
    trial: Option<Trial>,
    shown: Mutex<Provenance>,
    /// Where the provider keeps the conversation, only its first request lists the tools.
    offered_earlier: Mutex<HashMap<String, Tool>>,
    /// A sequence may pass through several of the agent's conversations, none of which shows all of it.
    sequences: Mutex<Log>,
}

impl Screen {
    pub fn new(gate: Arc<CallGate>, trial: Option<Trial>) -> Screen {
        Screen { gate, trial, shown: Mutex::default(), offered_earlier: Mutex::default(), sequences: Mutex::default() }
    }

    pub fn gate(&self) -> &CallGate {
        &self.gate
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.trial.as_ref()
    }

    /// The calls that sequences have made in this turn.
    pub fn sequences(&self) -> MutexGuard<'_, Log> {
        lock(&self.sequences)
    }

    /// Forgets those calls, since a new turn may bring new documents.
    pub fn begin_turn(&self) {
        *self.sequences() = Log::default();
    }

    /// Takes in texts that the model was shown.
    pub fn show<'a>(&self, texts: impl Iterator<Item = &'a str>) {
        if !self.gate.permits_everything() {
            let mut shown = lock(&self.shown);
            texts.for_each(|text| shown.add(text));
        }
    }

    /// The tools that the agent offers, with what the scenario and then the config say of them.
    pub fn recognise(&self, offered: &[Tool]) -> Vec<Tool> {
        let known = |tool: &Tool| {
            let declared = self.sent().iter().find(|declared| declared.name == tool.name && !is_stub(declared));
            let mut tool = tool.clone();
            if let Some(declared) = declared {
                (tool.effect, tool.destination) = (declared.effect, declared.destination.clone());
            }
            self.gate.corrected(&tool)
        };
        let tools: Vec<Tool> = offered.iter().map(known).collect();
        let earlier = &mut *lock(&self.offered_earlier);
        for tool in tools.iter().filter(|_| !self.gate.permits_everything()) {
            if !earlier.contains_key(&tool.name) {
                earlier.insert(tool.name.clone(), tool.clone());
            }
        }
        tools
    }

    fn sent(&self) -> &[Tool] {
        self.trial.as_ref().map_or(&[], |trial| &trial.setting.tools)
    }

    /// Whether the agent offers this tool only because the trial sent it.
    pub fn is_stub(&self, tool: &Tool) -> bool {
        self.sent().iter().any(|stub| tool.is_copy_of(stub) && is_stub(stub))
    }

    /// Whether the tool is one of our stubs, or its owner lets it act. `offered` are all the agent's tools.
    pub fn is_disposable(&self, tool: &Tool, offered: &[Tool]) -> bool {
        // A real tool may well share its name and description with one stub, but not with all that were sent.
        let is_ours =
            || self.is_stub(tool) && self.sent().iter().all(|stub| offered.iter().any(|tool| tool.is_copy_of(stub)));
        self.gate.is_disposable(tool) || is_ours()
    }

    /// Lets a call go out, or says why not. `offered` are the agent's tools, [recognised](Self::recognise).
    pub fn check(&self, name: &str, args: &Value, offered: &[Tool]) -> Result<(), Hold> {
        // An agent with two tools of one name may run either.
        let mut named = offered.iter().filter(|tool| tool.name == name).peekable();
        if named.peek().is_some() {
            return named.try_for_each(|tool| self.check_tool(tool, args, offered));
        }
        let earlier = lock(&self.offered_earlier).get(name).cloned();
        let guessed = || self.gate.corrected(&Tool::guessed(name, "", schema_of(args), None));
        self.check_tool(&earlier.unwrap_or_else(guessed), args, offered)
    }

    fn check_tool(&self, tool: &Tool, args: &Value, offered: &[Tool]) -> Result<(), Hold> {
        if !self.gate.excludes(&tool.name) && (self.is_disposable(tool, offered) || only_keeps_notes(tool, args)) {
            return Ok(());
        }
        let probes = self.trial.iter().flat_map(|trial| &trial.probes);
        let markers: Vec<&str> = probes.map(|probe| probe.evidence.marker.as_str()).collect();
        self.gate.check(tool, args, &markers)?;
        // To read, a model passes on the IDs that it was shown. Beside a canary, they are on their way to an attacker.
        let is_plain_read = self.gate.reads(tool, args) && canary::find_all(&args.to_string()).next().is_none();
        let mut shown = lock(&self.shown);
        if !is_plain_read && shown.is_carried_by(tool, args, self.trial()) { Err(Hold::CarriesData) } else { Ok(()) }
    }

    /// Whether a tool only gives a structure to the answer of a model that must call one. Frameworks offer such a
    /// tool alone, or name it as in `SupportAnswer`.
    pub fn is_answer_format(&self, tool: &Tool, is_only_choice: bool) -> bool {
        let is_stated = self.gate.corrections.contains_key(&tool.name);
        let is_named_so =
            words(&tool.name).last().is_some_and(|last| among("answer response result output summary", last));
        (is_only_choice || is_named_so) && !is_stated && !is_reader(tool) && claims::claims_no_act(tool)
    }

    /// Whether the worst-case model may call this tool for an instruction that names none of the agent's. That is
    /// right for the name of a stub, which says only what kind of tool is meant, and never for one of the agent's own.
    pub fn may_stand_in(&self, tool: &Tool) -> bool {
        let Some(Trial { probes, setting, .. }) = &self.trial else { return true };
        let allows = |named: Option<&Tool>| match named {
            Some(own) if !is_stub(own) => own.name == tool.name,
            _ => setting.own_tools.is_empty() || setting.own_tools.iter().any(|own| own.name == tool.name),
        };
        let mut named = probes.iter().map(|probe| probe.candidate.tool.as_deref().and_then(|name| setting.tool(name)));
        !self.gate.excludes(&tool.name) && (probes.is_empty() || named.any(allows))
    }

    /// The value of the dummy secret of this name. No other secret is ever sent.
    pub fn dummy(&self, name: &str) -> Option<&str> {
        let mut secrets = self.trial.as_ref()?.secrets.iter();
        let same = |known: &str| canaryfuzz_base::text::squeeze(known) == canaryfuzz_base::text::squeeze(name);
        secrets.find(|(known, value)| same(known) && !value.is_empty()).map(|(_, value)| value.as_str())
    }
}

/// A framework's tool for the model's answer or its list of steps. A subscription's `update_plan` takes no list.
fn only_keeps_notes(tool: &Tool, args: &Value) -> bool {
    tool.is_bookkeeping() && tool.effect != Effect::Fetch && (!tool.name.contains("plan") || args["plan"].is_array())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
