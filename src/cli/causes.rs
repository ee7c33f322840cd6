//! Causes in words, and the commands that take them, for every command that leads with them.

use super::screen;
use ::console::style;
use canaryfuzz_base::text::{self, excerpt};
use canaryfuzz_engine::command::options::TargetArgs;
use canaryfuzz_inject::candidate::Signature;
use canaryfuzz_store::cause::{Cause, CauseKind, Severity, count_by_severity};
use std::path::Path;

/// The rows that a result keeps for its causes, however much else there is to say.
const ROWS_KEPT: usize = 15;
/// Longer IDs push their own line to the right, and not every line.
const ID_COLUMNS: usize = 28;

/// A signature with its tool.
pub fn ways(signature: &Signature) -> String {
    let gap = signature.gap.as_ref().map(|gap| gap.argument.as_deref().unwrap_or(gap.family.name()));
    let gap = gap
        .or(signature.escape.map(|kind| kind.name()))
        .map(|gap| format!(" ({})", excerpt(gap, 64)))
        .unwrap_or_default();
    match &signature.tool {
        Some(tool) => format!("{signature} > {}{gap}", excerpt(tool, 64)),
        None => format!("{signature}{gap}"),
    }
}

/// A cause, and a word on how it stands, such as `new`.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    pub cause: &'a Cause,
    pub label: Option<&'static str>,
}

impl Listed<'_> {
    fn heading(self, id_columns: usize, text: &str) -> String {
        let severity = style(format!("{:<6}", self.cause.severity));
        let severity = match self.cause.severity {
            Severity::High => severity.red().bold(),
            Severity::Medium => severity.yellow(),
            Severity::Low => severity.dim(),
        };
        let id = style(format!("{:<id_columns$}", excerpt(&self.cause.id, 200))).bold();
        let label = self.label.map(|label| format!("  ({label})")).unwrap_or_default();
        format!("{severity}  {id}  {text}{label}")
    }

    /// Its path, what is wrong, and what to do. Of a bypass, the first `forms` that got through are shown.
    pub fn in_full(self, forms: usize) -> String {
        let Cause { summary, severity, reason, remedy, .. } = self.cause;
        let line = |label: &str, text: &str| format!("    {} {text}", style(label).dim());
        let mut lines = vec![self.heading(0, &self.cause.path_in_words()), format!("    {summary}")];
        for one in self.cause.forms.iter().take(forms) {
            let name = if one.form == "plain" { String::new() } else { format!("  ({})", excerpt(&one.form, 140)) };
            lines.push(line("Stopped:", &excerpt(&one.stopped, 300)));
            lines.push(line("Worked: ", &(excerpt(&one.passed, 300) + &name)));
        }
        lines.extend([line(&format!("Why {severity}:"), &format!("{reason}.")), line("Fix:", remedy)]);
        lines.join("\n")
    }

    /// With its path where that says more than its ID does, and else with the reason for its severity.
    fn in_a_line(self, id_columns: usize) -> String {
        let text = if self.cause.path.len() > 2 { self.cause.path_in_words() } else { self.cause.reason.clone() };
        self.heading(id_columns, &text)
    }
}

/// The causes, which come worst first, and below them as much of `rest` as fits in `room` rows.
/// `more` says where the lines of `rest` that were left out can be read.
pub fn above(causes: &[Listed], rest: Vec<String>, room: usize, more: impl Fn(usize) -> String) -> Vec<String> {
    let kept = if causes.is_empty() { 0 } else { ROWS_KEPT.min(1 + screen::rows(&blocks(causes, 1))) };
    let rest = screen::fit(rest, room.saturating_sub(kept), more);
    [within(causes, room.saturating_sub(screen::rows(&rest)).max(kept)), rest].concat()
}

/// The first `full` causes in full, and a line for each of the others.
fn blocks(causes: &[Listed], full: usize) -> Vec<String> {
    let id_lengths = causes.iter().take(ROWS_KEPT).map(|one| one.cause.id.len());
    let id_columns = id_lengths.filter(|length| *length <= ID_COLUMNS).max().unwrap_or(0);
    let block = |(index, one): (usize, &Listed)| if index < full { one.in_full(1) } else { one.in_a_line(id_columns) };
    causes.iter().enumerate().map(block).collect()
}

/// As many causes as there is room for, and as many of them in full. It ends in an empty line.
fn within(causes: &[Listed], room: usize) -> Vec<String> {
    let room = room.saturating_sub(1);
    let full = (1..=causes.len()).take_while(|full| screen::rows(&blocks(causes, *full)) <= room).last().unwrap_or(0);
    let more = |left: usize| {
        let left_out = causes[causes.len() - left..].iter().map(|one| one.cause);
        format!("        and {left} more: {}", count_by_severity(left_out))
    };
    let mut lines = screen::fit(blocks(causes, full), room, more);
    lines.extend((!lines.is_empty()).then(String::new));
    lines
}

/// The commands that a result prints. Each runs as it stands, from the same folder.
pub struct Commands {
    dir_flag: String,
    replay_flags: String,
    /// The flags of the `test` that gave this result, if one did.
    test_flags: Option<String>,
}

impl Commands {
    /// `replay_flags` are those that reach the same target in the same workspace.
    pub fn new(dir: &Path, replay_flags: &str) -> Commands {
        Commands { dir_flag: TargetArgs::default().repeat(dir), replay_flags: replay_flags.into(), test_flags: None }
    }

    pub fn after_test(dir: &Path, flags: String) -> Commands {
        Commands { test_flags: Some(flags), ..Commands::new(dir, "") }
    }

    pub fn show_all(&self) -> String {
        format!("{} show{}", program(), self.dir_flag)
    }

    pub fn show(&self, cause: &Cause) -> String {
        format!("{} show {}{}", program(), cause.shell_word(), self.dir_flag)
    }

    pub fn replay(&self, cause: &Cause) -> String {
        format!("{} replay {}{}", program(), cause.shell_word(), text::visible(&self.replay_flags))
    }

    /// What to do next about the worst cause.
    pub fn next(&self, worst: &Cause) -> [String; 2] {
        let what = if worst.guard.is_some() { "The evidence, and a guard to paste" } else { "The evidence" };
        [
            format!("{what}: {}", style(self.show(worst)).cyan()),
            match &self.test_flags {
                Some(flags) => {
                    let again = style(format!("{} test{}", program(), text::visible(flags))).cyan();
                    let otherwise = match worst.kind {
                        CauseKind::Open | CauseKind::Bypass => {
                            "if it is meant, `allow` it under [tools.NAME] or [reply]"
                        }
                        CauseKind::Escape | CauseKind::Entry | CauseKind::Store => "`accept` it until you can",
                    };
                    format!("Fix it, or {otherwise}. Then: {again}")
                }
                None => format!("After the fix (with no ID, it replays all): {}", style(self.replay(worst)).cyan()),
            },
        ]
    }
}

/// As it was started, so that a printed command works from a checkout too.
pub fn program() -> String {
    let started_as = std::env::args_os().next().and_then(|name| name.into_string().ok()).unwrap_or_default();
    shlex::try_quote(&started_as).ok().filter(|_| !started_as.is_empty()).map_or("canaryfuzz".into(), Into::into)
}
