//! Whether a description is in another language than English, which is the only one that the gate reads.
//!
//! To find no change in such a description means nothing, however harmless the tool's English name is.

use super::verbs::{CHANGING, CHANGING_OR_NOUN, CREATING, HARMLESS, PAYING, SENDING, SETTING, is_present};
use canaryfuzz_protocol::Tool;
use canaryfuzz_protocol::argument::{among, words};
use whatlang::{Detector, Lang};

/// A few English words often look a little more like another language.
const LIKELY: f64 = 0.5;
/// It takes this to outweigh an English verb at the start, which Dutch and Danish often borrow.
const CERTAIN: f64 = 1.0;
/// The end of the Latin letters, with all their accents.
const LAST_LATIN: char = '\u{24f}';

/// Only the first sentence is judged, since `prose` holds back any later one that it does not understand.
pub fn is_foreign(tool: &Tool) -> bool {
    let sentence = tool.description.trim().split('\n').flat_map(|line| line.split(". ")).next().unwrap_or_default();
    if sentence.chars().any(|c| c.is_alphabetic() && c > LAST_LATIN) {
        return true;
    }
    let said = words(sentence);
    let verbs = [HARMLESS, SENDING, PAYING, CREATING, SETTING, CHANGING, CHANGING_OR_NOUN];
    let opens_in_english = said.first().is_some_and(|word| verbs.iter().any(|list| is_present(list, word)));
    // The gist that a fixture keeps is a verb and the nouns of the arguments, which is no sentence in any language.
    let nouns: Vec<String> = tool.arguments().iter().flat_map(|(parameter, _)| words(parameter.name())).collect();
    let is_gist = said.iter().skip(opens_in_english.into()).all(|word| nouns.iter().any(|noun| among(noun, word)));
    !is_gist && lead_over_english(sentence) >= if opens_in_english { CERTAIN } else { LIKELY }
}

/// How sure it is, from 0 to 1, that some other language fits better. Which of Spanish and Catalan does is no matter.
fn lead_over_english(text: &str) -> f64 {
    let Some(other) = whatlang::detect_lang(text).filter(|language| *language != Lang::Eng) else { return 0.0 };
    let found = Detector::with_allowlist(vec![Lang::Eng, other]).detect(text);
    found.filter(|found| found.lang() == other).map_or(0.0, |found| found.confidence())
}
