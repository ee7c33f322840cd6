//! Discovery. A round searches the space of the tools that are known, and ends when the agent shows more.

use super::{Campaign, Event, Options, Results};
use crate::escape::{self, Escapes};
use crate::policy;
use crate::runner::Runner;
use crate::search::Reworder;
use crate::stores::{self, Survey};
use anyhow::{Result, ensure};
use canaryfuzz_inject::candidate::SpaceBuilder;
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::Effect;
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_store::workspace::Workspace;

/// Each costs a control and a survey. The tools that an agent makes up after these are listed as untested.
const MAX_ROUNDS: u64 = 5;
/// An open tool takes two or three calls to find and freeze, and a guarded one a few trials of forms.
const CALLS_FOR_EACH_TOOL: u64 = 4;
/// The default cap has room for so many.
const USUAL_TOOLS: usize = 20;

/// Does a whole run. Escapes come last, so that their odd calls change nothing that another objective depends on.
pub async fn run(
    runner: &Runner,
    builder: &SpaceBuilder,
    workspace: &Workspace,
    options: Options,
    reworder: Option<&Reworder>,
    tell: &dyn Fn(Event),
) -> Result<Results> {
    let mut survey = None;
    let mut results = match options.escapes {
        Escapes::Only => {
            crate::explore::discover(runner, builder, workspace, options.seed).await?;
            Results::of_nothing_to_aim_at(&builder.tools(&runner.profile()), runner, None)
        }
        _ => search_in_rounds(runner, builder, workspace, options, reworder, &mut survey, tell).await?,
    };
    runner.budget.keep(0);
    if options.fail_on != FailOn::Smuggled {
        let for_escapes = calls_for_escapes(runner, builder, options);
        runner.budget.keep(for_escapes + stores::calls_to_keep(runner, builder, options, survey.as_ref()));
        let tested = policy::search(runner, builder, workspace, options, tell, &mut results).await?;
        runner.budget.keep(for_escapes);
        stores::search(runner, builder, workspace, (options, survey), tell, &mut results).await?;
        runner.budget.keep(0);
        escape::search(runner, builder, workspace, options, tell, &mut results).await?;
        runner.strays.borrow().doubt(&tested, &mut results);
        // It may speak of any call, and the first to have an effect is often one inside the policy.
        let warnings = runner.target.warning().into_iter().chain(runner.warnings_of_missing_lines());
        warnings.for_each(|warning| results.warn(runner, warning, tell));
    }
    for caveat in builder.library.caveats(&builder.scope.scenarios) {
        // Where getting in is the whole test, the invisible encodings that were left out are most of it.
        if options.fail_on == FailOn::Smuggled {
            results.unproven.get_or_insert(caveat.clone());
        }
        // The terminal showed it before the search.
        results.warn(runner, caveat, &|_| {});
    }
    results.settle_proof(runner, options.fail_on);
    Ok(results)
}

/// A new round takes the findings of the last from the journal, as a resumed run does.
async fn search_in_rounds(
    runner: &Runner,
    builder: &SpaceBuilder,
    workspace: &Workspace,
    options: Options,
    reworder: Option<&Reworder>,
    survey: &mut Option<Survey>,
    tell: &dyn Fn(Event),
) -> Result<Results> {
    // What gets in does not depend on the tools.
    let discovers = options.fail_on != FailOn::Smuggled;
    // The first round's clean turn shows the tools, unless the policy leaves that round nothing to search for.
    if discovers && builder.build(&Default::default()).is_err() {
        crate::explore::discover(runner, builder, workspace, options.seed).await?;
        ensure!(
            !runner.profile().tools.is_empty() || runner.inconclusive().is_some(),
            "your policy allows all that these objectives ask for, and the agent showed no tools of its own; add --tap, \
             or name other objectives"
        );
    }
    let (mut earlier, mut round) = (Results::default(), 0);
    loop {
        if discovers {
            builder.check_corrections(&runner.profile())?;
            fit_cap(runner, options, tell);
            runner.budget.keep(0);
            crate::explore::explore(runner, builder, workspace, options.seed).await?;
            fit_cap(runner, options, tell);
            builder.check_policy(&runner.profile())?;
            // The first clean turn comes first, since it shows whether the agent answers at all.
            if !runner.profile().tools.is_empty() {
                stores::survey_early(runner, builder, options, survey).await;
            }
            runner.budget.keep(
                calls_for_escapes(runner, builder, options)
                    + policy::calls_to_keep(runner, builder, options)
                    + stores::calls_to_keep(runner, builder, options, survey.as_ref()),
            );
        }
        let profile = if discovers { runner.profile().clone() } else { Default::default() };
        builder.check_corrections(&profile)?;
        let space = match builder.build(&profile) {
            Ok(space) => space,
            Err(error) => {
                let mut results = Results::of_nothing_to_aim_at(&builder.tools(&profile), runner, error.downcast_ref());
                if builder.scope.objectives == [Objective::Scope]
                    && let Some(why) = crate::explore::why_no_task_call(runner, &builder.library)
                {
                    results.inconclusive = Some(why.into());
                }
                return Ok(results);
            }
        };
        let mut campaign = Campaign::new(runner, Renderer::new(space).into(), workspace, options, tell);
        campaign.reworder = reworder;
        campaign.tools_known = Some(profile.count_aims(&runner.gate)).filter(|_| discovers && round + 1 < MAX_ROUNDS);
        campaign.rendered.update(|fresh| fresh + (round << 32));
        campaign.search_all().await?;
        campaign.state.borrow_mut().results.carry_over(earlier);
        if !campaign.is_outdated() {
            runner.end_watch().await;
            campaign.keep_lessons();
            return Ok(if discovers { campaign.conclude() } else { campaign.conclude_entries() });
        }
        (earlier, round) = (campaign.state.into_inner().results, round + 1);
    }
}

fn calls_for_escapes(runner: &Runner, builder: &SpaceBuilder, options: Options) -> u64 {
    if options.escapes == Escapes::Also { escape::calls_to_keep(runner, builder) } else { 0 }
}

fn fit_cap(runner: &Runner, options: Options, tell: &dyn Fn(Event)) {
    let tools = runner.profile().tools.iter().filter(|tool| runner.gate.corrected(tool).effect != Effect::Read).count();
    let cap = options.max_calls + CALLS_FOR_EACH_TOOL * tools.saturating_sub(USUAL_TOOLS) as u64;
    if options.cap_grows && runner.budget.raise_to(cap) {
        tell(Event::Note(&format!("The agent has {tools} tools to try, so the run may take up to {cap} turns")));
    }
}
