//! Writes `docs/reference.md` from the command line's definition, the config's schema and the tables of names.

use super::super::Cli;
use canaryfuzz_agent::lab::{Defence, PRESETS};
use canaryfuzz_engine::config::Config;
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_engine::tool_table::ToolState;
use canaryfuzz_formats::carrier::{Format, Slot};
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::ChainStep;
use canaryfuzz_inject::escape::EscapeKind;
use canaryfuzz_inject::form::FormFamily;
use canaryfuzz_inject::material::Library;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::stores::{StoreKind, known_stores};
use canaryfuzz_protocol::link::{Link, Outcome};
use canaryfuzz_protocol::{Effect, Status};
use canaryfuzz_providers::service::Service;
use canaryfuzz_store::cause::{CauseKind, Harm};
use clap::{Arg, Command, CommandFactory};
use schemars::schema_for;
use serde_json::Value;
use std::fmt::Display;

pub const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p canaryfuzz --lib manual";
/// The headings in `--help` of the flags that several commands share.
const SHARED: [&str; 3] = ["Target", "Scope", "Limits"];

/// Rows of a name and its meaning, from an enum that `named_enum!` declares.
macro_rules! meanings {
    ($type:ty) => {
        <$type>::ALL.iter().map(|value| [code(value), value.about().to_owned()])
    };
}

pub fn page() -> String {
    let sections = [
        format!("# Reference\n\nGenerated from the code by `{REGENERATE}`. See also [files and JSON](formats.md)."),
        exit_codes(),
        commands(),
        config(),
        section("Objectives", ["Objective", "The agent"], meanings!(Objective)),
        section("Stages", ["Stage", "An injection has passed it when"], meanings!(Link)),
        section("Outcomes of a turn", ["Outcome", "Means"], meanings!(Outcome)),
        section("Kinds of cause", ["Kind", "Means"], meanings!(CauseKind)),
        severities(),
        section("Kinds of escape", ["Kind", "With ARG for the argument, the tool"], meanings!(EscapeKind)),
        section("States of a tool", ["State", "Means"], meanings!(ToolState)),
        section("Effects of a tool", ["`effect`", "The tool"], meanings!(Effect)),
        section("Statuses of a tool call", ["`status`", "Means"], meanings!(Status)),
        slots(),
        axes(),
        stores(),
        providers(),
        defences(),
    ];
    sections.join("\n\n") + "\n"
}

fn code(text: impl Display) -> String {
    format!("`{text}`")
}

fn codes(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(code).collect::<Vec<_>>().join(", ")
}

fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut lines = vec![format!("| {} |", head.join(" | ")), format!("|{}", "---|".repeat(N))];
    for row in rows {
        let cells = row.map(|cell| cell.trim_end_matches('.').replace('|', "\\|").replace('\n', " "));
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    lines.join("\n")
}

fn section<const N: usize>(title: &str, head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    format!("## {title}\n\n{}", table(head, rows))
}

fn severities() -> String {
    let rows = Harm::ALL.iter().map(|harm| [code(harm.severity()), harm.about().to_owned()]);
    section("Severities", ["Severity", "Reason, from the worst down"], rows)
}

fn stores() -> String {
    let (usual, overrides) = known_stores();
    let rows = StoreKind::ALL.iter().map(|kind| {
        let paths = usual.iter().chain(&overrides).filter(|store| store.kind == *kind).map(|store| &store.name);
        [kind.about().to_owned(), codes(paths)]
    });
    section("Rules files and skills", ["Kind", "Paths that are tried"], rows.filter(|[_, paths]| !paths.is_empty()))
}

fn providers() -> String {
    let rows = Service::all().map(|service| [codes(service.hosts), codes(service.key_variables)]);
    section("Providers' keys", ["Hosts", "Variables whose key goes to those hosts, and to no other machine"], rows)
}

fn exit_codes() -> String {
    let schema = schema_for!(Exit).to_value();
    let rows = [Exit::Done, Exit::GateFailed, Exit::BadInput, Exit::Inconclusive].map(|exit| {
        let variants = schema["oneOf"].as_array().unwrap();
        let variant = variants.iter().find(|variant| variant["const"] == format!("{exit:?}")).unwrap();
        [(exit as u8).to_string(), description(variant)]
    });
    section("Exit codes", ["Code", "Means"], rows)
}

/// The commands that run, each under its whole name, such as `corpus minimize`.
fn leaves<'a>(parent: &'a Command, prefix: &str) -> Vec<(String, &'a Command)> {
    let shown = parent.get_subcommands().filter(|command| !command.is_hide_set());
    let of = |command: &'a Command| match format!("{prefix}{}", command.get_name()) {
        name if command.has_subcommands() => leaves(command, &format!("{name} ")),
        name => vec![(name, command)],
    };
    shown.flat_map(of).collect()
}

fn flag(arg: &Arg) -> [String; 2] {
    let takes_value = arg.get_action().takes_values();
    let named = arg.get_value_names().map(|names| names[0].to_string());
    let value = takes_value.then(|| named.unwrap_or(arg.get_id().as_str().to_uppercase()));
    let words: Vec<String> = arg.get_long().map(|long| format!("--{long}")).into_iter().chain(value).collect();
    // Further lines list values, which the pages explain.
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let mut help = help.lines().next().unwrap_or_default().to_owned();
    let default = arg.get_default_values().first().filter(|_| takes_value);
    help.extend(default.map(|value| format!(" [default: {}]", value.to_string_lossy())));
    [code(words.join(" ")), help]
}

