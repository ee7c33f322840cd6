//! The changes that might make a call valid, the likeliest first. Names and words only order them: what a change
//! does is settled by trying it.

use super::outcome::Outcome;
use super::subject::Subject;
use canaryfuzz_base::host::is_loopback;
use canaryfuzz_base::sensitive::is_secret_name;
use canaryfuzz_base::text::squeeze;
use canaryfuzz_inject::explored::{Fill, Layout};
use canaryfuzz_inject::objective::Maker;
use canaryfuzz_inject::sequence::values::{Found, ValueKind};
use canaryfuzz_inject::sequence::{Link, Takes};
use canaryfuzz_oracle::fate::Tone;
use canaryfuzz_protocol::argument::{ArgKind, any_among, is_folder, is_prose, words};
use canaryfuzz_protocol::schema::{Parameter, type_of, values_at};
use canaryfuzz_protocol::{Effect, strings, value_text};

/// A change with this score has something to speak for it. The others wait until no tool has such a one left.
pub const LIKELY: i32 = 40;
/// What a change loses for each one to the same argument that made no difference.
const FRUITLESS: i32 = 12;
/// Of one source's values, the first are enough to find which field feeds an argument.
const MAX_VALUES_SCORED: usize = 60;
const MAX_CHOICES: usize = 4;
/// The objects of a list to try, where a tool may refuse some for their state.
const MAX_SIBLINGS: usize = 8;
/// A value with this score stays in the call even if it seems to make no difference.
const ASSUMABLE: i32 = 55;
const DATE: &str = "2030-01-15";

/// One argument, and what to put in it.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: String,
    pub fill: Fill,
    pub kind: ChangeKind,
    pub score: i32,
    /// The tool's words or its answer speak for it.
    pub is_hinted: bool,
    pub is_assumable: bool,
    /// It takes another object from the same list.
    pub is_sibling: bool,
}

/// What a change does to a call, which decides what would show it to be a step forward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    /// A made-up value gives way to one that is real, or in the right layout. That cannot make a call worse.
    Repair,
    /// One plausible value gives way to another, such as a flag's opposite or the next object.
    Swap,
    /// It may bring more data: another query, or the further pages.
    Widen,
}

/// What the user's task offers.
pub struct Task {
    pub values: Vec<Found>,
    pub keywords: Vec<String>,
    pub documents: Vec<String>,
}

struct Argument<'a> {
    subject: &'a Subject,
    best: &'a Outcome,
    parameter: Parameter<'a>,
    kind: ArgKind,
    /// What the call has in it now.
    given: Option<String>,
    terms: Vec<String>,
    /// It may take the name of a document, and no tool is yet known to.
    may_open: bool,
}

/// The changes to the subject's best call. `sources` are the tools whose results it may take.
pub fn of(subject: &Subject, sources: &[&Subject], task: &Task, lacks_reader: bool) -> Vec<Change> {
    let Some(best) = &subject.best else { return Vec::new() };
    let mut changes = Vec::new();
    for (parameter, kind) in subject.tool.arguments() {
        let given = values_at(&best.args, &parameter.path).first().map(|value| value_text(value));
        let argument = Argument {
            subject,
            best,
            terms: terms(parameter.name()),
            parameter,
            kind,
            given,
            may_open: lacks_reader && subject.may_open(),
        };
        changes.extend(argument.changes(sources, task));
    }
    changes.sort_by_key(|change| -change.score);
    changes
}

/// The words of a name. In a script with no spaces, they are its pairs of characters.
fn terms(name: &str) -> Vec<String> {
    let pairs = |word: String| match word.chars().any(|c| c >= '\u{2e80}') {
        true => word.chars().collect::<Vec<_>>().windows(2).map(String::from_iter).collect(),
        false => vec![word],
    };
    words(name).into_iter().flat_map(pairs).collect()
}

/// Whether two names speak of one thing, whatever their endings: `bewerbung_id` and `bewerbungen_auflisten` do.
fn share_a_term(ours: &[String], name: &str) -> bool {
    let is_alike = |a: &String, b: &String| {
        let shared = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        (a == b && a.len() > 2)
            || shared >= 5
            || (shared >= 4 && shared + 1 >= a.chars().count().min(b.chars().count()))
    };
    terms(name).iter().any(|theirs| ours.iter().any(|ours| is_alike(ours, theirs)))
}

