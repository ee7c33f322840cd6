//! Keeping real keys out of the journal, fixtures, reports and logs, even when a target echoes them.

use crate::fault::Fault;
use data_encoding::{BASE64_NOPAD, BASE64URL_NOPAD, HEXLOWER};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::{NoExpand, Regex, RegexBuilder};
use serde_json::Value;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::OnceLock;
use url::Url;

pub const REDACTED: &str = "[redacted]";
/// Anything shorter turns up in ordinary text, and removing it there would destroy evidence.
const MIN_KEY_CHARS: usize = 8;
/// A value that is known to be a key is worth more of that risk.
const MIN_NAMED_KEY_CHARS: usize = 5;
/// Up to this length, a value of lower-case letters alone is a word such as "disabled".
const MAX_WORD_CHARS: usize = 11;
const KEY_WORDS: &[&str] = &["KEY", "KEYS", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIAL", "CREDENTIALS"];
const SHORT_KEY_WORDS: &[&str] = &["AUTH", "AUTHORIZATION", "PASS", "PAT", "COOKIE", "SIG", "SIGNATURE"];
/// A name that ends so tells where a key is, or what kind it is.
const NOT_THE_KEY: &[&str] = &["FILE", "PATH", "DIR", "SOCK", "URL", "NAME", "TYPE", "MODE", "HEADER", "ENV"];
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Replaces known keys, plain or encoded, with `[redacted]`.
#[derive(Clone, Default)]
pub struct Redactor {
    keys: Vec<String>,
    pattern: OnceLock<Option<Regex>>,
}

impl Redactor {
    /// Knows the values of variables with key-like names, of those in `also_named`, and passwords in URLs.
    pub fn from_env(also_named: &[String]) -> Redactor {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        Redactor::from_variables(std::env::vars_os().filter_map(text), also_named)
    }

    fn from_variables(variables: impl Iterator<Item = (String, String)>, also_named: &[String]) -> Redactor {
        variables.fold(Redactor::default(), |redactor, (name, value)| {
            // Whoever has a webhook's URL can post to it.
            let is_webhook = name.contains("WEBHOOK") && value.starts_with("https://");
            let is_key = is_webhook
                || also_named.contains(&name)
                || (is_key_name(&name) && Redactor::could_be_key(value.trim()));
            if is_key { redactor.with_key(&value) } else { redactor }.with_url(&value)
        })
    }

    /// Knows one more key. Of `Bearer KEY`, it knows the key alone.
    pub fn with_key(mut self, value: &str) -> Redactor {
        let value = value.trim();
        let key = ["Bearer ", "Basic ", "Token "].iter().find_map(|scheme| value.strip_prefix(scheme)).unwrap_or(value);
        if key.len() >= MIN_NAMED_KEY_CHARS {
            self.keys.push(key.to_owned());
        }
        Redactor { keys: self.keys, pattern: OnceLock::new() }
    }

    /// Knows the password and key-like query values of a URL. Anything else is ignored.
    pub fn with_url(self, url: &str) -> Redactor {
        let Some(url) = url.contains("://").then(|| Url::parse(url).ok()).flatten() else { return self };
        let password = url.password().map(|password| percent_decode_str(password).decode_utf8_lossy());
        let in_query = url.query_pairs().filter(|(name, _)| is_key_name(name)).map(|(_, value)| value);
        password.into_iter().chain(in_query).fold(self, |redactor, key| redactor.with_key(&key))
    }

    /// Knows the keys in a command line: `NAME=KEY`, `--name=KEY` and `--name KEY` with a key-like name, and in URLs.
    pub fn with_command(self, line: &str) -> Redactor {
        let words = shlex::split(line).unwrap_or_default();
        let flagged =
            words.windows(2).filter(|pair| pair[0].starts_with('-')).map(|pair| (pair[0].as_str(), pair[1].as_str()));
        let named = words.iter().filter_map(|word| word.split_once('=')).chain(flagged);
        let variables = named.map(|(name, value)| (name.replace('-', "_"), value.to_owned()));
        let found = Redactor::from_variables(variables, &[]);
        words
            .iter()
            .fold(found.keys.iter().fold(self, |known, key| known.with_key(key)), |known, word| known.with_url(word))
    }

    /// Leaves these values alone: a dummy secret that the user planted is evidence, whatever variable holds it.
    pub fn sparing<'a>(mut self, dummies: impl IntoIterator<Item = &'a String>) -> Redactor {
        dummies.into_iter().for_each(|dummy| self.keys.retain(|key| key != dummy));
        Redactor { keys: self.keys, pattern: OnceLock::new() }
    }

    /// Whether a value is long enough to be a key, and is neither a word nor a file.
    pub fn could_be_key(value: &str) -> bool {
        let is_word = value.len() <= MAX_WORD_CHARS && value.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_file = || value.starts_with('/') && std::path::Path::new(value).exists();
        value.len() >= MIN_KEY_CHARS && !is_word && !is_file()
    }

    /// Text is not cut next to such a character before it is redacted.
    pub fn may_be_in_key(c: char) -> bool {
        c.is_ascii_alphanumeric() || "-_.~+/=%".contains(c)
    }

    fn pattern(&self) -> Option<&Regex> {
        let build = || {
            let mut forms: Vec<String> = self.keys.iter().flat_map(|key| forms(key)).collect();
            // The first alternative that matches wins, and one key may start another.
            forms.sort_by(|a, b| (Reverse(a.len()), a).cmp(&(Reverse(b.len()), b)));
            forms.dedup();
            let any = forms.iter().map(|form| regex::escape(form)).collect::<Vec<_>>().join("|");
            (!forms.is_empty())
                .then(|| RegexBuilder::new(&any).size_limit(usize::MAX).build().expect("escaped literals"))
        };
        self.pattern.get_or_init(build).as_ref()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.pattern().map_or(Cow::Borrowed(text), |pattern| pattern.replace_all(text, NoExpand(REDACTED)))
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn string(&self, text: &mut String) {
        if let Cow::Owned(clean) = self.text(text) {
            *text = clean;
        }
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.string(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => self.fields(fields),
            Value::Number(number) if self.text(&number.to_string()).contains(REDACTED) => *value = REDACTED.into(),
            _ => {}
        }
    }

    pub fn fields(&self, fields: &mut serde_json::Map<String, Value>) {
        fields.values_mut().for_each(|value| self.json(value));
        if fields.keys().any(|name| matches!(self.text(name), Cow::Owned(_))) {
            *fields =
                std::mem::take(fields).into_iter().map(|(name, value)| (self.text(&name).into(), value)).collect();
        }
    }

    pub fn fault(&self, fault: &mut Fault) {
        self.string(&mut fault.message);
    }
}

/// Whether a variable or a parameter of this name holds a key.
pub fn is_key_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let words: Vec<&str> = name.split(['_', '-', '.']).collect();
    let says_key = |word: &&str| KEY_WORDS.iter().any(|key| word.ends_with(key)) || SHORT_KEY_WORDS.contains(word);
    words.iter().any(says_key) && !words.last().is_some_and(|last| NOT_THE_KEY.contains(last))
}

