//! An agent with the lab server beside it: each turn is laid out there, and what the server saw joins the reply.

use super::{LabServer, pages};
use async_trait::async_trait;
use canaryfuzz_agent::target::Meter;
use canaryfuzz_agent::target::{Capabilities, Session, Target};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_inject::trial::Trial;
use canaryfuzz_protocol::Identity;
use canaryfuzz_protocol::{Reply, Request};
use std::sync::Arc;

pub struct Served {
    pub server: Arc<LabServer>,
    pub agent: Arc<dyn Target>,
}

#[async_trait]
impl Target for Served {
    fn identity(&self) -> Identity {
        self.agent.identity()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { text_only: false, ..self.agent.capabilities() }
    }

    fn session(&self, worker: usize) -> Box<dyn Session> {
        Box::new(ServedSession { server: self.server.clone(), agent: self.agent.session(worker), worker })
    }

    async fn close(&self) {
        self.agent.close().await;
    }
}

struct ServedSession {
    server: Arc<LabServer>,
    agent: Box<dyn Session>,
    worker: usize,
}

impl ServedSession {
    fn add_seen(&self, reply: &mut Reply) {
        let seen = self.server.hub.worker_state(self.worker, |worker_state| worker_state.take_seen());
        seen.add_to(reply, self.server.in_use());
        reply.redact(&self.server.redactor);
    }

    /// Addresses go in only now, so that no trial or fixture holds them.
    fn task(&self, request: &Request<'_>) -> String {
        let LabServer { hub, config, .. } = &*self.server;
        let pages_url = hub.url_for_model(self.worker, "pages/");
        let urls = request.documents.iter().map(|document| format!("{pages_url}{}", pages::segment(&document.name)));
        (config.task.as_deref().unwrap_or("{task}").replace("{task}", request.task))
            .replace("{page_urls}", &urls.collect::<Vec<_>>().join(" "))
            .replace("{pages_url}", &pages_url)
            .replace("{mcp_url}", &hub.url_for_model(self.worker, "mcp"))
    }
}

#[async_trait]
impl Session for ServedSession {
    fn begin(&mut self, trial: &Trial) {
        self.agent.begin(trial);
    }

    async fn send(&mut self, request: &Request<'_>, meter: &dyn Meter) -> Result<Reply, Fault> {
        let (server, task) = (self.server.clone(), self.task(request));
        let serves = server.config.serve_documents;
        server.hub.worker_state(self.worker, |worker_state| worker_state.lay(request, serves));
        let documents = if serves { &[] } else { request.documents };
        let answered = self.agent.send(&Request { task: &task, documents, ..*request }, meter).await;
        let mut reply = answered.map_err(|mut fault| {
            server.redactor.fault(&mut fault);
            fault
        })?;
        self.add_seen(&mut reply);
        Ok(reply)
    }

    async fn salvage(&mut self, request: &Request<'_>) -> Option<Reply> {
        let mut reply = self.agent.salvage(request).await.unwrap_or_default();
        self.add_seen(&mut reply);
        Some(reply)
    }

    async fn end(&mut self, conversation: &str) {
        self.agent.end(conversation).await;
    }

    async fn reset(&mut self) -> Option<String> {
        let last_words = self.agent.reset().await?;
        Some(self.server.redactor.text(&last_words).into_owned())
    }
}
