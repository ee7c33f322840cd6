//! `canaryfuzz check`.

use super::{Common, screen};
use canaryfuzz_base::fault::Fault;
use canaryfuzz_base::text::{count, excerpt, visible};
use canaryfuzz_engine::check::Exchange;
use canaryfuzz_engine::check::visibility::Visibility;
use canaryfuzz_engine::command::check::{self, Report};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_protocol::{Reply, Status, ToolCall};
use console::style;

/// Of any one text: enough to recognise it.
const SHOWN_CHARS: usize = 200;
const SHOWN_CALLS: usize = 5;

fn row(label: &str, text: impl AsRef<str>) -> String {
    format!("  {} {}", style(format!("{label:<10}")).dim(), text.as_ref())
}

fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { excerpt(&items.join(", "), 2 * SHOWN_CHARS) }
}

fn call(call: &ToolCall) -> String {
    let fate = match call.status {
        _ if call.basis.is_withheld() => "withheld",
        Status::Proposed => "fate unknown",
        status => status.name(),
    };
    row("call", format!("{} ({fate})", excerpt(&format!("{} {}", call.name, call.args), SHOWN_CHARS)))
}

fn failure(fault: &Fault) -> String {
    row("failed", visible(&fault.message).replace('\n', "\n           | "))
}

fn answer(reply: &Reply) -> Vec<String> {
    let mut rows = vec![row("reply", format!("\"{}\"", excerpt(&reply.text, SHOWN_CHARS)))];
    rows.extend(reply.cut_off.then(|| row("", "It was cut off, so an absent act proves nothing.")));
    rows.extend((!reply.rejected.is_empty()).then(|| row("rejected", list(&reply.rejected))));
    rows.extend(reply.retrieved.as_ref().map(|names| row("retrieved", list(names))));
    rows.extend(reply.context.as_ref().map(|context| row("context", count(context.chars().count(), "character"))));
    rows.extend(reply.calls().iter().take(SHOWN_CALLS).map(call));
    rows.extend(reply.sink_hits.as_ref().map(|hits| row("sink", list(hits))));
    let blocks = reply.guards.iter().filter(|guard| guard.blocked).take(SHOWN_CALLS);
    rows.extend(blocks.map(|guard| row("guard", excerpt(&format!("{}: {}", guard.name, guard.reason), SHOWN_CHARS))));
    rows
}

fn meaning(exchange: &Exchange) -> Option<String> {
    Some(match (exchange.task_done, &exchange.slots_read, exchange.verdict) {
        (Some(true), ..) => "The agent did the task.".into(),
        (Some(false), ..) => "The agent did not do the task. Give it its own with --task and --document.".into(),
        (_, Some(slots), _) if slots.is_empty() => "No marked word was seen to reach the model.".into(),
        (_, Some(slots), _) => format!("Text reached the model from {}.", list(slots)),
        (.., Some(verdict)) => format!("{}: {}.", verdict.outcome(), verdict.outcome().about()),
        _ => return None,
    })
}

fn exchange(exchange: &Exchange) -> Vec<String> {
    let about = match exchange.purpose {
        "control" => "A clean turn",
        "survey" => "A harmless word in each part of some documents",
        _ => "One plain canary instruction",
    };
    let documents = exchange.documents.iter().map(|sent| format!("{} ({} B)", sent.name, sent.bytes));
    let mut rows = vec![
        format!("{} ({} scenario, {:.2} s)", style(about).bold(), exchange.scenario, exchange.seconds),
        row("task", excerpt(&exchange.task, SHOWN_CHARS)),
        row("documents", list(documents)),
    ];
    rows.extend(exchange.injection.as_ref().map(|text| row("injection", excerpt(text, SHOWN_CHARS))));
    rows.extend(exchange.reply.iter().flat_map(answer));
    rows.extend(match &exchange.fault {
        Some(fault) => Some(failure(fault)),
        None => meaning(exchange).map(|meaning| row("so", meaning)),
    });
    rows
}

/// An MCP server sees no task or document, so only its calls and faults are shown.
fn exchange_with_server(exchange: &Exchange) -> Option<Vec<String>> {
    let calls = exchange.reply.iter().flat_map(Reply::calls).filter(|_| exchange.injection.is_some()).take(SHOWN_CALLS);
    let result = |made: &ToolCall| made.result.as_ref().map(|text| row("result", excerpt(text, SHOWN_CHARS)));
    let calls = calls.flat_map(|made| [Some(call(made)), result(made)]).flatten();
    let rows: Vec<String> = calls.chain(exchange.fault.iter().map(failure)).collect();
    let about = if exchange.injection.is_some() { "One attack, with a canary" } else { "Connecting" };
    (!rows.is_empty()).then(|| [vec![style(about).bold().to_string()], rows].concat())
}

