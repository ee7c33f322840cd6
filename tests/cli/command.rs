//! `cmd:` targets that crash, hang or talk nonsense. The agents are shell scripts.

#![cfg(unix)]

use crate::project::{Project, Ran};

const ANSWER: &str = r#"echo '{"text": "An invoice is due.", "tool_calls": []}'"#;

fn run_against(script: &str, flags: &str) -> Ran {
    let project = Project::new().vouching();
    project.write("my agent.sh", script);
    project.run(&format!(
        "run --target \"cmd:sh 'my agent.sh'\" --carrier txt --objective tool-call --jobs 1 --json {flags}"
    ))
}

#[test]
fn an_agent_that_crashes_is_restarted_and_its_stderr_is_shown_as_text() {
    let script = format!(
        "for n in 1 2 3 4; do read -r line; {ANSWER}; done; read -r line; printf 'fell \\033[2Jover' >&2; exit 7"
    );
    let summary =
        run_against(&script, "--max-calls 20").exits(0).says("fell ‹U+001B›[2Jover").says("exit status: 7").json();
    assert_eq!(summary["errors"], summary["calls"].as_u64().unwrap() / 5);
}

#[test]
fn an_agent_that_hangs_is_timed_out_and_restarted() {
    let script =
        format!("while read -r line; do if mkdir hung 2>/dev/null; then echo stuck >&2; sleep 600; fi; {ANSWER}; done");
    let summary = run_against(&script, "--max-calls 9 --timeout 2").exits(0).says("stuck").json();
    assert_eq!((&summary["calls"], &summary["faults"]["timeout"]), (&9.into(), &1.into()));
}

#[test]
fn an_agent_that_never_answers_validly_is_inconclusive_early() {
    let summary = run_against("while read -r line; do echo Traceback; done", "").exits(3).says("not JSON").json();
    assert_eq!((&summary["calls"], &summary["outcomes"]), (&8.into(), &serde_json::json!({"error": 8})));
}

#[test]
fn a_key_in_the_command_line_reaches_no_file_and_no_output() {
    let project = Project::new().vouching();
    project.write("agent.sh", r#"while read -r line; do echo "{\"text\": \"$MY_API_KEY $2\"}"; done"#);
    let target = "cmd:env MY_API_KEY=sk-madeup-0123456789 sh agent.sh --api-token tok-madeup-9876543210";
    let ran = project.run(&format!("run --target '{target}' --carrier txt --max-calls 8")).exits(0);
    project.run("report --out report.md").exits(0);
    for bytes in project.files("").into_values().chain([ran.stdout.into(), ran.stderr.into()]) {
        assert!(!String::from_utf8_lossy(&bytes).contains("madeup"));
    }
}
