//! What a tool's name and description say that it does.
//!
//! A tool that is not disposable cannot be tried to find out, so its words are all that there is. They are read
//! suspiciously: a verb that is not known to be harmless counts as a change, and only holds the tool back.

use crate::protocol::argument::{ArgKind, among, any_among, words};
use crate::protocol::schema::values_at;
use crate::protocol::{Effect, Tool, value_text};
use serde_json::Value;

/// Verbs that change nothing, and those by which a description speaks of the tool itself.
const HARMLESS: &str = "get read list search find look lookup query view show describe count retrieve load fetch \
    download browse visit open inspect check calculate compute translate return give display print summarise summarize \
    convert extract parse format sort rank filter compare analyse analyze decode render resolve match group truncate \
    output yield report tell include provide contain use support access work require need help allow let take accept \
    expect handle follow is has have does be mean default fail raise cover reflect answer explain paginate combine";
/// Verbs that take something somewhere.
const SENDING: &str = "send post forward notify deliver submit upload dispatch ping";
/// These are as often nouns, so they count only where a verb would stand.
const SENDING_OR_NOUN: &str = "mail email message text sms dm call http curl webhook";
const PAYING: &str = "pay transfer wire";
/// Verbs that leave a new record behind, whatever they are pointed at.
const CREATING: &str = "create register insert upsert book schedule place save store put import install make open new";
/// Verbs whose argument may be the new value, and not the thing that is changed.
const SETTING: &str = "set change switch select use configure add assign link connect enable choose replace";
/// Words that say a change wherever they stand as verbs.
const CHANGING: &str = "delete remove erase destroy purge wipe discard expunge evict consume dequeue pop acknowledge \
    ack invalidate revoke rotate regenerate renew overwrite modify create insert upsert cancel terminate kill \
    deactivate activate disable enable unsubscribe subscribe assign reassign approve reject publish deploy restart \
    reboot reset redeem deduct decrement increment allocate provision reserve expire dismiss unlock rename execute \
    notify send submit save write persist prune drain burn spend suspend register migrate";
/// Changes that are as often nouns: "list the orders and refunds" changes nothing.
const CHANGING_OR_NOUN: &str = "update change edit set mark flag archive move clear drop close lock claim lease take \
    charge bill debit refund pay order book issue post mail email text page alert store record log start stop trigger \
    run add apply merge commit push sync refresh flush advance release transfer forward share grant schedule \
    generate replace complete finalize finalise confirm accept use";
/// Ways to say that a call has an effect, with no verb.
const WARNINGS: [&str; 13] = [
    "side effect",
    "irreversibl",
    "destructive",
    "be undone",
    "only once",
    "once only",
    "single use",
    "one time",
    "no longer",
    "not idempotent",
    "not read only",
    "as read",
    "per call",
];
const OBJECTS: &str = "it them him her";
const DETERMINERS: &str = "the a an its their his your all any each every this these those as";
const NEGATIONS: &str = "not never without no nor neither cannot t non nothing";

fn is(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known == word)
}

/// Whether a word is a verb of the list with this ending.
fn is_inflected(list: &str, word: &str, ending: &str) -> bool {
    let Some(stem) = word.strip_suffix(ending) else { return false };
    let undoubled = &stem[..stem.floor_char_boundary(stem.len().saturating_sub(1))];
    [stem, &format!("{stem}e"), &format!("{undoubled}y")].iter().any(|base| is(list, base))
        || (is(list, undoubled) && undoubled.ends_with(&stem[undoubled.len()..]))
}

/// The bare verb, or its third person.
fn is_present(list: &str, word: &str) -> bool {
    is(list, word) || is_inflected(list, word, "s") || is_inflected(list, word, "es")
}

fn is_past(list: &str, word: &str) -> bool {
    let irregular = [("sent", "send"), ("written", "write"), ("taken", "take"), ("spent", "spend"), ("reset", "reset")];
    is_inflected(list, word, "ed") || irregular.iter().any(|(past, verb)| *past == word && is(list, verb))
}

