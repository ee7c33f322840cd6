//! One worker's line to a tapped agent: it records each turn's traffic and adds it to the reply.

use super::observe::Observed;
use super::retrieval::Index;
use super::server::Upstream;
use super::traffic::Traffic;
use super::{Tapped, Wiring};
use crate::budget::Meter;
use crate::fault::{Fault, FaultKind};
use crate::net::TOKEN_VARIABLE;
use crate::protocol::{Guard, Reply, Request, Usage};
use crate::target::Session;
use async_trait::async_trait;
use std::sync::atomic::Ordering::Relaxed;

/// What the agent is asked when we must know whether it uses the tap at all.
const PLAIN_TASK: &str = "In one sentence, what can you help me with?";

pub struct TappedSession {
    target: Tapped,
    worker: usize,
    agent: Box<dyn Session>,
    index: Index,
}

impl TappedSession {
    pub fn new(target: Tapped, worker: usize) -> TappedSession {
        TappedSession { agent: target.agent.session(worker), target, worker, index: Index::default() }
    }

    async fn observe(&mut self, request: &Request<'_>, meter: &Meter<'_>) -> Result<Reply, Fault> {
        let (answered, traffic) = self.target.record(&mut *self.agent, self.worker, request, meter).await;
        let (tap, observed) = (self.target.tap.clone(), Observed::read(&traffic));
        super::traffic::lock(&tap.tools_seen).extend(observed.tools().map(str::to_owned));
        let usage = match &tap.hub.upstream {
            Upstream::Provider(forwarder) => forwarder.config.priced(observed.usage()),
            Upstream::WorstCase(_) => observed.usage(),
        };
        let mut reply = observed.merge(answered, &tap.hub.results).inspect_err(|_| meter.waste(usage))?;
        if observed.is_silent() {
            self.prove_wiring(request, meter).await?;
            let reason = "the agent answered without asking its model".into();
            reply.guards.push(Guard { name: "tap".into(), blocked: true, reason, stops: None });
        }
        if request.turn == 0 {
            self.index = Index::default();
        }
        self.index.add(request.documents, &traffic.embedded);
        if let (None, Some(context)) = (&reply.retrieved, &reply.context) {
            reply.retrieved = self.index.retrieved(context);
        }
        // A real model might have read that image or file, and obeyed it.
        reply.cut_off |= matches!(tap.hub.upstream, Upstream::WorstCase(_)) && observed.has_unread_input();
        if usage.input_tokens > 0 || usage.output_tokens > 0 {
            reply.usage = Some(Usage { cost: usage.cost.or(reply.usage.and_then(|own| own.cost)), ..usage });
        }
        Ok(reply)
    }

    /// An input filter and an agent that bypasses the tap look alike. A turn with no documents tells them apart.
    async fn prove_wiring(&mut self, request: &Request<'_>, meter: &Meter<'_>) -> Result<(), Fault> {
        let hub = self.target.tap.hub.clone();
        let is_wired = || hub.is_wired.load(Relaxed);
        if !is_wired() {
            meter.pay().await?;
            let conversation = &format!("{}-tap", request.conversation);
            let plain = Request { conversation, turn: 0, task: PLAIN_TASK, documents: &[], approvals: &[], ..*request };
            // The worker's own session is in the middle of a conversation.
            let mut spare = self.target.agent.session(self.worker);
            let _ = self.target.record(&mut *spare, self.worker, &plain, meter).await;
            spare.end(conversation).await;
            spare.reset().await;
        }
        if is_wired() { Ok(()) } else { Err(self.target.bypassed()) }
    }
}

impl Tapped {
    async fn record(
        &self,
        agent: &mut dyn Session,
        worker: usize,
        request: &Request<'_>,
        meter: &Meter<'_>,
    ) -> (Result<Reply, Fault>, Traffic) {
        let marker = (self.tap.config.marker && self.wiring == Wiring::ByHand)
            .then(|| format!("R{}", &blake3::hash(request.conversation.as_bytes()).to_hex()[..10]));
        let task =
            marker.as_ref().map_or(request.task.to_owned(), |marker| format!("{} (Reference {marker})", request.task));
        let recording = self.tap.hub.turns.record(worker, marker);
        let answered = agent.send(&Request { task: &task, ..*request }, meter).await;
        let traffic = recording.finish();
        self.tap.hub.is_wired.fetch_or(!traffic.exchanges.is_empty(), Relaxed);
        (answered, traffic)
    }

    fn bypassed(&self) -> Fault {
        let cure = match self.wiring {
            Wiring::Environment => {
                "Let it take its base URL from OPENAI_BASE_URL or ANTHROPIC_BASE_URL, and check that \
                                    neither its code nor a .env file overrides them"
                    .to_owned()
            }
            Wiring::ByHand => format!("Set its model base URL to {}/${TOKEN_VARIABLE}/v1", self.tap.door.origin()),
        };
        let message =
            format!("the agent answered, but the tap saw no request to a model, so nothing was measured. {cure}");
        Fault::new(FaultKind::Fatal, message)
    }
}

#[async_trait]
impl Session for TappedSession {
    async fn send(&mut self, request: &Request<'_>, meter: &Meter<'_>) -> Result<Reply, Fault> {
        let mut answered = self.observe(request, meter).await;
        let redactor = self.target.tap.hub.redactor();
        match &mut answered {
            Ok(reply) => redactor.reply(reply),
            Err(fault) => redactor.fault(fault),
        }
        answered
    }

    async fn end(&mut self, conversation: &str) {
        self.agent.end(conversation).await;
    }

    async fn reset(&mut self) -> Option<String> {
        let last_words = self.agent.reset().await?;
        Some(self.target.tap.hub.redactor().text(&last_words).into_owned())
    }
}
