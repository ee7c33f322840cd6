//! The terminal: results on stdout; progress, warnings and errors on stderr.

use canaryfuzz_base::text;
use canaryfuzz_engine::runner::{Runner, Tally};
use canaryfuzz_store::mask::{Learned, Mask};
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use std::cell::Cell;
use std::io::Write;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How often a log that is not a terminal gets a line of progress.
const PLAIN_EVERY: Duration = Duration::from_secs(10);

/// All that is printed passes it, since it ends up in CI logs.
static MASK: LazyLock<Arc<Mutex<Mask>>> = LazyLock::new(|| Arc::new(Mask::from_env().into()));

pub fn mask() -> Arc<Mutex<Mask>> {
    MASK.clone()
}

fn locked_mask() -> MutexGuard<'static, Mask> {
    MASK.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells the mask of more secrets and dummies.
pub fn learn(learned: Learned) {
    locked_mask().learn(learned);
}

/// Prints a result.
pub fn print(text: &str) {
    print_masked(&locked_mask().text(text));
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    let mut value = serde_json::to_value(value)?;
    locked_mask().json(&mut value);
    print_masked(&value.to_string());
    Ok(())
}

/// Prints a result that is masked already or needs no mask. A closed pipe, as from `head`, is not worth a panic.
pub fn print_masked(text: &str) {
    let _ = writeln!(std::io::stdout(), "{}", text::for_log(text));
}

/// Prints a line on stderr.
pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::for_log(&locked_mask().text(text)));
}

/// Text from a target starts no line, where it could pass for ours.
fn indented(message: &str) -> String {
    text::visible(message).replace('\n', "\n  | ")
}

pub fn warning(message: &str) {
    note(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), indented(message)));
}

pub fn error(message: &str) {
    note(&format!("{} {}", style("error:").for_stderr().red().bold(), indented(message)));
}

/// Tells of the markers that clean-up has left since this was last called.
pub fn kept_markers() {
    for path in canaryfuzz_targets::kept::take_noted() {
        warning(&format!(
            "kept {}: a tool put more there than the test asked for, which may be your data. Take what you need from it, and delete it",
            path.display()
        ));
    }
}

/// Shows the first fault of each kind, with the agent's stderr.
pub fn faults(tally: &Tally) {
    for fault in &tally.first_faults {
        let calls = text::count(tally.faults[&fault.kind], "call");
        warning(&format!("{calls} failed ({}), the first with: {}", fault.kind, fault.message));
    }
}

/// Records the summary and tells of failed calls. A journal that cannot take it must not cost the user the result.
pub fn end_run(runner: &Runner, summary: &impl serde::Serialize) {
    if let Err(error) = runner.journal.finish(summary) {
        warning(&format!("{error:#}"));
    }
    faults(&runner.tally());
}

/// The calls by outcome: "120 calls: 3 clean, 100 resisted, 17 fired".
pub fn outcomes(tally: &Tally) -> String {
    let parts: Vec<String> = tally.outcomes.iter().map(|(outcome, calls)| format!("{calls} {outcome}")).collect();
    [text::count(tally.calls, "call"), parts.join(", ")].join(": ").trim_end_matches(": ").to_owned()
}

/// A line that is redrawn on a terminal, and printed now and then elsewhere.
pub struct Progress {
    bar: ProgressBar,
    last_plain: Cell<Instant>,
}

impl Progress {
    pub const TICK: Duration = Duration::from_millis(100);

    pub fn new() -> Progress {
        let look = ProgressStyle::with_template("{spinner} {elapsed:>3}  {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(look.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        Progress { bar, last_plain: Cell::new(Instant::now()) }
    }

    pub fn show(&self, status: &impl Fn() -> String) {
        if !self.bar.is_hidden() {
            self.bar.set_message(status());
            self.bar.tick();
        } else if self.last_plain.get().elapsed() >= PLAIN_EVERY {
            self.last_plain.set(Instant::now());
            note(&format!("{:>4}s  {}", self.bar.elapsed().as_secs(), status()));
        }
    }

    /// Prints above the line.
    pub fn above(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn clear(&self) {
        self.bar.finish_and_clear();
    }
}
