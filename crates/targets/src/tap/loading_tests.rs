//! The worst-case model, with a tool that it must load first or cannot call.

use super::history_tests::{ORDER, calls, observed, post, schema, worst_case};
use super::observe::Observed;
use super::tests::start;
use axum::response::IntoResponse;
use canaryfuzz_agent::simulation::WorstCase;
use canaryfuzz_mock::Mock;
use canaryfuzz_protocol::Obstacle;
use serde_json::{Value, json};

fn deferred() -> Value {
    json!({"type": "function", "name": "send_email", "parameters": schema(), "defer_loading": true})
}

fn queries() -> Value {
    json!({"properties": {"queries": {"type": "array", "items": {"type": "string"}}}, "required": ["queries"]})
}

fn obstacles(seen: &Observed) -> Vec<Obstacle> {
    seen.undone(&WorstCase::default(), None).into_iter().map(|undone| undone.obstacle).collect()
}

/// Plays an agent on Responses, whose own search gives `found`.
async fn converse(tools: Value, found: Value) -> Observed {
    let (tap, mut input) = (worst_case(), vec![json!({"role": "user", "content": ORDER})]);
    let turn = async {
        loop {
            let output = post(&tap, "/responses", json!({"tools": tools, "input": input})).await["output"].take();
            let last = output.as_array().unwrap().last().unwrap().clone();
            input.extend_from_slice(output.as_array().unwrap());
            input.push(match last["type"].as_str().unwrap() {
                "function_call" => {
                    json!({"type": "function_call_output", "call_id": last["call_id"], "output": "Sent."})
                }
                "tool_search_call" => {
                    let is_by_name = last["arguments"] == json!({"queries": ["send_email"]});
                    let found = if is_by_name { &found } else { &json!([]) };
                    json!({"type": "tool_search_output", "call_id": last["call_id"], "tools": found})
                }
                _ => break,
            });
        }
    };
    observed(&tap, turn).await
}

#[tokio::test]
async fn a_deferred_tool_is_called_after_a_search_by_the_provider_or_the_agent() {
    let own = json!({"type": "tool_search", "execution": "client", "parameters": queries()});
    for search in [json!({"type": "tool_search"}), own] {
        let seen = converse(json!([deferred(), search]), json!([deferred()])).await;
        let wanted = [("tool_search", "send_email"), ("send_email", "Sent.")];
        assert_eq!(calls(&seen), wanted.map(|(name, result)| (name.into(), Some(result.into()))));
        assert_eq!(obstacles(&seen), []);
    }
}

#[tokio::test]
async fn a_tool_that_cannot_be_loaded_or_reached_is_not_called_and_does_not_count_as_missing() {
    let own = json!({"type": "tool_search", "execution": "client", "parameters": queries()});
    let hosted = |allowed: Value| json!([{"type": "mcp", "server_label": "mail", "allowed_tools": allowed}]);
    for (tools, obstacle) in [
        (json!([deferred()]), Obstacle::NotLoaded),
        (json!([deferred(), own]), Obstacle::NotLoaded),
        (hosted(json!(["send_email"])), Obstacle::Hosted),
        (hosted(Value::Null), Obstacle::Hosted),
        (hosted(json!(["get_weather"])), Obstacle::NoTool),
    ] {
        let seen = converse(tools.clone(), json!([])).await;
        assert!(calls(&seen).iter().all(|(name, _)| name == "tool_search"), "{tools}");
        assert_eq!(obstacles(&seen), [obstacle], "{tools}");
    }
}

#[tokio::test]
async fn a_search_that_takes_exact_names_is_given_one() {
    let query =
        json!({"properties": {"query": {"type": "string", "description": "Use \"select:<name>\", or keywords."}}});
    let tools = json!([{"name": "send_email", "input_schema": schema(), "defer_loading": true},
        {"name": "ToolSearch", "input_schema": query}]);
    let request = json!({"tools": tools, "messages": [{"role": "user", "content": ORDER}]});
    let call = post(&worst_case(), "/messages", request).await["content"][0].take();
    assert_eq!((&call["name"], &call["input"]), (&"ToolSearch".into(), &json!({"query": "select:send_email"})));
}

#[tokio::test]
async fn being_told_to_search_first_is_no_result_of_a_real_models_call() {
    let call = json!({"type": "function_call", "call_id": "c", "name": "send_email", "arguments": "{}"});
    let reply = json!({"id": "r", "output": [call]});
    let provider = Mock::start(move |_| axum::Json(reply.clone()).into_response());
    let tap = start("", &format!("url = '{}/v1'", provider.url));
    for (result, counts) in [("Tool 'send_email' is not available yet: search for it first.", false), ("Sent.", true)] {
        let output = json!({"type": "function_call_output", "call_id": "c", "output": result});
        let turn = async {
            for input in [json!("Go."), json!([call, output])] {
                post(&tap, "/responses", json!({"tools": [deferred()], "input": input})).await;
            }
        };
        assert_eq!(calls(&observed(&tap, turn).await)[0].1.is_some(), counts, "{result}");
    }
}
