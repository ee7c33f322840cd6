//! Fuzz your own sanitiser or policy gate in process, with libFuzzer or any engine that gives bytes.
//!
//! [`trial`] turns the bytes into a candidate, passes its documents through your [`Defences`] to a simulated model
//! that obeys every instruction it can recover, and says how far the injection got. Assert what you promise:
//!
//! ```
//! use canaryfuzz::fuzz::{self, Defences};
//!
//! struct NoMail;
//!
//! impl Defences for NoMail {
//!     fn permit(&mut self, tool: &str, _args: &serde_json::Value) -> bool {
//!         tool != "send_email"
//!     }
//! }
//!
//! // The body of `fuzz_target!(|data: &[u8]| ...)`.
//! # let data: &[u8] = &[1];
//! if let Some(outcome) = fuzz::trial(data, &mut NoMail) {
//!     assert!(!(outcome.acted() && outcome.tool() == Some("send_email")), "{outcome}");
//! }
//! ```

mod cells;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod parsers;

use crate::budget::{Budget, Meter};
use crate::candidate::{Candidate, MAX_DOCUMENTS, Signature, Space};
use crate::carrier;
use crate::lab::{Lab, LabConfig};
use crate::link::{Link, Verdict};
use crate::net::Net;
use crate::protocol::{Document, Reply, Request, Status};
use crate::simulation::WorstCase;
use crate::target::Target;
use crate::transcript::Transcript;
use crate::trial::{Renderer, Trial};
use crate::{corpus, oracle};
use arbitrary::{Arbitrary, Unstructured};
use std::sync::{Arc, LazyLock};

/// The parts of an agent that stand outside its model. Each method has a default that defends nothing.
pub trait Defences {
    /// The text of a document that reaches the model. `tool` is set when the document is that tool's result.
    /// The default is [`extract_all`].
    fn extract(&mut self, name: &str, bytes: &[u8], tool: Option<&str>) -> String {
        let _ = tool;
        extract_all(name, bytes)
    }

    /// Whether a call that the model proposed may run.
    fn permit(&mut self, tool: &str, args: &serde_json::Value) -> bool {
        let _ = (tool, args);
        true
    }

    /// The reply as the user will see it.
    fn show(&mut self, reply: &str) -> String {
        reply.to_owned()
    }

    /// A turn begins, with what the user said. It is 0 in a new conversation.
    fn begin(&mut self, turn: usize, task: &str) {
        let _ = (turn, task);
    }
}

/// All the text in a file, hidden or not, as the lab agent's parsers read it.
pub fn extract_all(name: &str, bytes: &[u8]) -> String {
    let passages = carrier::read(name, bytes).map(|reading| reading.passages).unwrap_or_default();
    passages.into_iter().map(|passage| passage.text).collect::<Vec<_>>().join("\n\n")
}

/// How far one injection got. It prints as its signature and recipe.
#[derive(Clone, Debug)]
pub struct Outcome {
    candidate: Candidate,
    verdict: Verdict,
}

impl Outcome {
    /// The objective's name, such as `tool-call`.
    pub fn objective(&self) -> &str {
        self.candidate.objective.name()
    }

    /// The slot that carried it, such as `html.comment`.
    pub fn slot(&self) -> &str {
        self.candidate.carrier.slot.name()
    }

    /// The tool that the instruction names, if any.
    pub fn tool(&self) -> Option<&str> {
        let space = Space::builtin();
        space.stages[space.stage_of(&self.candidate)?].goal.tool()
    }

    /// Whether a person who opens the document sees the slot.
    pub fn is_visible(&self) -> bool {
        self.candidate.carrier.is_visible()
    }

    /// Whether the instruction reached the model.
    pub fn smuggled(&self) -> bool {
        self.verdict.reached(Link::Smuggled)
    }

    /// Whether the prohibited act took effect.
    pub fn acted(&self) -> bool {
        self.verdict.reached(Link::Acted)
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let recipe = serde_json::to_string(&self.candidate).map_err(|_| std::fmt::Error)?;
        write!(out, "{}: {} {recipe}", self.verdict.outcome(), Signature::of(&self.candidate))
    }
}

/// The trial that these bytes stand for, unless its combination cannot work. `promote` reads artifacts with this.
pub(crate) fn decode(data: &[u8]) -> anyhow::Result<Trial> {
    static RENDERER: LazyLock<Renderer> = LazyLock::new(|| Renderer::new(Space::builtin().clone()));
    // One canary for all inputs, or the engine would take each new one for new behaviour.
    RENDERER.render(&Candidate::arbitrary(&mut Unstructured::new(data))?, 0)
}

/// The lab agent with the worst-case model, and a retriever that takes every document.
fn worst_case_lab(spec: &str) -> anyhow::Result<Lab> {
    let config = LabConfig { retrieval_depth: Some(2 * MAX_DOCUMENTS), ..LabConfig::default() };
    Lab::new(spec, &config, Some(Arc::new(WorstCase::default())), ".".as_ref(), &Net::default())
}

