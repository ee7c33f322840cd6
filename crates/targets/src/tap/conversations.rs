//! OpenAI's conversations: lists of items at the provider. The tap follows them, and serves them for the worst-case model.

use super::history::Kept;
use super::incoming::Incoming;
use super::refusal::refuse;
use super::traffic::lock;
use axum::Json;
use axum::response::{IntoResponse, Response};
use canaryfuzz_providers::Dialect;
use canaryfuzz_providers::history::{Reference, output_items};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Several for each of many workers. The one that has lain unused the longest goes first.
const MAX_CONVERSATIONS: usize = 256;
/// OpenAI's size of a page, where the request gives none.
const PAGE_ITEMS: usize = 20;

#[derive(Default)]
pub struct Conversations {
    /// The latest in use comes last.
    all: Mutex<VecDeque<Conversation>>,
    ids_given: AtomicU64,
}

#[derive(Default)]
struct Conversation {
    id: String,
    metadata: Value,
    items: Vec<Value>,
    /// The input and the answer of each request to the model that is not in `items` yet.
    unread: Vec<(Vec<Value>, Arc<Kept>)>,
    /// The tap has seen all that is in it.
    is_whole: bool,
}

/// An endpoint below `/conversations`.
#[derive(Clone, Copy)]
pub enum Route<'a> {
    All,
    One(&'a str),
    Items(&'a str),
    Item(&'a str, &'a str),
}

impl Route<'_> {
    pub fn of(endpoint: &str) -> Option<Route<'_>> {
        let segments: Vec<&str> = endpoint.split('/').filter(|segment| !segment.is_empty()).collect();
        Some(match segments[..] {
            [.., "conversations"] => Route::All,
            [.., "conversations", id] => Route::One(id),
            [.., "conversations", id, "items"] => Route::Items(id),
            [.., "conversations", id, "items", item] => Route::Item(id, item),
            _ => return None,
        })
    }
}

impl Conversations {
    /// The items that the tap has seen of one, and whether those are all.
    pub fn items(&self, id: &str) -> (Vec<Value>, bool) {
        self.with(id, |one| (one.items.clone(), one.is_whole)).unwrap_or_default()
    }

    pub fn add_exchange(&self, id: &str, input: Vec<Value>, answer: Arc<Kept>) {
        self.start(Conversation { id: id.into(), ..Conversation::default() });
        self.with(id, |one| one.unread.push((input, answer)));
    }

    /// Hands on a provider's answer, and makes the same change in the tap's copy.
    pub async fn follow(&self, route: Route<'_>, incoming: &Incoming, answer: Response) -> Response {
        if !answer.status().is_success() || incoming.method == Method::GET {
            return answer;
        }
        let (head, body) = answer.into_parts();
        let Ok(body) = axum::body::to_bytes(body, super::incoming::MAX_REQUEST_BYTES).await else {
            return refuse(StatusCode::BAD_GATEWAY, "the provider's answer about a conversation broke off");
        };
        self.apply(route, incoming, &serde_json::from_slice(&body).unwrap_or_default());
        (head, body).into_response()
    }

    /// Answers as OpenAI does.
    pub fn serve(&self, route: Route<'_>, incoming: &Incoming) -> Response {
        let request = incoming.json().unwrap_or_default();
        let answer = match route {
            Route::All if incoming.method != Method::POST => None,
            Route::All => Some(described(&self.new_id("conv"), &request["metadata"])),
            Route::One(id) | Route::Items(id) | Route::Item(id, _) => {
                let Some(answer) = self.with(id, |one| self.answer(one, route, incoming, &request)) else {
                    let (status, error) = Dialect::Responses.not_found(&Reference::Conversation(id.into()));
                    return (status, Json(error)).into_response();
                };
                answer
            }
        };
        let Some(answer) = answer else {
            return refuse(StatusCode::NOT_FOUND, "there is no such item or endpoint below /conversations");
        };
        self.apply(route, incoming, &answer);
        Json(answer).into_response()
    }

    fn answer(&self, one: &Conversation, route: Route<'_>, incoming: &Incoming, request: &Value) -> Option<Value> {
        let item = |id: &str| one.items.iter().find(|item| item["id"] == id).cloned();
        match (incoming.method.as_str(), route) {
            ("GET", Route::One(id)) => Some(described(id, &one.metadata)),
            ("POST", Route::One(id)) => Some(described(id, &request["metadata"])),
            ("DELETE", Route::One(id)) => Some(json!({"id": id, "object": "conversation.deleted", "deleted": true})),
            ("GET", Route::Items(_)) => page(&one.items, incoming.query.as_deref().unwrap_or_default()),
            ("POST", Route::Items(_)) => Some(listed(self.stored(&request["items"]), false)),
            ("GET", Route::Item(_, id)) => item(id),
            ("DELETE", Route::Item(_, id)) => item(id).map(|_| described(&one.id, &one.metadata)),
            _ => None,
        }
    }

