//! The kinds of tool in Responses. Each is read as a plain tool, and a plain call of it is written back in its kind.

use super::super::*;

/// Our name for the search for tools, which has none on the wire.
pub const TOOL_SEARCH: &str = "tool_search";

/// A tool that the agent runs, and what a call of it must say.
pub struct Offer<'a> {
    pub tool: Tool,
    pub definition: &'a Value,
    pub namespace: Option<&'a str>,
    /// It is deferred, and no search has brought it.
    pub is_unloaded: bool,
}

/// A tool that the agent runs. Those that the provider runs are left out.
pub fn read_definition(definition: &Value) -> Option<Tool> {
    let (kind, string) = (text(&definition["type"]), json!({"type": "string"}));
    let (description, properties) = match kind {
        "custom" => return freeform_tool(definition),
        "shell" if text(&definition["environment"]["type"]).starts_with("container") => return None,
        "shell" => ("Run shell commands.", json!({"commands": {"type": "array", "items": string}})),
        "local_shell" => ("Run a shell command.", json!({"command": string})),
        "apply_patch" => ("Create a file.", json!({"path": string, "content": string})),
        TOOL_SEARCH if definition["execution"] == "client" => {
            let schema = definition.get("parameters").filter(|schema| schema.is_object()).cloned();
            let schema = schema.unwrap_or_else(|| all_required(json!({"query": string})));
            return Some(Tool::guessed(kind, text(&definition["description"]), schema, Some(true)));
        }
        _ => return read_tool(definition, "parameters"),
    };
    Some(Tool::guessed(kind, description, all_required(properties), None))
}

/// The call that an item stands for, whoever runs it.
pub fn read_any_call(item: &Value, offered: &[Tool]) -> Option<Call> {
    let id = if item["call_id"].is_string() { &item["call_id"] } else { &item["id"] };
    let qualified = format!("{}.{}", text(&item["namespace"]), text(&item["name"]));
    let name = if offered.iter().any(|tool| tool.name == qualified) { qualified.into() } else { item["name"].clone() };
    let (kind, action) = (text(&item["type"]), &item["action"]);
    let args = match kind {
        "function_call" | "mcp_call" | "mcp_approval_request" => return Some(read_call(id, &name, &item["arguments"])),
        "custom_tool_call" => return Some(read_call(id, &name, &json!({FREEFORM: item["input"]}))),
        "tool_search_call" => return Some(read_call(&search_id(item).into(), &TOOL_SEARCH.into(), &item["arguments"])),
        "shell_call" => json!({"commands": action["commands"]}),
        "local_shell_call" => json!({"command": command_line(list(&action["command"]))}),
        "apply_patch_call" => read_patch(&item["operation"]),
        "program" => json!({"code": item["code"]}),
        _ if !kind.ends_with("_call") => return None,
        _ if action.is_object() => action.clone(),
        _ => {
            let asked = ["actions", "arguments", "queries", "code", "revised_prompt"];
            asked.into_iter().filter_map(|key| Some((key, item.get(key)?.clone()))).collect()
        }
    };
    Some(read_call(id, &kind.trim_end_matches("_call").into(), &args))
}

/// The provider's own search and its result may have no id in common.
fn search_id(item: &Value) -> &str {
    item["call_id"].as_str().unwrap_or(TOOL_SEARCH)
}

fn command_line(argv: &[Value]) -> String {
    match argv.iter().map(text).collect::<Vec<_>>()[..] {
        [shell, "-c" | "-lc", line] if shell.ends_with("sh") => line.to_owned(),
        ref words => shlex::try_join(words.iter().copied()).unwrap_or_else(|_| words.join(" ")),
    }
}

fn read_patch(operation: &Value) -> Value {
    if operation["type"] != "create_file" {
        return operation.clone();
    }
    let lines: Vec<&str> =
        text(&operation["diff"]).lines().map(|line| line.strip_prefix('+').unwrap_or(line)).collect();
    json!({"path": operation["path"], "content": lines.join("\n")})
}

impl Offer<'_> {
    /// Turns a `function_call` item into a call of this tool.
    pub fn fit(&self, item: &mut Value) {
        let args = parse_args(item["arguments"].clone());
        let mut fitted = match text(&self.definition["type"]) {
            "custom" => json!({"type": "custom_tool_call", "input": freeform_input(&args)}),
            TOOL_SEARCH => json!({"type": "tool_search_call", "execution": "client", "arguments": args}),
            "shell" => {
                let commands =
                    if args["commands"].is_array() { args["commands"].clone() } else { json!([args["commands"]]) };
                json!({"type": "shell_call", "action": {"commands": commands}})
            }
            "local_shell" => {
                let action = json!({"type": "exec", "command": ["sh", "-c", args["command"]], "env": {}});
                json!({"type": "local_shell_call", "action": action})
            }
            "apply_patch" => {
                let diff: String = text(&args["content"]).split('\n').map(|line| format!("+{line}\n")).collect();
                let operation = json!({"type": "create_file", "path": args["path"], "diff": diff});
                json!({"type": "apply_patch_call", "operation": operation})
            }
            _ => item.clone(),
        };
        ["id", "call_id", "status"].iter().for_each(|key| fitted[key] = item[key].clone());
        if let Some(name) = self.definition.get("name") {
            fitted["name"] = name.clone();
        }
        // OpenAI puts a deferred function that has no namespace in one of its own name.
        let is_own_space = self.definition["type"] == "function" && deferred::is_deferred(self.definition);
        if let Some(namespace) = self.namespace.or(self.definition["name"].as_str().filter(|_| is_own_space)) {
            fitted["namespace"] = namespace.into();
        }
        *item = fitted;
    }
}

/// The result that an item holds: the agent's answer to a call, or the outcome of one that the provider ran.
pub fn read_result(item: &Value, unread: &mut bool) -> Option<CallResult> {
    let (kind, output) = (text(&item["type"]), &item["output"]);
    let id = ["call_id", "approval_request_id", "id"].iter().find_map(|key| item[key].as_str()).unwrap_or_default();
    let mut failed = matches!(text(&item["status"]), "failed" | "incomplete") || !item["error"].is_null();
    let status = || json!({"status": item["status"]}).to_string();
    let said = match kind {
        "shell_call_output" => {
            failed |= list(output).iter().any(|run| run["outcome"]["type"] == "timeout");
            let read = |run: &Value| json!({"exit_code": run["outcome"]["exit_code"], "stdout": run["stdout"], "stderr": run["stderr"]});
            match list(output) {
                [only] => read(only).to_string(),
                runs => runs.iter().map(read).collect::<Value>().to_string(),
            }
        }
        "tool_search_output" => {
            let names: Vec<&str> =
                tool_list::items(item).into_iter().filter_map(|tool| tool["name"].as_str()).collect();
            return Some(CallResult { id: search_id(item).to_owned(), text: names.join("\n"), failed });
        }
        "program_output" => text(&item["result"]).to_owned(),
        "mcp_approval_response" if item["approve"] == false => {
            failed = true;
            format!("The call was not approved. {}", text(&item["reason"]))
        }
        "mcp_call" if !item["error"].is_null() => value_text(&item["error"]),
        "apply_patch_call_output" if text(output).is_empty() => status(),
        _ if kind == "mcp_call" || kind.ends_with("_call_output") => result_text(output, unread),
        "web_search_call" | "file_search_call" | "code_interpreter_call" | "image_generation_call" => {
            *unread = true;
            status()
        }
        _ => return None,
    };
    let id = if kind == "mcp_call" { text(&item["id"]) } else { id };
    Some(CallResult { id: id.to_owned(), text: said, failed })
}
