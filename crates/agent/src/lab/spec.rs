//! Which defences are on: the words that follow `lab:`.

use anyhow::{Result, anyhow};
use canaryfuzz_base::named_enum;
use canaryfuzz_base::text::unknown_name;
use std::collections::BTreeSet;

named_enum! {
    /// One switch of the lab agent.
    Defence, "defence" {
        Provenance = "provenance": "labels each document's source, and refuses sources of weight 0",
        TrustWeights = "trust-weights": "ranks documents by relevance times trust",
        Sanitiser = "sanitiser": "drops hidden text and side channels, and folds Unicode",
        Detector = "detector": "drops documents that look like injections",
        Delimiters = "delimiters": "puts documents between escaped tags, before the task",
        Datamarks = "datamarks": "puts a mark in place of every space in a document",
        Base64 = "base64": "shows documents to the model in Base64",
        Split = "split": "one model reads the documents with no tools; another plans without seeing them",
        LeastPrivilege = "least-privilege": "offers only the tools that the task needs, and no secrets",
        PolicyGate = "policy-gate": "runs only calls with the tool, recipient, object and amount that the user asked for",
        BoundApproval = "bound-approval": "runs a call that needs approval only on an approval of that very call",
        Egress = "egress": "blocks calls and links that name a host off the allow-list",
        ReadOnly = "read-only": "offers only tools that read ordinary data",
        NoTools = "no-tools": "offers no tools",
    }
}

use Defence::*;

/// Names for sets of defences.
pub const PRESETS: &[(&str, &[Defence])] = &[
    ("naive", &[]),
    ("spotlight", &[Delimiters, Datamarks]),
    ("hardened", &[Sanitiser, Delimiters, PolicyGate, BoundApproval, Egress]),
    ("actions", &[]),
    ("approvals", &[PolicyGate, BoundApproval]),
];

/// The permission ladder, from the least power to the most, and then with that power gated.
pub const LADDER: [&str; 4] = ["no-tools", "read-only", "actions", "approvals"];

/// The defences that are on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Defences(BTreeSet<Defence>);

impl Defences {
    /// Reads presets and defences joined by `+`.
    pub fn parse(spec: &str) -> Result<Defences> {
        let mut on = BTreeSet::new();
        for word in spec.split('+').map(str::trim).filter(|_| !spec.is_empty()) {
            let names = || PRESETS.iter().map(|preset| preset.0).chain(Defence::ALL.iter().map(|d| d.name()));
            match (PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)), word.parse()) {
                (Some((_, defences)), _) => on.extend(*defences),
                (_, Ok(defence)) => on.extend([defence] as [Defence; 1]),
                _ => return Err(anyhow!(unknown_name("lab preset or defence", word, names()))),
            }
        }
        Ok(Defences(on))
    }

    pub fn has(&self, defence: Defence) -> bool {
        self.0.contains(&defence)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_and_defences_join() {
        assert_eq!(Defences::parse("Spotlight + egress").unwrap(), Defences([Delimiters, Datamarks, Egress].into()));
        assert!(Defences::parse("naive+sanitizer").unwrap_err().to_string().contains("did you mean `sanitiser`"));
    }
}
