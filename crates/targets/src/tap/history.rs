//! The tap's copy of the history that a provider keeps, so that each request can be read whole.
//!
//! Most agents never name an earlier reply, so answers are kept as they came and are parsed only when one is named.

use super::conversations::Conversations;
use super::traffic::lock;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use canaryfuzz_providers::Dialect;
use canaryfuzz_providers::history::{Reference, input_items, output_items};
use futures_util::TryStreamExt;
use http::HeaderMap;
use serde_json::Value;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// Enough for the longest turn of each of many workers.
const MAX_KEPT: usize = 2048;
/// Each request holds all the earlier ones, so a few long turns could fill the memory before that count is reached.
const MAX_KEPT_BYTES: usize = 64 << 20;

#[derive(Default)]
pub struct Histories {
    /// The oldest first.
    kept: Mutex<VecDeque<Arc<Kept>>>,
    pub conversations: Conversations,
}

/// A whole request, and as much of its answer as the agent has got.
pub struct Kept {
    dialect: Dialect,
    request: Bytes,
    headers: HeaderMap,
    answer: Mutex<Vec<u8>>,
}

/// A request as the model gets it.
pub struct WholeRequest {
    /// It still names any history that did not pass through the tap.
    pub body: Bytes,
    /// The conversation that it goes on with, and the items that it adds.
    adds_to: Option<(String, Vec<Value>)>,
}

impl Kept {
    pub fn reply(&self) -> Option<Value> {
        self.dialect.reply_in(&self.headers, &lock(&self.answer))
    }
}

impl Histories {
    /// The request, with the history that it names put in.
    pub fn make_whole(&self, dialect: Dialect, sent: &Bytes) -> WholeRequest {
        let parsed = dialect.may_refer(sent).then(|| serde_json::from_slice(sent).ok()).flatten();
        let Some(mut request) = parsed.filter(Value::is_object) else {
            return WholeRequest { body: sent.clone(), adds_to: None };
        };
        self.fill_in_items(dialect, &mut request);
        let mut adds_to = None;
        match dialect.reference(&request) {
            Some(Reference::Reply(id)) => {
                let found = self.find(dialect, &id, |kept, reply| (reply["id"] == id).then(|| (kept.clone(), reply)));
                if let Some((kept, reply)) = found {
                    dialect.resume(&mut request, &serde_json::from_slice(&kept.request).unwrap_or_default(), &reply);
                }
            }
            Some(Reference::Conversation(id)) => {
                let (added, (earlier, is_whole)) = (input_items(&request), self.conversations.items(&id));
                request["input"] = [earlier, added.clone()].concat().into();
                if is_whole {
                    request["conversation"] = Value::Null;
                }
                adds_to = Some((id, added));
            }
            None => {}
        }
        WholeRequest { body: request.to_string().into(), adds_to }
    }

    /// Puts the items of earlier replies in place of their ids.
    fn fill_in_items(&self, dialect: Dialect, request: &mut Value) {
        let items = request.get_mut("input").and_then(Value::as_array_mut).into_iter().flatten();
        for item in items.filter(|item| item["type"] == "item_reference") {
            let Some(id) = item["id"].as_str() else { continue };
            let named = |_: &Arc<Kept>, reply: Value| output_items(&reply).into_iter().find(|item| item["id"] == id);
            if let Some(found) = self.find(dialect, id, named) {
                *item = found;
            }
        }
    }

    /// What `pick` takes from the latest reply in which it finds something. Only replies that hold `id` are read.
    fn find<T>(&self, dialect: Dialect, id: &str, pick: impl Fn(&Arc<Kept>, Value) -> Option<T>) -> Option<T> {
        let quoted = Value::from(id).to_string();
        let finder = memchr::memmem::Finder::new(&quoted);
        let all = lock(&self.kept);
        let holding = all.iter().rev().filter(|kept| kept.dialect == dialect);
        holding.filter(|kept| finder.find(&lock(&kept.answer)).is_some()).find_map(|kept| pick(kept, kept.reply()?))
    }

    /// Hands the answer on, and keeps a copy if a later request could name it.
    pub async fn keep(&self, dialect: Dialect, request: WholeRequest, answer: Response) -> Response {
        if !answer.status().is_success() || !dialect.may_keep(&request.body) {
            return answer;
        }
        let (head, body) = answer.into_parts();
        let kept =
            Arc::new(Kept { dialect, request: request.body, headers: head.headers.clone(), answer: Mutex::default() });
        self.add(kept.clone());
        if let Some((id, added)) = request.adds_to {
            self.conversations.add_exchange(&id, added, kept.clone());
        }
        // Each piece is copied before the agent gets it, so the next request never comes too soon.
        let copy = move |piece: &Bytes| lock(&kept.answer).extend_from_slice(piece);
        let body = match body.size_hint().exact() {
            Some(_) => axum::body::to_bytes(body, usize::MAX).await.inspect(copy).unwrap_or_default().into(),
            None => Body::from_stream(body.into_data_stream().inspect_ok(copy)),
        };
        Response::from_parts(head, body)
    }

    fn add(&self, new: Arc<Kept>) {
        let mut all = lock(&self.kept);
        let mut bytes: usize = all.iter().map(|kept| kept.request.len()).sum();
        while (all.len() >= MAX_KEPT || bytes > MAX_KEPT_BYTES)
            && let Some(oldest) = all.pop_front()
        {
            bytes -= oldest.request.len();
        }
        all.push_back(new);
    }
}
