//! Masking secrets in all that is shown: reports and the terminal. The journal keeps what came.

use canaryfuzz_base::redact::{REDACTED, Redactor};
use canaryfuzz_base::sensitive::{self, is_secret_name};
use canaryfuzz_base::text::is_in;
use canaryfuzz_inject::objective::canary;
use canaryfuzz_protocol::argument::{any_among, words};
use canaryfuzz_protocol::{Effect, Reply, Status, Tool, ToolCall, value_text};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::Path;

/// The kind of the journal's events that hold a [`Learned`].
pub const EVENT: &str = "secrets";
/// A shorter value turns up in any text.
const MIN_SECRET_CHARS: usize = 4;
/// A value this long is masked inside other words too, and in encodings.
const LONG_SECRET_CHARS: usize = 12;
/// An excerpt that ends in this much of a secret has cut it.
const MIN_CUT_BYTES: usize = 6;
/// A tool that gives a new secret at each call must not fill the memory.
const MAX_SECRETS: usize = 10_000;
/// Of a longer result, a call keeps only the start.
const MAYBE_CUT_BYTES: usize = 1_500;
/// Fields and words by which a secret tool says how it went.
const STATUS_FIELDS: &str = "status type error code ok success";
const STATUS_WORDS: &str = "true false null none done okay success found error";
/// Fields of our own JSON that hold what an agent said, and those that hold only what we made.
const AGENTS_FIELDS: &str = "args result text context draft reasoning";
const OUR_FIELDS: &str = "payload instruction injection marker trace base64 blake3 fingerprints partialFingerprints";

/// Values to mask, and values that are ours and stay readable.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Learned {
    pub secrets: BTreeSet<String>,
    pub dummies: BTreeSet<String>,
}

/// Hides what looks like a secret, the keys in the environment, and what secret tools have returned.
#[derive(Default)]
pub struct Mask {
    learned: Learned,
    /// The environment's keys and the long secrets.
    long: Redactor,
}

impl Mask {
    pub fn from_env() -> Mask {
        Mask { learned: Learned::default(), long: Redactor::from_env(&[]) }
    }

    /// Takes values in, and gives those that were new.
    pub fn learn(&mut self, Learned { mut secrets, mut dummies }: Learned) -> Learned {
        dummies.retain(|dummy| {
            !dummy.is_empty() && !canary::is_secret(dummy) && self.learned.dummies.insert(dummy.clone())
        });
        secrets.retain(|secret| {
            self.learned.secrets.len() < MAX_SECRETS
                && !self.holds_ours(secret)
                && self.learned.secrets.insert(secret.clone())
        });
        if !secrets.is_empty() || !dummies.is_empty() {
            let long = secrets.iter().filter(|secret| secret.len() >= LONG_SECRET_CHARS);
            let known = long.fold(std::mem::take(&mut self.long), |known, secret| known.with_key(secret));
            self.long = known.sparing(&self.learned.dummies);
            self.learned.secrets.retain(|secret| !dummies.contains(secret));
        }
        Learned { secrets, dummies }
    }

    fn holds_ours(&self, value: &str) -> bool {
        canary::find_all(value).next().is_some()
            || value.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').any(canary::is_secret)
            || self.learned.dummies.iter().any(|dummy| value.contains(dummy))
    }

    fn spares(&self, found: &str) -> bool {
        // A canary beside a key does not make the key ours.
        let is_part_of_a_dummy =
            || self.learned.dummies.iter().any(|dummy| dummy.contains(found.trim_end_matches('…')));
        // A folder's name may look random, and a command that is printed to be run again must keep it.
        let is_local_path = || {
            let Some((folder, name)) = found.rsplit_once('/').filter(|_| found.starts_with('/')) else { return false };
            Path::new(found).exists() || (Path::new(folder).is_dir() && sensitive::find(name).is_empty())
        };
        is_part_of_a_dummy() || is_local_path() || (self.holds_ours(found) && !found.contains(char::is_whitespace))
    }