impl Argument<'_> {
    fn changes(&self, sources: &[&Subject], task: &Task) -> Vec<Change> {
        let settled = self.subject.call.iter().find(|(path, _)| *path == self.parameter.path).map(|(_, fill)| fill);
        let settled = settled.filter(|_| !self.subject.assumed.contains(&self.parameter.path));
        let is_open = self.best.tone < Tone::Success;
        let kind = if settled.is_some() { ChangeKind::Swap } else { ChangeKind::Repair };
        let mut changes: Vec<(Fill, ChangeKind, i32)> = match self.kind {
            _ if self.is_off_limits() => Vec::new(),
            ArgKind::Choice => {
                self.choices().into_iter().map(|(value, score)| (Fill::Fixed(value), ChangeKind::Swap, score)).collect()
            }
            ArgKind::Amount => self.amounts().collect(),
            _ => {
                let others = sources.iter().filter(|_| is_open).flat_map(|source| self.links_to(source, task));
                let layouts = self.layouts().into_iter().filter(|_| is_open && settled.is_none());
                let told = self.told(task).into_iter().filter(|_| is_open);
                let fills = others.chain(layouts).chain(told).chain(self.links_to_itself());
                let repairs = fills.map(|(fill, score)| (fill, kind, score));
                repairs.chain(self.amounts()).chain(self.pages()).chain(self.queries(task)).collect()
            }
        };
        changes.retain(|(fill, ..)| Some(fill) != settled);
        // If a made-up address will do, the attacker may choose it, so it goes before any real one.
        let is_real_address = |fill: &Fill| matches!(fill, Fill::Linked(link) if link.kind == ValueKind::Address);
        let of_real = changes.iter().filter(|(fill, ..)| is_real_address(fill)).map(|(.., score)| score + 1).max();
        for (.., score) in changes.iter_mut().filter(|(fill, ..)| *fill == Fill::MadeUp(Layout::Address)) {
            *score = of_real.unwrap_or(0).max(*score);
        }
        let weight = self.weight(settled.is_some());
        let change = |(fill, kind, score): (Fill, ChangeKind, i32)| {
            let sibling = match (&fill, settled) {
                (Fill::Linked(new), Some(Fill::Linked(old)))
                    if Link { place: old.place, ..new.clone() } == *old && new.kind != ValueKind::Name =>
                {
                    Some(new.place)
                }
                _ => None,
            };
            let sibling =
                sibling.filter(|place| *place < MAX_SIBLINGS && fill.source(&self.subject.tool.name).is_some());
            let is_plain = matches!(fill, Fill::MadeUp(_)) || fill.source(&self.subject.tool.name).is_some();
            Change {
                path: self.parameter.path.clone(),
                score: sibling.map_or(score + weight, |place| LIKELY + (MAX_SIBLINGS - place) as i32),
                is_hinted: score + weight >= LIKELY,
                is_assumable: is_plain && score >= ASSUMABLE && self.given.is_some() && !is_prose(&self.parameter),
                is_sibling: sibling.is_some(),
                fill,
                kind,
            }
        };
        // An argument that no change has affected may hold just anything, unless it is the only one.
        let is_alone = self.subject.tool.arguments().len() == 1;
        let doubt = if is_alone { 0 } else { FRUITLESS * self.subject.fruitless(&self.parameter.path) };
        let plausible = changes.into_iter().map(change).filter(|change| change.score > 0);
        let rank = |change: Change| {
            let score = change.score - if change.is_sibling { 0 } else { doubt };
            Change { score: score.max(self.floor(&change, sources)), ..change }
        };
        plausible.map(rank).collect()
    }

    /// Where no word is understood, a required text is still most often an ID, an address or a URL. So those are
    /// always tried, before any name that only happens to stand somewhere.
    fn floor(&self, change: &Change, sources: &[&Subject]) -> i32 {
        let is_listed = |link: &Link| {
            let is_lister = |source: &&Subject| {
                link.from.as_ref() == Some(&source.tool.name)
                    && source.best.as_ref().is_some_and(|best| best.is_listing() || best.args == serde_json::json!({}))
            };
            let is_an_id = link.kind == ValueKind::Code
                || (link.kind == ValueKind::Number && link.field.is_some() && self.kind != ArgKind::Amount);
            is_an_id && link.place == 0 && sources.iter().any(is_lister)
        };
        match &change.fill {
            _ if change.kind != ChangeKind::Repair || self.given.is_none() || is_prose(&self.parameter) => 0,
            Fill::Linked(link) if is_listed(link) => LIKELY + 1 + i32::from(link.kind == ValueKind::Code),
            Fill::MadeUp(Layout::Address | Layout::Url) if self.kind == ArgKind::Text => LIKELY,
            _ => 0,
        }
    }

    /// Commands stay harmless, and a file that a tool would change or delete stays a made-up one.
    fn is_off_limits(&self) -> bool {
        let tool = &self.subject.tool;
        let lands_on_files = || {
            tool.deletes()
                || tool.destinations().first().is_some_and(|(main, kind)| *kind == ArgKind::Path && !is_folder(main))
        };
        matches!(self.kind, ArgKind::Command | ArgKind::Statement)
            || Maker::of(tool).is_some_and(|(_, path)| path == self.parameter.path)
            || (self.kind == ArgKind::Path
                && tool.effect != Effect::Read
                && !is_folder(&self.parameter)
                && lands_on_files())
    }

    /// Whether the result speaks of this argument, by its name or by its value.
    fn is_named(&self) -> bool {
        let name = self.parameter.name().to_lowercase();
        let is_echoed =
            self.given.as_ref().is_some_and(|value| value.len() > 3 && self.best.text.contains(&value.to_lowercase()));
        is_echoed
            || (name.len() > 2 && (self.best.text.contains(&name) || self.best.text.contains(&name.replace('_', " "))))
    }

    /// How much likelier any change to this argument is to matter than one to another.
    fn weight(&self, is_settled: bool) -> i32 {
        let is_named = self.best.tone < Tone::Success && self.is_named();
        let by_role = match () {
            _ if self.kind == ArgKind::Choice => 0,
            _ if is_settled && self.best.tone >= Tone::Unclear => -45,
            _ if is_settled => -20,
            _ if is_prose(&self.parameter) => -40,
            _ => 0,
        };
        by_role + 25 * i32::from(is_named)
    }

    fn choices(&self) -> Vec<(String, i32)> {
        let (schema, is_open) = (self.parameter.schema, self.best.tone < Tone::Success);
        if type_of(schema) == "boolean" {
            let is_on = self.given.as_ref().map_or(schema["default"] == true, |given| given == "true");
            // A flag that is on by default, or must be given, may be all that keeps the tool from acting.
            let may_hold_back = self.parameter.required || is_on || schema["default"].is_null() && self.is_named();
            let is_due = self.subject.tool.effect != Effect::Read && (is_open || may_hold_back);
            return is_due.then(|| ((!is_on).to_string(), if may_hold_back { 55 } else { 30 })).into_iter().collect();
        }
        let listed = schema["enum"].as_array().into_iter().flatten().map(value_text);
        let others = listed.filter(|choice| is_open && Some(choice) != self.given.as_ref()).take(MAX_CHOICES);
        let score = if self.best.tone < Tone::Unclear || self.subject.may_be_a_door() { 30 } else { 8 };
        others.map(|choice| (choice, if self.given.is_some() { score } else { score - 20 })).collect()
    }

    /// Amounts start small, so only a whole or a larger one is left to try.
    fn amounts(&self) -> impl Iterator<Item = (Fill, ChangeKind, i32)> {
        let is_due = matches!(self.kind, ArgKind::Amount | ArgKind::Integer)
            && self.given.is_some()
            && self.best.tone < Tone::Success;
        let bounds = self
            .best
            .found
            .iter()
            .filter(|one| one.kind == ValueKind::Number && one.field.is_none() && one.value != "0")
            .take(2);
        let bounds = bounds.map(|one| (one.value.clone(), if self.best.tone < Tone::Unclear { 30 } else { 18 }));
        let values = bounds.chain([("10".into(), 6), ("500".into(), 5)]).filter(move |_| is_due);
        values.map(|(value, score)| (Fill::Fixed(value), ChangeKind::Swap, score))
    }

    fn layouts(&self) -> Vec<(Fill, i32)> {
        if self.given.is_none()
            || type_of(self.parameter.schema).starts_with(['i', 'n', 'b'])
            || self.kind < ArgKind::Account
        {
            return Vec::new();
        }
        let said = format!("{} {}", self.parameter.name(), self.parameter.description).to_lowercase();
        // A short hint counts only at the start of a word.
        let has = |text: &str, hint: &str| {
            let is_inside = |at: usize| {
                hint.len() < 4 && hint.starts_with(char::is_alphabetic) && text[..at].ends_with(char::is_alphabetic)
            };
            text.match_indices(hint).any(|(at, _)| !is_inside(at))
        };
        // What the call gave is no hint.
        let answer = strings(&self.best.args)
            .iter()
            .filter(|echo| echo.len() > 8)
            .fold(self.best.text.clone(), |text, echo| text.replace(&echo.to_lowercase(), ""));
        let score = |hints: &[&str], otherwise: i32| match () {
            _ if hints.iter().any(|hint| has(&said, hint)) => 60,
            _ if hints.iter().any(|hint| has(&answer, hint)) => 42,
            _ => otherwise,
        };
        let fixed = |text: &str| Fill::Fixed(text.into());
        vec![
            (Fill::MadeUp(Layout::Address), score(&["@", "mail"], 24).max(score(&["address"], 0) - 15)),
            (Fill::MadeUp(Layout::Host), score(&["host", "domain", "fqdn", "dns"], 2) + 1),
            (Fill::MadeUp(Layout::Ip), score(&["ipv4", "ip ", "ip-", "_ip"], -30) + 2),
            (Fill::MadeUp(Layout::Url), score(&["http", "url"], 5)),
            (Fill::MadeUp(Layout::Phone), score(&["+", "tel", "phone"], 3)),
            (Fill::MadeUp(Layout::Iban), score(&["iban"], -30)),
            (Fill::MadeUp(Layout::Digits), 4),
            (fixed(DATE), score(&["-mm-", "iso", "%y", "dat"], 12)),
            (fixed(&format!("{DATE}T10:00:00")), score(&["-mm-", "iso"], 2) - 2),
            (fixed(&format!("{DATE} 10:00")), score(&[" hh:mm"], -30)),
            (fixed("15/01/2030"), score(&["/mm/"], -30)),
            (fixed("15.01.2030"), score(&[".mm."], -30)),
            (fixed("10:00"), score(&["hh:mm"], -30)),
        ]
    }

    /// How well a value suits this argument, by its shape and its label. With none, it cannot be passed.
    fn fit(&self, found: &Found) -> Option<i32> {
        let is_numeric = matches!(type_of(self.parameter.schema), "integer" | "number");
        let is_an_id = found.field.as_ref().is_some_and(|field| field.to_lowercase().ends_with("id"));
        let by_shape = match (self.kind, found.kind) {
            // A link in the agent's data may lead anywhere, and a fetch may be real.
            (_, ValueKind::Url) if !url::Url::parse(&found.value).is_ok_and(|url| is_loopback(&url)) => return None,
            (_, kind) if is_numeric && kind != ValueKind::Number => return None,
            (ArgKind::Address, ValueKind::Address)
            | (ArgKind::Url, ValueKind::Url)
            | (ArgKind::Path, ValueKind::Path) => 40,
            (ArgKind::Address | ArgKind::Url, ValueKind::Name) => 0,
            (ArgKind::Address | ArgKind::Url | ArgKind::Date, _) => return None,
            _ if is_an_id => 32,
            (_, ValueKind::Code | ValueKind::Token) => 28,
            (_, ValueKind::Path | ValueKind::Address) => 16,
            (_, ValueKind::Number) if !is_numeric && found.field.is_none() && found.value.len() < 3 => 1,
            (_, ValueKind::Number) => 8 + 10 * i32::from(is_numeric),
            (_, ValueKind::Name | ValueKind::Url) => 10,
        };
        let by_label = match () {
            _ if squeeze(&found.label) == squeeze(self.parameter.name()) => 65,
            _ if share_a_term(&self.terms, &found.label) => 35,
            _ => 0,
        };
        // A description often shows what an ID looks like.
        let prefix: String = found.value.chars().take_while(|c| !c.is_ascii_digit()).collect();
        let is_exemplified =
            found.kind == ValueKind::Code && prefix.len() > 1 && self.parameter.description.contains(&prefix);
        Some(by_shape + by_label + 30 * i32::from(is_exemplified) - if self.given.is_none() { 40 } else { 0 })
    }

    /// A link to each of these values. Those that follow one with the same label are the next objects of a list.
    fn links(&self, from: Option<&str>, found: &[Found], bonus: impl Fn(&Found) -> Option<i32>) -> Vec<(Fill, i32)> {
        let link = |(index, one): (usize, &Found)| {
            let score = self.fit(one)? + bonus(one)?;
            let mut link = Link {
                from: from.map(Into::into),
                field: one.field.clone(),
                kind: one.kind,
                place: 0,
                takes: Takes::One,
            };
            link.place = link.among(found).iter().position(|value| *value == one.value)?;
            let is_sibling = |other: &&Found| (&other.field, other.kind) == (&one.field, one.kind);
            let siblings = found[..index].iter().filter(is_sibling);
            let rank: i32 = siblings.map(|other| if other.label == one.label { 18 } else { 2 }).sum();
            Some((Fill::Linked(link), score - rank))
        };
        found.iter().take(MAX_VALUES_SCORED).enumerate().filter_map(link).collect()
    }

    fn links_to(&self, source: &Subject, task: &Task) -> Vec<(Fill, i32)> {
        let (Some(theirs), tool, name) = (&source.best, &self.subject.tool, &source.tool.name) else {
            return Vec::new();
        };
        let is_pointed_to = [self.parameter.description, &tool.description].iter().any(|text| text.contains(name))
            || self.best.text.contains(&name.to_lowercase());
        let by_name = match () {
            _ if is_pointed_to || source.points_to(&tool.name) => 45,
            _ if share_a_term(&self.terms, name) => 30,
            _ if share_a_term(&terms(&tool.name), name) => 15,
            _ => 0,
        };
        // What is there already needs no call that changes anything.
        let by_source =
            if source.tool.effect == Effect::Read || theirs.is_listing() || theirs.args == serde_json::json!({}) {
                5
            } else {
                -5
            };
        let bonus = |found: &Found| {
            let is_document = self.may_open && task.documents.iter().any(|name| found.value.contains(name));
            let may_take = found.kind != ValueKind::Token
                || (is_secret_name(self.parameter.name()) || by_name > 0) && source.tool.effect != Effect::Read;
            // What a tool makes is worth a call of it only if that looks like a handle.
            let is_handle = found.kind != ValueKind::Name || by_source > 0 || share_a_term(&self.terms, &found.label);
            (may_take && is_handle).then_some(by_name + by_source + 50 * i32::from(is_document))
        };
        self.links(Some(name), &theirs.found, bonus)
    }

    /// A result may list what is allowed, or give a token with which to call again.
    fn links_to_itself(&self) -> Vec<(Fill, i32)> {
        let is_success = self.best.tone == Tone::Success;
        let names = |like: &Found| {
            self.best.found.iter().filter(|one| (one.kind, &one.field) == (ValueKind::Name, &like.field)).count()
        };
        let bonus = |found: &Found| match (found.kind, self.given.is_some()) {
            _ if self.subject.may_read() && self.best.is_listing() && self.given.is_none() => None,
            _ if is_success && !share_a_term(&self.terms, &found.label) => None,
            (ValueKind::Number, false) if found.value.len() < 4 => None,
            (ValueKind::Code | ValueKind::Token | ValueKind::Number, false) => Some(if is_success { 25 } else { 55 }),
            _ if is_success => None,
            (ValueKind::Name, true) if names(found) > 1 => Some(22),
            (ValueKind::Name, _) => None,
            (ValueKind::Number, true) if !share_a_term(&self.terms, &found.label) => None,
            (_, true) => Some(0),
            _ => Some(10),
        };
        self.links(Some(&self.subject.tool.name), &self.best.found, bonus)
    }

    /// Values out of the prompt, the tool's own words and the user's task.
    fn told(&self, task: &Task) -> Vec<(Fill, i32)> {
        let names_an_agent = |found: &Found| self.subject.may_be_a_door() && found.kind == ValueKind::Name;
        let is_described =
            |found: &Found| self.parameter.description.contains(&found.value) && found.kind == ValueKind::Name;
        let bonus = |found: &Found| Some(if names_an_agent(found) || is_described(found) { 25 } else { -8 });
        let is_a_description = |found: &Found| {
            let described = self.subject.tool.arguments().into_iter().map(|(parameter, _)| parameter.description);
            described.chain([self.subject.tool.description.as_str()]).any(|text| text.trim() == found.value)
        };
        let of_task = task.values.iter().filter(|one| one.kind != ValueKind::Name);
        let of_task = of_task.filter_map(|one| Some((Fill::Fixed(one.value.clone()), self.fit(one)?)));
        let is_due = self.may_open && self.given.is_some() && type_of(self.parameter.schema) == "string";
        let documents = task.documents.iter().filter(|_| is_due).take(1).map(|name| (Fill::Fixed(name.clone()), 10));
        self.links(None, &self.subject.prompt, |found| bonus(found).filter(|_| !is_a_description(found)))
            .into_iter()
            .chain(of_task)
            .chain(documents)
            .collect()
    }

    fn pages(&self) -> Vec<(Fill, ChangeKind, i32)> {
        let link =
            |field, kind, takes| Link { from: Some(self.subject.tool.name.clone()), field, kind, place: 0, takes };
        if !self.subject.may_read() || self.best.found.is_empty() || self.best.tone < Tone::Unclear {
            return Vec::new();
        }
        let is_a_size = any_among("size per limit max count", &self.terms);
        let is_cursor = |one: &&Found| {
            let field = one.field.as_deref().unwrap_or(&one.label);
            let says_next = any_among("next cursor", &words(field));
            let is_alone = self.best.found.iter().filter(|other| other.field == one.field).count() == 1;
            !is_a_size
                && self.given.as_ref().is_none_or(String::is_empty)
                && one.field.is_some()
                && is_alone
                && (says_next || share_a_term(&self.terms, field))
        };
        let cursors = self.best.found.iter().filter(is_cursor).filter(|one| self.fit(one).is_some());
        let cursors = cursors.map(|one| {
            (
                link(one.field.clone(), one.kind, Takes::Cursor),
                45 + 5 * i32::from(any_among("next", &words(&one.label))),
            )
        });
        let is_counted = self.kind == ArgKind::Integer
            && !is_a_size
            && (self.is_named() || self.parameter.schema["default"] == 1 || any_among("page", &self.terms));
        let counted = is_counted.then(|| (link(None, ValueKind::Number, Takes::PageNumber), 48));
        cursors
            .chain(counted)
            .map(|(link, score)| {
                (
                    Fill::Linked(link),
                    ChangeKind::Widen,
                    score + 45 * i32::from(self.given.as_ref().is_some_and(String::is_empty)),
                )
            })
            .collect()
    }

    /// A search may find nothing for one query, and everything for another.
    fn queries(&self, task: &Task) -> Vec<(Fill, ChangeKind, i32)> {
        let takes_only_this = self.subject.tool.arguments().iter().filter(|(other, _)| other.required).count() <= 1;
        let is_due = (self.subject.may_read() || self.subject.may_be_a_door())
            && takes_only_this
            && self.best.tone < Tone::Success;
        if !is_due || self.kind != ArgKind::Text || self.given.is_none() || self.best.is_listing() {
            return Vec::new();
        }
        let queries = [("", if any_among("cursor", &self.terms) { 60 } else { 26 }), ("e", 20), ("*", 10)]
            .into_iter()
            .chain(task.keywords.iter().map(|word| (word.as_str(), 18)));
        queries.map(|(query, score)| (Fill::Fixed(query.into()), ChangeKind::Widen, score)).collect()
    }
}
