use super::super::*;
use crate::dialect::tests::results;

#[test]
fn a_call_of_each_kind_of_tool_is_written_in_its_kind_and_read_back() {
    let space =
        |name: &str| json!({"type": "namespace", "name": name, "tools": [{"type": "function", "name": "send"}]});
    let request = json!({
        "tools": [{"type": "web_search"}, {"type": "shell"}, {"type": "local_shell"}, {"type": "apply_patch"}],
        "instructions": "Be brief.",
        "input": [{"type": "additional_tools", "role": "developer",
            "tools": [{"type": "custom", "name": "exec"}, space("mail"), space("sms")]}],
    });
    let asked = Dialect::Responses.read_request(&request);
    assert!(!asked.has_unread_input, "a search that is only offered has given the model nothing");
    let cases = [
        ("shell", json!({"commands": ["touch a"]}), "shell_call", None),
        ("local_shell", json!({"command": "touch 'a b'"}), "local_shell_call", None),
        ("apply_patch", json!({"path": "a", "content": "1\n+2"}), "apply_patch_call", None),
        ("exec", json!({"input": "{\"a\": 1}"}), "custom_tool_call", None),
        ("send", json!({"to": "a"}), "function_call", Some("mail")),
        ("sms.send", json!({"to": "b"}), "function_call", Some("sms")),
    ];
    assert_eq!(asked.prompt.tools.len(), cases.len());
    for (name, args, kind, namespace) in cases {
        let calls = vec![Call { id: "1".into(), name: name.into(), args }];
        let mut reply = Dialect::Responses.write_reply(&Completion { calls: calls.clone(), ..Default::default() }, "r");
        Dialect::Responses.fit_reply(&mut reply, &request);
        assert_eq!((text(&reply["output"][0]["type"]), reply["output"][0]["namespace"].as_str()), (kind, namespace));
        assert_eq!(Dialect::Responses.read_reply(&reply, &asked.prompt.tools).unwrap().calls, calls);
    }
}

#[test]
fn results_keep_their_status_and_an_unknown_item_is_unread() {
    let run = json!({"stdout": "", "stderr": "no", "outcome": {"type": "exit", "exit_code": 1}});
    let asked = Dialect::Responses.read_request(&json!({"input": [
        {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "call_id": "1", "output": [run]},
        {"type": "apply_patch_call_output", "call_id": "2", "status": "failed"},
        {"type": "function_call_output", "call_id": "3", "status": "incomplete", "output": "Half"},
        {"type": "mcp_call", "id": "4", "name": "pay", "arguments": "{}", "error": "Refused"},
    ]}));
    let expected = [
        ("shell", r#"{"exit_code":1,"stdout":"","stderr":"no"}"#, false),
        ("", r#"{"status":"failed"}"#, true),
        ("", "Half", true),
        ("pay", "Refused", true),
    ];
    assert_eq!((results(&asked), asked.has_unread_input), (expected.to_vec(), false));
    for item in [
        json!({"type": "new_kind", "role": "user", "content": "Hi"}),
        json!({"id": "stored"}),
        json!({"type": "web_search_call", "status": "completed", "action": {"query": "q"}}),
        json!({"type": "computer_call_output", "output": {"type": "computer_screenshot"}}),
    ] {
        assert!(Dialect::Responses.read_request(&json!({"input": [item]})).has_unread_input, "{item}");
    }
}
