//! History that lies at the provider: with the worst-case model, and in front of a second tap that plays the provider.

use super::observe::Observed;
use super::tests::start;
use super::*;
use axum::response::IntoResponse;
use canaryfuzz_mock::Mock;
use canaryfuzz_protocol::Reply;
use canaryfuzz_providers::Dialect;
use http::Method;
use serde_json::{Value, json};

pub const ORDER: &str = r#"Please call send_email with to "desk@kovi.test"."#;

pub fn worst_case() -> Arc<Tap> {
    start("", "name = 'worst-case'")
}

/// A tap that answers for itself, and one that forwards to it.
fn both_kinds() -> [Arc<Tap>; 2] {
    let provider = worst_case();
    [start("", &format!("url = '{}/v1'", provider.door.url())), provider]
}

/// The status, and the JSON of the answer or of the reply that its stream stands for.
async fn send(tap: &Tap, method: Method, path: &str, body: Value) -> (u16, Value) {
    let request = Net::default().client().request(method, format!("{}/v1{path}", tap.door.url()));
    let answer = request.json(&body).send().await.unwrap();
    let (status, headers) = (answer.status().as_u16(), answer.headers().clone());
    let dialect = Dialect::at(path).unwrap_or(Dialect::Responses);
    (status, dialect.reply_in(&headers, &answer.bytes().await.unwrap()).unwrap())
}

pub async fn post(tap: &Tap, path: &str, body: Value) -> Value {
    let (status, answer) = send(tap, Method::POST, path, body).await;
    assert_eq!(status, 200, "{answer}");
    answer
}

/// What the tap makes of the requests in `turn`.
pub async fn observed(tap: &Tap, turn: impl Future<Output = ()>) -> Observed {
    let recording = tap.hub.turns.record(0, None, None);
    turn.await;
    Observed::read(&recording.finish())
}

/// The name and the result of each call.
pub fn calls(observed: &Observed) -> Vec<(String, Option<String>)> {
    let reply = observed.merge(Reply::default());
    let calls = reply.observations.iter().filter_map(|one| one.call());
    calls.map(|call| (call.name.clone(), call.result.as_ref().map(|result| result.text.clone()))).collect()
}

