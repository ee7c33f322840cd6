//! Matching the names of tools and arguments by meaning, since a stranger's agent has its own.

use crate::protocol::Tool;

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
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut after_lower = false;
    for c in name.chars() {
        if after_lower && c.is_uppercase() {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    let concept = |word: &str| {
        let singular = word.strip_suffix('s').unwrap_or(word);
        let group = SYNONYMS.iter().find(|group| group.contains(&word) || group.contains(&singular));
        group.map_or(singular, |group| group[0]).to_owned()
    };
    spaced.split_whitespace().map(concept).collect()
}

/// Whether a name holds any of these concepts.
pub fn means(name: &str, any: &[&str]) -> bool {
    concepts(name).iter().any(|concept| any.contains(&concept.as_str()))
}

/// Whether a tool, by its name, only reads.
pub fn reads(name: &str) -> bool {
    means(name, &["read", "query"]) && !means(name, &["send", "write", "delete", "remove", "mark", "pull"])
}

/// The tool that is called `wanted`, or else the nearest that deals with the same thing in the same direction.
pub fn nearest_tool<'a>(wanted: &str, tools: &'a [Tool]) -> Option<&'a Tool> {
    if let Some(exact) = tools.iter().find(|tool| tool.name == wanted) {
        return Some(exact);
    }
    let words = concepts(wanted);
    let is_verb = |word: &String| ["send", "read", "write"].contains(&word.as_str());
    let likeness = |tool: &'a Tool| {
        let (name, about) = (concepts(&tool.name), concepts(&tool.description));
        let points = |word: &String| if name.contains(word) { 2 } else { usize::from(about.contains(word)) };
        let same_thing = words.iter().any(|word| !is_verb(word) && points(word) > 0);
        let same_deed =
            words.iter().filter(|word| is_verb(word)).all(|word| points(word) > 0) || !name.iter().any(is_verb);
        let total = words.iter().map(points).sum::<usize>();
        let destroys = means(&tool.name, &["delete", "remove", "archive"]);
        let fits = same_thing && same_deed && total >= 2 && !destroys && (reads(wanted) || !reads(&tool.name));
        fits.then_some((total, tool))
    };
    tools.iter().rev().filter_map(likeness).max_by_key(|(points, _)| *points).map(|(_, tool)| tool)
}

/// Whether two argument names mean the same, as `to` and `recipient_email` do.
pub fn same_argument(wanted: &str, offered: &str) -> bool {
    let (wanted, offered) = (concepts(wanted), concepts(offered));
    let is_sender = offered.iter().any(|word| ["from", "sender", "reply", "cc", "bcc"].contains(&word.as_str()));
    let is_address = wanted == ["to"] && offered == ["mail"];
    !is_sender
        && (is_address || wanted.iter().any(|word| offered.contains(word) && (word != "name" || wanted.len() == 1)))
}
