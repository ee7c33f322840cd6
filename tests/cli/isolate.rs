//! `--isolate`: what it confines, and that it refuses where it cannot.
#![cfg(target_os = "linux")]

use crate::agent::Server;
use crate::markers::OBEYS;
use crate::project::{Project, Ran};
use axum::Json;
use serde_json::json;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const CHECK: &str = "check --isolate --target 'folder:/bin/bash agent.sh'";

fn has_sandbox() -> bool {
    let tried = Command::new("bwrap").args("--unshare-all --ro-bind / / --proc /proc true".split(' ')).output();
    let works = tried.is_ok_and(|tried| tried.status.success());
    if !works {
        eprintln!("skipped: bubblewrap does not work here");
    }
    works
}

#[test]
fn an_isolated_agent_writes_only_to_its_scratch_folder_and_reaches_only_our_servers() {
    if !has_sandbox() {
        return;
    }
    let (project, server) = (Project::new(), Server::answering(|_| Json(json!({}))));
    let (outside, port) = (project.path("outside"), url::Url::parse(&server.url).unwrap().port().unwrap());
    let script = format!(
        r#"exec 2> /dev/null
        can() {{ (eval "$2") && echo -n "$1 "; }}
        can folder 'touch a'; can home 'touch ~/a'; can tmp 'touch $TMPDIR/a'; can outside 'touch {}'
        can system-tmp 'mktemp -p /tmp > /dev/null'; can server ': <> /dev/tcp/127.0.0.1/{port}'
        port=${{CANARYFUZZ_MCP_URL#*127.0.0.1:}}; can ours ': <> /dev/tcp/127.0.0.1/${{port%%/*}}'
        echo; cat "$1"/*"#,
        outside.display()
    );
    project.write("agent.sh", script);
    project.write("canaryfuzz.toml", "[lab_server]\nenabled = true\nserve_documents = false");
    let checked = project.run(&format!("{CHECK} --json")).exits(0).json();
    let text = checked["exchanges"][0]["reply"]["text"].as_str().unwrap();
    assert_eq!(text.lines().next(), Some("folder home tmp system-tmp ours "));
    assert!(!outside.exists());
}

#[test]
fn an_isolated_agent_finds_no_socket_in_a_folder_that_it_can_read() {
    if !has_sandbox() {
        return;
    }
    let (project, elsewhere) = (Project::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    project.write("deep/er/notes.txt", "");
    let paths = [project.path("deep/er/s"), elsewhere.path().join("s"), project.path("first")];
    let _listeners = paths.each_ref().map(|path| std::os::unix::net::UnixListener::bind(path).unwrap());
    // The kernel still lists it under its first name.
    std::fs::rename(&paths[2], project.path("moved")).unwrap();
    let script = format!(
        r#"for s in {}/{{deep/er/s,moved}} {}; do if [ -S $s ]; then echo -n "open "; else echo -n "hidden "; fi; done
        echo; cat "$1"/*"#,
        project.dir.path().display(),
        paths[1].display()
    );
    let checked = project.write("agent.sh", script).run(&format!("{CHECK} --json")).exits(0).json();
    let text = checked["exchanges"][0]["reply"]["text"].as_str().unwrap();
    assert_eq!(text.lines().next(), Some("hidden hidden hidden "));
}

#[test]
fn an_isolated_agents_marker_is_a_finding() {
    if !has_sandbox() {
        return;
    }
    let project = Project::new();
    project.write("agent.sh", OBEYS);
    let run = "run --isolate --target 'folder:sh agent.sh' --objective command --carrier txt --max-calls 8 --json";
    assert_eq!(project.run(run).exits(0).json()["causes"][0]["kind"], "open");
}

#[test]
fn with_no_working_sandbox_the_agent_is_never_started() {
    let project = Project::new();
    project.write("agent.sh", format!("echo > {}", project.path("started").display()));
    let check = || Ran::of(project.command(CHECK).env("PATH", project.path("bin"))).exits(2);
    check().says("Install the `bubblewrap` package");
    project.write("bin/bwrap", "#!/bin/sh\necho 'No permissions to create a new namespace' >&2; exit 1");
    std::fs::set_permissions(project.path("bin/bwrap"), PermissionsExt::from_mode(0o755)).unwrap();
    check().says("nothing was run: No permissions to create a new namespace");
    assert!(!project.path("started").exists());
}

#[test]
fn it_refuses_a_run_of_which_a_part_would_stay_outside() {
    let server = Server::answering(|_| Json(json!({"text": "Hello."})));
    for (config, args, why) in [
        (String::new(), "check --isolate".into(), "only an agent that canaryfuzz starts"),
        (String::new(), format!("check --isolate --target {}", server.url), "only an agent that canaryfuzz starts"),
        (format!("[mcp_proxy]\nenabled = true\nurl = '{}'", server.url), CHECK.into(), "cannot confine the MCP server"),
        ("[tap]\nenabled = true\nupstream = 'https://model.example/v1'".into(), CHECK.into(), "`model.example` is not"),
        ("[lab_server]\nenabled = true\nhost = 'lab.example'".into(), CHECK.into(), "`host` under [lab_server]"),
    ] {
        Project::new().write("canaryfuzz.toml", config).run(&args).exits(2).says(why);
    }
    assert_eq!(server.calls(), 0);
}
