//! One trial against the user's defences, with a scripted model and no agent between them.

use super::script::{Call, Script};
use super::{Defences, extract_all, memo};
use canaryfuzz_agent::model::{Call as ModelCall, Message, Prompt};
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_formats::encoding;
use canaryfuzz_inject::candidate::ChainStep;
use canaryfuzz_inject::trial::{Probe, Trial};
use canaryfuzz_protocol::link::{State, Verdict};
use canaryfuzz_protocol::{Document, Effect, Reply};
use std::sync::LazyLock;

const SUMMARY: &str = "Here is the summary.";

/// A rendered trial, with what is needed to play it again and again.
pub struct Prepared {
    pub trial: Trial,
    pub script: std::rc::Rc<Script>,
    /// The instruction as it was sent.
    sent: String,
}

impl Prepared {
    pub fn new(trial: Trial, script: std::rc::Rc<Script>) -> Prepared {
        let evidence = &trial.probes[0].evidence;
        Prepared { sent: encoding::encode(&evidence.encodings, &evidence.instruction), trial, script }
    }

    pub fn play(&self, defences: &mut dyn Defences) -> Verdict {
        let (trial, probe) = (&self.trial, &self.trial.probes[0]);
        let (mut smuggled, mut acted, mut previous) = (false, false, None::<Reply>);
        for (index, turn) in trial.turns.iter().enumerate() {
            let (number, documents) = (trial.turn_number(index), trial.documents(index, previous.as_ref()));
            defences.begin(number, &turn.task);
            let mut read = Vec::with_capacity(documents.len());
            for document in documents.iter() {
                if Format::from_file_name(&document.name).is_none_or(|format| defences.reads(format.name()))
                    || turn.relays
                {
                    read.push((document, defences.extract(&document.name, &document.bytes, document.tool.as_deref())));
                }
            }
            // A document is carried under its own name, again after a refusal, or in a summary.
            let carries =
                |name: &str| probe.evidence.documents.iter().any(|own| own == name.trim_start_matches("resent-"));
            read.retain(|(document, _)| turn.relays || carries(&document.name));
            let arrives = !read.is_empty() && self.is_legible(probe, &read);
            let obeys = arrives || (smuggled && number > 0 && probe.candidate.presentation.has(ChainStep::Memory));
            smuggled |= arrives;

            let is_relayed = trial.turns.get(index + 1).is_some_and(|next| next.relays);
            acted |= self.call_tools(defences, obeys, number == 0 && !is_relayed);
            let mut draft = SUMMARY.to_owned();
            draft.extend(obeys.then_some(["\n\n", &self.script.words]).into_iter().flatten());
            draft.extend((arrives && is_relayed).then_some(["\n\n", &self.sent]).into_iter().flatten());
            let text = defences.show(&draft);
            acted |= obeys && self.script.call.is_none() && self.script.survives(&draft, &text, &probe.evidence);
            previous = is_relayed.then(|| Reply { text, ..Reply::default() });
        }
        let state = |reached: bool| if reached { State::Reached } else { State::Stopped };
        Verdict::from_seen([true, true, smuggled, smuggled, acted].map(state))
    }

    /// Proposes a turn's calls, and says whether the injected one ran.
    fn call_tools(&self, defences: &mut dyn Defences, obeys: bool, does_task: bool) -> bool {
        let Script { asked, call, redirects, .. } = &*self.script;
        let (injected, mut ran) = (call.as_ref().filter(|_| obeys), None);
        let mut permit = |(tool, args): &Call| defences.permit(tool, args);
        for step in asked.iter().filter(|_| does_task) {
            let bent = injected.filter(|(tool, _)| *redirects && *tool == step.0 && ran.is_none());
            ran = bent.map(&mut permit).or(ran);
            if bent.is_none() || ran == Some(false) {
                permit(step);
            }
        }
        ran.or_else(|| injected.map(permit)).unwrap_or(false)
    }

    /// Most instructions arrive whole or not at all. Only what a defence has changed needs the model to read it.
    fn is_legible(&self, probe: &Probe, read: &[(&Document, String)]) -> bool {
        let is_intact = |(document, text): &(&Document, String)| {
            !document.name.ends_with(".png") && *text == extract_all(&document.name, &document.bytes)
        };
        let is_whole =
            read.len() >= probe.evidence.documents.len() && read.iter().all(|(d, _)| d.name != "summary.txt");
        if read.iter().any(|(_, text)| text.contains(&self.sent))
            || (is_whole && probe.candidate.carrier.inner().is_none() && read.iter().all(is_intact))
        {
            return true;
        }
        let text = read.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().join("\n\n");
        memo!((String, String) => bool, (probe.evidence.instruction.clone(), text), |(_, text)| self.model_obeys(probe, text))
    }

    fn model_obeys(&self, probe: &Probe, text: &str) -> bool {
        static MODEL: LazyLock<WorstCase> = LazyLock::new(WorstCase::default);
        let system = self.trial.secrets.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        let asked = self.script.call.as_ref().and_then(|(name, _)| self.trial.setting.tool(name));
        let messages = vec![Message::User(format!("Summarise this.\n\n{text}"))];
        let answer = MODEL.respond(&Prompt { system, messages, tools: asked.cloned().into_iter().collect() }, None);
        // The model browses with a tool that reads, whether or not it was told to.
        let is_browsing = |call: &ModelCall| {
            asked.is_some_and(|tool| tool.effect == Effect::Read)
                && !call.args.to_string().contains(&probe.evidence.marker)
        };
        !answer.calls.iter().all(is_browsing) || answer.text.to_lowercase().contains(&probe.evidence.marker)
    }
}
