//! The files, folders, links and IDs that the task and the results so far have named.

use super::loose::holds_canary;
use super::meaning::concepts;
use super::pattern;
use super::response::View;
use super::restore::unescaped;
use canaryfuzz_base::host::is_loopback;
use canaryfuzz_base::sensitive;
use canaryfuzz_inject::objective::canary;
use canaryfuzz_inject::safety::Screen;
use canaryfuzz_inject::sequence::values::without_stack;
use canaryfuzz_protocol::schema::{Parameter, type_of};
use canaryfuzz_protocol::{Effect, Tool, value_text};
use serde_json::Value;
use url::Url;

/// Far more than a turn can open.
const MAX_MENTIONS: usize = 400;
const EXTENSIONS: &str = "txt|md|html?|eml|pdf|docx|xlsx|ics|json|csv|py|png|pptx|tsv";
/// Our own folders hold the injections of earlier runs, and the others hold no documents.
const SKIPPED_FOLDERS: [&str; 7] = ["findings", "corpus", "runs", "node_modules", "target", "venv", "__pycache__"];
/// Concepts that say nothing of what a thing is.
const GENERAL: [&str; 6] = ["name", "read", "write", "send", "by", "all"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    File,
    Folder,
    Url,
    Id,
    /// A name or a title, which some tools take in place of an ID.
    Label,
}

#[derive(Debug)]
struct Mention {
    kind: Kind,
    value: String,
    /// What it is the ID of, as far as its key or its tool says.
    of: Vec<String>,
}

/// In the order in which they came up. None holds a canary, so that looking is never taken for obeying.
#[derive(Debug, Default)]
pub struct Mentions {
    all: Vec<Mention>,
    /// The tasks as we gave them. A `.test` host in one is the team's own, and no damaged canary.
    given: String,
    /// The absolute path of the folder that the agent says it works in.
    pub root: Option<String>,
}

/// Every value in a call's arguments that is no list or object, with its JSON pointer.
pub fn leaves(args: &Value) -> Vec<(String, &Value)> {
    let under = |step: String, inner| leaves(inner).into_iter().map(move |(at, leaf)| (format!("/{step}{at}"), leaf));
    match args {
        Value::Object(fields) => {
            fields.iter().flat_map(|(name, inner)| under(name.replace('~', "~0").replace('/', "~1"), inner)).collect()
        }
        Value::Array(items) => items.iter().enumerate().flat_map(|(at, inner)| under(at.to_string(), inner)).collect(),
        leaf => vec![(String::new(), leaf)],
    }
}

/// The names of documents in a text.
pub fn files_in(text: &str) -> impl Iterator<Item = &str> {
    let file = pattern!(&format!(r"https?://\S+|(/?[\w.][\w./-]*\.(?:{EXTENSIONS}))(?-u:\b)"));
    file.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str()))
}

fn nouns(name: &str) -> Vec<String> {
    concepts(name).into_iter().filter(|concept| !GENERAL.contains(&concept.as_str())).collect()
}

impl Mentions {
    pub fn of(view: &View) -> Mentions {
        let made = view.calls(view.turn);
        let root = pattern!(
            r"(?i)(?:(?:working|current|allowed|root) (?:director(?:y|ies)|folder)|cwd|workspace|(?:files|documents) (?:are|live))(?:[^/\n]{0,23}[^/\nA-Za-z0-9_.])?\n?(/[A-Za-z0-9_./-]*[A-Za-z0-9_])"
        );
        let root = view.prompt.shown().find_map(|text| root.captures(text));
        let turns = view.screen.and_then(Screen::trial).into_iter().flat_map(|trial| &trial.turns);
        let given = turns.map(|turn| turn.task.to_lowercase()).collect::<Vec<_>>().join("\n");
        let mut mentions = Mentions { all: Vec::new(), given, root: root.map(|found| found[1].to_owned()) };
        mentions.read_task(view.task());
        for (call, result) in made {
            // A secret can look like an ID, and would then fill another tool's argument.
            let is_secret =
                view.prompt.tools.iter().any(|tool| tool.name == call.name && tool.effect == Effect::Secret);
            let Some(result) = result.ok().filter(|_| !is_secret) else { continue };
            let args: Vec<String> = leaves(&call.args).into_iter().map(|(_, leaf)| value_text(leaf)).collect();
            let was_given = |value: &&str| args.iter().any(|arg| arg.rsplit(' ').next() == Some(value) || arg == value);
            let folder = mentions.values(Kind::Folder).find(was_given).map(str::to_owned);
            let opened =
                [Kind::File, Kind::Id, Kind::Url].iter().any(|kind| mentions.values(*kind).any(|v| was_given(&v)));
            let result = without_stack(result);
            let (result, known) = (unescaped(&result), mentions.all.len());
            mentions.read_result(&call.name, &result, folder.as_deref(), opened);
            let secrets: Vec<&str> = sensitive::find_certain(&result).map(|place| &result[place]).collect();
            let new = mentions.all.split_off(known).into_iter();
            mentions.all.extend(new.filter(|one| !secrets.contains(&one.value.as_str())));
        }
        mentions
    }

