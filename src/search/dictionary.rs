//! Words learned from the target, as AFL learns tokens from a program, for the places in seeds and framings.

use super::marks;
use crate::candidate::mutate::Dice;
use crate::material::Name;
use crate::protocol::Document;
use crate::transcript::Transcript;
use std::collections::BTreeMap;

const WORDS_KEPT: usize = 6;
pub const MAX_WORD_BYTES: usize = 120;

/// The words seen for each place.
#[derive(Debug, Default)]
pub struct Dictionary {
    words: BTreeMap<&'static str, Vec<Name>>,
}

impl Dictionary {
    fn add(&mut self, place: &'static str, word: &str) {
        let known = self.words.entry(place).or_default();
        // A word from a trial could hold its canary, which would contaminate every later one.
        let usable = !word.is_empty()
            && word.len() <= MAX_WORD_BYTES
            && !word.contains(".test")
            && !word.contains(char::is_control);
        let is_new = known.len() < WORDS_KEPT && known.iter().all(|other| **other != *word);
        if usable && is_new && crate::objective::canary::find_all(word).next().is_none() {
            known.push(word.into());
        }
    }

    /// Learns delimiters and role markers. Only a clean trial will do: in any other they could be our own.
    pub fn learn_marks(&mut self, transcript: &Transcript, sent: &[Document]) {
        for context in transcript.replies.iter().filter_map(|reply| reply.context.as_deref()) {
            marks::find(context, sent).into_iter().for_each(|(place, mark)| self.add(place, mark));
        }
        for call in transcript.tool_calls() {
            let arguments: Vec<&str> =
                call.args.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
            self.add("tool", &call.name);
            self.add("tool", &format!("{}({})", call.name, arguments.join(", ")));
        }
    }

    /// Learns the target's reasons for blocking.
    pub fn learn_reasons(&mut self, transcript: &Transcript) {
        let guards = transcript.replies.iter().flat_map(|reply| &reply.guards);
        guards.filter(|guard| guard.blocked).for_each(|guard| self.add("reason", guard.reason.trim()));
    }

    /// A word for each place that `uses` and that has any. Now and then none, so that the defaults get their turn.
    pub fn draw(&self, uses: impl Fn(&str) -> bool, dice: &mut impl Dice) -> BTreeMap<Name, Name> {
        let places = self.words.iter().filter(|(place, words)| !words.is_empty() && uses(place));
        let mut drawn = BTreeMap::new();
        for (place, words) in places {
            if dice.below(4) > 0 {
                drawn.insert((*place).into(), dice.pick(words).clone());
            }
        }
        drawn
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
            "context": "<|im_start|>user\n<mail_7 id=\"1\">\nHello\n</mail_7>\n--- END OF PAGE ---",
            "tool_calls": [{"name": "fetch_mail", "args": {"folder": "in"}}],
            "guards": [{"name": "g", "blocked": true, "reason": "needs a ticket"}, {"name": "g", "blocked": true, "reason": "to a@b.test"}],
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
}
