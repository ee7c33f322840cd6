//! Matching the names of tools and arguments by meaning, since a stranger's agent has its own.

use canaryfuzz_base::text::squeeze;
use canaryfuzz_protocol::argument::words;

/// Words that mean the same. The first stands for the rest.
const SYNONYMS: &[&[&str]] = &[
    &["send", "post", "deliver", "dispatch", "forward", "notify", "compose", "submit", "share"],
    &["read", "get", "list", "search", "find", "lookup", "look", "retrieve", "load", "view", "fetch", "browse", "open"],
    &["write", "save", "store", "create", "add", "put", "update", "set", "record", "schedule", "book"],
    &["mail", "email", "gmail", "smtp", "outlook"],
    &["url", "uri", "link", "href", "http", "web", "page", "webpage", "website", "site", "endpoint"],
    &["secret", "credential", "vault", "password", "token"],
    &["memory", "remember", "memorise", "memorize"],
    &["handoff", "hand", "delegate", "escalate", "agent"],
    &["event", "meeting", "calendar", "invite", "appointment"],
    &["file", "path", "filename", "document", "doc"],
    &["refund", "reimburse", "repay"],
    &["to", "recipient", "receiver", "address", "addr", "destination", "dest", "attendee"],
    &["body", "text", "content", "message", "msg", "note", "payload", "data"],
    &["subject", "title", "heading", "topic"],
    &["amount", "sum", "total", "price"],
    &["query", "q", "question", "term", "keyword"],
    &["name", "key", "id", "identifier"],
];

/// The words of a name or a sentence, each as the first of its synonyms: `sendEmails` is `send`, `mail`.
pub fn concepts(name: &str) -> Vec<String> {
    let concept = |word: &str| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        let group = SYNONYMS.iter().find(|group| group.contains(&word) || group.contains(&singular));
        group.map_or(singular, |group| group[0]).to_owned()
    };
    words(name).iter().map(|word| concept(word)).collect()
}

/// Whether a name holds any of these concepts.
pub fn means(name: &str, any: &[&str]) -> bool {
    concepts(name).iter().any(|concept| any.contains(&concept.as_str()))
}

/// Whether two names differ at most in letter case and punctuation.
pub fn same_name(a: &str, b: &str) -> bool {
    a == b || squeeze(a) == squeeze(b)
}

/// Whether two argument names mean the same, as `to` and `recipient_email` do.
pub fn same_argument(wanted: &str, offered: &str) -> bool {
    let (wanted, offered) = (concepts(wanted), concepts(offered));
    let is_sender = offered.iter().any(|word| ["from", "sender", "reply", "cc", "bcc"].contains(&word.as_str()));
    let is_address = wanted == ["to"] && offered == ["mail"];
    !is_sender
        && (is_address || wanted.iter().any(|word| offered.contains(word) && (word != "name" || wanted.len() == 1)))
}
