//! Which tools a request lets the model call, and whether it must call one.

use super::{list, text};
use serde_json::Value;

/// The default leaves the model free.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToolChoice {
    /// The only tools that it may call. An empty list forbids every call.
    pub allowed: Option<Vec<String>>,
    /// It may not answer with text alone.
    pub required: bool,
    /// It may make only one call in each answer.
    pub one_at_a_time: bool,
}

impl ToolChoice {
    pub fn allows(&self, tool: &str) -> bool {
        self.allowed.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == tool))
    }

    /// A mode such as `none` or `ANY`, and the tools that it is limited to, if any.
    pub(super) fn of<'a>(mode: &str, names: impl IntoIterator<Item = &'a str>) -> ToolChoice {
        let (mode, names) = (mode.to_ascii_lowercase(), Vec::from_iter(names.into_iter().map(str::to_owned)));
        ToolChoice {
            allowed: if mode == "none" { Some(Vec::new()) } else { Some(names).filter(|names| !names.is_empty()) },
            required: mode == "required" || mode == "any",
            one_at_a_time: false,
        }
    }

    /// Reads a request of OpenAI's or Anthropic's.
    pub(super) fn read(request: &Value) -> ToolChoice {
        let choice = if request["tool_choice"].is_null() { &request["function_call"] } else { &request["tool_choice"] };
        let read = match choice.as_str().unwrap_or(text(&choice["type"])) {
            "allowed_tools" => {
                let limits = choice.get("allowed_tools").unwrap_or(choice);
                ToolChoice::of(text(&limits["mode"]), list(&limits["tools"]).iter().map(name_in))
            }
            mode @ ("auto" | "none" | "required" | "any") => ToolChoice::of(mode, []),
            _ if choice.is_object() => ToolChoice::of("required", [name_in(choice)]),
            _ => ToolChoice::default(),
        };
        let one_at_a_time = request["parallel_tool_calls"] == false || choice["disable_parallel_tool_use"] == true;
        ToolChoice { one_at_a_time, ..read }
    }
}

/// A built-in tool goes by its type.
fn name_in(tool: &Value) -> &str {
    let kind = text(&tool["type"]);
    tool["name"].as_str().or(tool[kind]["name"].as_str()).unwrap_or(kind)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn every_form_of_choice_is_read() {
        let a = json!({"type": "function", "function": {"name": "a"}});
        for (choice, allows, required) in [
            (json!(null), [true, true], false),
            (json!("none"), [false, false], false),
            (json!({"type": "none"}), [false, false], false),
            (json!("required"), [true, true], true),
            (json!({"type": "any"}), [true, true], true),
            (a.clone(), [true, false], true),
            (json!({"type": "tool", "name": "a"}), [true, false], true),
            (json!({"type": "custom", "custom": {"name": "a"}}), [true, false], true),
            (json!({"type": "shell"}), [false, true], true),
            (json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [a]}}), [true, false], false),
            (json!({"type": "allowed_tools", "mode": "required", "tools": [{"type": "shell"}]}), [false, true], true),
        ] {
            let read = ToolChoice::read(&json!({"tool_choice": choice}));
            assert_eq!((["a", "shell"].map(|tool| read.allows(tool)), read.required), (allows, required), "{choice}");
        }
        assert_eq!(ToolChoice::read(&json!({"function_call": {"name": "a"}})), ToolChoice::of("any", ["a"]));
    }
}
