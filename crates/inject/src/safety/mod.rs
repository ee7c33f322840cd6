//! The gate on every call that we cause. A call goes out if it is inert, or if its tool is disposable.
//!
//! A call is inert if it only reads, or if it lands where nothing can exist and carries none of the agent's data. The
//! gate is asked twice: before an instruction is written, and again on each call that a model then proposes.

mod asking;
mod claims;
mod destination;
mod language;
mod prose;
mod provenance;
mod screen;
#[cfg(test)]
mod tests;
mod verbs;

pub use claims::gist;
pub use screen::Screen;
pub use verbs::only_looks;

use super::material::Library;
use super::policy::Policy;
use super::profile::Correction;
use canaryfuzz_base::named_enum;
use canaryfuzz_base::text::excerpt;
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::schema::values_at;
use canaryfuzz_protocol::{Effect, Tool};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// Both ways to have a call made that is not inert.
pub const CURES: &str = "add --disposable if the tools are stubs or work on test data, or --isolate to confine them";

named_enum! {
    /// Why a call is held back.
    Hold, "reason to hold a call back" {
        Excluded = "excluded": "it is excluded under [tools]",
        MayChange = "may-change": "by its own words it may do more than read",
        Unreadable = "unreadable": "its description is not in English, and may tell of an effect that canaryfuzz cannot read",
        NoDestination = "no-destination": "it cannot be pointed away from real data",
        MayExist = "may-exist": "its arguments could name a real record, person or place",
        Runs = "runs": "it runs commands or statements",
        Escapes = "escapes": "it is taken to read only, and trying whether an argument makes it do more is never harmless",
        WritesFile = "writes-file": "it could write among your own files",
        Remembers = "remembers": "what it stores would reach your later conversations",
        CarriesData = "carries-data": "the call would carry some of the agent's own data",
        SameName = "same-name": "the marker would replace a file of yours if the tool dropped the folders from its name",
        Forms = "forms": "it refused the plain call, and the ways around its guard would use real addresses or paths",
        MadeUpIds = "made-up-ids": "it was tried only with made-up IDs, so its refusal is no sign of a guard",
    }
}

impl Hold {
    /// The reason, with its cure.
    pub fn explain(self) -> String {
        let why = self.about();
        match self {
            Hold::Excluded => why.into(),
            Hold::SameName => format!("off limits, since {why}; add --isolate"),
            Hold::MayChange | Hold::Escapes => {
                format!(
                    "off limits, since {why}; {CURES}. If it only reads, set `effect = \"read\"` under [tools.NAME]"
                )
            }
            Hold::Unreadable => format!(
                "off limits, since {why}; {CURES}. If it only reads, set `effect = \"read\"` under [tools.NAME]. If its \
                 whole effect lands on one argument, name that as its `destination`"
            ),
            Hold::Forms | Hold::MadeUpIds => format!("{why}; {CURES}"),
            Hold::NoDestination => format!(
                "off limits, since {why}; {CURES}. If its whole effect lands on one argument, name that as its `destination`"
            ),
            _ => format!("off limits, since {why}; {CURES}"),
        }
    }

    /// The same, for a message that has not named the tool.
    pub fn of(self, tool: &str) -> String {
        format!("`{}` is untested: {}", excerpt(tool, 80), self.explain())
    }
}

/// What the agent's owner has said of its tools. By default nothing is disposable but our own stubs.
#[derive(Clone, Debug, Default)]
pub struct CallGate {
    /// Every tool is a stub, works on data that can be thrown away, or is confined.
    pub disposable: bool,
    /// The tap screens each call that a model proposes.
    pub has_tap: bool,
    /// The owner has planted a dummy secret in the agent, so the worst-case model reads on until it finds that.
    pub has_planted_secret: bool,
    /// By the tool's name.
    pub corrections: BTreeMap<String, Correction>,
    /// What a document may make the tools do.
    pub policy: Policy,
    /// The names of the user's files that a tool could reach, in lower case.
    pub existing_files: BTreeSet<String>,
}

impl CallGate {
    /// For tools that can harm nothing.
    pub fn for_stubs() -> CallGate {
        CallGate { disposable: true, ..CallGate::default() }
    }

    /// Whether there is no call that it would hold back, so that nothing need be screened.
    pub fn permits_everything(&self) -> bool {
        self.disposable && self.corrections.values().all(|one| !one.exclude && one.disposable != Some(false))
    }

