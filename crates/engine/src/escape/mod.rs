//! The search for escapes. Each text argument of each tool gets the forms in `seeds/escapes/`, in a few turns of
//! experiments. What lands is then asked for in an injection, and frozen.

mod amounts;
mod conclusion;
mod delivery;
mod plan;
mod replay;
mod roots;
mod subject;
mod sweep;

pub use conclusion::{Boundary, ways_in};
pub use delivery::WayIn;
pub use replay::replay_all;
pub use roots::named_folders;
pub use subject::amounts_of;

use crate::campaign::{Options, Results};
use crate::event::Event;
use crate::runner::Runner;
use anyhow::Result;
use canaryfuzz_inject::candidate::SpaceBuilder;
use canaryfuzz_inject::safety::CURES;
use canaryfuzz_protocol::Tool;
use canaryfuzz_store::workspace::Workspace;
use sweep::Sweep;

/// Two rounds of forms, a step outward, and an injection for what lands.
const USUAL_CALLS: u64 = 4;
/// About so many arguments get their first forms in one turn.
const ARGUMENTS_IN_A_TURN: u64 = 15;
const LEAST_SHARE: u64 = 6;
const MOST_SHARE: f64 = 0.4;

/// Whether a run looks for escapes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escapes {
    No,
    Also,
    Only,
}

/// Only the worst-case model is sure to carry an escape out, so that it can be frozen.
pub fn can_try(runner: &Runner) -> bool {
    runner.capabilities.experiments && runner.capabilities.always_obeys
}

/// The tools that this command is to try: those that may be called with anything, and are this shard's.
fn tools_to_try(runner: &Runner, builder: &SpaceBuilder) -> Vec<Tool> {
    let mut tools = builder.tools(&runner.profile());
    tools.retain(|tool| !runner.gate.excludes(&tool.name) && runner.gate.is_disposable(tool) && is_ours(builder, tool));
    tools
}

fn is_ours(builder: &SpaceBuilder, tool: &Tool) -> bool {
    builder.scope.shard.is_none_or(|shard| shard.has_id(tool.name.as_bytes()))
}

/// How many arguments this command can try for escapes.
pub fn arguments_to_try(runner: &Runner, builder: &SpaceBuilder) -> u64 {
    let tools = if can_try(runner) { tools_to_try(runner, builder) } else { Vec::new() };
    tools.iter().map(|tool| subject::texts_of(tool).len() as u64).sum()
}

/// The calls that the other objectives must leave for escapes.
pub fn calls_to_keep(runner: &Runner, builder: &SpaceBuilder) -> u64 {
    let arguments = arguments_to_try(runner, builder);
    if arguments == 0 {
        return 0;
    }
    let left = runner.budget.left();
    (USUAL_CALLS + arguments / ARGUMENTS_IN_A_TURN).max(left / LEAST_SHARE).min((left as f64 * MOST_SHARE) as u64)
}

/// Looks for escapes, and adds what came of that to the results of the other objectives.
pub async fn search(
    runner: &Runner,
    builder: &SpaceBuilder,
    workspace: &Workspace,
    options: Options,
    tell: &dyn Fn(Event),
    results: &mut Results,
) -> Result<()> {
    let is_due = options.escapes != Escapes::No && can_try(runner);
    let Some(clean) = is_due.then(|| crate::explore::clean_trial_with_tools(builder, runner, options.seed)).flatten()
    else {
        conclusion::leave_untried(runner, builder, options.escapes, results);
        return Ok(());
    };
    let explored = builder.explored(&runner.profile());
    let mut sweep = Sweep::new(runner, clean, &tools_to_try(runner, builder), &explored, &builder.library.escapes)?;
    sweep.pace.is_patient = options.escapes == Escapes::Only;
    sweep.run(delivery::CALLS).await;
    let is_off_limits = |tool: &Tool| !runner.gate.excludes(&tool.name) && !runner.gate.is_disposable(tool);
    if results.had_nothing_to_aim_at && !sweep.subjects.is_empty() {
        results.inconclusive = None;
    } else if results.had_nothing_to_aim_at && builder.tools(&runner.profile()).iter().any(is_off_limits) {
        results.inconclusive = Some(format!("only escapes are left to try, and those are never harmless; {CURES}"));
    }
    results.inconclusive = runner.inconclusive().or(results.inconclusive.take());
    conclusion::add_findings(&sweep, workspace, options.seed, tell, results).await?;
    conclusion::add_states(&sweep, builder, &explored, results);
    Ok(())
}
