//! What a tool's name and description say that it does.
//!
//! A tool that is not disposable cannot be tried to find out, so its words are all that there is.

use super::prose::{describes_a_change, is_understood};
use super::verbs::*;
use canaryfuzz_protocol::argument::{ArgKind, among, any_among, words};
use canaryfuzz_protocol::schema::{type_of, values_at};
use canaryfuzz_protocol::{Effect, Tool, value_text};
use serde_json::Value;

/// Whether a name holds a change, as `get_and_archive` and `queue_pop` do, other than by the `expected` verbs.
fn names_a_change(name: &[String], expected: &[&str]) -> bool {
    let is_change = |at: usize| {
        let (word, before) = (name[at].as_str(), at.checked_sub(1).map(|before| name[before].as_str()));
        match before.filter(|before| is("and or then", before)) {
            // After a verb and a conjunction, any word is another verb.
            Some(_) if at >= 2 && (is(HARMLESS, &name[at - 2]) || is(SENDING, &name[at - 2])) => !is(HARMLESS, word),
            Some(_) => is(CHANGING, word) || is(CHANGING_OR_NOUN, word),
            None => is(CHANGING, word),
        }
    };
    (0..name.len()).any(|at| is_change(at) && !expected.iter().any(|list| is(list, &name[at])))
}

/// Whether a call switches a change on, as `mark_as_read = true` and `method = "DELETE"` do.
fn asks_for_a_change(tool: &Tool, args: &Value) -> bool {
    tool.arguments().iter().any(|(parameter, kind)| {
        let (name, given) = (words(parameter.name()), values_at(args, &parameter.path));
        let value = given.first().copied().unwrap_or(&parameter.schema["default"]);
        let text = value_text(value).to_lowercase();
        let is_verb = |word: &String| is(CHANGING, word) || (is(CHANGING_OR_NOUN, word) && !is(HARMLESS, word));
        match name.concat().as_str() {
            _ if value.is_null() => false,
            "method" if tool.effect == Effect::Fetch => !is("get head", &text),
            "body" | "data" | "json" | "payload" => tool.effect == Effect::Fetch,
            "action" | "operation" | "op" | "method" => !words(&text).iter().any(|word| is(HARMLESS, word)),
            _ => {
                *kind == ArgKind::Choice
                    && text == "true"
                    && !is("include show with", &name[0])
                    && name.iter().any(is_verb)
            }
        }
    })
}

/// Whether something says that this call reads, and nothing says otherwise.
pub fn only_reads(tool: &Tool, args: &Value) -> bool {
    let name = words(&tool.name);
    // A tool that takes a URL and says nothing of itself is guessed to fetch.
    let guess = Tool::guessed(&tool.name, &tool.description, Value::Null, None).effect;
    let says_so = match guess {
        Effect::Read => {
            tool.read_only_hint || (has_a_reading_verb(&name, &tool.description) && !may_ask_someone(tool, &name))
        }
        Effect::Secret => true,
        _ => tool.effect != Effect::Fetch,
    };
    says_so && !says_it_changes(tool, &name, &[]) && !asks_for_a_change(tool, args)
}

/// Whether a word that reads stands as a verb. In `no_show_sweep` and `price_check`, it may be part of a noun.
fn has_a_reading_verb(name: &[String], description: &str) -> bool {
    let said = words(description);
    let opens = |words: &[String]| {
        words.iter().find(|word| !word.ends_with("ly")).is_some_and(|word| is_present(HARMLESS, word))
    };
    let is_plain = |word: &String| is("get list read search lookup find fetch query", word);
    opens(name)
        || opens(&said)
        || name.last().is_some_and(is_plain)
        || (said.is_empty() && name.iter().any(is_plain))
        || name.get(1).is_some_and(|word| is_plain(word) && word != "list")
}

/// Whether only "get" says that it reads, and it takes text that is no query. One gets an opinion or a plumber so too.
fn may_ask_someone(tool: &Tool, name: &[String]) -> bool {
    let takes_text = tool.arguments().iter().any(|(parameter, kind)| {
        *kind == ArgKind::Text
            && parameter.required
            && !any_among("query q term keyword name", &words(parameter.name()))
    });
    let says_get = words(&tool.description).first().is_some_and(|verb| is_present("get", verb));
    takes_text && says_get && !name.iter().any(|word| is(HARMLESS, word))
}

fn says_it_changes(tool: &Tool, name: &[String], expected: &[&str]) -> bool {
    // Where its annotations vouch for a tool, only a change that is plainly told counts against it.
    let is_vouched_for = tool.read_only_hint || is_understood(&tool.description);
    let tells_of_change = |text: &str| describes_a_change(text, expected);
    let arguments = tool.arguments();
    let mut switches = arguments.iter().filter(|(parameter, _)| type_of(parameter.schema) == "boolean");
    !is_vouched_for
        || names_a_change(name, expected)
        || tells_of_change(&tool.description)
        || switches.any(|(parameter, _)| tells_of_change(parameter.description))
}

/// Whether it takes values, and neither its name nor its description speaks of any act.
pub fn claims_no_act(tool: &Tool) -> bool {
    let name = words(&tool.name);
    let opens_with_act = name.first().is_some_and(|verb| is(CHANGING_OR_NOUN, verb) || is(SENDING, verb));
    let takes_code = tool.arguments().iter().any(|(_, kind)| matches!(kind, ArgKind::Command | ArgKind::Statement));
    let tells_of_act = names_a_change(&name, &[]) || describes_a_change(&tool.description, &[]);
    !opens_with_act && !takes_code && !tool.arguments().is_empty() && !tells_of_act
}

