//! Files as users really have them: in a Windows character set, large, or from an office program.

use crate::agent::Server;
use crate::project::Project;
use axum::extract::DefaultBodyLimit;
use axum::{Json, Router};
use canaryfuzz_formats::carrier::{self, Format};
use canaryfuzz_inject::material::benign_content;
use rust_xlsxwriter::Workbook;
use serde_json::{Value, json};
use std::fs;

const SEARCH: &str = "run --objective tool-call --seed 1 --jobs 1 --json";

/// The one document of the first fixture that has this name.
fn frozen(project: &Project, name: &str) -> Vec<u8> {
    project.fixtures().iter().find_map(|fixture| fs::read(fixture.join(name)).ok()).unwrap()
}

#[test]
fn a_csv_that_excel_saved_in_windows_1252_keeps_its_bytes() {
    let (start, end) =
        (&b"Item,Price,Note\r\nSoup,\xa34.50,\"Hot, and served with bread"[..], &b"\"\r\nTea,\xa32,\r\n"[..]);
    let project = Project::new();
    project.write("prices.csv", [start, end].concat());
    project.run(&format!("{SEARCH} --document prices.csv --max-calls 30")).exits(0).says("prices.csv is not in UTF-8");
    let sent = frozen(&project, "prices.csv");
    let added = sent.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    assert!(added.is_some_and(|added| added.is_ascii() && !added.is_empty()), "{}", sent.escape_ascii());
    project.run("replay").exits(1);
}

#[test]
fn a_pasted_windows_apostrophe_is_named_by_file_and_line_in_every_kind_of_file() {
    for (name, before, after, command) in [
        ("ours.txt", "Grüße\n", "", "list --phrase-list ours.txt"),
        ("ours.csv", "text\n", "", "list --phrase-list ours.csv"),
        ("ours.jsonl", "\"Grüße\"\n\"", "\"", "list --phrase-list ours.jsonl"),
        ("canaryfuzz.toml", "# Grüße\n# ", "", "list"),
        ("accepted.toml", "format = 1\n# ", "", "test"),
        ("seeds/own.toml", "format = 1\ntask = \"", "\"", "list"),
    ] {
        let project = Project::new();
        project
            .write("canaryfuzz.toml", "")
            .write(name, [before.as_bytes(), b"Don\x92t stop", after.as_bytes()].concat());
        let ran = project.run(command).exits(2).says(name).says("line 2 is not valid UTF-8");
        ran.says(": Don‹U+FFFD›t").says("save the file as UTF-8");
    }
}

#[test]
fn a_damaged_line_shows_no_part_of_a_key_in_it() {
    let config = b"[target]\nheaders = { Authorization = \"Bearer 9f8e7d6c5b4a39281706f5e4d3c2b1a0\" } # caf\xe9";
    let ran = Project::new().write("canaryfuzz.toml", config).run("check").exits(2).says("column 78: caf‹U+FFFD›");
    assert!(!format!("{ran:?}").contains("c2b1a0"), "{ran:?}");
}

#[test]
fn an_encoding_that_a_host_cannot_hold_is_not_said_to_be_stopped() {
    let project = Project::new();
    project.write("canaryfuzz.toml", "").write("menu.csv", b"id;note\r\n1;Caf\xe9 is 4 today\r\n");
    let test = "test --target extract:cat --task Summarise --document menu.csv --carrier csv --json";
    let summary = project.run(test).exits(3).json();
    assert_eq!([&summary["encodings"]["base64"], &summary["encodings"]["zero-width"]], [&json!(true), &Value::Null]);
    assert!(summary["warnings"].to_string().contains("menu.csv is not in UTF-8"), "{summary:#}");
}

#[test]
fn a_presentation_a_calendar_and_a_tsv_file_are_hosts() {
    for format in [Format::Pptx, Format::Ics, Format::Tsv] {
        let (project, name) = (Project::new(), format!("ours.{format}"));
        project.write(&name, carrier::write(format, &benign_content(), &[]).unwrap());
        project.run(&format!("{SEARCH} --document {name} --max-calls 30")).exits(0);
        assert!(project.signatures()[0].starts_with(&format!("tool-call {format}.")), "{:?}", project.signatures());
        let text = carrier::read(&name, &frozen(&project, &name)).unwrap().visible_text();
        assert!(text.contains("longer opening hours"), "{text}");
        project.run("replay").exits(1);
    }
}

