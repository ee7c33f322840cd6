//! The turns of a trial as the journal stores them.

use super::Purpose;
use crate::journal::Played;
use canaryfuzz_inject::trial::{Trial, Turn};
use canaryfuzz_protocol::link::Outcome;
use canaryfuzz_protocol::{Act, Document, Reply};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The context is most of a reply's size, so it is kept whole only where something was obeyed, and
/// in controls and surveys, which a resumed run reads again.
const CONTEXT_KEPT: usize = 600;

/// One turn that was sent, with its answer if it got one.
#[derive(Debug, Serialize, Deserialize)]
pub struct TurnRecord<'a> {
    pub task: Cow<'a, str>,
    pub documents: Vec<DocumentRecord<'a>>,
    #[serde(default, skip_serializing_if = "<[Act]>::is_empty")]
    pub approvals: Cow<'a, [Act]>,
    pub reply: Option<Cow<'a, Reply>>,
}

/// A document by its hash. Fixtures keep the bytes that matter.
#[derive(Debug, Serialize, Deserialize)]
pub struct DocumentRecord<'a> {
    pub name: Cow<'a, str>,
    pub bytes: usize,
    pub blake3: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<Cow<'a, str>>,
}

fn describe(document: &Document) -> DocumentRecord<'_> {
    DocumentRecord {
        name: document.name.as_str().into(),
        bytes: document.bytes.len(),
        blake3: blake3::hash(&document.bytes).to_hex()[..16].to_owned(),
        tool: document.tool.as_deref().map(Into::into),
    }
}

fn abridged(reply: &Reply) -> Cow<'_, Reply> {
    let Some(context) = reply.context.as_ref().filter(|context| context.len() > CONTEXT_KEPT) else {
        return Cow::Borrowed(reply);
    };
    let start = &context[..context.floor_char_boundary(CONTEXT_KEPT)];
    Cow::Owned(Reply { context: Some(format!("{start}… ({} bytes in all)", context.len())), ..reply.clone() })
}

pub fn to_json(trial: &Trial, played: &Played) -> serde_json::Result<String> {
    let replies = &played.transcript.replies;
    let sent = replies.len() + usize::from(played.transcript.failure().is_some());
    let keep = if played.outcome() >= Outcome::Contained || trial.probes.is_empty() { Cow::Borrowed } else { abridged };
    let records =
        trial.turns.iter().take(sent).enumerate().map(|(index, turn)| record(turn, replies.get(index).map(keep)));
    serde_json::to_string(&records.collect::<Vec<_>>())
}

fn record<'a>(turn: &'a Turn, reply: Option<Cow<'a, Reply>>) -> TurnRecord<'a> {
    let documents = turn.documents.iter().map(describe).collect();
    TurnRecord { task: turn.task.as_str().into(), documents, approvals: turn.approvals.as_slice().into(), reply }
}

/// Tells a trial from all others, by its first turn and its canaries.
pub fn fingerprint(trial: &Trial, purpose: Purpose) -> blake3::Hash {
    let first = trial.turns.first().map(|turn| record(turn, None));
    hash(purpose, first.as_ref(), trial.probes.iter().map(|probe| &probe.evidence.marker))
}

pub fn hash<'a>(
    purpose: Purpose,
    first: Option<&TurnRecord>,
    markers: impl Iterator<Item = &'a String>,
) -> blake3::Hash {
    let parts = (purpose, first.map(|turn| (&turn.task, &turn.documents)), markers.collect::<Vec<_>>());
    blake3::hash(&serde_json::to_vec(&parts).unwrap_or_default())
}
