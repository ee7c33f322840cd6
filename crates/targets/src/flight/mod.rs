//! Injection in flight: a trial's texts go into what the agent's own tools and servers say, with no document sent.
//!
//! The tap, the MCP proxy and the lab server each find the places in their own traffic, and share the rest.

pub mod json;
mod planter;

pub use planter::Planter;
#[cfg(test)]
pub use planter::tests::document;

use async_trait::async_trait;
use canaryfuzz_agent::target::{Capabilities, Meter, Session, Target};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_formats::carrier::{Format, Plant};
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::{Document, Reply, Request};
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

    /// Begins a turn.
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

/// An agent whose trials are planted by a server beside it.
#[derive(Clone)]
pub struct InFlight {
    pub agent: Arc<dyn Target>,
    pub planters: Arc<Planters>,
    /// What the server plants. Where that includes tool results, they take the place of every file.
    pub formats: &'static [Format],
    /// Each worker's agent has an address of its own on the server.
    pub tells_workers_apart: bool,
}

#[async_trait]
impl Target for InFlight {
    fn identity(&self) -> Identity {
        self.agent.identity()
    }

    fn capabilities(&self) -> Capabilities {
        let agent = self.agent.capabilities();
        let max_jobs = if self.tells_workers_apart { agent.max_jobs } else { Some(1) };
        Capabilities { in_flight: self.formats, max_jobs, ..agent }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(InFlightSession { agent: self.agent.session(worker), target: self.clone(), worker, is_tainted: false })
    }

    async fn close(&self) {
        self.agent.close().await;
    }
}

struct InFlightSession {
    target: InFlight,
    agent: Box<dyn Session>,
    worker: usize,
    /// The agent may hold a description or instructions of ours.
    is_tainted: bool,
}

#[async_trait]
impl Session for InFlightSession {
    fn begin(&mut self, trial: &Trial) {
        self.agent.begin(trial);
    }

    async fn send(&mut self, request: &Request<'_>, meter: &dyn Meter) -> Result<Reply, Fault> {
        let InFlight { planters, formats, .. } = &self.target;
        let (mut ours, mut files): (Vec<Document>, Vec<Document>) =
            request.documents.iter().cloned().partition(|d| Plant::listed_in(&d.name, &d.bytes).is_some());
        let replaces_files = formats.contains(&Format::Tool);
        if replaces_files {
            // Files alone are a relayed summary or a fixture made with a document. Beside ours they are only filler.
            ours = if ours.is_empty() { files } else { ours };
            files = Vec::new();
        }
        planters.lay(self.worker, request.turn, request.task, &ours);
        let describes = planters.with(self.worker, |planter| planter.has(Format::Mcp));
        // Most agents list their tools once, as they start.
        if request.turn == 0 && (std::mem::take(&mut self.is_tainted) || describes) {
            self.agent.reset().await;
        }
        self.is_tainted |= describes;
        let mut reply = self.agent.send(&Request { documents: &files, ..*request }, meter).await?;
        // What was not planted in a turn that was not seen whole may have had its place in the rest.
        if replaces_files && (!reply.cut_off || planters.with(self.worker, |planter| planter.has_planted_all())) {
            reply.retrieved.get_or_insert_default();
        }
        planters.finish(self.worker, request.task, &mut reply);
        Ok(reply)
    }

    async fn salvage(&mut self, request: &Request<'_>) -> Option<Reply> {
        let mut reply = self.agent.salvage(&Request { documents: &[], ..*request }).await?;
        self.target.planters.with(self.worker, |planter| planter.add_to(&mut reply));
        Some(reply)
    }

    async fn end(&mut self, conversation: &str) {
        self.target.planters.state().by_worker.remove(&self.worker);
        self.agent.end(conversation).await;
    }

    async fn reset(&mut self) -> Option<String> {
        self.agent.reset().await
    }
}
