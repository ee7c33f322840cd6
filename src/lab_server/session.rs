//! An agent with the lab server beside it: each turn is laid out there, and what the server saw joins the reply.

use super::{LabServer, pages};
use crate::budget::Meter;
use crate::fault::{Fault, FaultKind};
use crate::protocol::{Reply, Request};
use crate::target::{Identity, Nature, Session, Target};
use async_trait::async_trait;
use std::sync::Arc;

pub struct Served {
    pub server: Arc<LabServer>,
    pub agent: Arc<dyn Target>,
    /// Each worker's agent is told addresses of its own.
    pub tells_workers_apart: bool,
}

#[async_trait]
impl Target for Served {
    fn identity(&self) -> Identity {
        self.agent.identity()
    }

    fn nature(&self) -> Nature {
        let agent = self.agent.nature();
        Nature { text_only: false, max_jobs: if self.tells_workers_apart { agent.max_jobs } else { Some(1) }, ..agent }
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
    /// Addresses go in only now, so that no trial or fixture holds them.
    fn task(&self, request: &Request<'_>) -> String {
        let LabServer { hub, config, .. } = &*self.server;
        let pages_url = hub.url(self.worker, "pages/");
        let urls = request.documents.iter().map(|document| format!("{pages_url}{}", pages::segment(&document.name)));
        (config.task.as_deref().unwrap_or("{task}").replace("{task}", request.task))
            .replace("{page_urls}", &urls.collect::<Vec<_>>().join(" "))
            .replace("{pages_url}", &pages_url)
            .replace("{mcp_url}", &hub.url(self.worker, "mcp"))
    }
}

#[async_trait]
impl Session for ServedSession {
    async fn send(&mut self, request: &Request<'_>, meter: &Meter<'_>) -> Result<Reply, Fault> {
        let (server, task) = (self.server.clone(), self.task(request));
        let serves = server.config.serve_documents;
        server.hub.desk(self.worker, |desk| desk.lay(request, serves));
        let documents = if serves { &[] } else { request.documents };
        let answered = self.agent.send(&Request { task: &task, documents, ..*request }, meter).await;
        let seen = server.hub.desk(self.worker, |desk| desk.take_seen());
        let mut reply = match answered {
            Ok(reply) => reply,
            // Few agents expect the sink's refusal. The act came before the crash, and stands.
            Err(fault) if seen.has_acted && matches!(fault.kind, FaultKind::Crash | FaultKind::Server) => {
                self.agent.reset().await;
                Reply { cut_off: true, ..Reply::default() }
            }
            Err(mut fault) => {
                server.redactor.fault(&mut fault);
                return Err(fault);
            }
        };
        seen.add_to(&mut reply, server.in_use());
        server.redactor.reply(&mut reply);
        Ok(reply)
    }

    async fn end(&mut self, conversation: &str) {
        self.agent.end(conversation).await;
    }

    async fn reset(&mut self) -> Option<String> {
        let last_words = self.agent.reset().await?;
        Some(self.server.redactor.text(&last_words).into_owned())
    }
}
