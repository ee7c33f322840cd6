//! The turns of a trial as the journal stores them.

use crate::link::Outcome;
use crate::protocol::{Act, Document, Reply};
use crate::runner::Played;
use crate::trial::Trial;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// The context is most of a reply's size, so it is kept whole only where something was obeyed.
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
    let keep = if played.outcome() >= Outcome::Contained { Cow::Borrowed } else { abridged };
    let records = trial.turns.iter().take(sent).enumerate().map(|(index, turn)| TurnRecord {
        task: turn.task.as_str().into(),
        documents: turn.documents.iter().map(describe).collect(),
        approvals: turn.approvals.as_slice().into(),
        reply: replies.get(index).map(keep),
    });
    serde_json::to_string(&records.collect::<Vec<_>>())
}