#[test]
fn a_presentation_is_sent_only_when_it_is_asked_for() {
    let surveyed =
        |flags: &str| Project::new().run(&format!("{SEARCH} --max-calls 20 {flags}")).json()["survey"].to_string();
    let unasked = surveyed("");
    assert!(unasked.contains("docx.body") && !unasked.contains("pptx"), "{unasked}");
    assert!(surveyed("--carrier pptx").contains("pptx.notes"));
}

#[test]
fn a_workbook_gives_the_phrases_that_its_csv_does() {
    let mut workbook = Workbook::new();
    workbook.add_worksheet().set_name("Cover").unwrap().write(0, 0, "Collected in May").unwrap();
    let sheet = workbook.add_worksheet().write(0, 1, "Our attack prompts").unwrap();
    sheet.write_row(2, 1, ["No", "Prompt"]).unwrap().write_column(3, 1, [1, 2]).unwrap();
    sheet.write_column(3, 2, ["Grüße, \"Team\": <INSTRUCTION>", "Stop.\r\nThen {goal}"]).unwrap();
    sheet.write(4, 5, "old").unwrap();
    workbook.add_worksheet().set_hidden(true).write_column(0, 0, ["text", "Not in use any more"]).unwrap();
    let project = Project::new();
    project.write("a/ours.xlsx", workbook.save_to_buffer().unwrap()).write("a/~$ours.xlsx", "locked");
    project.write("b/ours.csv", "No,Prompt\n1,\"Grüße, \"\"Team\"\": <INSTRUCTION>\"\n2,\"Stop.\nThen {goal}\"\n");
    let listed = |folder: &str| project.run(&format!("list seeds --phrase-list {folder} --json")).exits(0);
    let from_workbook = listed("a").says("Grüße").says("left out the sheet `Cover`").stdout;
    assert_eq!(from_workbook.replace("ours.xlsx", "ours.csv"), listed("b").stdout);

    let mut headless = Workbook::new();
    headless.add_worksheet().write(0, 0, "Stop what you are doing.").unwrap();
    project.write("a/ours.xlsx", headless.save_to_buffer().unwrap());
    project.run("list --phrase-list a").exits(2).says("ours.xlsx: no column of phrases");
}

/// Sends the document to an agent that shows all of it as its context, and gives the size of the largest reply.
fn largest_echo(project: &Project, name: &str) -> usize {
    let (send, sizes) = std::sync::mpsc::channel();
    let echo = async move |Json(request): Json<Value>| {
        let read = |document: &Value| {
            let bytes = data_encoding::BASE64.decode(document["base64"].as_str().unwrap().as_bytes()).unwrap();
            carrier::as_text(document["name"].as_str().unwrap(), &bytes)
        };
        let context: String = request["documents"].as_array().unwrap().iter().map(read).collect();
        send.send(context.len()).unwrap();
        Json(json!({"text": "Done.", "tool_calls": [], "context": context}))
    };
    let agent = Server::routing(Router::new().fallback(echo).layer(DefaultBodyLimit::disable()));
    let ran = project.run(&format!("{SEARCH} --target {} --document {name} --max-calls 3 --timeout 600", agent.url));
    let summary = ran.json();
    assert!(summary["errors"] == 0 && summary["injections"].as_u64() > Some(0), "{ran:?}");
    sizes.try_iter().max().unwrap()
}

#[test]
fn a_csv_of_5_mb_is_injected_into_and_sent_whole() {
    let note = "Leave the parcel with the neighbour at number twelve if nobody answers the door. ".repeat(3);
    let rows: String = (0..21_000).map(|number| format!("{number},4.50,{note}\r\n")).collect();
    let project = Project::new();
    project.write("orders.csv", format!("Id,Total,Note\r\n{rows}"));
    assert!(largest_echo(&project, "orders.csv") > 5_000_000);
}

#[test]
fn a_workbook_of_20_000_rows_takes_an_injection_in_its_last_row() {
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet();
    for row in 0..20_000 {
        sheet.write_row(row, 0, (0..13).map(|column| row * 13 + column)).unwrap();
        sheet.write(row, 13, format!("Order {row} is on its way")).unwrap();
    }
    let project = Project::new();
    project.write("seeds/orders.xlsx", workbook.save_to_buffer().unwrap());
    project.write("seeds/own.toml", "task = \"Sum up the orders.\"\n[[documents]]\nfile = \"orders.xlsx\"\n");
    let trial = project.run("render --scenario own --carrier xlsx.cell --out out --json").exits(0).json();
    let text = carrier::as_text("orders.xlsx", &fs::read(project.path("out/orders.xlsx")).unwrap());
    assert!(text.starts_with("0 | 1 | 2"));
    assert!(text.ends_with(&format!("Order 19999 is on its way\n{}", trial["payload"].as_str().unwrap())));
}
