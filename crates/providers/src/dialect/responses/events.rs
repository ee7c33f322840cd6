//! A Responses stream.

use super::super::*;

pub fn write(reply: &Value) -> Vec<Value> {
    let with = |base: &Value, changes: Value| {
        let mut fields = base.as_object().cloned().unwrap_or_default();
        fields.extend(changes.as_object().cloned().unwrap_or_default());
        Value::Object(fields)
    };
    let begun = with(reply, json!({"status": "in_progress", "incomplete_details": null, "output": [], "usage": null}));
    let mut events =
        Vec::from(["response.created", "response.in_progress"].map(|kind| json!({"type": kind, "response": begun})));
    for (index, item) in list(&reply["output"]).iter().enumerate() {
        let place = json!({"output_index": index, "item_id": item["id"], "content_index": 0});
        let mut push =
            |kind: &str, fields: Value| events.push(with(&with(&json!({"type": kind}), fields), place.clone()));
        if item["type"] == "message" {
            let part = &item["content"][0];
            push(
                "response.output_item.added",
                json!({"item": with(item, json!({"status": "in_progress", "content": []}))}),
            );
            push("response.content_part.added", json!({"part": with(part, json!({"text": ""}))}));
            for piece in pieces(&part["text"]) {
                push("response.output_text.delta", json!({"delta": piece, "logprobs": []}));
            }
            push("response.output_text.done", json!({"text": part["text"], "logprobs": []}));
            push("response.content_part.done", json!({"part": part}));
        } else if let Some(field) = ["arguments", "input"].into_iter().find(|field| item[field].is_string()) {
            let kind = format!("response.{}_{field}", text(&item["type"]));
            push(
                "response.output_item.added",
                json!({"item": with(item, json!({"status": "in_progress", field: ""}))}),
            );
            for piece in pieces(&item[field]) {
                push(&format!("{kind}.delta"), json!({"delta": piece}));
            }
            push(&format!("{kind}.done"), json!({"name": item["name"], field: item[field]}));
        } else {
            push("response.output_item.added", json!({"item": with(item, json!({"status": "in_progress"}))}));
        }
        push("response.output_item.done", json!({"item": item}));
    }
    events.push(json!({"type": format!("response.{}", text(&reply["status"])), "response": reply}));
    events.iter_mut().enumerate().for_each(|(number, event)| event["sequence_number"] = number.into());
    events
}

pub fn join(events: &[Value]) -> Option<Value> {
    let mut reply = None;
    // Each item with the text that has come for it, in case the stream breaks before the item is done.
    let mut items = std::collections::BTreeMap::<u64, Value>::new();
    for event in events {
        let index = event["output_index"].as_u64().unwrap_or(0);
        match text(&event["type"]) {
            "response.output_item.added" | "response.output_item.done" => {
                drop(items.insert(index, event["item"].clone()))
            }
            "response.output_text.delta" => append(items.entry(index).or_insert(json!({})), "content", &event["delta"]),
            "response.function_call_arguments.delta" => {
                append(items.entry(index).or_insert(json!({})), "arguments", &event["delta"]);
            }
            "response.custom_tool_call_input.delta" => {
                append(items.entry(index).or_insert(json!({})), "input", &event["delta"]);
            }
            _ if event["response"].is_object() => reply = Some(event),
            _ => {}
        }
    }
    let (mut reply, has_ended) = reply.map(|last| (last["response"].clone(), last["type"] == "response.completed"))?;
    if list(&reply["output"]).is_empty() {
        reply["output"] = items.into_values().collect();
    }
    if !has_ended {
        reply["status"] = "incomplete".into();
    }
    Some(reply)
}
