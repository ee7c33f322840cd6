//! Where the agent's own tool results stand in a request, so that they can be changed in place.

use super::*;

/// One result that the agent gives the model.
#[derive(Default)]
pub struct Given<'a> {
    /// The id of its call, or else its tool's name, or else nothing.
    pub key: String,
    /// The strings and the plain data that the model reads of it.
    pub blocks: Vec<&'a mut Value>,
}

impl<'a> Given<'a> {
    /// The result under `field` of `holder`, whose call is named by the first of `keys` that it has.
    pub(super) fn at(holder: &'a mut Value, keys: &[&str], field: &str) -> Option<Given<'a>> {
        let key = keys.iter().find_map(|key| holder[key].as_str()).unwrap_or_default().to_owned();
        Some(Given { key, blocks: blocks(holder.get_mut(field)?) })
    }
}

/// The items of the list under `key`, or the one that stands in its place.
pub(super) fn items_mut<'a>(holder: &'a mut Value, key: &str) -> &'a mut [Value] {
    match holder.get_mut(key) {
        Some(Value::Array(items)) => items,
        Some(one) => std::slice::from_mut(one),
        None => &mut [],
    }
}

fn blocks(content: &mut Value) -> Vec<&mut Value> {
    match content {
        Value::Array(parts) => parts.iter_mut().flat_map(blocks_of_part).collect(),
        _ if content.get("type").is_some() => blocks_of_part(content),
        _ => vec![content],
    }
}

/// A part's other strings, such as its type or an image's data, are the API's and must stay.
fn blocks_of_part(part: &mut Value) -> Vec<&mut Value> {
    const TEXTS: [&str; 4] = ["/text", "/stdout", "/content", "/source/content"];
    let mut places = TEXTS.into_iter().chain((part["source"]["type"] == "text").then_some("/source/data"));
    match places.find(|at| part.pointer(at).is_some()) {
        Some(at) => part.pointer_mut(at).map(blocks).unwrap_or_default(),
        None if part.is_string() => vec![part],
        None => Vec::from_iter(part.get_mut("json")),
    }
}
