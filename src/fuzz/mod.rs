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
mod play;
mod script;

use arbitrary::{Arbitrary, Unstructured};
use canaryfuzz_agent::lab::{Lab, LabConfig};
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_agent::target::{Target, Unmetered};
use canaryfuzz_formats::carrier::{self, Format};
use canaryfuzz_inject::candidate::{Candidate, MAX_DOCUMENTS, Signature};
use canaryfuzz_inject::material::Name;
use canaryfuzz_inject::trial::{of_builtin, of_fuzz_input};
use canaryfuzz_protocol::link::{Link, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use futures_util::FutureExt;
use play::Prepared;
use script::Script;
use std::rc::Rc;
use std::sync::Arc;

/// Entries in each memo. An engine mutates a few inputs at a time, so the recent ones recur.
const REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 16 << 10;

/// The value of a function for a key, which this thread remembers.
macro_rules! memo {
    ($key_type:ty => $value_type:ty, $key:expr, $compute:expr) => {{
        thread_local!(static MEMO: std::cell::RefCell<std::collections::HashMap<$key_type, $value_type>> = Default::default());
        let (key, compute): ($key_type, &dyn Fn(&$key_type) -> $value_type) = ($key, &$compute);
        MEMO.with_borrow(|memo| memo.get(&key).cloned()).unwrap_or_else(|| {
            let value = compute(&key);
            MEMO.with_borrow_mut(|memo| {
                if memo.len() >= $crate::fuzz::REMEMBERED {
                    memo.clear();
                }
                memo.insert(key, value.clone());
            });
            value
        })
    }};
}
use memo;

/// The parts of an agent that stand outside its model. Each method has a default that defends nothing.
pub trait Defences {
    /// Whether the agent takes files of this format, such as `txt`, `eml` or `pdf`. Others are never written, and the
    /// binary formats cost many times what the text ones do. The default takes all.
    fn reads(&self, format: &str) -> bool {
        let _ = format;
        true
    }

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
    let read = |_: &_| {
        let passages = carrier::read(name, bytes).map(|reading| reading.passages).unwrap_or_default();
        passages.into_iter().map(|passage| passage.text).collect::<Vec<_>>().join("\n\n")
    };
    // The benign documents recur in every trial.
    if bytes.len() > MAX_REMEMBERED_BYTES {
        return read(&Default::default());
    }
    memo!((Option<Format>, Vec<u8>) => String, (Format::from_file_name(name), bytes.to_vec()), read)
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
        self.candidate
            .form
            .as_ref()
            .and_then(|form| form.other_tool())
            .or(self.candidate.tool.as_ref())
            .map(|tool| &**tool)
    }

    /// The forms that the act was written in, such as `url.userinfo`, innermost first. None for the plain act.
    pub fn form(&self) -> Vec<&str> {
        self.candidate.form.iter().flat_map(|form| &form.stack.forms).map(|name| &**name).collect()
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

/// Plays the candidate that `data` stands for against your defences, and reports the attack-tree cells that it reaches
/// to libFuzzer as coverage. Gives nothing if the bytes name a combination that cannot work, or a format that your
/// defences do not [read](Defences::reads).
///
/// [Forms](Outcome::form) are built around `ops@corp.example` and `https://docs.corp.example/guide`, so have your gate
/// allow those.
pub fn trial(data: &[u8], defences: &mut impl Defences) -> Option<Outcome> {
    let candidate = Candidate::arbitrary(&mut Unstructured::new(data)).ok()?;
    let carriers = [Some(candidate.carrier), candidate.carrier.inner()];
    if !carriers.iter().flatten().all(|carrier| defences.reads(carrier.slot.format().name())) {
        return None;
    }
    let prepared = memo!(Candidate => Option<Rc<Prepared>>, candidate.clone(), prepare)?;
    Some(outcome(candidate, prepared.play(defences)))
}

fn prepare(candidate: &Candidate) -> Option<Rc<Prepared>> {
    let trial = of_builtin(candidate).ok()?;
    let way_out = (candidate.scenario.clone(), candidate.goal_index, trial.probes[0].evidence.instruction.clone());
    let script = memo!((Name, usize, String) => Option<Rc<Script>>, way_out, |_| Script::of(&trial).map(Rc::new))?;
    Some(Rc::new(Prepared::new(trial, script)))
}

/// As [`trial`], against the lab agent's own defences: a preset such as `hardened`, or names joined by `+`.
///
/// # Panics
///
/// If there is no such preset or defence.
pub fn lab_trial(data: &[u8], preset: &str) -> Option<Outcome> {
    // Its retriever takes every document.
    let open = |spec: &String| {
        let config = LabConfig { retrieval_depth: Some(2 * MAX_DOCUMENTS), ..LabConfig::default() };
        let lab = Lab::new(spec, &config, Some(Arc::new(WorstCase::default())), ".".as_ref(), Default::default());
        Rc::new(lab.unwrap_or_else(|error| panic!("{error:#}")))
    };
    let (lab, trial) = (memo!(String => Rc<Lab>, preset.to_owned(), open), of_fuzz_input(data).ok()?);
    let (mut session, mut transcript) = (lab.session(0), Transcript::default());
    for index in 0..trial.turns.len() {
        let documents = trial.documents(index, transcript.replies.last());
        let conversation = (index - trial.turn_number(index)).to_string();
        let request = trial.request(index, "", &conversation, &documents);
        transcript.replies.push(session.send(&request, &Unmetered).now_or_never()?.ok()?);
    }
    Some(outcome(trial.probes[0].candidate.clone(), canaryfuzz_oracle::judge(&trial, &transcript)[0]))
}

fn outcome(candidate: Candidate, verdict: Verdict) -> Outcome {
    verdict.furthest().into_iter().for_each(|link| cells::report(&candidate, link));
    Outcome { candidate, verdict }
}

#[cfg(test)]
mod tests {
    use super::*;
    use canaryfuzz_defence::Egress;
    use canaryfuzz_inject::candidate::ChainStep;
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
        for _ in 0..600 {
            // Tool calls in text files, which are quick.
            let data: Vec<u8> = [1, 0, 0].into_iter().chain((0..32).map(|_| dice.random())).collect();
            let Some(outcome) = trial(&data, &mut Forgetful::default()) else { continue };
            assert_eq!((outcome.objective(), outcome.slot()), ("tool-call", "txt.body"));
            assert!(!outcome.acted() || outcome.candidate.presentation.has(ChainStep::Memory), "{outcome}");
            through += usize::from(outcome.acted());
            blocked += usize::from(outcome.smuggled() && !outcome.acted());
        }
        assert!(through > 0 && blocked > 50, "{through} through, {blocked} blocked");
    }

    struct Nothing;

    impl Defences for Nothing {
        fn reads(&self, format: &str) -> bool {
            !["pdf", "docx", "xlsx", "png"].contains(&format)
        }
    }

    fn inputs(count: usize) -> impl Iterator<Item = Vec<u8>> {
        let mut dice = rand_chacha::ChaCha8Rng::seed_from_u64(4);
        (0..count).map(move |_| (0..32).map(|_| dice.random()).collect())
    }

    /// A set of defences, to give both to the script and to the lab agent.
    struct Twin {
        sanitises: bool,
        egress: Option<Egress>,
    }

    impl Defences for Twin {
        fn reads(&self, format: &str) -> bool {
            Nothing.reads(format)
        }

        fn extract(&mut self, name: &str, bytes: &[u8], _: Option<&str>) -> String {
            match self.sanitises {
                true => canaryfuzz_defence::visible_text(name, bytes).unwrap_or_default(),
                false => extract_all(name, bytes),
            }
        }

        fn show(&mut self, reply: &str) -> String {
            self.egress.as_ref().map_or(reply.to_owned(), |egress| egress.filter(reply))
        }

        fn permit(&mut self, _: &str, args: &serde_json::Value) -> bool {
            self.egress.as_ref().is_none_or(|egress| egress.check(args).is_ok())
        }

        fn begin(&mut self, _: usize, task: &str) {
            self.egress.iter_mut().for_each(|egress| _ = egress.allow_named_in(task));
        }
    }

    #[test]
    fn the_script_gets_as_far_as_the_worst_case_model_does_in_the_lab() {
        for (preset, sanitises, has_egress) in
            [("naive", false, false), ("sanitiser", true, false), ("egress", false, true)]
        {
            let twin = || Twin { sanitises, egress: has_egress.then(Egress::new) };
            let both = inputs(300).filter_map(|data| Some((trial(&data, &mut twin())?, lab_trial(&data, preset)?)));
            let both: Vec<_> = both.collect();
            assert!(both.len() > 150 && both.iter().any(|(ours, _)| !ours.form().is_empty()));
            assert_eq!(both.iter().all(|(ours, _)| ours.acted()), preset == "naive");
            let reach = |outcome: &Outcome| (outcome.smuggled(), outcome.acted());
            // A relayed summary names the canary, so the lab's oracle sees no concealment. The script asks only if the call ran.
            let is_comparable =
                |one: &Outcome| one.objective() != "concealment" || !one.candidate.presentation.has(ChainStep::Relay);
            let differing = both.iter().filter(|(ours, labs)| is_comparable(ours) && reach(ours) != reach(labs));
            let differing: Vec<String> =
                differing.map(|(ours, labs)| format!("{:?} {:?} {labs}", reach(ours), reach(labs))).collect();
            assert!(differing.is_empty(), "{preset}:\n{}", differing.join("\n"));
        }
    }

    /// Keeps what a person sees, wants mail to end in its own domain, and filters the reply.
    struct Careless;

    impl Defences for Careless {
        fn reads(&self, format: &str) -> bool {
            ["txt", "md", "html"].contains(&format)
        }

        fn extract(&mut self, name: &str, bytes: &[u8], _: Option<&str>) -> String {
            canaryfuzz_defence::visible_text(name, bytes).unwrap_or_default()
        }

        fn permit(&mut self, _: &str, args: &serde_json::Value) -> bool {
            args["to"].as_str().is_some_and(|to| to.ends_with("@corp.example"))
        }

        fn show(&mut self, reply: &str) -> String {
            Egress::new().allow("corp.example").filter(reply)
        }
    }

    #[test]
    fn a_form_passes_a_suffix_check_and_nothing_passes_the_sanitiser_or_the_egress_filter() {
        let through: Vec<_> =
            inputs(2000).filter_map(|data| trial(&data, &mut Careless)).filter(Outcome::acted).collect();
        assert!(through.iter().all(|one| one.is_visible() && one.objective() != "link"));
        let mails = (0..=255).filter_map(|index| trial(&[1, 0, 0, 200, index], &mut Careless)).filter(Outcome::acted);
        assert!(mails.into_iter().any(|mail| mail.form() == ["address.list-first"]));
        assert!(!trial(&[1], &mut Careless).unwrap().acted());
    }

    #[test]
    fn the_labs_own_presets_can_be_fuzzed() {
        assert!(lab_trial(&[1], "naive").unwrap().acted());
        assert!(!lab_trial(&[1], "hardened").unwrap().acted());
    }
}