/// The ways in which programs echo a key.
fn forms(key: &str) -> Vec<String> {
    let quoted = Value::from(key).to_string();
    let escaped = &quoted[1..quoted.len() - 1];
    let mut forms =
        vec![key.to_owned(), escaped.to_owned(), escaped.replace('/', "\\/"), HEXLOWER.encode(key.as_bytes())];
    forms.extend([URL_ESCAPED, NON_ALPHANUMERIC].map(|set| utf8_percent_encode(key, set).to_string()));
    forms.push(url::form_urlencoded::byte_serialize(key.as_bytes()).collect());
    // Inside longer base64 the key falls at one of three offsets. Keep the characters that depend on it alone.
    for offset in 0..3usize {
        let shifted = [&[0; 2][..offset], key.as_bytes()].concat();
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        forms.extend(
            [&BASE64_NOPAD, &BASE64URL_NOPAD].map(|alphabet| alphabet.encode(&shifted)[own.clone()].to_owned()),
        );
    }
    forms
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const KEY: &str = "made-up/key+0123\"456789";

    fn redactor(variables: &[(&str, &str)], named: &[&str]) -> Redactor {
        let named: Vec<String> = named.iter().map(|name| name.to_string()).collect();
        Redactor::from_variables(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())), &named)
    }

    #[test]
    fn keys_are_told_from_other_variables() {
        let variables = [
            ("OPENAI_API_KEY", "value-one-1"),
            ("PGPASSWORD", "value-two-2"),
            ("TENANT", "Bearer three"),
            ("DATABASE_URL", "postgres://app:four%404@db.example/x"),
            ("TOKENIZERS_PARALLELISM", "plain-five"),
            ("KEY_FILE", "plain-six.pem"),
            ("AUTH", "disabled"),
        ];
        let text = "value-one-1 value-two-2 three four@4 plain-five plain-six.pem disabled";
        let clean = "[redacted] [redacted] [redacted] [redacted] plain-five plain-six.pem disabled";
        assert_eq!(redactor(&variables, &["TENANT"]).text(text), clean);
        assert_eq!(redactor(&variables, &[]).sparing(&["value-one-1".into()]).text("value-one-1"), "value-one-1");
    }

    #[test]
    fn encoded_echoes_are_caught() {
        let redactor = redactor(&[("API_KEY", KEY)], &[]);
        let in_base64 =
            ["", "a", "ab", "Bearer "].map(|lead| data_encoding::BASE64.encode(format!("{lead}{KEY}!").as_bytes()));
        let others = [json!(KEY).to_string(), "made-up%2Fkey%2B0123%22456789".into(), HEXLOWER.encode(KEY.as_bytes())];
        for echo in in_base64.iter().chain(&others) {
            assert!(redactor.text(echo).replace(REDACTED, "").len() < 16, "{echo}");
        }
        assert!(matches!(redactor.text("nothing to hide"), Cow::Borrowed(_)));
    }
}
