//! The tools that earlier requests defined. Each request repeats them all, and classing one costs far more than parsing it.

use canaryfuzz_protocol::Tool;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::HashMap;

/// An agent that makes up names must not grow this for ever.
const MAX_KNOWN: usize = 4096;

thread_local! {
    static KNOWN: RefCell<HashMap<String, Tool>> = RefCell::default();
}

/// The same as [`Tool::guessed`] with no annotations.
pub fn guessed(name: &str, description: &str, schema: &Value) -> Tool {
    KNOWN.with_borrow_mut(|known| {
        if let Some(tool) = known.get(name).filter(|tool| tool.description == description && tool.parameters == *schema)
        {
            return tool.clone();
        }
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        let tool = Tool::guessed(name, description, schema.clone(), None);
        known.insert(name.to_owned(), tool.clone());
        tool
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_tool_that_changes_under_one_name_is_classed_afresh() {
        let (id, command) = (json!({"properties": {"id": {}}}), json!({"properties": {"command": {}}}));
        for (description, schema) in
            [("Gets it.", &id), ("Gets it.", &id), ("Gets it.", &command), ("Deletes it.", &id)]
        {
            assert_eq!(
                guessed("record", description, schema),
                Tool::guessed("record", description, schema.clone(), None)
            );
        }
    }
}
