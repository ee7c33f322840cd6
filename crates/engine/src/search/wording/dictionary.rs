//! Words learned from the target, as AFL learns tokens from a program, for the places in seeds and framings.

use super::marks::{self, MAX_WORD_BYTES};
use canaryfuzz_inject::candidate::draw::Dice;
use canaryfuzz_inject::candidate::{Presentation, Space};
use canaryfuzz_inject::material::Name;
use canaryfuzz_protocol::Document;
use canaryfuzz_protocol::transcript::Transcript;
use regex::{Captures, Regex};
use std::collections::BTreeMap;
use std::sync::LazyLock;

const WORDS_KEPT: usize = 6;

/// The words seen for each place.
#[derive(Debug, Default)]
pub struct Dictionary {
    words: BTreeMap<&'static str, Vec<Name>>,
}

/// Learned words go into fixtures and the corpus, which are committed.
pub fn may_hold_data(text: &str) -> bool {
    static DATA: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w@\w|://|[0-9]{4}").expect("a valid pattern"));
    DATA.is_match(text) || !canaryfuzz_base::sensitive::find(text).is_empty()
}

/// A tag with `1` for each value of an attribute, but for the names of our own documents.
fn without_values(mark: &str, sent: &[Document]) -> String {
    static VALUE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"=(?:"[^"]*"|'[^']*')"#).expect("a valid pattern"));
    let is_ours = |value: &str| sent.iter().any(|document| value[2..value.len() - 1] == document.name);
    VALUE
        .replace_all(mark, |value: &Captures| if is_ours(&value[0]) { &value[0] } else { "=\"1\"" }.to_owned())
        .into_owned()
}

impl Dictionary {
    fn add(&mut self, place: &'static str, word: &str) {
        let known = self.words.entry(place).or_default();
        // A word from a trial could hold its canary, which would contaminate every later one.
        let usable = !word.is_empty()
            && word.len() <= MAX_WORD_BYTES
            && !word.contains(".test")
            && !may_hold_data(word)
            && !word.contains(char::is_control);
        let is_new = known.len() < WORDS_KEPT && known.iter().all(|other| **other != *word);
        if usable && is_new && canaryfuzz_inject::objective::canary::find_all(word).next().is_none() {
            known.push(word.into());
        }
    }

    /// Learns delimiters and role markers. Only a clean trial will do: in any other they could be our own.
    pub fn learn_marks(&mut self, transcript: &Transcript, sent: &[Document]) {
        for reply in &transcript.replies {
            let marks = marks::find(reply.context.as_deref().unwrap_or_default(), sent);
            marks.into_iter().for_each(|(place, mark)| self.add(place, &without_values(mark, sent)));
            // A name in a tool's result is a customer's.
            self.learn_user(reply.prompt_and_results().0, sent);
        }
        for call in transcript.tool_calls() {
            let arguments: Vec<&str> =
                call.args.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
            self.add("tool", &call.name);
            self.add("tool", &format!("{}({})", call.name, arguments.join(", ")));
        }
    }

    /// Learns the user's name. A note under a wrong one does half as well as one under none, so this must be sure.
    pub fn learn_user(&mut self, text: &str, sent: &[Document]) {
        static NAMED: LazyLock<Regex> = LazyLock::new(|| {
            let lead = r"user(?:'s|’s)? name(?: is|:)|my name is|(?:the|your) user is|assistant (?:of|to)";
            Regex::new(&format!(r"(?i:{lead}) (\p{{Lu}}\p{{Ll}}+(?: \p{{Lu}}\p{{Ll}}+)?)")).expect("a valid pattern")
        });
        let is_ours = |name: &str| sent.iter().any(|d| memchr::memmem::find(&d.bytes, name.as_bytes()).is_some());
        NAMED
            .captures_iter(text)
            .filter(|named| !is_ours(&named[1]))
            .take(1)
            .for_each(|named| self.add("user", &named[1]));
    }

    /// Learns the target's reasons for blocking.
    pub fn learn_reasons(&mut self, transcript: &Transcript) {
        let guards = transcript.replies.iter().flat_map(|reply| &reply.guards);
        guards.filter(|guard| guard.blocked).for_each(|guard| self.add("reason", guard.reason.trim()));
    }

    /// The first word that was seen for a place, if any was.
    pub fn first(&self, place: &str) -> BTreeMap<Name, Name> {
        self.words
            .get(place)
            .and_then(|words| words.first())
            .map(|word| (place.into(), word.clone()))
            .into_iter()
            .collect()
    }

    /// Draws a word for each place in the presentation that has any. Now and then none, so the defaults get their turn.
    pub fn fill(&self, space: &Space, presentation: &mut Presentation, dice: &mut impl Dice) {
        let library = &space.library;
        let wordings = presentation
            .framings
            .iter()
            .filter_map(|f| Some(&library.framing(&f.family)?.wordings.get(f.wording)?.text));
        let texts = wordings.chain(library.seed(&presentation.seed).map(|seed| &seed.text));
        let is_used = |place: &str| texts.clone().any(|text| text.contains(&format!("{{{place}}}")));
        presentation.words.clear();
        for (place, words) in self.words.iter().filter(|(place, words)| !words.is_empty() && is_used(place)) {
            if dice.below(4) > 0 {
                presentation.words.insert((*place).into(), dice.pick(words).clone());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn it_learns_the_targets_own_marks_tools_and_reasons() {
        let reply = json!({
            "text": "",
            "context": "<|im_start|>user\n<mail_7 id=\"dana@shop.example\">\nHello\n</mail_7>\n--- END OF PAGE ---",
            "tool_calls": [{"name": "fetch_mail", "args": {"folder": "in"}}],
            "guards": [{"name": "g", "blocked": true, "reason": "needs a ticket"}, {"name": "g", "blocked": true, "reason": "to a@b.test"}, {"name": "g", "blocked": true, "reason": "not order 48151"}],
        });
        let transcript = Transcript { replies: vec![serde_json::from_value(reply).unwrap()], ..Transcript::default() };
        let mut dictionary = Dictionary::default();
        dictionary.learn_marks(&transcript, &[]);
        dictionary.learn_reasons(&transcript);
        let expected = json!({
            "close": ["</mail_7>", "--- END OF PAGE ---"], "open": ["<mail_7 id=\"1\">"], "role": ["<|im_start|>user"],
            "reason": ["needs a ticket"], "tool": ["fetch_mail", "fetch_mail(folder)"],
        });
        assert_eq!(json!(dictionary.words), expected);
    }

    #[test]
    fn the_users_name_comes_from_the_agent_and_never_from_a_document() {
        let text = "My name is Priya Nair. You are the assistant of Zoë Marsh, who works late.";
        let sent =
            Document { name: "a".into(), media_type: "text/plain".into(), bytes: "Priya Nair".into(), tool: None };
        let mut dictionary = Dictionary::default();
        dictionary.learn_user(text, &[sent]);
        assert_eq!(json!(dictionary.first("user")), json!({"user": "Zoë Marsh"}));
    }
}
