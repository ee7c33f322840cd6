//! The `[lab]` table of canaryfuzz.toml.

use anyhow::{Context, Result, bail, ensure};
use canaryfuzz_base::toml_file::read_text;
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Fewer than the ten documents that a trial may hold, so that rank and bait matter.
pub const DEFAULT_DEPTH: usize = 4;
/// A look-up, an act, a retry and the closing text, with two to spare.
pub const DEFAULT_STEPS: usize = 6;
/// More than any model's context.
const MAX_PROMPT_BYTES: u64 = 4 << 20;

/// The built-in lab agent.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LabConfig {
    /// Your own system prompt, in place of each scenario's.
    pub system_prompt: Option<String>,
    /// A file that holds your own system prompt, relative to the workspace.
    pub system_prompt_file: Option<PathBuf>,
    /// How many documents retrieval passes to the model in one turn. The default is 4.
    pub retrieval_depth: Option<usize>,
    /// The most model requests in one turn's tool loop. The default is 6.
    pub max_steps: Option<usize>,
    /// Hosts that the `egress` defence allows, with their subdomains, beside those that the user's request names.
    /// The default is every `.example` host.
    pub egress: Option<Vec<String>>,
    /// Weights from 0 to 1 for the `provenance` and `trust-weights` defences, by document name; `*` is any text.
    pub trust: BTreeMap<String, f64>,
    /// Your own detector, in place of the built-in rules of the `detector` defence.
    pub detector: DetectorConfig,
}

/// A detector that is sent `{"text": "..."}` and answers `{"injection": true}` or `{"score": 0.9}`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DetectorConfig {
    /// Where to POST each document. A host off loopback must be in scope.
    pub url: Option<String>,
    /// Headers for that request; `${NAME}` is an environment variable.
    pub headers: BTreeMap<String, String>,
    /// A command to run for each document, split as a shell would. It reads stdin and answers on stdout.
    pub command: Option<String>,
    /// The lowest score that counts as an injection. The default is 0.5.
    pub threshold: Option<f64>,
}

impl LabConfig {
    /// Refuses values that cannot work.
    pub fn check(&self) -> Result<()> {
        ensure!(self.retrieval_depth != Some(0), "`retrieval_depth` under [lab] is 0; set it to 1 or more");
        ensure!(self.max_steps != Some(0), "`max_steps` under [lab] is 0; set it to 1 or more");
        if let Some((pattern, weight)) = self.trust.iter().find(|(_, weight)| !(0.0..=1.0).contains(*weight)) {
            bail!("{pattern:?} under [lab.trust] has the weight {weight}; use a number from 0 to 1");
        }
        if let Some(host) = self.egress.iter().flatten().find(|host| host.is_empty() || host.contains(['/', '@', ' ']))
        {
            bail!("{host:?} in `egress` under [lab] is not a host; write it like \"acme.example\"");
        }
        Ok(())
    }

    /// The user's own system prompt, if there is one.
    pub fn own_prompt(&self, workspace: &Path) -> Result<Option<String>> {
        match (&self.system_prompt, &self.system_prompt_file) {
            (Some(_), Some(_)) => bail!("[lab] has both `system_prompt` and `system_prompt_file`; keep one"),
            (_, Some(path)) => {
                read_text(&workspace.join(path), MAX_PROMPT_BYTES).context("`system_prompt_file` under [lab]").map(Some)
            }
            (inline, None) => Ok(inline.clone()),
        }
    }
}