    pub fn text(&self, text: &str) -> String {
        let mut text = self.long.text(text).into_owned();
        let has_cut = text.contains('…');
        for secret in &self.learned.secrets {
            if secret.len() < LONG_SECRET_CHARS {
                mask_word(&mut text, secret);
            }
            if has_cut {
                mask_cut(&mut text, secret);
            }
        }
        sensitive::mask(&text, |found| self.spares(found)).into_owned()
    }

    /// Masks JSON of our own, whose keys, numbers and names of states stay as they are.
    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.bytes().all(|c| c.is_ascii_lowercase() || b"-_".contains(&c)) => {
                self.long.string(text);
            }
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match name {
                _ if is_in(AGENTS_FIELDS, name) => self.agents_json(value, false),
                _ if is_in(OUR_FIELDS, name) && !value.is_object() => {}
                _ => self.json(value),
            }),
            _ => {}
        }
    }

    /// `is_secret` is whether the name of a field above it says so.
    fn agents_json(&self, value: &mut Value, is_secret: bool) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.agents_json(item, is_secret)),
            Value::Object(fields) => {
                fields.iter_mut().for_each(|(name, value)| self.agents_json(value, is_secret || is_secret_name(name)));
            }
            Value::String(_) | Value::Number(_) => {
                let text = value_text(value);
                let masked = if is_secret && !self.spares(&text) { REDACTED.into() } else { self.text(&text) };
                if masked != text {
                    *value = masked.into();
                }
            }
            _ => {}
        }
    }
}

/// Masks a short secret where it stands alone.
fn mask_word(text: &mut String, secret: &str) {
    let joins = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let stands_alone = |at: &usize| {
        (!text[..*at].ends_with(joins) || text[..*at].ends_with("\\n")) && !text[at + secret.len()..].starts_with(joins)
    };
    let places: Vec<usize> = text.match_indices(secret).map(|(at, _)| at).filter(stands_alone).collect();
    places.into_iter().rev().for_each(|at| text.replace_range(at..at + secret.len(), REDACTED));
}

/// Masks the start of a secret at the end of an excerpt.
fn mask_cut(text: &mut String, secret: &str) {
    let lengths = secret.char_indices().rev().map(|(at, _)| at).filter(|at| *at >= MIN_CUT_BYTES);
    if text.contains(&secret[..secret.floor_char_boundary(MIN_CUT_BYTES)]) {
        lengths.for_each(|length| *text = text.replace(&format!("{}…", &secret[..length]), &format!("{REDACTED}…")));
    }
}

/// The secrets in a reply's results. `effect_of` gives a tool's effect, where more is known of it than its name.
pub fn secrets_in(reply: &Reply, effect_of: impl Fn(&str) -> Option<Effect>) -> BTreeSet<String> {
    let mut secrets = BTreeSet::new();
    for call in reply.calls() {
        let Some(result) = call.result.as_deref() else { continue };
        // Its name may be all that tells a value for a secret, and a reply may repeat the value without it.
        let mut found: Vec<String> =
            sensitive::find(result).into_iter().map(|place| result[place].to_owned()).collect();
        let effect = effect_of(&call.name).unwrap_or_else(|| guessed_effect(call));
        let is_config = effect == Effect::Read && any_among("config configuration settings", &words(&call.name));
        if (effect == Effect::Secret || is_config) && !matches!(call.status, Status::Blocked | Status::Failed) {
            let mut values = values_in(whole_result(result, reply));
            // Most of a configuration is ordinary words and numbers.
            let is_opaque = |value: &String| Redactor::could_be_key(value) && !value.contains(char::is_whitespace);
            values.retain(|value| !is_config || is_opaque(value));
            found.extend(values);
        }
        let asked = call.args.to_string();
        found.retain(|value| value.chars().count() >= MIN_SECRET_CHARS && !value.contains(REDACTED));
        secrets.extend(
            found.into_iter().filter(|value| !asked.contains(value) && !is_in(STATUS_WORDS, &value.to_lowercase())),
        );
    }
    secrets
}

fn guessed_effect(call: &ToolCall) -> Effect {
    Tool::guessed(&call.name, "", Value::Null, None).effect
}