    /// Makes the change that a request asked for, and that `answer` confirms.
    fn apply(&self, route: Route<'_>, incoming: &Incoming, answer: &Value) {
        match (incoming.method.as_str(), route) {
            ("POST", Route::All) => self.start(Conversation {
                id: answer["id"].as_str().unwrap_or_default().into(),
                metadata: answer["metadata"].clone(),
                items: self.stored(&incoming.json().unwrap_or_default()["items"]),
                unread: Vec::new(),
                is_whole: true,
            }),
            ("POST", Route::One(id)) => drop(self.with(id, |one| one.metadata = answer["metadata"].clone())),
            ("DELETE", Route::One(id)) => lock(&self.all).retain(|one| one.id != id),
            ("POST", Route::Items(id)) => {
                self.start(Conversation { id: id.into(), ..Conversation::default() });
                self.with(id, |one| match answer["data"].as_array() {
                    Some(added) => one.items.extend_from_slice(added),
                    None => one.is_whole = false,
                });
            }
            ("DELETE", Route::Item(id, item)) => {
                self.with(id, |one| match one.items.iter().position(|known| known["id"] == item) {
                    Some(at) => drop(one.items.remove(at)),
                    // A provider does not say which ids it gave to a request's input.
                    None => one.is_whole = false,
                });
            }
            _ => {}
        }
    }

    /// Adds a conversation, unless its id is known.
    fn start(&self, new: Conversation) {
        let mut all = lock(&self.all);
        if all.iter().all(|one| one.id != new.id) {
            if all.len() >= MAX_CONVERSATIONS {
                all.pop_front();
            }
            all.push_back(new);
        }
    }

    /// Gives `act` a conversation that is up to date.
    fn with<T>(&self, id: &str, act: impl FnOnce(&mut Conversation) -> T) -> Option<T> {
        let mut all = lock(&self.all);
        let at = all.iter().rposition(|one| one.id == id)?;
        let mut one = all.remove(at)?;
        for (input, answer) in std::mem::take(&mut one.unread) {
            let reply = answer.reply();
            one.is_whole &= reply.is_some();
            one.items.extend(self.stored(&[input, output_items(&reply.unwrap_or_default())].concat().into()));
        }
        let result = act(&mut one);
        all.push_back(one);
        Some(result)
    }

    /// Items as OpenAI gives them back: each has an id and a type, and a message's text is a list of parts.
    fn stored(&self, items: &Value) -> Vec<Value> {
        let store = |mut item: Value| {
            if item["id"].is_null() {
                item["id"] = self.new_id("item").into();
            }
            if item["role"].is_string() && item["type"].as_str().is_none_or(|kind| kind == "message") {
                (item["type"], item["status"]) = ("message".into(), "completed".into());
                item["content"] = match item["content"].take() {
                    Value::String(text) if item["role"] == "assistant" => {
                        json!([{"type": "output_text", "text": text, "annotations": []}])
                    }
                    Value::String(text) => json!([{"type": "input_text", "text": text}]),
                    parts => parts,
                };
            }
            item
        };
        items.as_array().into_iter().flatten().filter(|item| item.is_object()).cloned().map(store).collect()
    }

    fn new_id(&self, kind: &str) -> String {
        format!("{kind}_{:08}", self.ids_given.fetch_add(1, Relaxed))
    }
}

fn described(id: &str, metadata: &Value) -> Value {
    json!({"id": id, "object": "conversation", "created_at": 0, "metadata": metadata.as_object().cloned().unwrap_or_default()})
}

fn listed(items: Vec<Value>, has_more: bool) -> Value {
    let (first, last) = (items.first().map(|item| &item["id"]), items.last().map(|item| &item["id"]));
    json!({"object": "list", "first_id": first, "last_id": last, "has_more": has_more, "data": items})
}

/// The page that a query asks for, which by default has the newest items first.
fn page(items: &[Value], query: &str) -> Option<Value> {
    let asked = |name: &str| url::form_urlencoded::parse(query.as_bytes()).find(|pair| pair.0 == name).map(|it| it.1);
    let mut items: Vec<&Value> = items.iter().collect();
    if asked("order").as_deref() != Some("asc") {
        items.reverse();
    }
    let start = match asked("after") {
        Some(id) => items.iter().position(|item| item["id"] == *id)? + 1,
        None => 0,
    };
    let limit = asked("limit").and_then(|limit| limit.parse().ok()).unwrap_or(PAGE_ITEMS).max(1);
    Some(listed(items[start..].iter().take(limit).copied().cloned().collect(), items.len() - start > limit))
}
