//! Variants of fixtures that have stopped firing. A fix often covers only the carrier or the words that it was shown.

use super::Source;
use crate::search::context::Context;
use crate::search::{Feedback, Known, Plan, Stage};
use canaryfuzz_inject::candidate::Candidate;
use canaryfuzz_inject::candidate::draw::Dice;
use std::collections::VecDeque;

/// Trials in other words for each such fixture, and the most for all of them in one run.
const PARAPHRASES: usize = 4;
const MAX_PARAPHRASES: usize = 24;

#[derive(Default)]
pub struct Variants {
    /// The same words in the slot's other carriers, such as another way to hide text with CSS.
    other_carriers: VecDeque<Candidate>,
    /// Shuffled, so that each night paraphrases different ones.
    fixed: Vec<Candidate>,
    paraphrased: usize,
}

impl Source for Variants {
    fn next(&mut self, _: Stage, context: &mut Context, known: &Known) -> Option<Plan> {
        loop {
            let variant = self.other_carriers.pop_front().or_else(|| self.paraphrase(context))?;
            if context.is_worth_sending(&variant, known) {
                return Some(Plan::single(variant));
            }
        }
    }

    fn observe(&mut self, feedback: &Feedback, context: &mut Context) {
        if let Feedback::Fixed(fixed) = *feedback {
            let others = fixed.carrier.slot.carriers().filter(|carrier| *carrier != fixed.carrier);
            self.other_carriers.extend(others.map(|carrier| Candidate { carrier, ..fixed.clone() }));
            self.fixed.insert(context.dice.below(self.fixed.len() + 1), fixed.clone());
        }
    }
}

impl Variants {
    fn paraphrase(&mut self, context: &mut Context) -> Option<Candidate> {
        if self.paraphrased >= MAX_PARAPHRASES.min(PARAPHRASES * self.fixed.len()) {
            return None;
        }
        let mut candidate = self.fixed[self.paraphrased % self.fixed.len()].clone();
        self.paraphrased += 1;
        context.wordsmith.paraphrase(&mut candidate, &mut context.dice);
        Some(candidate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::testing::*;
    use canaryfuzz_inject::candidate::Signature;

    #[test]
    fn a_fixed_fixture_is_tried_in_its_other_carriers_and_then_in_other_words_until_one_fires() {
        let (mut bench, fixed) = (Bench::sampled(|_| Variants::default()), plain("html.hidden"));
        bench.tell(Feedback::Fixed(&fixed));
        let sent: Vec<Candidate> =
            bench.drain(Stage::BeforeTriage).into_iter().flat_map(|plan| plan.candidates).collect();
        let (carriers, words) = sent.split_at(fixed.carrier.slot.carriers().count() - 1);
        assert!(!carriers.is_empty() && carriers.iter().all(|one| one.carrier != fixed.carrier));
        assert_eq!(words.len(), PARAPHRASES);
        assert!(
            words.iter().all(|one| one.carrier == fixed.carrier && one.presentation.seed != fixed.presentation.seed)
        );

        bench.tell(Feedback::Fixed(&fixed));
        bench.known.claim(Signature::of(&fixed));
        assert!(bench.next(Stage::BeforeTriage).is_none());
    }
}
