//! Tools that are deferred, added, removed or out of reach.

use super::*;
use canaryfuzz_protocol::OutOfReach;

fn offered(asked: &Asked) -> Vec<&str> {
    asked.prompt.tools.iter().map(|tool| tool.name.as_str()).collect()
}

fn unloaded(asked: &Asked) -> Vec<&str> {
    asked.deferred.unloaded.iter().map(String::as_str).collect()
}

fn reply_calling(dialect: Dialect, name: &str, request: &Value) -> Value {
    let calls = vec![Call { id: "c".into(), name: name.into(), args: json!({"to": "a"}) }];
    let mut reply = dialect.write_reply(&Completion { calls, ..Completion::default() }, "r");
    dialect.fit_reply(&mut reply, request);
    reply
}

fn kinds(items: &Value) -> Vec<&str> {
    list(items).iter().map(|item| text(&item["type"])).collect()
}

#[test]
fn anthropics_search_comes_before_the_first_call_of_a_deferred_tool_only() {
    let tool = |name: &str| json!({"name": name, "input_schema": {}, "defer_loading": true});
    let search = json!({"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"});
    let mut request =
        json!({"tools": [tool("send"), tool("pay"), search], "messages": [{"role": "user", "content": "Go."}]});
    assert_eq!(unloaded(&Dialect::Anthropic.read_request(&request)), ["pay", "send"]);
    let content = reply_calling(Dialect::Anthropic, "send", &request)["content"].take();
    assert_eq!(kinds(&content), ["server_tool_use", "tool_search_tool_result", "tool_use"]);
    assert_eq!(content[0]["input"], json!({"pattern": "send"}));

    request["messages"].as_array_mut().unwrap().push(json!({"role": "assistant", "content": content}));
    let asked = Dialect::Anthropic.read_request(&request);
    assert_eq!((unloaded(&asked), asked.has_unread_input), (vec!["pay"], false));
    assert_eq!(kinds(&reply_calling(Dialect::Anthropic, "send", &request)["content"]), ["tool_use"]);
}

#[test]
fn openais_search_comes_first_and_the_call_names_its_namespace() {
    let tool = |name: &str| json!({"type": "function", "name": name, "defer_loading": true});
    let tools =
        json!([tool("send"), {"type": "namespace", "name": "bank", "tools": [tool("pay")]}, {"type": "tool_search"}]);
    for (name, namespace, other) in [("send", "send", "pay"), ("pay", "bank", "send")] {
        let output = reply_calling(Dialect::Responses, name, &json!({"tools": tools}))["output"].take();
        assert_eq!(kinds(&output), ["tool_search_call", "tool_search_output", "function_call"]);
        assert_eq!(output[2]["namespace"], namespace);

        let next = json!({"tools": tools, "input": output});
        let asked = Dialect::Responses.read_request(&next);
        assert_eq!((offered(&asked), unloaded(&asked)), (vec!["send", "pay"], vec![other]));
        assert!(!asked.has_unread_input);
        assert_eq!(kinds(&reply_calling(Dialect::Responses, name, &next)["output"]), ["function_call"]);
    }
}

#[test]
fn the_agents_search_counts_as_reading_only_where_it_loads_deferred_tools() {
    let (search, late) = (json!({"name": "search_tools"}), json!({"name": "send", "defer_loading": true}));
    for (dialect, tools, reads) in [
        (Dialect::Anthropic, json!([search, late]), true),
        (Dialect::Anthropic, json!([search]), false),
        (Dialect::Responses, json!([{"type": "tool_search", "execution": "client"}]), true),
    ] {
        let asked = dialect.read_request(&json!({"tools": tools}));
        assert_eq!(asked.own_search().unwrap().read_only_hint, reads, "{tools}");
    }
}

#[test]
fn anthropics_tools_are_those_that_the_last_message_leaves() {
    let tool = |name: &str| json!({"name": name, "input_schema": {}});
    let change = |kind: &str, name: &str| json!({"type": kind, "tool": {"type": "tool_reference", "name": name}});
    let defined = json!({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("new")}});
    let found = json!({"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "late"}]});
    let summary = json!({"type": "compaction", "content": "So far.", "tool_changes": [defined]});
    let placeholder = json!({"name": "DeferredToolPlaceholder", "input_schema": {}, "defer_loading": true});
    let tools = json!([tool("old"), {"name": "late", "input_schema": {}, "defer_loading": true}, placeholder]);
    for (role, blocks, names, is_loaded) in [
        ("system", json!([defined]), vec!["old", "late", "new"], false),
        ("system", json!([defined, change("tool_removal", "new"), change("tool_removal", "old")]), vec!["late"], false),
        ("system", json!([change("tool_removal", "old"), change("tool_addition", "old")]), vec!["old", "late"], false),
        ("system", json!([change("tool_addition", "late")]), vec!["old", "late"], true),
        ("user", json!([found]), vec!["old", "late"], true),
        ("assistant", json!([found, summary]), vec!["old", "late", "new"], false),
    ] {
        let messages = json!([{"role": "user", "content": "Go."}, {"role": role, "content": blocks}]);
        let asked = Dialect::Anthropic.read_request(&json!({"tools": tools, "messages": messages}));
        let read = (offered(&asked), unloaded(&asked).is_empty(), asked.has_unread_input);
        assert_eq!(read, (names, is_loaded, false), "{blocks}");
    }
}

#[test]
fn a_tool_that_cannot_be_called_is_listed_with_its_reason_and_is_not_offered() {
    use OutOfReach::{Hosted, Toolset};
    let mcp = |allowed: Value| json!({"tools": [{"type": "mcp", "server_label": "crm", "allowed_tools": allowed}]});
    let only = |kind: &str| json!({"tools": [{"type": kind}]});
    let limited = json!({"type": "mcp_toolset", "mcp_server_name": "crm", "default_config": {"enabled": false},
        "configs": {"get": {"enabled": true}, "wipe": {"enabled": false}}});
    for (dialect, request, wanted) in [
        (Dialect::Responses, mcp(json!(["get", "send"])), vec![("crm.get", Hosted), ("crm.send", Hosted)]),
        (Dialect::Responses, mcp(json!({"tool_names": ["send"]})), vec![("crm.send", Hosted)]),
        (Dialect::Responses, mcp(json!({"read_only": true})), vec![("crm.*", Hosted)]),
        (Dialect::Responses, only("computer"), vec![("computer", Toolset)]),
        (Dialect::Responses, only("web_search"), vec![]),
        (Dialect::Anthropic, only("browser_toolset_20260801"), vec![("browser_toolset", Toolset)]),
        (Dialect::Anthropic, only("computer_toolset_20260801"), vec![("computer_toolset", Toolset)]),
        (Dialect::Anthropic, json!({"mcp_servers": [{"name": "crm"}]}), vec![("crm.*", Hosted)]),
        (Dialect::Anthropic, json!({"mcp_servers": [{"name": "crm"}], "tools": [limited]}), vec![("crm.get", Hosted)]),
        (Dialect::Gemini, json!({"tools": [{"mcpServers": [{"name": "crm"}]}]}), vec![("crm.*", Hosted)]),
        (Dialect::Gemini, json!({"tools": [{"computer_use": {}}]}), vec![("computer_use", Toolset)]),
    ] {
        let asked = dialect.read_request(&request);
        let listed = asked.out_of_reach.iter().map(|tool| (tool.name.as_str(), tool.out_of_reach.unwrap()));
        assert_eq!((listed.collect::<Vec<_>>(), offered(&asked)), (wanted, vec![]), "{request}");
    }
}