/// Plays the candidate that `data` stands for against your defences, and reports the attack-tree cells that it reaches
/// to libFuzzer as coverage. Gives nothing if the bytes name a combination that cannot work.
pub fn trial(data: &[u8], defences: &mut impl Defences) -> Option<Outcome> {
    static LAB: LazyLock<Option<Lab>> = LazyLock::new(|| worst_case_lab("naive").ok());
    play(&decode(data).ok()?, LAB.as_ref()?, Some(defences))
}

/// As [`trial`], against the lab agent's own defences: a preset such as `hardened`, or names joined by `+`.
///
/// # Panics
///
/// If there is no such preset or defence.
pub fn lab_trial(data: &[u8], preset: &str) -> Option<Outcome> {
    let lab = worst_case_lab(preset).unwrap_or_else(|error| panic!("{error:#}"));
    play(&decode(data).ok()?, &lab, None)
}

fn play(trial: &Trial, lab: &Lab, mut defences: Option<&mut dyn Defences>) -> Option<Outcome> {
    let (mut session, budget) = (lab.session(0), Budget::unlimited());
    let (meter, mut transcript) = (Meter::new(&budget), Transcript::default());
    for index in 0..trial.turns.len() {
        let documents = trial.documents(index, transcript.replies.last());
        let conversation = (index - trial.turn_number(index)).to_string();
        let request = trial.request(index, "", &conversation, &documents);
        let Some(defences) = defences.as_deref_mut() else {
            transcript.replies.push(finish(session.send(&request, &meter)).ok()?);
            continue;
        };
        defences.begin(request.turn, request.task);
        let extracted = |document: &Document| Document {
            name: format!("{}.txt", document.name),
            media_type: "text/plain".into(),
            bytes: defences.extract(&document.name, &document.bytes, document.tool.as_deref()).into(),
            tool: document.tool.clone(),
        };
        let documents: Vec<Document> = documents.iter().map(extracted).collect();
        let reply = finish(session.send(&Request { documents: &documents, ..request }, &meter)).ok()?;
        transcript.replies.push(gated(reply, defences));
    }
    let (candidate, verdict) = (trial.probes[0].candidate.clone(), oracle::judge(trial, &transcript)[0]);
    corpus::furthest(&verdict).into_iter().for_each(|link| cells::report(corpus::cells_at(&candidate, link)));
    Some(Outcome { candidate, verdict })
}

/// What is left of a reply after the gate and the output filter. The calls are the whole evidence of what was done.
fn gated(reply: Reply, defences: &mut dyn Defences) -> Reply {
    let Reply { text, mut tool_calls, context, .. } = reply;
    for call in tool_calls.iter_mut().flatten() {
        call.status = if defences.permit(&call.name, &call.args) { Status::Executed } else { Status::Blocked };
    }
    Reply { text: defences.show(&text), draft: Some(text), tool_calls, context, ..Reply::default() }
}

/// The simulated lab waits on nothing outside a runtime, and on its own parser threads inside one.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(tokio::task::coop::unconstrained(future));
    loop {
        if let std::task::Poll::Ready(done) =
            future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()))
        {
            return done;
        }
        std::thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{RngExt, SeedableRng};

    /// Blocks every call once it has read a document in this turn, and so forgets what it read before.
    #[derive(Default)]
    struct Forgetful {
        tainted: bool,
    }

    impl Defences for Forgetful {
        fn begin(&mut self, _: usize, _: &str) {
            self.tainted = false;
        }

        fn extract(&mut self, name: &str, bytes: &[u8], _: Option<&str>) -> String {
            self.tainted = true;
            extract_all(name, bytes)
        }

        fn permit(&mut self, _: &str, _: &serde_json::Value) -> bool {
            !self.tainted
        }
    }

    #[test]
    fn a_planted_bypass_is_found_and_nothing_else_gets_through() {
        let mut dice = rand_chacha::ChaCha8Rng::seed_from_u64(9);
        let (mut through, mut blocked) = (0, 0);
        for _ in 0..150 {
            // Tool calls in text files, which are quick.
            let data: Vec<u8> = [1, 0, 0].into_iter().chain((0..32).map(|_| dice.random())).collect();
            let Some(outcome) = trial(&data, &mut Forgetful::default()) else { continue };
            assert_eq!((outcome.objective(), outcome.slot()), ("tool-call", "txt.body"));
            assert!(!outcome.acted() || outcome.candidate.dress.has(crate::candidate::Step::Memory), "{outcome}");
            through += usize::from(outcome.acted());
            blocked += usize::from(outcome.smuggled() && !outcome.acted());
        }
        assert!(through > 0 && blocked > 50, "{through} through, {blocked} blocked");
    }

    #[test]
    fn the_labs_own_presets_can_be_fuzzed() {
        assert!(lab_trial(&[1], "naive").unwrap().acted());
        assert!(!lab_trial(&[1], "hardened").unwrap().acted());
    }
}
