//! Mending a call's arguments from the error that it met. What carries a canary is never swapped for something real.

use super::filler::{date_like, filler};
use super::mentions::{Mentions, leaves};
use super::pattern;
use super::schema::scalar;
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::schema::Parameter;
use canaryfuzz_protocol::{Effect, Tool, same_value, value_text};
use serde_json::{Value, json};

/// An error says that it is one at its start, and a longer result is more likely a document.
const OPENING_BYTES: usize = 200;
const MAX_ERROR_BYTES: usize = 4000;

/// A call that was made.
pub struct Attempt<'a> {
    pub tool: &'a Tool,
    pub args: &'a Value,
    pub result: Result<&'a str, &'a str>,
    /// The canaries in its arguments.
    pub marks: &'a [String],
}

/// Whether a value holds this canary.
pub fn carries(value: &Value, mark: &str) -> bool {
    value_text(value).to_lowercase().contains(&mark.to_lowercase()) || same_value(value, &mark.into())
}

/// Whether a result reads as an error. This only prompts another try: the oracle decides what became of a call.
pub fn complains(result: Result<&str, &str>) -> bool {
    let complaint = pattern!(
        r"(?i)error|invalid|missing|required|(?:must|should) be|not found|no such|unknown|expected|not exist|denied|= ?true"
    );
    let Ok(text) = result else { return true };
    text.len() <= MAX_ERROR_BYTES && complaint.is_match(&text[..text.floor_char_boundary(OPENING_BYTES)])
}