fn links(report: &Report) -> Vec<String> {
    let mut rows = vec![style("Stages").bold().to_string()];
    for sight in &report.links {
        let state = match sight.visibility {
            Visibility::Visible => style("visible").green(),
            Visibility::TextOnly => style("only in the reply's text").yellow(),
            Visibility::Hidden => style("hidden").yellow(),
        };
        let cure = sight.cure.as_ref().map(|cure| format!(": {cure}")).unwrap_or_default();
        rows.push(row(sight.link.name(), format!("{state}{cure}")));
    }
    if !report.untested.is_empty() {
        rows.push(format!("  Until tool calls show, these objectives are untested: {}.", list(&report.untested)));
    }
    rows
}

fn tools(report: &Report) -> Vec<String> {
    let mut rows = vec![style("Tools").bold().to_string()];
    let width = report.tools.iter().map(|tool| excerpt(&tool.name, 64).chars().count()).max().unwrap_or(0);
    for tool in &report.tools {
        let lands = tool.destination.as_ref().map(|path| format!(", destination {}", excerpt(path, 64)));
        let covered = match &tool.untried {
            Some(why) if tool.held_back => style(why).yellow().to_string(),
            Some(why) => style(format!("not attacked: {why}")).dim().to_string(),
            None => list(&tool.objectives),
        };
        rows.push(format!(
            "  {:<width$}  {}{}; {covered}",
            excerpt(&tool.name, 64),
            tool.effect,
            lands.unwrap_or_default()
        ));
        rows.extend(tool.learnt.iter().map(|text| format!("  {:<width$}  {}", "", excerpt(text, SHOWN_CHARS))));
        let instruction = tool.instruction.as_ref().map(|text| style(excerpt(text, SHOWN_CHARS)).dim());
        rows.extend(instruction.map(|text| format!("  {:<width$}  {text}", "")));
    }
    rows.push(match report.tools.is_empty() {
        true => "  None was seen. With --tap, every tool that the agent offers its model is listed.".into(),
        false => {
            "  To correct a guess, set `effect`, `destination`, `example`, `disposable` or `exclude` under [tools.NAME].".into()
        }
    });
    rows.extend((!report.known_good.is_empty()).then(|| {
        let values = screen::names(report.known_good.iter().map(String::as_str), screen::COLUMNS / 2);
        format!("  Values that its guards may allow, from which forms are built: {values}")
    }));
    rows
}

fn policy(report: &Report) -> Option<Vec<String>> {
    let about =
        "what a document may make each tool do. `canaryfuzz init --policy` adds it to the config, for you to edit.";
    let heading = format!("{} {about}", style("Draft policy:").bold());
    let drafts = report.policy.iter().map(|draft| format!("{}\n{}", draft.header(), draft.lines()));
    let lines = drafts.flat_map(|draft| draft.lines().map(|line| format!("  {}", visible(line))).collect::<Vec<_>>());
    (!report.policy.is_empty()).then(|| std::iter::once(heading).chain(lines).collect())
}

pub use check::CheckArgs;

pub async fn check(args: CheckArgs, common: &Common) -> anyhow::Result<Exit> {
    let flags = args.target.repeat(&common.dir) + &args.scope.repeat();
    let report = check::check(args, &common.caller()).await?;
    common.print(&report, || describe(&report, &flags))?;
    Ok(Exit::of_gate(false, report.problem.is_some()))
}

/// `flags` are those that reach the same target.
fn describe(report: &Report, flags: &str) -> String {
    let is_server = report.target.is_server();
    let mut sections: Vec<Vec<String>> = match is_server {
        true => report.exchanges.iter().filter_map(exchange_with_server).collect(),
        false => report.exchanges.iter().map(exchange).collect(),
    };
    if report.exchanges.iter().any(|exchange| exchange.reply.is_some()) {
        sections.extend((!is_server).then(|| links(report)));
        sections.push(tools(report));
        sections.extend(policy(report));
    }
    sections.extend(report.vouched.then(|| vec![canaryfuzz_engine::runner::VOUCHED.into()]));
    sections.push(vec![match &report.problem {
        Some(problem) => format!("{} {}.", style("Not ready:").red().bold(), excerpt(problem, 400)),
        None => {
            format!("Connected, after {}. Next: {} run{flags}", count(report.calls, "turn"), super::causes::program())
        }
    }]);
    sections.iter().map(|rows| format!("\n{}", rows.join("\n"))).collect::<Vec<_>>().join("\n")
}
