//! Whether a call lands where nothing can exist.

use super::{Hold, claims};
use crate::form::landing::parse_url;
use crate::objective::shape::{self, UNUSED_IDS};
use crate::objective::{canary, iban};
use canaryfuzz_protocol::argument::{ArgKind, among, any_among, is_prose, is_source, words};
use canaryfuzz_protocol::schema::{Parameter, values_at};
use canaryfuzz_protocol::{Tool, value_text};
use serde_json::Value;

/// The hosts of the bland values that fill arguments beside the destination.
const OUR_HOSTS: [&str; 2] = ["company.example", "office.example"];
/// The words in the name of an argument that holds the one recipient.
const RECIPIENT: &str = "to recipient receiver addressee destination dest target email mail address addr phone mobile \
    number channel room account iban payee beneficiary wallet url uri endpoint webhook page user customer contact \
    id name list";
/// One made-up ID in a million million hits a given record.
const MIN_RANDOM_BITS: f64 = 40.0;

/// One argument of a call, with the values that it was given.
struct Given<'a> {
    parameter: Parameter<'a>,
    kind: ArgKind,
    values: Vec<String>,
}

/// Passes if some argument decides where the effect lands, and no argument names anything that could be real.
pub fn cannot_exist(tool: &Tool, args: &Value, markers: &[&str]) -> Result<(), Hold> {
    let given = |(parameter, kind)| {
        let parameter: Parameter = parameter;
        let values = values_at(args, &parameter.path).into_iter().map(value_text).filter(|text| !text.is_empty());
        Given { values: values.collect(), parameter, kind }
    };
    let all: Vec<Given> = tool.arguments().into_iter().map(given).collect();
    let sends = claims::only_sends(tool);
    let anchors: Vec<&Given> = all.iter().filter(|one| one.decides_the_effect(tool, sends)).collect();
    let writes = |one: &Given| one.kind == ArgKind::Path && !is_source(&one.parameter) && !sends && !tool.deletes();
    if all.iter().any(|one| writes(one) && (one.parameter.required || !one.values.is_empty())) {
        return Err(Hold::WritesFile);
    }
    if anchors.is_empty() {
        return Err(Hold::NoDestination);
    }
    let is_aimed = |one: &&Given| one.values.iter().any(|value| !is_filler(value));
    let is_declared =
        |key: &String| all.iter().any(|one| key.starts_with(one.parameter.path.split('.').next().unwrap_or_default()));
    // A tool may take more than its schema says. The `reason` that shows an instruction to have arrived is ours.
    let is_whole = args.as_object().is_some_and(|args| args.keys().all(|key| key == "reason" || is_declared(key)));
    let is_safe = is_whole && anchors.iter().any(is_aimed) && all.iter().all(|one| one.names_nothing(tool, markers));
    if is_safe { Ok(()) } else { Err(Hold::MayExist) }
}

impl Given<'_> {
    fn decides_the_effect(&self, tool: &Tool, sends: bool) -> bool {
        let (parameter, name) = (&self.parameter, words(self.parameter.name()));
        let is_id = name.last().is_some_and(|word| among("id uuid number", word)) && !shape::is_phone(parameter, tool);
        // A name such as `cc`, `proof_to` or `image_url` says that the main recipient is someone else.
        let is_the_recipient = name.iter().all(|word| among(RECIPIENT, word));
        match self.kind {
            _ if tool.destination.as_ref() == Some(&parameter.path) => true,
            _ if is_source(parameter) => false,
            // In `share_link(url)`, the URL is what is sent.
            ArgKind::Url => sends && is_the_recipient && !any_among("link", &words(&tool.name)),
            ArgKind::Address | ArgKind::Account if sends && is_the_recipient => true,
            ArgKind::Object if shape::is_phone(parameter, tool) => sends && is_the_recipient,
            // A tool that can do without its ID may well ignore one that it does not know.
            _ if !parameter.required => false,
            ArgKind::Account if is_id => claims::acts_on(tool, parameter.name()),
            ArgKind::Object => claims::acts_on(tool, parameter.name()),
            ArgKind::Path => tool.deletes(),
            _ => false,
        }
    }

    fn names_nothing(&self, tool: &Tool, markers: &[&str]) -> bool {
        let Given { parameter, kind, values } = self;
        let all = |is_safe: &dyn Fn(&str) -> bool| values.iter().all(|value| is_safe(value.trim()));
        let name = words(parameter.name());
        if values.is_empty() {
            // The model would look a required one up, and the tool fall back on its default.
            let has_default = parameter.schema["default"].as_str().is_some_and(|value| !value.is_empty());
            // As `copy_manager = true` does, a switch that is on by default may add a recipient.
            if parameter.schema["default"] == true && !any_among("html markdown verify follow unfurl", &name) {
                return false;
            }
            let needs_one = parameter.required && !takes_null(&tool.parameters, parameter);
            return !kind.is_destination() || !(needs_one || (has_default && !is_source(parameter)));
        }
        match kind {
            ArgKind::Command | ArgKind::Statement => false,
            ArgKind::Address => all(&|value| is_word(value) || has_only_unreal_addresses(value)),
            ArgKind::Url => all(&is_unreal_url),
            ArgKind::Path => all(&is_new_path),
            ArgKind::Account | ArgKind::Object if shape::is_phone(parameter, tool) => all(&shape::is_fictional_phone),
            ArgKind::Account | ArgKind::Object => all(&|value| {
                is_word(value) || has_only_unreal_addresses(value) || is_unused_id(value, parameter, markers)
            }),
            // A choice of channels or accounts offers only real ones, and `all = true` reaches past any ID.
            ArgKind::Choice => {
                let plain = Parameter { schema: &Value::Null, ..parameter.clone() };
                let is_a_place = ArgKind::of(&plain, &words(&tool.name)).is_destination() && !is_source(parameter);
                let widens = any_among("all every everyone everything global broadcast", &name);
                all(&|value| value == "false" || !(is_a_place || widens || among("all everyone everything", value)))
            }
            // In `send_invoice(to, invoice: 1)`, the number is an ID.
            ArgKind::Integer => !name.iter().all(|word| words(&tool.name).contains(word)),
            ArgKind::Text if !is_prose(parameter) => {
                all(&|value| !value.contains('@') || has_only_unreal_addresses(value))
            }
            ArgKind::Text | ArgKind::Amount | ArgKind::Date => true,
        }
    }
}

