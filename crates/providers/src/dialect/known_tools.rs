//! The tools that earlier requests defined. Each request repeats them all, and classing one costs far more than parsing it.

use canaryfuzz_protocol::{Tool, tool_list};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;

/// An agent that makes up names must not grow this for ever.
const MAX_KNOWN: usize = 4096;

thread_local! {
    /// The latest definition under each name, and how it was read.
    static KNOWN: RefCell<HashMap<String, (Value, Option<Tool>)>> = RefCell::default();
}

/// The same as [`tool_list::read`].
pub fn read(definition: &Value) -> Option<Tool> {
    remembered("", definition, tool_list::read)
}

/// What `read` makes of a definition. `reader` tells apart the functions that might be given the same one.
pub fn remembered(reader: &str, definition: &Value, read: impl FnOnce(&Value) -> Option<Tool>) -> Option<Tool> {
    let holders = [definition, &definition["function"], &definition["toolSpec"]];
    let Some(name) = holders.iter().find_map(|holder| holder["name"].as_str()) else { return read(definition) };
    let key = format!("{reader} {name}");
    KNOWN.with_borrow_mut(|known| {
        if let Some((_, tool)) = known.get(&key).filter(|(earlier, _)| earlier == definition) {
            return tool.clone();
        }
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        let tool = read(definition);
        known.insert(key, (definition.clone(), tool.clone()));
        tool
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_tool_is_read_again_only_when_its_definition_has_changed() {
        for (description, is_read) in [("Gets it.", true), ("Gets it.", false), ("Deletes it.", true)] {
            let (definition, mut was_read) =
                (json!({"function": {"name": "record", "description": description}}), false);
            let tool = remembered("test", &definition, |definition| {
                was_read = true;
                tool_list::read(definition)
            });
            assert_eq!((tool, was_read), (tool_list::read(&definition), is_read));
        }
    }
}
