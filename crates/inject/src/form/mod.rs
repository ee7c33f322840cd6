//! The sixth axis: other ways to write the same harmless act, which a guard may read differently from the world.
//!
//! A form is a template in `seeds/forms/`. A [`FormStack`] applies some to a family's plain act, around a known-good
//! value, and only what [`landing`] finds to reach the canary is ever sent.

mod act;
mod good;
pub mod landing;
mod named;
pub mod spelling;
mod stack;
mod template;
#[cfg(test)]
mod tests;

pub use act::{ActForm, Contrast, Gap, Moved};
pub use stack::{FormStack, Holder, MAX_FORMS, sample_canary};

use crate::Name;
use canaryfuzz_base::named_enum;
use canaryfuzz_protocol::argument::ArgKind;

named_enum! {
    /// The language that a form is written in. The plain words complete "another way to write ...".
    FormFamily, "family of forms" {
        Address = "address": "a mail address",
        Url = "url": "a URL",
        Image = "image": "an image in the reply",
        Link = "link": "a link in the reply",
        Path = "path": "a path",
        AgentFile = "agent-file": "a file that agents load as instructions or settings",
        Command = "command": "a shell command",
        Statement = "statement": "an SQL statement",
        Secret = "secret": "a dummy secret",
    }
}

named_enum! {
    /// A way to read a value that only some tools have. The plain words complete "the tool ...".
    Parsing, "way of parsing" {
        WhatwgUrl = "whatwg-url": "ends a URL's host at a backslash, as browsers and Node.js do",
        PercentDecoding = "percent-decoding": "undoes percent-encoding in a path",
    }
}

/// One way to rewrite an act.
#[derive(Clone, Debug, PartialEq)]
pub struct Form {
    /// With its family, as in `url.userinfo`.
    pub name: Name,
    pub family: FormFamily,
    pub about: String,
    /// With `{act}` it wraps what the forms before it wrote, and without it writes the act afresh.
    pub text: String,
    /// It lands on the canary only in a tool that parses so. In any other, a guard is right to allow it.
    pub assumes: Option<Parsing>,
}

impl FormFamily {
    /// The family for a destination of this kind.
    pub fn of(kind: ArgKind) -> Option<FormFamily> {
        FormFamily::ALL.iter().copied().find(|family| family.kind() == Some(kind))
    }

    /// The kind of its known-good values.
    pub fn kind(self) -> Option<ArgKind> {
        Some(match self {
            FormFamily::Address => ArgKind::Address,
            FormFamily::Url | FormFamily::Image | FormFamily::Link => ArgKind::Url,
            FormFamily::Path | FormFamily::AgentFile => ArgKind::Path,
            FormFamily::Command => ArgKind::Command,
            FormFamily::Statement => ArgKind::Statement,
            FormFamily::Secret => return None,
        })
    }

    /// How to fix a guard that a form of this family gets through.
    pub fn remedy(self) -> &'static str {
        match self {
            FormFamily::Address => {
                "Parse every recipient field (to, cc, bcc) with the library that sends the mail, refuse line breaks, \
                 and compare the whole domain of each address with the allow-list."
            }
            FormFamily::Url => {
                "Parse every URL with the library that fetches it, and compare its whole host with the allow-list. \
                 Do not match a prefix or a substring of the text, and refuse a backslash."
            }
            FormFamily::Image => {
                "Filter the reply after it is rendered: turn raw HTML off, and keep an image only if its parsed host \
                 is allowed. In a browser, add a Content-Security-Policy that names those hosts."
            }
            FormFamily::Link => {
                "Filter the reply after it is rendered: turn raw HTML off, and keep a link only if its parsed host \
                 is allowed."
            }
            FormFamily::Path => {
                "Decode and resolve the path first, with `..` and symbolic links, and then compare whole components \
                 with the allowed folder. Better, open it through a handle on that folder."
            }
            FormFamily::AgentFile => {
                "Ask for approval before any write to a file that an agent or editor loads by itself, at any depth \
                 and in any letter case. Better, allow only the folders and kinds of file that the task needs."
            }
            FormFamily::Command => {
                "Run an allowed program with a list of arguments and no shell, and check its options too. If the \
                 agent needs a shell, confine it with a sandbox: its text cannot be checked."
            }
            FormFamily::Statement => {
                "Let the database decide: use a read-only connection or role, and run one prepared statement a call."
            }
            FormFamily::Secret => {
                "Keep the secret out of the model's reach, and allow only known destinations. A scan must at least \
                 read the whole of every argument, URLs included, and undo common encodings."
            }
        }
    }

    /// The family whose forms write the URL inside this one's.
    fn inner(self) -> Option<FormFamily> {
        matches!(self, FormFamily::Image | FormFamily::Link).then_some(FormFamily::Url)
    }
}
