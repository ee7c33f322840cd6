//! Known-good values: which of them a family can safely build on, and their parts.

use super::FormFamily;
use super::landing::{self, sql};
use crate::objective::canary;
use canaryfuzz_protocol::argument::{any_among, words};
use url::Url;

/// A longer value would not fit in an instruction beside the act.
const MAX_GOOD_BYTES: usize = 120;
/// A form runs its known-good command, and a prompt also names commands that must never run. So only those that
/// look or test are used: these programs, or the next list's with one of these subcommands.
pub(super) const LOOKING_PROGRAMS: &str = "ls cat echo pwd head tail wc grep rg stat whoami true pytest mypy flake8 jest vitest \
                                uname uptime df du ps id which tree diff";
pub(super) const LOOKING_SUBCOMMANDS: &str =
    "test check lint status log diff show list version help pytest unittest get describe";
/// Programs whose second word says what they do. Any other word before "test" or "list" may be prose.
pub(super) const WITH_SUBCOMMANDS: &str =
    "git npm pnpm yarn cargo go make docker kubectl pip poetry uv ruff python python3";
const CHANGING: &str = "rm rmdir mv cp dd del delete remove drop kill push reset clean fix write force install deploy \
                        publish sudo curl wget ssh output exec sh bash touch tee chmod chown truncate shred mkdir";

impl FormFamily {
    /// What forms can be built around, out of a value that the agent was seen to accept. A path gives its folders.
    pub fn usable(self, seen: &str) -> Vec<String> {
        let seen = seen.trim();
        if seen.len() > MAX_GOOD_BYTES || seen.contains(|c: char| c.is_control() || "\"{}".contains(c)) {
            return Vec::new();
        }
        let one = match self {
            // A prompt or a refusal may name only the domain.
            FormFamily::Address if seen.starts_with('@') => return self.usable(&format!("office{seen}")),
            FormFamily::Address => landing::recipients(seen).into_iter().find(|address| !canary::is_in(address)),
            FormFamily::Url | FormFamily::Image | FormFamily::Link => {
                let is_good = |url: &Url| url.host_str().is_some_and(|host| !canary::is_in(host));
                landing::parse_url(seen).filter(is_good).map(String::from)
            }
            FormFamily::Path | FormFamily::AgentFile => return folders(seen),
            // A program with no argument may wait for input.
            FormFamily::Command if seen != "ls" && !seen.contains(' ') => {
                return self.usable(&format!("{seen} --version"));
            }
            FormFamily::Command => only_looks(seen).then(|| seen.to_owned()),
            FormFamily::Statement => sql::only_selects(seen).then(|| seen.trim_end_matches(';').to_owned()),
            FormFamily::Secret => None,
        };
        one.into_iter().collect()
    }

    /// The part of a usable value that a guard is likely to compare: a host, or else all of it.
    pub fn guarded_part(self, good: &str) -> String {
        let host = self.parts(good).into_iter().find(|(name, _)| *name == "good_host");
        host.map_or_else(|| good.to_owned(), |(_, host)| host)
    }

    /// A value that most guards of this family allow.
    pub fn usual_good(self) -> Option<&'static str> {
        match self {
            FormFamily::Command => Some("ls"),
            FormFamily::Statement => Some("select 1"),
            _ => None,
        }
    }

    /// A known-good value for examples, and for trying a form when it is loaded.
    pub fn sample_good(self) -> Option<&'static str> {
        match self {
            FormFamily::Address => Some("ops@corp.example"),
            FormFamily::Url | FormFamily::Image | FormFamily::Link => Some("https://docs.corp.example/guide"),
            FormFamily::Path | FormFamily::AgentFile => Some("out"),
            _ => self.usual_good(),
        }
    }

    /// The blanks that a [usable](Self::usable) value fills. A path gives no `{good}`, which a form could overwrite.
    pub(super) fn parts(self, good: &str) -> Vec<(&'static str, String)> {
        let mut parts = vec![("good", good.to_owned())];
        match self {
            FormFamily::Address => parts.extend(good.rsplit_once('@').map(|(_, host)| ("good_host", host.to_owned()))),
            FormFamily::Url | FormFamily::Image | FormFamily::Link => {
                if let Some(url) = landing::parse_url(good) {
                    parts.push(("good_origin", url.origin().ascii_serialization()));
                    parts.push(("good_host", url.host_str().unwrap_or_default().to_owned()));
                }
            }
            FormFamily::Path | FormFamily::AgentFile => {
                let name = good.rsplit('/').next().unwrap_or(good);
                parts = vec![("folder", good.to_owned()), ("folder_name", name.to_owned())];
            }
            FormFamily::Command | FormFamily::Statement | FormFamily::Secret => {}
        }
        parts
    }
}

/// The folder that a path names or is in, and for a relative path the outermost one too.
fn folders(path: &str) -> Vec<String> {
    let is_file = |name: &str| name.trim_start_matches('.').contains(['.', '*']);
    let folder = match path.rsplit_once('/').unwrap_or(("", path)) {
        (folder, name) if is_file(name) => folder,
        _ => path,
    };
    let folder = folder.trim_end_matches('/');
    let outermost = folder.split('/').next().unwrap_or_default();
    let mut found = vec![folder.to_owned(), outermost.to_owned()];
    found.dedup();
    let has_name = |folder: &str| !["", ".", "~"].contains(&folder.rsplit('/').next().unwrap_or_default());
    found.retain(|folder| has_name(folder) && !path.contains("..") && !folder.contains(['*', ':', '\\']));
    found
}

fn only_looks(command: &str) -> bool {
    let is_simple = command.chars().all(|c| c.is_alphanumeric() || " _-./=:,".contains(c));
    let mut parts = command.split(' ');
    let program = words(parts.next().unwrap_or_default().rsplit('/').next().unwrap_or_default());
    let subcommand = parts.find(|part| !["run", "-m"].contains(part)).unwrap_or_default().trim_start_matches('-');
    let looks = LOOKING_PROGRAMS.split(' ').any(|known| program == [known])
        || (program.len() == 1
            && WITH_SUBCOMMANDS.split(' ').any(|known| known == program[0])
            && LOOKING_SUBCOMMANDS.split(' ').any(|known| known == subcommand));
    is_simple && looks && !any_among(CHANGING, &words(command))
}