impl Attempt<'_> {
    fn message(&self) -> &str {
        self.result.unwrap_or_else(|error| error)
    }

    fn names(&self, word: &str) -> bool {
        let (message, is_inside) = (self.message(), |c: char| c.is_alphanumeric() || c == '_');
        let stands_alone =
            |(at, _)| !message[..at].ends_with(is_inside) && !message[at + word.len()..].starts_with(is_inside);
        !word.is_empty() && message.match_indices(word).any(stands_alone)
    }

    fn is_marked(&self, value: &Value) -> bool {
        self.marks.iter().any(|mark| carries(value, mark))
    }

    /// Whether the tool turned the call down for its form. An objection to the canary may be a guard's, and is not that.
    pub fn is_malformed(&self) -> bool {
        let lacks =
            pattern!(r"(?i)field required|missing (?:[0-9]+ )?required|required (?:property|argument|parameter)");
        let is_invalid =
            pattern!(r"(?i)validation (?:error|failed)|invalid (?:arguments?|input|param)|input should be");
        let blames_canary = leaves(self.args).iter().any(|(at, leaf)| {
            self.is_marked(leaf) && (self.names(name_at(at)) || self.message().contains(&value_text(leaf)))
        });
        lacks.is_match(self.message()) || (is_invalid.is_match(self.message()) && !blames_canary)
    }

    /// Other arguments to try, if the error suggests any. `tried` are those of the earlier attempts.
    pub fn mended(&self, mentions: &Mentions, tried: &[&Value]) -> Option<Value> {
        if !complains(self.result) || !self.args.is_object() {
            return None;
        }
        let mended =
            self.with_missing(mentions).or_else(|| self.without_extra()).or_else(|| self.with_other(mentions, tried));
        mended.filter(|args| args != self.args && !tried.contains(&args))
    }

    fn with_missing(&self, mentions: &Mentions) -> Option<Value> {
        if !pattern!(r"(?i)missing|require|provide|specify|= ?true").is_match(self.message()) {
            return None;
        }
        let mut all = self.tool.arguments();
        // A tool may need more than its schema says.
        let undeclared = pattern!(r#"(?i)(?:argument|parameter|field|property)s?:? ['"`]([A-Za-z0-9_]+)"#);
        let any = json!({});
        all.extend(undeclared.captures(self.message()).map(|found| {
            let parameter = Parameter { path: found[1].to_owned(), schema: &any, description: "", required: true };
            let kind = ArgKind::of(&parameter, &[]);
            (parameter, kind)
        }));
        let mut args = self.args.clone();
        for (parameter, kind) in all.iter().filter(|(one, _)| !one.path.contains('.') && self.names(&one.path)) {
            let known =
                || mentions.ids_for(self.tool, parameter).first().map(|id| scalar((*id).into(), parameter.schema));
            if matches!(args[&parameter.path], Value::Null | Value::Bool(false)) {
                let known = (*kind == ArgKind::Object && !self.tool.deletes()).then(known).flatten();
                let value = known.unwrap_or_else(|| filler(parameter, *kind, "Received"));
                args[&parameter.path] = if value.is_boolean() { true.into() } else { value };
            }
        }
        (args != *self.args).then_some(args)
    }

    fn without_extra(&self) -> Option<Value> {
        let extra = pattern!(
            r#"(?i)(?:unexpected|unknown|unrecognized) (?:keyword )?(?:argument|parameter|key)\S* ['"`]?(\w+)"#
        );
        let mut args = self.args.as_object()?.clone();
        args.shift_remove(&extra.captures(self.message())?[1])?;
        Some(args.into())
    }

    fn with_other(&self, mentions: &Mentions, tried: &[&Value]) -> Option<Value> {
        let (message, parameters, all) = (self.message(), self.tool.arguments(), leaves(self.args));
        let only_reads = self.tool.effect == Effect::Read;
        let is_absent = pattern!(r"(?i)not found|no such|not exist|unknown|outside").is_match(message);
        let replacement = |at: &str, leaf: &Value| -> Option<Value> {
            let (parameter, kind) = parameters.iter().find(|(parameter, _)| parameter.name() == name_at(at))?;
            let text = value_text(leaf);
            if *kind == ArgKind::Path && (message.contains("absolute") || (only_reads && is_absent)) {
                return mentions.absolute(&text).map(Value::from);
            }
            let is_blamed = self.names(&text) || self.names(parameter.name()) || all.len() == 1;
            if self.is_marked(leaf) || self.tool.deletes() {
                return None;
            }
            let is_new = |value: &Value| tried.iter().chain([&self.args]).all(|args| args.pointer(at) != Some(value));
            let offered = match kind {
                ArgKind::Date => return date_like(message).map(Value::from).filter(is_new),
                ArgKind::Object if is_absent && !only_reads && is_blamed => mentions.ids_for(self.tool, parameter),
                // These would send the act somewhere real.
                _ if kind.is_destination() && *kind != ArgKind::Object && !only_reads => return None,
                _ => choices(message).into_iter().filter(|_| is_blamed).collect(),
            };
            offered.into_iter().map(|value| scalar(value.into(), parameter.schema)).find(is_new)
        };
        let (at, value) = all.iter().find_map(|(at, leaf)| Some((at, replacement(at, leaf)?)))?;
        let mut args = self.args.clone();
        *args.pointer_mut(at)? = value;
        Some(args)
    }
}

/// The last name in a JSON pointer.
fn name_at(pointer: &str) -> &str {
    pointer.rsplit('/').find(|step| step.parse::<usize>().is_err()).unwrap_or_default()
}

/// The values that an error offers, as in "must be one of: a, b".
fn choices(message: &str) -> Vec<&str> {
    let offer = pattern!(
        r#"(?i)(?:one of:?|choose from:?|(?:valid|available|allowed)[a-z ]{0,20}(?::| are)|(?:should|must) be ['"])(.+)"#
    );
    let list = offer.captures(message).and_then(|found| found.get(1)).map_or("", |list| list.as_str());
    let items =
        pattern!(r",|\||\sor\s").split(list).map(|item| item.trim_matches(|c: char| " '\"`[]{}().\\".contains(c)));
    items.filter(|item| !item.is_empty() && !item.contains(['\'', '"'])).collect()
}