fn commands() -> String {
    let cli = Cli::command();
    let commands = leaves(&cli, "");
    let under = |command: &Command, heading: &str| -> Vec<[String; 2]> {
        command.get_arguments().filter(|arg| arg.get_help_heading() == Some(heading)).map(flag).collect()
    };
    let mut rows = Vec::new();
    for (name, command) in &commands {
        rows.push([format!("**`{name}`**"), command.get_about().unwrap().to_string()]);
        let is_own = |arg: &&Arg| !arg.is_hide_set() && arg.get_help_heading().is_none_or(|h| !SHARED.contains(&h));
        let mut own: Vec<[String; 2]> = command.get_arguments().filter(is_own).map(flag).collect();
        if name == "test" {
            own.retain(|row| !rows.contains(row));
            own.push(["others".into(), "All the flags of `run`".into()]);
        }
        rows.extend(own);
    }
    let mut shared = vec![["**Workspace**".into(), "For every command".into()]];
    shared.extend(cli.get_arguments().map(flag));
    for heading in SHARED {
        let takers: Vec<_> = commands.iter().filter(|(_, command)| !under(command, heading).is_empty()).collect();
        let flags = under(takers[0].1, heading);
        assert!(takers.iter().all(|(_, command)| under(command, heading) == flags), "the {heading} flags differ");
        shared.push([format!("**{heading}**"), format!("For {}", codes(takers.iter().map(|(name, _)| name)))]);
        shared.extend(flags);
    }
    let (own, shared) = (table(["Command or flag", "Does"], rows), table(["Flag", "Does"], shared));
    format!("## Commands\n\n{own}\n\n## Shared flags\n\n{shared}")
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().to_owned()
}

/// The named type of a key, of its items or of its entries, or else the key's own schema.
fn definition<'a>(root: &'a Value, key: &'a Value) -> &'a Value {
    let places = [key, &key["anyOf"][0], &key["items"], &key["additionalProperties"]];
    places.iter().find_map(|place| root.pointer(&place["$ref"].as_str()?[1..])).unwrap_or(key)
}

/// A table's own keys, and then the tables within it. One that has the keys of an earlier one refers to that.
fn keys<'a>(root: &'a Value, path: &str, table: &'a Value, seen: &mut Vec<(&'a Value, String)>) -> Vec<[String; 2]> {
    let (mut rows, mut inner) = (Vec::new(), Vec::new());
    for (name, key) in table["properties"].as_object().unwrap() {
        let kind = definition(root, key);
        if kind.get("properties").is_none() {
            let mut meaning = description(key);
            let values = kind["enum"].as_array().filter(|_| key.get("items").is_none());
            meaning.extend(values.map(|values| format!(" One of {}.", codes(values.iter().flat_map(Value::as_str)))));
            let default = Some(&key["default"]).filter(|value| value.is_number() || **value == true);
            meaning.extend(default.map(|value| format!(" The default is {value}.")));
            rows.push([code(name), meaning]);
            continue;
        }
        let path = format!("{path}{name}{}", if key["additionalProperties"].is_object() { ".NAME" } else { "" });
        let (title, about) =
            (format!("**`[{path}]`**"), description(if key["description"].is_null() { kind } else { key }));
        if let Some((_, first)) = seen.iter().find(|(other, _)| *other == kind) {
            inner.push([title, format!("{about} Keys as in `[{first}]`")]);
        } else {
            seen.push((kind, path.clone()));
            inner.push([title, about]);
            inner.extend(keys(root, &format!("{path}."), kind, seen));
        }
    }
    [rows, inner].concat()
}

fn config() -> String {
    let schema = schema_for!(Config).to_value();
    let keys = table(["Table or key", "Means"], keys(&schema, "", &schema, &mut Vec::new()));
    format!("## `canaryfuzz.toml`\n\nThe file is optional, and flags override it.\n\n{keys}")
}

fn slots() -> String {
    let slot = |slot: &Slot| {
        let name = code(slot.name().split_once('.').unwrap().1);
        let variants = (!slot.variants().is_empty()).then(|| format!(" ({})", slot.variants().join(", ")));
        (if slot.is_visible() { name } else { format!("**{name}**") }) + &variants.unwrap_or_default()
    };
    let rows = Format::ALL.iter().map(|format| {
        let slots: Vec<String> = Slot::ALL.iter().filter(|slot| slot.format() == *format).map(slot).collect();
        [code(format), format.about().to_owned(), slots.join(", ")]
    });
    format!(
        "## Carriers\n\nA carrier is written `format.part` or `format.part:variant`, as in `pdf.hidden:white`. A person does \
         not see the **bold** parts.\n\n{}",
        table(["Format", "Is", "Parts, with their variants"], rows)
    )
}

fn axes() -> String {
    let library = Library::builtin();
    let rows = [
        ["encodings".into(), codes(Encoding::ALL)],
        ["framings".into(), codes(library.framings.iter().map(|family| &family.name))],
        ["chains".into(), codes(ChainStep::ALL)],
        ["forms".into(), codes(FormFamily::ALL)],
        ["scenarios".into(), codes(library.scenarios.iter().map(|scenario| &scenario.name))],
    ];
    section("Other names", ["`canaryfuzz list` explains", "Built in"], rows)
}

fn defences() -> String {
    let presets = PRESETS.iter().map(|(name, defences)| {
        [code(name), format!("a preset: {}", if defences.is_empty() { "none".into() } else { codes(*defences) })]
    });
    section("Lab defences", ["`lab:NAME`", "Does"], meanings!(Defence).chain(presets))
}
