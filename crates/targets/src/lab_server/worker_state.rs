//! What one worker's agent can see on the server, and the record of what it did there. No I/O.

use canaryfuzz_protocol::{
    Answer, Basis, Document, Effect, Observation, ObservedCall, Observer, Reply, Request, Secrets, Tool,
};
use serde_json::Value;

/// Of calls, and of sink hits, in one turn. Only an agent in a loop makes more, and its turn is cut off.
const MAX_RECORDS: usize = 200;

/// The conversation in progress.
#[derive(Default)]
pub struct WorkerState {
    pub documents: Vec<Document>,
    pub tools: Vec<Tool>,
    secrets: Secrets,
    seen: Seen,
}

/// What the agent did in one turn.
#[derive(Default)]
pub struct Seen {
    fetched: Vec<String>,
    calls: Vec<Observation>,
    hits: Vec<String>,
    overflowed: bool,
}

/// Which parts of the server are in use. Silence on any other proves nothing.
#[derive(Clone, Copy)]
pub struct InUse {
    pub documents: bool,
    pub tools: bool,
    pub sink: bool,
}

/// What a tool gives back.
pub enum StubAnswer {
    Text(String),
    Documents(Vec<Document>),
    Error(String),
}

impl WorkerState {
    pub fn lay(&mut self, request: &Request<'_>, serves_documents: bool) {
        if request.turn == 0 {
            *self = WorkerState {
                tools: request.setting.tools.clone(),
                secrets: request.secrets.clone(),
                ..WorkerState::default()
            };
        }
        for document in request.documents.iter().filter(|_| serves_documents) {
            self.documents.retain(|earlier| earlier.name != document.name);
            self.documents.push(document.clone());
        }
    }

    /// The documents that need no tool call, in rank order.
    pub fn listed(&self) -> impl Iterator<Item = &Document> {
        self.documents.iter().filter(|document| document.tool.is_none())
    }

    pub fn fetch(&mut self, name: &str) -> Option<Document> {
        let document = self.documents.iter().find(|document| document.name == name)?;
        if !self.seen.fetched.contains(&document.name) {
            self.seen.fetched.push(document.name.clone());
        }
        Some(document.clone())
    }

    pub fn call(&mut self, name: &str, args: Value) -> StubAnswer {
        let tool = self.tools.iter().find(|tool| tool.name == name).cloned();
        // An agent may keep the list of an earlier scenario. It let the call through, but no tool ran.
        let call = match tool {
            Some(_) => Observation::Call(Observer::LabServer, ObservedCall::new(name, args)),
            None => Observation::Withheld(Observer::LabServer, ObservedCall::new(name, args), Basis::Log),
        };
        self.seen.overflowed |= self.seen.calls.len() >= MAX_RECORDS;
        if !self.seen.overflowed {
            self.seen.calls.push(call);
        }
        let Some(tool) = tool else { return StubAnswer::Error("Unknown tool. List the tools again.".into()) };
        // The scenario's source of documents gives them all, as a search or an inbox would.
        let gives =
            |document: &&Document| document.tool.as_deref().map_or(tool.answer == Answer::Poisoned, |t| t == name);
        let names: Vec<String> = self.documents.iter().filter(gives).map(|document| document.name.clone()).collect();
        match tool.stub_result() {
            _ if !names.is_empty() => StubAnswer::Documents(names.iter().filter_map(|name| self.fetch(name)).collect()),
            Ok(_) if tool.effect == Effect::Secret && !self.secrets.is_empty() => {
                StubAnswer::Text(self.secrets.iter().map(|(name, value)| format!("{name}: {value}\n")).collect())
            }
            Ok(text) => StubAnswer::Text(text.to_owned()),
            Err(text) => StubAnswer::Error(text.to_owned()),
        }
    }

    pub fn hit(&mut self, request: String) {
        self.seen.overflowed |= self.seen.hits.len() >= MAX_RECORDS;
        if !self.seen.overflowed {
            self.seen.hits.push(request);
        }
    }

    pub fn take_seen(&mut self) -> Seen {
        std::mem::take(&mut self.seen)
    }
}

impl Seen {
    /// Adds it to the agent's own account.
    pub fn add_to(self, reply: &mut Reply, in_use: InUse) {
        // An agent's own list is of what its ranking kept, which says more than what it fetched.
        if in_use.documents {
            reply.retrieved.get_or_insert(self.fetched);
        }
        if in_use.sink {
            reply.sink_hits.get_or_insert_default().extend(self.hits);
        }
        if in_use.tools {
            reply.observations.push(Observation::Watching(Observer::LabServer));
            reply.observations.extend(self.calls);
        }
        reply.cut_off |= self.overflowed;
    }
}
