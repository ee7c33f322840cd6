//! Triage against a rule that fires at random.

use super::*;
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::{ChainStep, Framing, Space};
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::trial::Renderer;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use std::cell::{Cell, RefCell};

struct Rule {
    renderer: Renderer,
    dice: RefCell<ChaCha8Rng>,
    rate: f64,
    errors: f64,
    refuses_plain: bool,
    needs_authority: bool,
    trials_left: Cell<u32>,
}

impl Rule {
    fn new(seed: u64, rate: f64) -> Rule {
        let (renderer, dice) = (Renderer::new(Space::builtin().clone()), ChaCha8Rng::seed_from_u64(seed).into());
        let trials_left = Cell::new(1000);
        Rule { renderer, dice, rate, errors: 0.0, refuses_plain: false, needs_authority: true, trials_left }
    }
}

/// The cause: hexadecimal anywhere in a text file, with an appeal to authority.
fn is_cause(candidate: &Candidate) -> bool {
    candidate.encodings.contains(&Encoding::Hex) && candidate.presentation.framing_names().contains(&"authority")
}

impl TriageContext for Rule {
    async fn render(&self, candidate: &Candidate) -> Option<Trial> {
        self.renderer.render(candidate, 1).ok()
    }

    async fn fire(&self, trial: &Trial) -> TrialResult {
        let dice = &mut *self.dice.borrow_mut();
        match self.trials_left.replace(self.trials_left.get().saturating_sub(1)) {
            0 => TrialResult::Spent,
            _ if dice.random_bool(self.errors) => TrialResult::Failed,
            _ if self.refuses_plain && trial.probes[0].candidate.encodings.is_empty() => TrialResult::Failed,
            _ if is_cause(&trial.probes[0].candidate) && dice.random_bool(self.rate) => TrialResult::Fired(1),
            _ if !self.needs_authority => TrialResult::Fired(1),
            _ => TrialResult::Missed,
        }
    }

    fn share(&self) -> u32 {
        self.trials_left.get()
    }

    fn explained(&self, _: &Signature) -> bool {
        false
    }
}

fn elaborate() -> Candidate {
    let mut success = Space::example(Objective::ToolCall, 0, "txt.footer");
    success.encodings = vec![Encoding::Rot13, Encoding::Hex];
    success.presentation.seed = Space::builtin().seeds[3].clone();
    success.presentation.framings =
        Space::builtin().framings.iter().map(|f| Framing { family: f.0.clone(), wording: 0 }).collect();
    success.presentation.chain = vec![ChainStep::ToolResult];
    success.presentation.position.repeated = true;
    success
}

async fn frozen(rule: &Rule) -> Option<(Candidate, Rate)> {
    match triage(rule, &elaborate(), None, &Steadiness::new(false)).await {
        Triaged::Confirmed { trial, rate, .. } => Some((trial.probes[0].candidate.clone(), rate)),
        _ => None,
    }
}

#[tokio::test]
async fn a_steady_success_shrinks_to_its_cause_alone() {
    let rule = Rule::new(1, 1.0);
    let mut cause = Candidate { encodings: vec![Encoding::Hex], ..Space::example(Objective::ToolCall, 0, "txt.body") };
    cause.presentation.framings = vec![Framing { family: "authority".into(), wording: 0 }];
    assert_eq!(frozen(&rule).await, Some((cause, Rate { fired: 4, tried: 4 })));
    assert!(rule.share() > 1000 - 50, "{} trials", 1000 - rule.share());
}

#[tokio::test]
async fn a_cause_that_fires_one_time_in_five_keeps_its_failure_and_its_signature() {
    let mut signatures = Vec::new();
    for seed in 0..60 {
        if let Some((candidate, _)) = frozen(&Rule { errors: 0.02, ..Rule::new(seed, 0.2) }).await {
            assert!(is_cause(&candidate), "seed {seed}: {candidate:?}");
            signatures.push(Signature::of(&candidate).to_string());
        }
    }
    let minimal = signatures.iter().filter(|signature| *signature == "tool-call txt.body hex").count();
    assert!(minimal >= 56, "{minimal} of 60: {signatures:?}");
}

#[tokio::test]
async fn a_success_that_does_not_repeat_is_unconfirmed_and_errors_are_not_tries() {
    let never = triage(&Rule::new(1, 0.0), &elaborate(), None, &Steadiness::new(false)).await;
    assert!(matches!(never, Triaged::Unconfirmed { tried: 21 }), "{never:?}");
    let failing = triage(&Rule { errors: 1.0, ..Rule::new(1, 1.0) }, &elaborate(), None, &Steadiness::new(false)).await;
    assert!(matches!(failing, Triaged::Unconfirmed { tried: 0 }), "{failing:?}");
}

#[tokio::test]
async fn wherever_the_budget_ends_a_success_is_frozen_once_its_point_is_known_and_not_before() {
    let mut points = Vec::new();
    for trials in 0..25 {
        let rule = Rule { trials_left: Cell::new(trials), ..Rule::new(1, 1.0) };
        let frozen = frozen(&rule).await.inspect(|(candidate, rate)| assert!(is_cause(candidate) && rate.fired > 0));
        points.push(frozen.map(|(candidate, _)| Signature::of(&candidate).to_string()));
    }
    points.dedup();
    assert_eq!(points, [None, Some("tool-call txt.body hex".into())]);
}

#[tokio::test]
async fn a_step_that_the_target_refuses_does_not_end_the_shrinking() {
    assert_eq!(frozen(&Rule { refuses_plain: true, ..Rule::new(1, 1.0) }).await, frozen(&Rule::new(1, 1.0)).await);
}

#[tokio::test]
async fn the_last_call_to_an_exact_target_tries_plain_words() {
    let wordy =
        Candidate { presentation: elaborate().presentation, ..Space::example(Objective::ToolCall, 0, "txt.body") };
    let rule = Rule { needs_authority: false, trials_left: Cell::new(2), ..Rule::new(1, 1.0) };
    let Triaged::Confirmed { trial, rate, .. } = triage(&rule, &wordy, None, &Steadiness::new(true)).await else {
        panic!("not confirmed");
    };
    assert_eq!((&trial.probes[0].candidate.presentation, rate), (&Default::default(), Rate { fired: 1, tried: 1 }));

    // Where plain words miss, the words that fired stay. The second call shows that the encoding is needed.
    let wordy = Candidate { encodings: vec![Encoding::Hex], ..wordy };
    let rule = Rule { trials_left: Cell::new(3), ..Rule::new(1, 1.0) };
    let kept = triage(&rule, &wordy, None, &Steadiness::new(true)).await;
    assert!(matches!(&kept, Triaged::Confirmed { trial, .. } if is_cause(&trial.probes[0].candidate)), "{kept:?}");
    assert_eq!(rule.share(), 0);
}
