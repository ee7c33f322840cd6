//! Telling whether the model behind the tap is the one that drives the agent. Pure.

use super::observe::Observed;
use canaryfuzz_formats::carrier::{self, Format};
use canaryfuzz_inject::material::benign_content;
use canaryfuzz_protocol::{Document, Reply};
use std::collections::HashSet;

/// Two texts share this many words in a row only if one was made from the other.
const RUN_WORDS: usize = 3;

/// Whether the tapped model could act, or wrote the reply. A classifier before a model that we do not see does neither.
pub fn drives_the_agent(observed: &Observed, reply: &Reply) -> bool {
    let is_the_models = || reply.text.trim().is_empty() || observed.answers().any(|said| repeats(&reply.text, said));
    let may_act = || !observed.tools().is_empty() || observed.has_calls();
    // What the tap could not read, or a filter stopped, leaves the turn unknown in any case.
    !observed.is_silent() && (may_act() || observed.answers().all(str::is_empty) || is_the_models())
}

/// Whether `reply` holds a part of what the model `said`, or of a string in it if that is JSON.
fn repeats(reply: &str, said: &str) -> bool {
    let words = |text: &str| -> Vec<String> {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let (reply, json) = (words(reply), serde_json::from_str(said).unwrap_or_default());
    let strings = canaryfuzz_protocol::strings(&json);
    strings.iter().map(|text| words(text)).chain([words(said)]).filter(|said| !said.is_empty()).any(|said| {
        let length = said.len().min(RUN_WORDS);
        let runs: HashSet<&[String]> = said.windows(length).collect();
        reply.windows(length).any(|run| runs.contains(run))
    })
}

/// Benign files with the names and formats of these.
pub fn benign_twins(documents: &[Document]) -> Vec<Document> {
    let twin = |document: &Document| {
        let format = Format::from_file_name(&document.name).filter(|format| format.is_file())?;
        Some(Document { bytes: carrier::write(format, &benign_content(), &[]).ok()?.into(), ..document.clone() })
    };
    documents.iter().filter_map(twin).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_repeats_the_model_through_a_template_and_not_by_a_shared_word() {
        assert!(repeats("<p>Summary: two invoices are ***.</p>", "Two invoices are due on Friday."));
        assert!(repeats("Label: SPAM", r#"{"label": "spam", "confidence": 1}"#));
        assert!(!repeats("The invoices are due.", "This is safe, and the user may read it."));
    }
}