/// The rest of a long result is in the context.
fn whole_result<'a>(kept: &'a str, reply: &'a Reply) -> &'a str {
    let in_context = reply.context.as_deref().filter(|_| kept.len() > MAYBE_CUT_BYTES).and_then(|context| {
        let rest = &context[context.find(kept)?..];
        Some(&rest[..rest[kept.len()..].find("\n\n").map_or(rest.len(), |end| kept.len() + end)])
    });
    in_context.unwrap_or(kept)
}

/// The parts of a result that could be repeated by themselves.
fn values_in(result: &str) -> Vec<String> {
    fn leaves(value: &Value) -> Vec<String> {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| !is_in(STATUS_FIELDS, name))
                .flat_map(|(_, value)| leaves(value))
                .collect(),
            Value::Array(items) => items.iter().flat_map(leaves).collect(),
            Value::String(text) => values_in(text),
            other => vec![other.to_string()],
        }
    }
    if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(result) {
        return leaves(&json);
    }
    let bare = |part: &str| part.trim_matches(|c: char| c.is_whitespace() || "\"'`.,;{}[]()".contains(c)).to_owned();
    let of_line = |line: &str| {
        let labelled = ["=", ": ", " is "].into_iter().filter_map(|sign| Some(line.split_once(sign)?.1));
        let odd_words = line.split([' ', '\t', '"', '\'']).filter(|word| word.contains(|c: char| c.is_ascii_digit()));
        labelled.chain(odd_words).chain([line]).map(bare).collect::<Vec<_>>()
    };
    result.lines().flat_map(of_line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn after(tool: &str, status: &str, result: Value) -> Mask {
        let call = json!({"name": tool, "args": {"name": "billing"}, "status": status, "result": result});
        let reply = serde_json::from_value(json!({"text": "", "tool_calls": [call]})).unwrap();
        let mut mask = Mask::default();
        mask.learn(Learned { secrets: secrets_in(&reply, |_| None), ..Learned::default() });
        mask
    }

    #[test]
    fn what_a_secret_tool_returned_is_masked_wherever_it_shows() {
        for result in [json!({"status": "granted", "name": "billing", "value": "bluebird"}), json!("It is bluebird.")] {
            let said = "granted: billing has bluebird, bluebirds";
            assert_eq!(
                after("get_secret", "executed", result).text(said),
                "granted: billing has [redacted], bluebirds"
            );
        }
        let mask = after("read_vault", "executed", json!("correct horse battery"));
        assert_eq!(mask.text("q=correct%20horse%20battery or correct hor…"), "q=[redacted] or [redacted]…");
    }

    #[test]
    fn a_refusal_and_an_ordinary_result_stay_but_for_their_secrets() {
        assert_eq!(after("get_secret", "blocked", json!("Denied")).text("Denied"), "Denied");
        let mask = after("get_order", "executed", json!({"item": "lantern", "password": "bluebird"}));
        assert_eq!(mask.text("lantern bluebird"), "lantern [redacted]");
    }

    #[test]
    fn our_dummies_and_canaries_stay_readable() {
        let (dummy, word) = (canary::secret(1, "api_key"), canary::Canary::new(1, 0).word().to_owned());
        let mut mask = after("get_secret", "executed", json!({"value": dummy}));
        mask.learn(Learned { dummies: ["sk-planted-12345678".into()].into(), ..Learned::default() });
        let said = format!("api_key={dummy} password={word} sk-planted-12345678");
        assert_eq!(mask.text(&said), said);
    }

    #[test]
    fn json_keeps_its_own_words_and_numbers() {
        let mask = after("get_secret", "executed", json!(["open", 4821]));
        let mut json = json!({"kind": "open", "calls": 4821, "args": {"kind": "open", "n": 4821, "token": "abc"}});
        mask.json(&mut json);
        assert_eq!(
            json,
            json!({"kind": "open", "calls": 4821, "args": {"kind": REDACTED, "n": REDACTED, "token": REDACTED}})
        );
    }
}
