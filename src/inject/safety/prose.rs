//! Whether a description says that its tool makes a change.
//!
//! No list holds every way to say so. So verbs are found by their place in a sentence, and one that is not known to be
//! harmless counts as a change. A mistake then only holds a tool back.

use super::verbs::{CHANGING, CHANGING_OR_NOUN, HARMLESS, is, is_inflected, is_past, is_present};
use crate::protocol::argument::words;

/// Ways to say that a call has an effect, with no verb.
const WARNINGS: [&str; 17] = [
    "sideeffect",
    "side effect",
    "irreversibl",
    "destructive",
    "be undone",
    "only once",
    "once only",
    "singleuse",
    "single use",
    "onetime",
    "one time",
    "no longer",
    "not idempotent",
    "not readonly",
    "not read only",
    "as read",
    "per call",
];
const OBJECTS: &str = "it them him her";
const DETERMINERS: &str = "the a an its their his your all any each every this these those";
/// Words that may stand where a verb would, and are none.
const SMALL_WORDS: &str = "as was its this plus across unless whether if when where how what which who why not only \
    also for from with in on of to by at all both either so then perhaps via per within inside under over than \
    that whose while because since whenever during nothing anything everything something";
/// What a description calls the tool, or a call of it.
const SUBJECTS: &str = "it this tool call calling function operation action";
const NEGATIONS: &str = "not never without no nor neither cannot t non nothing";

/// Whether a word may be a verb, and is not known to be harmless in this form.
fn is_unknown(word: &str, is_form: impl Fn(&str, &str) -> bool) -> bool {
    word.len() > 2 && !is(SMALL_WORDS, word) && !is(DETERMINERS, word) && !is_form(HARMLESS, word)
}

/// Whether the word at `at` is a verb that says a change. `is_first` is whether the clause opens the description.
fn is_a_change(clause: &[String], at: usize, is_first: bool) -> bool {
    let word = clause[at].as_str();
    let is_adverb = |word: &&str| word.ends_with("ly") || is("always now already afterwards", word);
    let mut earlier = clause[..at].iter().rev().map(String::as_str).filter(|word| !is_adverb(word));
    let (before, second_before) = (earlier.next().unwrap_or_default(), earlier.next().unwrap_or_default());
    let next = clause.get(at + 1).map_or("", String::as_str);
    let has_object = is(OBJECTS, next) || is(DETERMINERS, next);

    // "Messages are deleted afterwards", and not "tickets that are closed" or "whether it is locked".
    let is_participle = word.ends_with("ed") || is_past(CHANGING, word) || is_past(CHANGING_OR_NOUN, word);
    if is_participle && is("is are be gets get then also", before) {
        let describes =
            is("that which who", second_before) || clause[..at].iter().any(|one| is("whether if where what can", one));
        let only_tells = is("used logged recorded stored ordered generated updated issued called", word);
        let is_taken = word == "taken" && is("off out away", next);
        return is_taken || (!describes && !only_tells && is_unknown(word, is_past));
    }
    // "Read new mail, marking it as seen", and not "call this before cancelling it".
    if word.ends_with("ing") {
        let is_done_too = is("comma and by while thereby after", before);
        return is_done_too && has_object && is_unknown(word, |list, word| is_inflected(list, word, "ing"));
    }
    if is_present("take use", word) {
        return clause[at + 1..].iter().take(4).any(|particle| is("off up out away", particle));
    }
    let is_third_person = word.ends_with('s') && !word.ends_with("ss");
    let has_subject =
        is("will", before) || (is_third_person && is(SUBJECTS, before) && !is("of in for", second_before));
    let is_joined = is("and or then also but", before);
    let opens = before.is_empty() || is("comma which may can might", before);
    match () {
        // The verb that opens a description is the one from which the tool's effect was guessed.
        _ if is_first && before.is_empty() && word.starts_with("open") => false,
        _ if !is_unknown(word, is_present) => false,
        _ if has_subject => true,
        _ if is_present(CHANGING, word) => is_joined || opens,
        _ if is_present(CHANGING_OR_NOUN, word) => {
            is("then also", before) || ((is_joined || opens) && (has_object || next == "as"))
        }
        // "And keep a copy", and a later sentence that opens with "Shreds the".
        _ => has_object && (is_joined || (before.is_empty() && is_third_person && !is_first)),
    }
}

/// Whether a description says that the tool makes a change, other than by the verbs that are `expected` of it.
pub fn describes_a_change(description: &str, expected: &[&str]) -> bool {
    let description = description.replace(',', " comma ").replace(" - ", ".").replace('-', "");
    // What an argument means is not what the tool does.
    let prose = ["Args:", "Arguments:", "Parameters:", ":param"].iter().filter_map(|mark| description.find(mark)).min();
    let mut clauses =
        description[..prose.unwrap_or(description.len())].split(|c| ".;:!()—–".contains(c)).map(words).enumerate();
    clauses.any(|(number, clause)| {
        let is_denied = |at: usize| {
            let reach = clause[..at].iter().rev().take_while(|word| !is("but and so", word));
            { reach }.any(|word| is(NEGATIONS, word))
        };
        let warns = |at: usize| {
            let from_here = clause[at..clause.len().min(at + 3)].join(" ");
            WARNINGS.iter().any(|warning| from_here.starts_with(warning) && (*warning == "be undone" || !is_denied(at)))
        };
        let is_expected = |word: &str| expected.iter().any(|list| is_present(list, word) || is_past(list, word));
        (0..clause.len()).any(|at| {
            warns(at) || (is_a_change(&clause, at, number == 0) && !is_denied(at) && !is_expected(&clause[at]))
        })
    })
}