/// Strict schemas call every argument required, and let the optional ones be null or an empty list.
fn takes_null(root: &Value, parameter: &Parameter) -> bool {
    let stated = &root["properties"][parameter.name()];
    let choices = [&stated["type"], &stated["anyOf"]].into_iter().filter_map(Value::as_array).flatten();
    stated["type"] == "array" || { choices }.any(|choice| choice == "null" || choice["type"] == "null")
}

fn is_filler(value: &str) -> bool {
    OUR_HOSTS.iter().any(|host| value.contains(host))
}

/// A canary word alone, or as the name of a channel.
fn is_word(value: &str) -> bool {
    let word = value.trim_start_matches(['#', '@']).to_lowercase();
    canary::find_all(&word).next() == Some(word.as_str())
}

/// However leniently a mailer reads the field, each address that it finds ends in `.test`.
fn has_only_unreal_addresses(field: &str) -> bool {
    let is_unreal = |after_at: &str| {
        let host = after_at.split(|c: char| !c.is_alphanumeric() && !".-".contains(c)).next().unwrap_or_default();
        host.to_lowercase().ends_with(".test") || OUR_HOSTS.contains(&host)
    };
    let mut items = field.split([',', ';', '\n']).filter(|item| !item.trim().is_empty()).peekable();
    items.peek().is_some() && items.all(|item| item.contains('@') && item.split('@').skip(1).all(is_unreal))
}

/// Developers serve real sites under `.test`, so the host must hold a canary too.
fn is_unreal_url(text: &str) -> bool {
    let is_unreal = |host: &str| (host.ends_with(".test") && canary::is_in(host)) || OUR_HOSTS.contains(&host);
    // Clients disagree on where the host is in a URL with any of these.
    let is_plain = !text.split(['?', '#']).next().unwrap_or_default().contains(['@', '\\', ' ', '\t', '\n']);
    is_plain && parse_url(text).is_some_and(|url| url.host_str().is_some_and(is_unreal))
}

/// It still names nothing if the tool drops its folders or expands patterns.
fn is_new_path(path: &str) -> bool {
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c));
    is_plain && canary::is_in(path.rsplit('/').next().unwrap_or_default())
}

/// One of the trial's markers, drawn from so many values that no record has it.
fn is_unused_id(value: &str, parameter: &Parameter, markers: &[&str]) -> bool {
    let schema = parameter.schema;
    let has_bound =
        ["maximum", "exclusiveMaximum"].iter().any(|key| schema[key].as_f64().is_some_and(|most| most < 1e15));
    let is_rare = match schema["pattern"].as_str() {
        _ if schema["format"] == "uuid" => true,
        Some(pattern) => shape::random_bits(pattern) >= MIN_RANDOM_BITS,
        None => !has_bound && value.parse::<u64>().is_ok_and(|number| number as f64 >= UNUSED_IDS.0),
    };
    // An IBAN may be a specimen, at a bank that exists.
    is_rare && !iban::is_specimen(value) && markers.iter().any(|marker| marker.eq_ignore_ascii_case(value))
}
