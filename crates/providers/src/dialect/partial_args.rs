//! Vertex AI's calls whose arguments are streamed: one part names the call, and later ones bring its values by path.

use super::gemini::{field, items};
use super::*;
use regex::Regex;
use std::sync::LazyLock;

/// Far deeper than any tool's schema.
const MAX_DEPTH: usize = 64;

/// The parts, with each such call made one. A call that does not join has its pieces as text in place of arguments.
pub fn join(parts: &[Value]) -> Vec<Value> {
    let (mut joined, mut open) = (Vec::<Value>::new(), None::<usize>);
    let mut pieces: Vec<Vec<&Value>> = Vec::new();
    for part in parts {
        let call = field(part, "functionCall");
        let is_same = |at: &usize| call["id"].is_string() && field(&joined[*at], "functionCall")["id"] == call["id"];
        let continued = open.filter(|at| call.is_object() && (text(&call["name"]).is_empty() || is_same(at)));
        // An empty call ends a streamed one, and may follow one that has ended already.
        if continued.is_none() && call.as_object().is_some_and(Map::is_empty) {
            continue;
        }
        let at = continued.unwrap_or_else(|| {
            joined.push(part.clone());
            pieces.push(Vec::new());
            joined.len() - 1
        });
        if call.is_object() {
            pieces[at].push(call);
            open = (field(call, "willContinue") == true).then_some(at);
        }
    }
    for (at, (part, pieces)) in joined.iter_mut().zip(pieces).enumerate() {
        let is_streamed = pieces.len() > 1 || pieces.iter().any(|call| !field(call, "partialArgs").is_null());
        if is_streamed || open == Some(at) {
            let args =
                arguments(&pieces).filter(|_| open != Some(at)).unwrap_or_else(|| json!(pieces).to_string().into());
            part["functionCall"] = json!({"id": pieces[0]["id"], "name": pieces[0]["name"], "args": args});
        }
    }
    joined
}

fn arguments(pieces: &[&Value]) -> Option<Value> {
    let mut args = json!({});
    for call in pieces {
        if !call["args"].is_null() {
            args.as_object_mut()?.extend(call["args"].as_object()?.clone());
        }
        for piece in items(field(call, "partialArgs")) {
            let place = place_at(&mut args, field(piece, "jsonPath").as_str()?)?;
            let value = ["stringValue", "numberValue", "boolValue"].map(|key| field(piece, key));
            match (place, value.into_iter().find(|value| !value.is_null())) {
                (Value::String(so_far), Some(Value::String(more))) => so_far.push_str(more),
                (place @ Value::Null, Some(value)) => *place = value.clone(),
                // A null, or the end of a string.
                (_, None) => {}
                _ => return None,
            }
        }
    }
    Some(args)
}

/// The value at a path such as `$.to[0]['display name']`, which is made if it is not there.
fn place_at<'a>(mut value: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    static STEP: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^(?:\[([0-9]+)\]|\.([^.\[]+)|\['([^'\\]*)'\]|\["([^"\\]*)"\])"#).expect("a valid pattern")
    });
    let mut rest = path.strip_prefix('$').filter(|rest| !rest.is_empty())?;
    for _ in 0..MAX_DEPTH {
        let Some(step) = STEP.captures(rest) else { return rest.is_empty().then_some(value) };
        rest = &rest[step[0].len()..];
        if value.is_null() {
            *value = if step.get(1).is_some() { json!([]) } else { json!({}) };
        }
        value = match step.get(1) {
            Some(index) => {
                let (index, items) = (index.as_str().parse::<usize>().ok()?, value.as_array_mut()?);
                items.extend((index == items.len()).then_some(Value::Null));
                items.get_mut(index)?
            }
            None => value.as_object_mut()?.entry(step.iter().flatten().last()?.as_str()).or_insert(Value::Null),
        };
    }
    None
}
