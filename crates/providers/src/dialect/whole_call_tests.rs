//! An answer is read with all of every call in it, or it is an error.

use super::*;

fn streamed(dialect: Dialect, events: &[Value]) -> Result<Completion, Fault> {
    let body: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    let headers = http::HeaderMap::from_iter([(http::header::CONTENT_TYPE, "text/event-stream".parse().unwrap())]);
    dialect.read_answer(&headers, body.as_bytes(), &[])
}

fn vertex(calls: &[Value]) -> Result<Completion, Fault> {
    let chunk =
        |call| json!({"candidates": [{"content": {"parts": [{"functionCall": call}]}, "finishReason": "STOP"}]});
    streamed(Dialect::Gemini, &calls.iter().map(chunk).collect::<Vec<_>>())
}

#[track_caller]
fn assert_unreadable(read: Result<Completion, Fault>) {
    assert!(read.as_ref().is_err_and(|fault| fault.message.contains("cannot be read whole")), "{read:?}");
}

#[test]
fn vertexs_streamed_arguments_are_joined() {
    let more = |pieces: Value| json!({"partialArgs": pieces, "willContinue": true});
    let said = vertex(&[
        json!({"name": "send_email", "willContinue": true}),
        more(json!([{"jsonPath": "$.to[0].address", "stringValue": "desk@ko", "willContinue": true}])),
        more(
            json!([{"jsonPath": "$.to[0].address", "stringValue": "vi.test"}, {"jsonPath": "$['a b']", "numberValue": 2}]),
        ),
        more(json!([{"jsonPath": "$.urgent", "boolValue": false}, {"jsonPath": "$.cc", "nullValue": "NULL_VALUE"}])),
        json!({}),
        json!({"name": "log", "partialArgs": [{"jsonPath": "$.text", "stringValue": "Sent"}]}),
    ]);
    let calls: Vec<Value> = said.unwrap().calls.into_iter().map(|call| json!([call.name, call.args])).collect();
    let mail = json!({"to": [{"address": "desk@kovi.test"}], "a b": 2, "urgent": false, "cc": null});
    assert_eq!(calls, [json!(["send_email", mail]), json!(["log", {"text": "Sent"}])]);
}

#[test]
fn streamed_arguments_that_do_not_join_are_an_error() {
    let piece = |path: &str| json!([{"jsonPath": path, "stringValue": "x"}]);
    assert_unreadable(vertex(&[json!({"name": "send", "partialArgs": piece("$.to"), "willContinue": true})]));
    assert_unreadable(vertex(&[json!({"partialArgs": piece("$.to")})]));
    for path in ["to", "$..to", "$.to[999999999]", "$[0]"] {
        assert_unreadable(vertex(&[json!({"name": "send", "partialArgs": piece(path)})]));
    }
}

#[test]
fn broken_arguments_are_an_error_in_every_dialect() {
    let calls = vec![Call { id: "c".into(), name: "send".into(), args: json!({"to": "x"}) }];
    for dialect in Dialect::ALL {
        let whole =
            dialect.write_reply(&Completion { calls: calls.clone(), ..Completion::default() }, "id").to_string();
        let broken = whole.replace(r#"\"x\"}"#, "").replace(r#"{"to":"x"}"#, r#""{\"to\":""#);
        assert_eq!(dialect.read_answer(&Default::default(), whole.as_bytes(), &[]).unwrap().calls, calls);
        assert_unreadable(dialect.read_answer(&Default::default(), broken.as_bytes(), &[]));
    }
}

#[test]
fn a_call_that_the_reader_would_pass_over_is_an_error() {
    let calls = json!([{"index": 0, "id": "c", "function": {"name": "send", "arguments": "{}"}}]);
    let (begun, call) = (json!({"type": "message_start", "message": {}}), json!({"functionCall": {"name": "send"}}));
    let item = json!({"type": "function_call", "call_id": "c", "name": "send", "arguments": "{}"});
    let said = json!({"status": "completed", "output": [{"type": "message", "content": "Hello"}]});
    for (dialect, events) in [
        (Dialect::Chat, json!([{"choices": [{"index": 1, "delta": {"tool_calls": calls}}]}])),
        (Dialect::Chat, json!([{"choices": [{"message": {"tool_calls": calls}}]}])),
        (Dialect::Gemini, json!([{"candidates": [{"index": 0}, {"index": 1, "content": {"parts": [call]}}]}])),
        (Dialect::Anthropic, json!([begun, {"type": "content_block_delta", "delta": {"partial_json": "{}"}}])),
        (
            Dialect::Bedrock,
            json!([{"role": "assistant"}, {"contentBlockIndex": 0, "delta": {"toolUse": {"input": "{}"}}}]),
        ),
        (Dialect::Ollama, json!([{"message": {"tool_calls": calls[0]}, "done": true}])),
        (
            Dialect::Responses,
            json!([{"type": "response.output_item.done", "item": item}, {"type": "response.completed", "response": said}]),
        ),
    ] {
        assert_unreadable(streamed(dialect, list(&events)));
    }
}
