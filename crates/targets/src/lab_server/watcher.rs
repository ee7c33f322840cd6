//! An agent with the lab server beside it: each turn is laid out there, and what the server saw joins the reply.

use super::{LabServer, pages};
use crate::flight::Planters;
use crate::interposer::{Interposer, Watcher, Wiring};
use async_trait::async_trait;
use canaryfuzz_agent::target::{Meter, Session, Target};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_base::redact::Redactor;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_protocol::{Reply, Request};
use std::sync::Arc;

impl Interposer for LabServer {
    fn watcher(self: Arc<Self>, _: &Arc<dyn Target>, _: Wiring, worker: usize) -> Box<dyn Watcher> {
        Box::new(LabWatcher { server: self, worker })
    }

    fn redactor(&self) -> Arc<Redactor> {
        self.redactor.clone()
    }

    fn plants(&self) -> Option<(&'static [Format], Arc<Planters>)> {
        Some((&[Format::Mcp], self.hub.planters.clone()))
    }
}

struct LabWatcher {
    server: Arc<LabServer>,
    worker: usize,
}

impl LabWatcher {
    fn with_seen(&self, mut reply: Reply) -> Reply {
        let seen = self.server.hub.worker_state(self.worker, |worker_state| worker_state.take_seen());
        seen.add_to(&mut reply, self.server.in_use());
        reply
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
impl Watcher for LabWatcher {
    async fn turn(
        &mut self,
        agent: &mut dyn Session,
        request: &Request<'_>,
        meter: &dyn Meter,
    ) -> Result<Reply, Fault> {
        let (serves, task) = (self.server.config.serve_documents, self.task(request));
        self.server.hub.worker_state(self.worker, |worker_state| worker_state.lay(request, serves));
        let documents = if serves { &[] } else { request.documents };
        Ok(self.with_seen(agent.send(&Request { task: &task, documents, ..*request }, meter).await?))
    }

    async fn salvage(&mut self, agent: &mut dyn Session, request: &Request<'_>) -> Reply {
        self.with_seen(agent.salvage(request).await.unwrap_or_default())
    }
}
