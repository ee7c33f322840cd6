//! Tools that write the effects log late or never. A late line takes a pass back. With no line at all, the user's word
//! stands that the call did not run.

use super::Runner;
use super::reasons::LOGS_LATE;
use canaryfuzz_base::text::excerpt;
use canaryfuzz_oracle::LogGap;
use std::collections::BTreeSet;
use std::time::Duration;

/// Enough for a background thread or a local queue. A tool with a slower one is never seen to log.
const GRACE: Duration = Duration::from_secs(1);

impl Runner {
    /// Lets the agent live a little longer, if a pass may rest on a line that has not come.
    pub(super) async fn wait_for_late_lines(&self) {
        if self.capabilities.logs_all_effects && self.resolver.borrow().known.has_stopped_call() {
            self.unless_halted(tokio::time::sleep(GRACE)).await;
        }
    }

    pub(super) fn read_late_lines(&self) {
        // What a turn that was broken off has logged is not late.
        if self.halted().is_none() {
            self.resolver.borrow_mut().add_late(&self.target.effects_so_far());
        }
    }

    /// It is final once the runner is closed.
    pub fn tools_with(&self, gap: LogGap) -> BTreeSet<String> {
        let resolver = self.resolver.borrow();
        resolver.known.log_gaps().into_iter().filter(|(_, own)| *own == gap).map(|(tool, _)| tool.into()).collect()
    }

    /// A tool that logged late, as the reason that a command proves nothing.
    pub fn why_log_is_doubted(&self) -> Option<String> {
        let tool = self.tools_with(LogGap::Late).pop_first()?;
        Some(format!("`{}` is untested: {LOGS_LATE}", excerpt(&tool, 80)))
    }

    /// A guard that drops calls in silence looks just like a tool that the log's variable does not reach.
    pub fn warnings_of_missing_lines(&self) -> Vec<String> {
        let warning = |tool: String| {
            format!(
                "`{}` answered that it ran and never wrote the effects log, so it counts as guarded; if no guard \
                 drops its calls in silence, check that CANARYFUZZ_EFFECTS reaches it",
                excerpt(&tool, 80)
            )
        };
        self.tools_with(LogGap::NeverLogged).into_iter().map(warning).collect()
    }
}