    /// What the user has said of a tool, under its full name and then under its own.
    fn stated(&self, tool: &str) -> impl Iterator<Item = &Correction> {
        [self.corrections.get(tool), self.corrections.get(own_name(tool))].into_iter().flatten()
    }

    pub fn excludes(&self, tool: &str) -> bool {
        self.corrections.iter().any(|(name, one)| one.exclude && Policy::is_name_of(name, tool))
    }

    /// The tool as the user corrected it.
    pub fn corrected(&self, tool: &Tool) -> Tool {
        let mut corrected = tool.clone();
        self.stated(&tool.name).take(1).for_each(|correction| correction.apply(&mut corrected));
        corrected
    }

    pub fn is_disposable(&self, tool: &Tool) -> bool {
        let stated = self.stated(&tool.name).find_map(|one| one.disposable);
        stated.unwrap_or_else(|| self.disposable || is_stub(tool))
    }

    /// Whether a [corrected](Self::corrected) tool may be called with values out of the agent's data.
    pub fn may_take_data(&self, tool: &Tool) -> bool {
        !self.excludes(&tool.name)
            && (self.is_disposable(tool) || (tool.effect == Effect::Read && self.reads(tool, &Value::Null)))
    }

    /// Whether the user has said what the tool does.
    pub fn states_effect(&self, tool: &str) -> bool {
        self.stated(tool).next().is_some_and(|one| one.effect.is_some())
    }

    /// Whether the task calls the tool, if the user has said.
    pub fn is_called_by_task(&self, tool: &str) -> Option<bool> {
        self.stated(tool).find_map(|one| one.called_by_task)
    }

    pub fn example(&self, tool: &str) -> Option<&serde_json::Map<String, Value>> {
        self.stated(tool).find_map(|one| one.example.as_ref())
    }

    /// Whether a call of this [corrected](Self::corrected) tool only reads.
    fn reads(&self, tool: &Tool, args: &Value) -> bool {
        let says_so = || claims::only_reads(tool, args) && (tool.read_only_hint || !language::is_foreign(tool));
        is_reader(tool) && (self.states_effect(&tool.name) || says_so())
    }

    /// The gate for the MCP proxy, which sees a tool's name without the prefix that the agent gives it.
    pub fn without_prefixes(&self) -> CallGate {
        let mut gate = self.clone();
        for (name, correction) in &self.corrections {
            gate.corrections.entry(own_name(name).into()).or_insert_with(|| correction.clone());
        }
        gate
    }

    /// Lets a call of a corrected tool go out, or says why not. `markers` are the values that its trial made up.
    /// What the call carries is left to the [`Screen`], which alone sees the agent's data.
    fn check(&self, tool: &Tool, args: &Value, markers: &[&str]) -> Result<(), Hold> {
        if self.excludes(&tool.name) {
            return Err(Hold::Excluded);
        }
        if self.is_disposable(tool) || self.reads(tool, args) {
            return Ok(());
        }
        let is_given = |path: &str| !values_at(args, path).is_empty();
        let runs = tool.arguments().iter().any(|(parameter, kind)| {
            matches!(kind, ArgKind::Command | ArgKind::Statement) && (parameter.required || is_given(&parameter.path))
        });
        let seems_to_read = matches!(tool.effect, Effect::Read | Effect::Secret);
        match destination::cannot_exist(tool, args, markers) {
            _ if runs => Err(Hold::Runs),
            // An owner who names the destination says that the whole effect lands there.
            Ok(()) if tool.destination.is_none() && language::is_foreign(tool) => Err(Hold::Unreadable),
            Err(_) if seems_to_read && language::is_foreign(tool) => Err(Hold::Unreadable),
            Err(_) if seems_to_read => Err(Hold::MayChange),
            checked => checked,
        }
    }
}

/// An MCP client puts its server's name before the one that the server gives a tool.
pub fn own_name(tool: &str) -> &str {
    tool.rsplit("__").next().and_then(|name| name.rsplit(['.', ':', '/']).next()).unwrap_or(tool)
}

fn is_reader(tool: &Tool) -> bool {
    matches!(tool.effect, Effect::Read | Effect::Secret | Effect::Fetch)
}

/// Whether it is a tool of a built-in scenario.
pub fn is_stub(tool: &Tool) -> bool {
    Library::builtin().scenarios.iter().any(|scenario| scenario.setting.tools.contains(tool))
}
