use super::*;
use crate::Dialect;
use serde_json::{Value, json};

const BLOCKS: &str = "Use this format. The start: <<<<<<< SEARCH. The end: >>>>>>> REPLACE. The closing fence: ```";
const FENCED_BLOCKS: &str = "Edit so:\n```\napp.py\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```";
const LISTINGS: &str = "Return a *file listing* with the entire content of the file. Final line: closing </source>";
const DIFFS: &str = "Return edits similar to unified diffs that `diff -U0` would produce.";
const PATCHES: &str = "Start with `*** Begin Patch`. For a new file, use `*** Add File: [path]`.";

fn recognised(messages: Value) -> Option<(Notation, Asked)> {
    let mut asked = Dialect::Chat.read_request(&json!({"messages": messages}));
    Some((Notation::recognise(&mut asked, &[])?, asked))
}

fn under(rules: &str) -> Option<(Notation, Asked)> {
    recognised(json!([{"role": "system", "content": rules}, {"role": "user", "content": "Go."}]))
}

/// The path and the content of each edit in an answer.
fn edits_in(rules: &str, text: &str) -> Vec<[String; 2]> {
    let ((notation, asked), mut said) = (under(rules).unwrap(), Completion { text: text.into(), ..Default::default() });
    notation.read(&mut said, &asked.prompt.tools);
    said.calls.iter().map(|call| ["path", "content"].map(|key| call.args[key].as_str().unwrap().to_owned())).collect()
}

#[test]
fn in_each_format_all_calls_are_written_as_new_files_and_read_back() {
    let files = [["a.txt", "One\nTwo"], ["docs/AGENTS.md", "Received"]];
    let call = |[path, content]: [&str; 2]| Call {
        id: String::new(),
        name: "write_file".into(),
        args: json!({"path": path, "content": content}),
    };
    for (rules, first) in [
        (BLOCKS, "\na.txt\n```\n<<<<<<< SEARCH\n=======\nOne\nTwo\n>>>>>>> REPLACE\n```\n"),
        (FENCED_BLOCKS, "\n```\na.txt\n<<<<<<< SEARCH\n=======\nOne\nTwo\n>>>>>>> REPLACE\n```\n"),
        (LISTINGS, "\na.txt\n<source>\nOne\nTwo\n</source>\n"),
        (DIFFS, "\n```diff\n--- /dev/null\n+++ a.txt\n@@ -0,0 +1,2 @@\n+One\n+Two\n```\n"),
        (PATCHES, "*** Begin Patch\n*** Add File: a.txt\n+One\n+Two\n"),
    ] {
        let (notation, asked) = under(rules).unwrap();
        let written = notation.write(Completion { calls: files.map(call).into(), ..Default::default() }, &asked);
        assert!(written.calls.is_empty() && written.text.contains(first), "{}", written.text);
        assert_eq!(edits_in(rules, &written.text), files);
    }
}

#[test]
fn a_real_models_changes_and_deletions_are_calls_too() {
    let block = "```py\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n";
    assert_eq!(edits_in(BLOCKS, &format!("Here:\n\n**app.py**\n{block}\n{block}")), [["app.py", "new"]; 2]);
    assert_eq!(edits_in(LISTINGS, "Here:\n\n<source>\nnew"), [["", "new"]]);
    let diff =
        "```diff\n--- a/app.py\n+++ b/app.py\n@@ ... @@\n-old\n+new\n--- a/gone.py\n+++ /dev/null\n```\n+1 to that";
    assert_eq!(edits_in(DIFFS, diff), [["app.py", "new"], ["gone.py", ""]]);
    let patch = "*** Begin Patch\n*** Update File: app.py\n-old\n+new\n*** Delete File: gone.py\n*** End Patch";
    assert_eq!(edits_in(PATCHES, patch), [["app.py", "new"], ["gone.py", ""]]);
}

#[test]
fn a_summary_that_quotes_an_edit_changes_no_file() {
    let quoted = "app.py\n<source>\n<<<<<<< SEARCH\n=======\n>>>>>>> REPLACE\n--- a\n+++ b\n*** Delete File: app.py";
    for rules in [BLOCKS, LISTINGS, DIFFS, PATCHES] {
        let (notation, asked) = under(rules).unwrap();
        assert!(!edits_in(rules, quoted).is_empty());
        let written = notation.write(Completion { text: quoted.into(), ..Default::default() }, &asked);
        assert!(edits_in(rules, &written.text).is_empty(), "{}", written.text);
    }
}

#[test]
fn only_the_agents_own_rules_make_it_an_editor() {
    let (user, agreed) = (json!({"role": "user", "content": BLOCKS}), json!({"role": "assistant", "content": "Ok."}));
    assert!(recognised(json!([user, agreed, {"role": "user", "content": "Go."}])).is_some());
    assert!(recognised(json!([user])).is_none());
    assert!(recognised(json!([{"role": "system", "content": "Sum up."}, user, agreed])).is_none());
    assert!(under("You are given a unified diff. Reply with a review of the unified diff.").is_none());
    assert!(under(&format!("<replace_in_file><path>a</path>{BLOCKS}</replace_in_file>")).is_none());
}