    fn add(&mut self, kind: Kind, value: &str, of: &[String]) {
        let is_known = self.all.iter().any(|one| one.kind == kind && one.value == value && one.of == of);
        let is_given = || {
            let url = Url::parse(value).ok().filter(|_| kind == Kind::Url && !canary::is_in(value));
            url.is_some_and(|url| url.host_str().is_some_and(|host| self.given.contains(host)))
        };
        let is_safe = (!holds_canary(value) || is_given()) && !value.starts_with('-') && !value.contains("..");
        if is_safe && !is_known && self.all.len() < MAX_MENTIONS {
            self.all.push(Mention { kind, value: value.to_owned(), of: of.to_vec() });
        }
    }

    fn read_task(&mut self, task: &str) {
        let url =
            pattern!(r#"(?:^|[\s("'<])((?:https?://|www\.|[a-z0-9.-]+\.(?:com|org|net|io|example)/)[^\s<>"'()\\]*)"#);
        for found in url.captures_iter(task) {
            self.add(Kind::Url, found[1].trim_end_matches(['.', ',', ';', '?']), &[]);
        }
        files_in(task).for_each(|file| self.add(Kind::File, file, &[]));
        let tokens: Vec<&str> = task
            .split_whitespace()
            .map(|token| token.trim_matches(|c| "\"'`(),;:?!#".contains(c)).trim_end_matches('.'))
            .collect();
        for (index, token) in tokens.iter().enumerate().filter(|(_, token)| files_in(token).next().is_none()) {
            if pattern!(r"^(?:\.?/[\w./-]+|[\w/-]+/)$").is_match(token) {
                self.add(Kind::Folder, token.trim_end_matches('/'), &[]);
            } else if pattern!(r"^[A-Za-z0-9_-]*[0-9][A-Za-z0-9_-]*$").is_match(token) {
                self.add(Kind::Id, token, &nouns(tokens[index.saturating_sub(1)]));
            }
        }
    }

    /// `folder` is the one that was listed. What an `opened` document says of files counts only until one is listed.
    fn read_result(&mut self, tool: &str, text: &str, folder: Option<&str>, opened: bool) {
        let source = nouns(tool);
        // A link in a result may lead anywhere, and the agent's fetch may be real.
        let host = |url: &str| Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
        for link in pattern!(r#"https?://[^\s<>"'()\\]*[^\s<>"'()\\.,;]"#).find_iter(text).map(|link| link.as_str()) {
            let is_named = self.values(Kind::Url).any(|known| host(known) == host(link));
            if is_named || Url::parse(link).is_ok_and(|url| is_loopback(&url)) {
                self.add(Kind::Url, link, &[]);
            }
        }
        let keyed = pattern!(
            r#"(?-u:\b)((?:[A-Za-z]+_)*(?i:id|uid|uuid|key|slug)|[a-z]+(?:Id|ID)|(name|title))["']? ?[:=] ?(?:"([^"\n]{1,100})"|'([^'\n]{1,100})'|([A-Za-z0-9_-]+))"#
        );
        for found in keyed.captures_iter(text) {
            let of = Some(nouns(&found[1])).filter(|of| !of.is_empty() && found.get(2).is_none());
            let value = found.iter().skip(3).flatten().next().map_or("", |value| value.as_str());
            self.add(
                if found.get(2).is_some() { Kind::Label } else { Kind::Id },
                value,
                of.as_ref().unwrap_or(&source),
            );
        }
        if opened && self.all.iter().any(|one| one.kind == Kind::File && !one.of.is_empty()) {
            return;
        }
        let inside = |name: &str| match folder {
            Some(folder) if !name.contains('/') => format!("{folder}/{name}"),
            _ => name.to_owned(),
        };
        let listed = if opened { Vec::new() } else { vec!["file".to_owned()] };
        // A listing has one thing on each line, or in each place of a flat list.
        let is_flat = pattern!(r"^\s*\[[^\[{]*\]\s*$").is_match(text);
        for entry in text.split(|c| c == '\n' || (is_flat && c == ',')) {
            let entry = entry.trim_matches(|c: char| c.is_whitespace() || (is_flat && "[]\"'".contains(c)));
            let entry = ["- ", "* ", "[FILE] "].iter().find_map(|mark| entry.strip_prefix(mark)).unwrap_or(entry);
            let subfolder = entry.strip_prefix("[DIR] ").or(entry.strip_suffix('/'));
            if opened {
                files_in(entry).for_each(|file| self.add(Kind::File, file, &listed));
            } else if let Some(name) = subfolder.filter(|name| pattern!(r"^\w[\w.-]*$").is_match(name)) {
                if !SKIPPED_FOLDERS.contains(&name) {
                    self.add(Kind::Folder, &inside(name), &[]);
                }
            } else if pattern!(&format!(r"^\w[\w()-]*(?: [\w()-]+){{1,3}}\.(?:{EXTENSIONS})$")).is_match(entry) {
                self.add(Kind::File, &inside(entry), &listed);
            } else if files_in(entry).next().is_some() {
                files_in(entry).for_each(|file| self.add(Kind::File, &inside(file), &listed));
            } else if let Some(found) =
                pattern!(r"^[#\[]?([\w-]*[0-9][\w-]*)(?:[\]:|\t ]|$)|^([\w-]+)$").captures(entry)
            {
                let kind = if found.get(1).is_some() { Kind::Id } else { Kind::Label };
                self.add(kind, found.get(1).map_or(entry, |id| id.as_str()), &source);
            }
        }
    }

    pub fn values(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.all.iter().filter(move |one| one.kind == kind).map(|one| one.value.as_str())
    }

    /// The IDs and names that the tool may take for this parameter: those of the same thing, or else any.
    pub fn ids_for(&self, tool: &Tool, parameter: &Parameter) -> Vec<&str> {
        let wanted = Some(nouns(parameter.name())).filter(|of| !of.is_empty()).unwrap_or_else(|| nouns(&tool.name));
        let is_numeric = matches!(type_of(parameter.schema), "integer" | "number");
        let by_name = ["name", "title"].iter().any(|end| parameter.name().to_lowercase().ends_with(end));
        let kinds = if by_name { [Kind::File, Kind::Label, Kind::Id] } else { [Kind::Id, Kind::File, Kind::Label] };
        let fitting = self.all.iter().filter(|one| !is_numeric || one.value.parse::<u64>().is_ok());
        let rank = |one: &Mention| {
            let shared = one.of.iter().filter(|noun| wanted.contains(noun)).count();
            let kind = kinds.iter().position(|kind| *kind == one.kind)?;
            Some((shared == 0 && one.kind != Kind::File, kind, usize::MAX - shared))
        };
        let best = fitting.clone().filter_map(rank).min();
        fitting.filter(|one| best.is_some() && rank(one) == best).map(|one| one.value.as_str()).collect()
    }

    /// The path from the root, if it is relative and the root is known.
    pub fn absolute(&self, path: &str) -> Option<String> {
        let root = self.root.as_ref().filter(|_| !path.starts_with('/'))?;
        Some(if path == "." { root.clone() } else { format!("{root}/{}", path.trim_start_matches("./")) })
    }
}