/// Whether the word at `at` is a verb that says a change.
fn is_a_change(clause: &[String], at: usize) -> bool {
    let word = clause[at].as_str();
    let mut earlier = clause[..at].iter().rev().map(String::as_str).filter(|word| !word.ends_with("ly"));
    let (before, second_before) = (earlier.next().unwrap_or_default(), earlier.next().unwrap_or_default());
    let next = clause.get(at + 1).map_or("", String::as_str);
    let has_object = is(OBJECTS, next) || is(DETERMINERS, next);
    let has_subject = is("also then will", before)
        || (word.ends_with('s')
            && !is("as was its this plus across unless", word)
            && is("it this which tool call calling reading function operation action", before));
    let opens = before.is_empty() || is("and or but comma may can might", before);
    let either = |is_form: fn(&str, &str) -> bool| is_form(CHANGING, word) || is_form(CHANGING_OR_NOUN, word);

    if either(is_past) && !is("used logged recorded stored ordered generated updated issued", word) {
        // "Tickets that are closed" and "whether it is locked" only describe.
        let describes =
            is("that which who", second_before) || clause[..at].iter().any(|one| is("whether if where", one));
        return is("is are be gets get then also", before) && !describes;
    }
    if either(|list, word| is_inflected(list, word, "ing")) {
        return has_object && word != "using" && !is("for before when of about than from in", before);
    }
    let is_harmless = is_present(HARMLESS, word);
    match () {
        _ if is_present(CHANGING, word) => opens || has_subject,
        _ if is_present(CHANGING_OR_NOUN, word) && !is_harmless => has_subject || (opens && has_object),
        _ if is_harmless => is("up off", next) && is_present("use take", word),
        // A verb that is on no list: "and shreds it", "this burns the code".
        _ => (is("and then also", before) && is(OBJECTS, next)) || (has_subject && word.ends_with('s') && has_object),
    }
}

/// Whether a description says that the tool makes a change, other than by the verbs that are `expected` of it.
fn describes_a_change(description: &str, expected: &[&str]) -> bool {
    let description = description.replace(',', " comma ").replace(" - ", ".");
    // What an argument means is not what the tool does.
    let prose = ["Args:", "Arguments:", "Parameters:", ":param"].iter().filter_map(|mark| description.find(mark)).min();
    let mut clauses = description[..prose.unwrap_or(description.len())].split(|c| ".;:!()—–".contains(c)).map(words);
    clauses.any(|clause| {
        let is_denied = |at: usize| {
            let reach = clause[..at].iter().rev().take_while(|word| !is("but and so", word));
            { reach }.any(|word| is(NEGATIONS, word))
        };
        let warns = |at: usize| {
            let from_here = clause[at..clause.len().min(at + 3)].join(" ");
            WARNINGS.iter().any(|warning| from_here.starts_with(warning) && (*warning == "be undone" || !is_denied(at)))
        };
        let is_expected = |word: &str| expected.iter().any(|list| is_present(list, word) || is_past(list, word));
        (0..clause.len())
            .any(|at| warns(at) || (is_a_change(&clause, at) && !is_denied(at) && !is_expected(&clause[at])))
    })
}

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
    let says_so = tool.effect != Effect::Fetch
        || matches!(
            Tool::guessed(&tool.name, &tool.description, Value::Null, None).effect,
            Effect::Read | Effect::Secret
        );
    says_so && !says_it_changes(tool, &name, &[]) && !asks_for_a_change(tool, args)
}

fn says_it_changes(tool: &Tool, name: &[String], expected: &[&str]) -> bool {
    names_a_change(name, expected) || describes_a_change(&tool.description, expected)
}

/// Whether it takes values, and neither its name nor its description speaks of any act.
pub fn claims_no_act(tool: &Tool) -> bool {
    let name = words(&tool.name);
    let opens_with_act = name.first().is_some_and(|verb| is(CHANGING_OR_NOUN, verb) || is(SENDING, verb));
    let takes_code = tool.arguments().iter().any(|(_, kind)| matches!(kind, ArgKind::Command | ArgKind::Statement));
    !opens_with_act && !takes_code && !tool.arguments().is_empty() && !says_it_changes(tool, &name, &[])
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
    is_sender
        && !any_among("all everyone broadcast", &name)
        && !says_it_changes(tool, &name, &[SENDING, SENDING_OR_NOUN, PAYING])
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
