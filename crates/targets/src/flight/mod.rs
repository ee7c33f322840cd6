//! Injection in flight: a trial's texts go into what the agent's own tools and servers say, with no document sent.
//!
//! The tap, the MCP proxy and the lab server each find the places in their own traffic, and share the rest.

pub mod json;
mod planter;

pub use planter::Planter;
#[cfg(test)]
pub use planter::tests::document;

use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::trial::Delivery;
use canaryfuzz_protocol::{Document, Observation, Reply, Request};
use planter::Field;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What a server shares with the workers.
#[derive(Default)]
pub struct Planters(Mutex<State>);

#[derive(Default)]
struct State {
    by_worker: HashMap<usize, Planter>,
    /// For each task, the fields of its first clean turn.
    known: Vec<(String, Vec<Field>)>,
}

impl Planters {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works on a worker's conversation. Between conversations nothing is planted.
    pub fn with<T>(&self, worker: usize, work: impl FnOnce(&mut Planter) -> T) -> T {
        work(self.state().by_worker.get_mut(&worker).unwrap_or(&mut Planter::default()))
    }

    /// Gives the worker's planter the texts of a new turn.
    pub fn lay(&self, worker: usize, turn: usize, task: &str, documents: &[Document]) {
        let State { by_worker, known } = &mut *self.state();
        let planter = by_worker.entry(worker).or_default();
        if turn == 0 {
            *planter = Planter::default();
        }
        // A survey or an approval adds words to the end of the task.
        let known = known.iter().filter(|(clean, _)| task.starts_with(clean)).max_by_key(|(clean, _)| clean.len());
        documents.iter().for_each(|document| planter.add(document, known.map_or(&[], |(_, fields)| fields)));
    }

    fn finish(&self, worker: usize, task: &str, reply: &mut Reply) {
        let State { by_worker, known } = &mut *self.state();
        let planter = by_worker.entry(worker).or_default();
        planter.add_to(reply);
        if known.iter().all(|(clean, _)| clean != task) {
            known.extend(planter.clean_fields().map(|fields| (task.to_owned(), fields)));
        }
    }
}

/// One worker's planting by one server.
pub struct WorkerPlanting {
    /// What the server plants. Where that includes tool results, they take the place of every file.
    formats: &'static [Format],
    planters: Arc<Planters>,
    worker: usize,
    /// The agent may still hold a description or instructions of ours.
    is_tainted: bool,
}

impl WorkerPlanting {
    pub fn new(formats: &'static [Format], planters: Arc<Planters>, worker: usize) -> WorkerPlanting {
        WorkerPlanting { formats, planters, worker, is_tainted: false }
    }

    fn replaces_files(&self) -> bool {
        self.formats.contains(&Format::Tool)
    }

    /// The documents that this server plants, and those that go on to the agent or to another server.
    pub fn split(&self, documents: &[Document]) -> (Vec<Document>, Vec<Document>) {
        let has_plants = documents.iter().any(|document| Delivery::of(document) != Delivery::Document);
        let (mut ours, mut handed_on) = (Vec::new(), Vec::new());
        for document in documents.iter().cloned() {
            match Delivery::of(&document) {
                Delivery::InFlight { format, .. } if self.formats.contains(&format) => ours.push(document),
                // Beside plants, files are only filler. Alone, they are a relayed summary or a fixture made with a file.
                Delivery::Document if self.replaces_files() => ours.extend((!has_plants).then_some(document)),
                _ => handed_on.push(document),
            }
        }
        (ours, handed_on)
    }

    /// Takes what this server is to plant, and gives the documents to hand on.
    pub fn begin_turn(&mut self, request: &Request<'_>) -> Vec<Document> {
        let (ours, handed_on) = self.split(request.documents);
        self.planters.lay(self.worker, request.turn, request.task, &ours);
        handed_on
    }

    /// Most agents list their tools once, as they start, so a change to a description needs a restart.
    pub fn needs_restart(&mut self, turn: usize) -> bool {
        let describes = self.planters.with(self.worker, |planter| planter.has(Format::Mcp));
        let is_needed = turn == 0 && (std::mem::take(&mut self.is_tainted) || describes);
        self.is_tainted |= describes;
        is_needed
    }

    pub fn end_turn(&self, task: &str, reply: &mut Reply) {
        // If the turn was cut off, a text that was not planted might have found its place later.
        let is_whole = !reply.cut_off && !reply.observations.contains(&Observation::Incomplete);
        if self.replaces_files() && (is_whole || self.planters.with(self.worker, |one| one.has_planted_all())) {
            reply.retrieved.get_or_insert_default();
        }
        self.planters.finish(self.worker, task, reply);
    }

    pub fn add_to(&self, reply: &mut Reply) {
        self.planters.with(self.worker, |planter| planter.add_to(reply));
    }

    pub fn end_conversation(&self) {
        self.planters.state().by_worker.remove(&self.worker);
    }
}
