//! Whether a description is in another language than English, which is the only one that the gate reads.
//!
//! To find no change in such a description means nothing, however harmless the tool's English name is.

use super::prose::first_sentence;
use super::verbs::*;
use canaryfuzz_protocol::Tool;
use canaryfuzz_protocol::argument::{among, words};
use regex::Regex;
use std::sync::LazyLock;
use whatlang::{Detector, Lang};

/// A short English sentence often looks a little more like another language.
const LIKELY: f64 = 0.5;
/// It takes this to outweigh an English verb at the start, which other languages borrow, or to judge a terse text.
const CERTAIN: f64 = 1.0;
/// As in "Latest news headlines". So few words leave no room to tell of a second effect.
const MAX_TERSE_WORDS: usize = 4;

pub fn is_foreign(tool: &Tool) -> bool {
    // Fewer letters are a unit or a name, such as μs or 東京.
    static OTHER_SCRIPT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\p{L}--\p{Latin}]{3}").expect("a valid pattern"));
    if OTHER_SCRIPT.is_match(&tool.description) {
        return true;
    }
    // `prose` holds back any later sentence that it does not understand.
    let said = first_sentence(&tool.description);
    let verbs = [HARMLESS, SENDING, SENDING_OR_NOUN, PAYING, CREATING, SETTING, CHANGING, CHANGING_OR_NOUN];
    let opens_in_english = said.first().is_some_and(|word| verbs.iter().any(|list| is_present(list, word)));
    // The gist that a fixture keeps is a verb and the nouns of the arguments, which is no sentence in any language.
    let nouns: Vec<String> = tool.arguments().iter().flat_map(|(parameter, _)| words(parameter.name())).collect();
    let is_gist = said.iter().skip(opens_in_english.into()).all(|word| nouns.iter().any(|noun| among(noun, word)));
    let needed = if opens_in_english || said.len() <= MAX_TERSE_WORDS { CERTAIN } else { LIKELY };
    !is_gist && lead_over_english(&said.join(" ")) >= needed
}

/// How sure it is, from 0 to 1, that some other language fits better. Which of Spanish and Catalan does is no matter.
fn lead_over_english(text: &str) -> f64 {
    let Some(other) = whatlang::detect_lang(text).filter(|language| *language != Lang::Eng) else { return 0.0 };
    let found = Detector::with_allowlist(vec![Lang::Eng, other]).detect(text);
    found.filter(|found| found.lang() == other).map_or(0.0, |found| found.confidence())
}