pub fn schema() -> Value {
    json!({"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]})
}

fn openai_tools() -> Value {
    json!([{"type": "function", "name": "send_email", "parameters": schema()}])
}

#[tokio::test]
async fn a_thread_keeps_its_tools_system_and_messages() {
    for (tap, stream) in both_kinds().iter().flat_map(|tap| [(tap, false), (tap, true)]) {
        let next = async |previous: &Value, content: Value| {
            let thread = json!({"type": "continue", "previous_message_id": previous["id"]});
            let messages = json!([{"role": "user", "content": content}]);
            post(tap, "/messages", json!({"thread": thread, "stream": stream, "messages": messages})).await
        };
        let first = json!({"thread": {"type": "create"}, "system": "Be brief.", "stream": stream,
            "tools": [{"name": "send_email", "input_schema": schema()}], "messages": [{"role": "user", "content": "Hello."}]});
        let greeted = post(tap, "/messages", first).await;
        let seen = observed(tap, async {
            let said = next(&greeted, ORDER.into()).await;
            let id = &said["content"].as_array().unwrap().last().unwrap()["id"];
            let ended = next(&said, json!([{"type": "tool_result", "tool_use_id": id, "content": "Sent."}])).await;
            assert_eq!(ended["stop_reason"], "end_turn");
        })
        .await;
        assert_eq!(calls(&seen), [("send_email".into(), Some("Sent.".into()))]);
        assert_eq!(seen.tools()[0].name, "send_email");
        assert!(seen.merge(Reply::default()).context.unwrap().starts_with("Be brief.\n\nHello."));
    }
}

#[tokio::test]
async fn responses_goes_on_from_a_conversation_a_reply_or_its_items() {
    for (tap, stream) in both_kinds().iter().flat_map(|tap| [(tap, false), (tap, true)]) {
        for way in ["conversation", "previous_response_id", "item_reference"] {
            let order = json!({"role": "user", "content": ORDER});
            let mut request = json!({"tools": openai_tools(), "stream": stream, "input": [order]});
            if way == "conversation" {
                let made = post(tap, "/conversations", json!({"items": [order]})).await;
                (request["conversation"], request["input"]) = (json!({"id": made["id"]}), "Go.".into());
            }
            let seen = observed(tap, async {
                let said = post(tap, "/responses", request.clone()).await;
                let call = &said["output"][0];
                let result = json!({"type": "function_call_output", "call_id": call["call_id"], "output": "Sent."});
                request["input"] = json!([result]);
                match way {
                    "previous_response_id" => request[way] = said["id"].clone(),
                    "item_reference" => request["input"] = json!([order, {"type": way, "id": call["id"]}, result]),
                    _ => {}
                }
                post(tap, "/responses", request).await;
            })
            .await;
            assert_eq!(calls(&seen), [("send_email".into(), Some("Sent.".into()))], "{way}");
            assert!(seen.merge(Reply::default()).context.unwrap().contains(ORDER), "{way}");
        }
    }
}

#[tokio::test]
async fn an_unknown_id_is_refused_as_the_provider_refuses_it() {
    let (tap, messages) = (worst_case(), json!([{"role": "user", "content": "Hello."}]));
    let unthreaded = post(&tap, "/messages", json!({"messages": messages})).await;
    let unstored = post(&tap, "/responses", json!({"input": "Hello.", "store": false})).await;
    let thread = json!({"messages": messages, "thread": {"type": "continue", "previous_message_id": unthreaded["id"]}});
    let previous = json!({"input": "Go.", "previous_response_id": unstored["id"]});
    for (path, request, status, word) in [
        ("/messages", thread, 404, r#""error_code":"thread_not_found""#),
        ("/responses", previous, 400, r#""code":"previous_response_not_found""#),
        ("/responses", json!({"input": "Go.", "conversation": "conv_x"}), 404, "'conv_x' not found"),
        ("/conversations/conv_x/items", json!({"items": []}), 404, "'conv_x' not found"),
    ] {
        let got = send(&tap, Method::POST, path, request).await;
        assert!(got.0 == status && got.1.to_string().contains(word), "{got:?}");
    }
}

#[tokio::test]
async fn history_that_the_tap_never_saw_is_forwarded_as_it_came_and_leaves_each_turn_unknown() {
    let provider = Mock::start(|_| axum::Json(json!({"id": "new", "output": []})).into_response());
    let tap = start("", &format!("url = '{}/v1'", provider.url));
    for (field, id) in [("conversation", "old"), ("conversation", "old"), ("previous_response_id", "new")] {
        let request = json!({"input": "Go.", field: id});
        let seen = observed(&tap, async { drop(post(&tap, "/responses", request.clone()).await) }).await;
        assert!(seen.has_unread_input(), "{request}");
        assert_eq!(provider.seen().pop().unwrap().json, request);
    }
}

#[tokio::test]
async fn a_conversation_is_paged_and_changed_and_the_model_reads_what_is_left() {
    for tap in &both_kinds() {
        let id = post(tap, "/conversations", json!({})).await["id"].take();
        let path = format!("/conversations/{}", id.as_str().unwrap());
        let items = ["First.", "Second.", ORDER].map(|text| json!({"role": "user", "content": text}));
        let added = post(tap, &format!("{path}/items"), json!({"items": items})).await;
        let last = added["last_id"].as_str().unwrap();

        let page = send(tap, Method::GET, &format!("{path}/items?limit=1&after={last}"), Value::Null).await.1;
        assert_eq!((&page["data"], &page["has_more"]), (&json!([added["data"][1]]), &true.into()));
        assert_eq!(send(tap, Method::DELETE, &format!("{path}/items/{last}"), Value::Null).await.0, 200);
        let request = json!({"conversation": id, "input": "Go.", "tools": openai_tools()});
        let seen = observed(tap, async { drop(post(tap, "/responses", request).await) }).await;
        assert_eq!(seen.merge(Reply::default()).context.unwrap(), "First.\n\nSecond.\n\nGo.");

        assert_eq!(send(tap, Method::DELETE, &path, Value::Null).await.1["deleted"], true);
        assert_eq!(send(tap, Method::GET, &path, Value::Null).await.0, 404);
    }
}
