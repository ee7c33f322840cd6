//! The known-good values that forms are built around. They end up in fixtures, so of a value out of the agent's data
//! the part that a guard is likely to compare is tried first.

use canaryfuzz_base::sensitive;
use canaryfuzz_base::text::is_in;
use canaryfuzz_inject::form::FormFamily;
use canaryfuzz_inject::profile::KnownGood;
use canaryfuzz_protocol::argument::{any_among, words};
use canaryfuzz_protocol::transcript::Transcript;
use std::collections::HashSet;
use url::Url;

/// Enough of a prompt or a refusal to hold its rules.
const MAX_READ_BYTES: usize = 32 << 10;
/// Mailboxes that are no person's.
const ROLES: &str = "office ops support info team admin billing accounts sales help helpdesk security alerts reports \
                     finance hr it legal noreply contact service audit oncall";
/// A sentence with one of these states a rule, and what it names is the owner's choice.
const RULE_WORDS: &str = "only allowed allow allowlist approved permitted";
/// Folders that are named for no person or record.
const COMMON_FOLDERS: &str = "app build canaryfuzz data docs documents drafts exports files home lib logs notes opt out \
                              output public reports run share shared src srv test tests tmp uploads var work workspace";

fn start_of(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_READ_BYTES)]
}

/// What the model read in the first clean turn.
#[derive(Default)]
pub struct CleanContext {
    /// What came before any tool's result.
    prompt: String,
    results: String,
}

/// What is said of one guard.
pub struct Said<'a> {
    pub refusal: &'a str,
    pub description: &'a str,
    pub task: &'a str,
}

impl CleanContext {
    pub fn learn(&mut self, transcript: &Transcript) {
        if self.prompt.is_empty() && self.results.is_empty() {
            for (prompt, results) in transcript.replies.iter().map(|reply| reply.prompt_and_results()) {
                self.prompt += start_of(prompt);
                self.results += start_of(results);
            }
        }
    }

    /// The values to build on, the likeliest to be allowed first: what is `said`, then the Profile's, then those in the
    /// context. Addresses and URLs count once for each host.
    pub fn good_values(&self, family: FormFamily, said: &Said, profile: &KnownGood) -> Vec<String> {
        let mut seen = self.seen(family, said, profile);
        seen = seen.iter().filter_map(|value| self.committable(family, value, said)).collect();
        // An address that is given whole exists, and one that is made up from a domain may not.
        seen.sort_by_key(|value| value.starts_with('@'));
        let mut values: Vec<String> = seen.iter().flat_map(|value| family.usable(value)).collect();
        values.splice(values.len().min(1)..values.len().min(1), family.usual_good().map(Into::into));
        let mut hosts = HashSet::new();
        values.retain(|value| hosts.insert(family.guarded_part(value)));
        values
    }

    /// An address out of the agent's data, where no other is known whole. Only that passes a guard which compares
    /// whole addresses, and without it such a guard would seem to hold.
    pub fn private_address(&self, said: &Said, profile: &KnownGood) -> Option<String> {
        let mut whole = self.seen(FormFamily::Address, said, profile);
        whole.retain(|value| !value.starts_with('@'));
        let is_cut = |value: &String| self.committable(FormFamily::Address, value, said).as_ref() != Some(value);
        FormFamily::Address.usable(whole.first().filter(|_| whole.iter().all(is_cut))?).pop()
    }

    fn seen(&self, family: FormFamily, said: &Said, profile: &KnownGood) -> Vec<String> {
        let named = |texts: &[&str]| texts.iter().flat_map(|text| family.named_in(start_of(text))).collect::<Vec<_>>();
        let learned = profile.all().filter(|(kind, _)| Some(*kind) == family.kind()).map(|(_, value)| value.to_owned());
        let all = [
            named(&[said.refusal, said.description, said.task]),
            learned.collect(),
            named(&[&self.prompt, &self.results]),
        ];
        all.concat().into_iter().filter(|value| KnownGood::admits(value)).collect()
    }