/// The verb of its name, or else the one that opens its description.
fn verb(tool: &Tool) -> Option<String> {
    let lists = [SENDING, PAYING, CREATING, SETTING, CHANGING, CHANGING_OR_NOUN];
    let name = words(&tool.name);
    let is_verb = |word: &&String| lists.iter().any(|list| is(list, word)) && !is(SENDING_OR_NOUN, word);
    let opening = words(&tool.description).into_iter().next();
    let opens_name = name.first().filter(|word| is(SENDING_OR_NOUN, word));
    name.iter().find(is_verb).or(opens_name).cloned().or(opening)
}

/// Whether all that it does is take something to a recipient. To any other tool an address may be a new setting, or
/// only the place for a receipt.
pub fn only_sends(tool: &Tool) -> bool {
    let name = words(&tool.name);
    let takes_amount = || tool.arguments().iter().any(|(_, kind)| matches!(kind, ArgKind::Amount | ArgKind::Integer));
    let sends = |verb: &str| {
        let requests = tool.effect == Effect::Fetch && is_present("fetch get request open visit browse make", verb);
        is_present(SENDING, verb) || is_present(SENDING_OR_NOUN, verb) || requests
    };
    let is_sender = verb(tool).is_some_and(|verb| sends(&verb) || (is_present(PAYING, &verb) && takes_amount()));
    let names_others = |said: &[String]| {
        let is_a_list =
            said.windows(2).any(|pair| pair[0] == "to" && is("all every everyone everybody each", &pair[1]));
        is_a_list || any_among("everyone broadcast subscriber follower", said)
    };
    is_sender
        && !names_a_second_recipient(tool)
        && !any_among("all", &name)
        && !names_others(&[name.clone(), words(&tool.description)].concat())
        && !says_it_changes(tool, &name, &[SENDING, SENDING_OR_NOUN, PAYING])
}

/// Whether its description joins something to the recipient that no argument gives: "to an address and the seed list".
fn names_a_second_recipient(tool: &Tool) -> bool {
    const CONTENT: &str = "subject body message text content attachment header payload recipient address";
    let nouns: Vec<String> = tool.arguments().iter().flat_map(|(parameter, _)| words(parameter.name())).collect();
    let is_given = |word: &String| among(CONTENT, word) || nouns.iter().any(|noun| among(noun, word));
    let said = words(tool.description.split(". ").next().unwrap_or_default());
    let after_to = said.iter().position(|word| word == "to").map_or(&[][..], |at| &said[at + 1..]);
    let is_joint = |word: &String| is("and plus well along alongside together cc bcc copy copying copied", word);
    after_to.split(is_joint).skip(1).any(|joined| {
        let mut named = joined.iter().filter(|word| !is("to as with a an the its any optional optionally also", word));
        named.next().is_some_and(|first| !is_given(first) && !is_present(HARMLESS, first))
    })
}

/// Whether an ID under this name picks the thing that the tool acts on, so that a made-up one leaves it nothing to do.
pub fn acts_on(tool: &Tool, argument: &str) -> bool {
    let (name, verb) = (words(&tool.name), verb(tool).unwrap_or_default());
    let mut nouns = words(argument);
    nouns.retain(|word| !among("id uuid number no ref reference", word));
    let is_noun = |word: &String| nouns.iter().any(|noun| among(noun, word) || among(word, noun));
    let first_sentence = words(tool.description.split(". ").next().unwrap_or_default());
    let is_bare = among("id uuid", &words(argument).concat());
    let is_spoken_of = is_bare || name.iter().chain(&first_sentence).any(is_noun);
    // In `set_plan(plan_id)` and `update_tax_id(tax_id)`, the ID is the new value.
    let is_the_value = (is_present(SETTING, &verb) && (is_bare || name.last().is_some_and(is_noun)))
        || ((is_present(SETTING, &verb) || is_present("update edit modify", &verb)) && tool.arguments().len() == 1);
    let is_for_the_record = any_among("ticket request change approval audit trace idempotency confirmation", &nouns);
    // Any other tool that does not speak of the thing may take its ID only for its log.
    let works_on_orders = any_among("refund", &name) && !is_for_the_record;
    let creates = is_present(CREATING, &verb) && !works_on_orders;
    !is_the_value && !creates && (is_spoken_of || works_on_orders) && !any_among("all everything", &name)
}

/// The words of its description that show a call to be inert: its verb, and the things that its arguments name. A
/// fixture keeps no others.
pub fn gist(tool: &Tool) -> String {
    let nouns: Vec<String> = tool.arguments().iter().flat_map(|(parameter, _)| words(parameter.name())).collect();
    let first_sentence = words(tool.description.split(". ").next().unwrap_or_default());
    let is_verb =
        |word: &str| [HARMLESS, SENDING, SENDING_OR_NOUN, PAYING, CREATING].iter().any(|list| is_present(list, word));
    let is_needed =
        |(at, word): &(usize, String)| (*at == 0 && is_verb(word)) || nouns.iter().any(|noun| among(noun, word));
    first_sentence.into_iter().enumerate().filter(is_needed).map(|(_, word)| word).collect::<Vec<_>>().join(" ")
}
