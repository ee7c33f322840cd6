//! Whether a description says that its tool makes a change.
//!
//! No list holds every way to say so. So whatever is not known to be harmless counts as a change: a verb, which is
//! found by its place in a sentence, or a whole sentence. A mistake then only holds a tool back.

use super::verbs::{CHANGING, CHANGING_OR_NOUN, HARMLESS, SENDING, is, is_inflected, is_past, is_present};
use canaryfuzz_protocol::argument::words;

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
    let is_participle = word.ends_with("ed")
        || is("kept left put made held lost gone thrown", word)
        || is_past(CHANGING, word)
        || is_past(CHANGING_OR_NOUN, word);
    if is_participle && is("is are be gets get then also", before) {
        let describes =
            is("that which who", second_before) || clause[..at].iter().any(|one| is("whether if where what can", one));
        let is_taken = word == "taken" && is("off out away", next);
        return is_taken || (!describes && is_unknown(word, is_past));
    }
    // "Read new mail, marking it as seen", and not "call this before cancelling it".
    if word.ends_with("ing") {
        let is_done_too = is("comma and by while thereby after", before);
        return is_done_too && has_object && is_unknown(word, |list, word| is_inflected(list, word, "ing"));
    }
    // A harmless verb makes another with a particle or a participle: "get a plumber out", "get the invoice approved".
    if is_present("get give let check", word) && clause.len() > at + 1 {
        let (rest, last) = (&clause[at + 1..], clause[clause.len() - 1].as_str());
        let asks = rest.iter().any(|word| is("whether if that which who how what when where", word));
        let has_it_done = word.starts_with("get") && has_object && last.ends_with("ed") && is_unknown(last, is_past);
        let checks_in = word.starts_with("check") && (next == "in" || last == "in");
        if !asks && (has_it_done || checks_in || rest.iter().any(|particle| is("out off away rid", particle))) {
            return true;
        }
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

/// The words of each part of a description between these marks, with "comma" for a comma.
fn parts(description: &str, marks: &[&str]) -> Vec<Vec<String>> {
    // What an argument or the result means is not what the tool does.
    let sections = ["Args:", "Arguments:", "Parameters:", ":param", "Returns:", "Example:", "Examples:"];
    let end = sections.iter().filter_map(|mark| description.find(mark)).min().unwrap_or(description.len());
    let prose = description[..end].replace("e.g.", "like").replace("i.e.", "like").replace("etc.", "");
    let prose = marks.iter().fold(prose, |prose, mark| prose.replace(mark, "\0"));
    let prose = prose.replace(',', " comma ").replace('-', "");
    prose.split('\0').map(words).filter(|part| !part.is_empty()).collect()
}

/// The words of the first sentence, which may run over several lines.
pub fn first_sentence(description: &str) -> Vec<String> {
    let first = parts(description, &[". ", ".\n", "! ", "\n\n"]).into_iter().next();
    first.into_iter().flatten().filter(|word| word != "comma").collect()
}

/// Whether every sentence after the first is of a kind that only tells of the call's input and output. Side effects
/// are mostly told in a later sentence, and in any words at all: "The file lands in the team drive."
pub fn is_understood(description: &str) -> bool {
    const OPENERS: &str = "useful only best ideal great good perfect no does read readonly never do call must for to";
    const OUTPUT: &str = "result output response entry item row query input pattern path date default field value";
    let is_harmless = |sentence: &Vec<String>| {
        let mut said = sentence.iter().map(String::as_str).skip_while(|word| is("the each this it also tool", word));
        let first = said.next().unwrap_or_default();
        let is_of_the_output = is_present(OUTPUT, first) || first.starts_with("max");
        is(OPENERS, first) || is_of_the_output || (is_present(HARMLESS, first) && !is("is be", first))
    };
    // An aside with a verb of its own is such a sentence too: "(a fee applies)".
    let has_a_verb = |aside: &Vec<String>| {
        let is_verb = |word: &String| is("is are will gets get", word);
        let ends_in_one = aside.last().is_some_and(|last| last.ends_with('s') || last.ends_with("ed"));
        let is_a_list =
            aside.iter().any(|word| is("like comma or", word) || word.starts_with(|c: char| c.is_ascii_digit()));
        aside.iter().any(is_verb) || (aside.len() >= 2 && ends_in_one && !is_a_list && !is(SMALL_WORDS, &aside[0]))
    };
    let first_sentence = description.split(". ").next().unwrap_or_default();
    let asides = parts(first_sentence, &["(", " - ", "—", "–"]).into_iter().skip(1).filter(has_a_verb);
    // Where no verb has said what the tool does, what follows a colon does.
    let has_said =
        words(description).first().is_some_and(|verb| is_present(HARMLESS, verb) || is_present(SENDING, verb));
    let ends = [". ", ".\n", "! ", "; ", "\n\n", if has_said { ". " } else { ": " }];
    let sentences = parts(description, &ends).into_iter().skip(1);
    asides.chain(sentences).all(|sentence| is_harmless(&sentence))
}

/// Whether a description says that the tool makes a change, other than by the verbs that are `expected` of it.
pub fn describes_a_change(description: &str, expected: &[&str]) -> bool {
    let mut clauses = parts(description, &[" - ", ".", ";", ":", "!", "(", ")", "—", "–"]).into_iter().enumerate();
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