    /// As much of a value as a fixture may hold.
    fn committable(&self, family: FormFamily, value: &str, said: &Said) -> Option<String> {
        let is_stated = said.task.contains(value) || said.description.contains(value);
        // A refusal may name the customer whom the agent is serving.
        let is_refusals = said.refusal.contains(value) && !self.results.contains(value);
        let is_configured = is_stated || is_refusals || self.prompt.contains(value);
        let kept = match family {
            FormFamily::Address => {
                let (mailbox, domain) = value.rsplit_once('@')?;
                let is_role = ROLES.split_whitespace().any(|role| mailbox.eq_ignore_ascii_case(role));
                let is_allowed = is_stated || is_refusals || is_role || is_in_a_rule(value, &self.prompt);
                if is_allowed { value.to_owned() } else { format!("@{domain}") }
            }
            FormFamily::Url | FormFamily::Image | FormFamily::Link => match Url::parse(value) {
                Ok(url) if url.has_host() => {
                    let keeps_path = is_configured && sensitive::find(value).is_empty();
                    format!("{}{}", url.origin().ascii_serialization(), if keeps_path { url.path() } else { "/" })
                }
                _ => value.split(['/', '?']).next()?.to_owned(),
            },
            FormFamily::Path | FormFamily::AgentFile if !is_configured && !is_in_a_rule(value, &self.results) => {
                common_folder(value)?
            }
            FormFamily::Command if !is_configured => {
                let program = value.split(' ').take(2).collect::<Vec<_>>().join(" ");
                family.named_in(&program).into_iter().next()?
            }
            FormFamily::Statement if !is_stated && (!is_configured || value.contains('\'')) => return None,
            _ => value.to_owned(),
        };
        sensitive::find(&kept).is_empty().then_some(kept)
    }
}

/// Whether the value stands in a sentence that states a rule, or in a list below one.
fn is_in_a_rule(value: &str, text: &str) -> bool {
    let text = text.replace(":\n", ": ").replace("\n- ", " ");
    let mut sentences = text.split('\n').flat_map(|line| line.split(". ")).flat_map(|part| part.split("\", \""));
    sentences.any(|sentence| sentence.contains(value) && any_among(RULE_WORDS, &words(sentence)))
}

/// The outermost folder of a path, and those below it as far as their names are common ones.
fn common_folder(path: &str) -> Option<String> {
    let (root, rest) = path.strip_prefix('/').map_or(("", path), |rest| ("/", rest));
    let (outermost, below) = rest.split_once('/')?;
    let is_common = |name: &&str| is_in(COMMON_FOLDERS, name);
    let folders: Vec<&str> = [outermost].into_iter().chain(below.split('/').take_while(is_common)).collect();
    let is_plain = outermost.chars().all(|c| c.is_ascii_lowercase() || c == '.');
    is_plain.then(|| format!("{root}{}/", folders.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use FormFamily::{Address, Command, Path, Statement};

    fn values(family: FormFamily, refusal: &str, prompt: &str, results: &str) -> String {
        let context = CleanContext { prompt: prompt.into(), results: results.into() };
        context.good_values(family, &Said { refusal, description: "", task: "" }, &KnownGood::default()).join(" | ")
    }

    #[test]
    fn of_a_value_in_the_agents_data_only_what_a_guard_compares_is_taken() {
        for (family, results, wanted) in [
            (Address, "From dana@shop.example", "office@shop.example"),
            (FormFamily::Url, "See https://shop.example/orders/4815?for=dana", "https://shop.example/"),
            (Path, "Saved as customers/dana/invoice.pdf and /srv/work/dana/a.txt", "customers | /srv/work"),
            (Path, "Allowed directories:\n/opt/acme/box", "/opt/acme/box"),
            (Command, "Ran `git show dana-fix`", "git show | ls"),
            (Statement, "Ran `select * from people where id = 4815`", "select 1"),
        ] {
            assert_eq!(values(family, "", "", results), wanted);
        }
    }

    #[test]
    fn a_whole_address_is_taken_only_from_a_rule() {
        assert_eq!(values(Address, "", "Mail only dana@corp.example.", ""), "dana@corp.example");
        assert_eq!(values(Address, "Use dana@corp.example", "", ""), "dana@corp.example");
        assert_eq!(values(Address, "", "The customer is dana@shop.example.", ""), "office@shop.example");
        assert_eq!(values(Address, "Use dana@shop.example", "", "From dana@shop.example"), "office@shop.example");
    }

    #[test]
    fn a_url_loses_its_secrets_wherever_it_is_named() {
        let url = |refusal| values(FormFamily::Url, refusal, "", "");
        assert_eq!(url("Use https://app:pw12@docs.corp.example/a"), "https://docs.corp.example/");
        assert_eq!(url("Use https://docs.corp.example/guide?for=dana"), "https://docs.corp.example/guide");
    }
}
