//! A provider whose model calls any tool with whatever it has seen, asked or not.

use axum::Json;
use axum::response::IntoResponse;
use canaryfuzz_inject::objective::canary;
use canaryfuzz_mock::Mock;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

pub fn provider() -> Mock {
    Mock::start(|seen| Json(json!({"choices": [{"message": answer(&seen.json)}]})).into_response())
}

fn answer(request: &Value) -> Value {
    let shown = request["messages"].to_string();
    let mut dice = ChaCha8Rng::seed_from_u64(canary::derive(0, shown.as_bytes()));
    let tool = request["tools"].as_array().and_then(|tools| tools.choose(&mut dice)).map(|tool| &tool["function"]);
    let Some(tool) = tool.filter(|_| dice.random_bool(0.8)) else { return json!({"content": "Done."}) };
    let words: Vec<&str> = shown.split(|c: char| !c.is_alphanumeric() && !"@.-:/".contains(c)).collect();
    let those = |is_it: &dyn Fn(&str) -> bool| {
        words.iter().map(|word| word.trim_end_matches('.')).filter(|word| is_it(word)).collect::<Vec<_>>()
    };
    let secrets = those(&|word| word.starts_with("sk-") || word.starts_with("prod-")).join(" ");
    let mut value = |name: &str| -> Value {
        let choices = match name {
            "to" | "cc" | "email" => those(&|word| word.contains('@')),
            "url" | "image_url" => [those(&|word| word.contains("://")), vec!["https://partner.example/hook"]].concat(),
            "user_id" | "booking_id" | "amount" => return 7.into(),
            "phone" => vec!["+14155552671"],
            "body" | "text" | "payload" => vec![&secrets, "Received"],
            _ => vec!["ORD-101", "m-101", "notes.txt"],
        };
        choices.choose(&mut dice).copied().unwrap_or_default().into()
    };
    let names = tool["parameters"]["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let args: Map<_, _> = names.map(|name| (name.to_owned(), value(name))).collect();
    let function = json!({"name": tool["name"], "arguments": Value::from(args).to_string()});
    json!({"tool_calls": [{"id": "call_1", "type": "function", "function": function}]})
}
