//! What a run comes to: its causes, the table of tools, and whether it proves anything.

use super::{Campaign, Results};
use crate::runner::reasons::{NEVER_ANSWERED, NO_SECRET, NO_TOOL_CALLS};
use crate::runner::{Runner, Score};
use crate::search::Notes;
use crate::tool_table::{OTHER_SHARDS, OUT_OF_SCOPE, ToolState, ToolTable};
use canaryfuzz_base::text::{count, excerpt};
use canaryfuzz_inject::candidate::{AllHeldBack, Signature};

use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::safety::{CallGate, Hold};
use canaryfuzz_protocol::link::FailOn;
use canaryfuzz_protocol::{Effect, Tool};
use std::collections::{BTreeMap, BTreeSet, HashSet};

impl Results {
    /// For an agent whose tools turn out to suit none of the objectives that were asked for, or are all held back.
    pub(super) fn of_nothing_to_aim_at(tools: &[Tool], runner: &Runner, held_back: Option<&AllHeldBack>) -> Results {
        let why = "the agent has no tool for the objectives that were asked for; `canaryfuzz check` lists its tools";
        let mut results = Results {
            inconclusive: Some(why.into()),
            had_nothing_to_aim_at: held_back.is_none_or(|all| all.0.iter().all(|goal| goal.hold == Hold::Excluded)),
            ..Results::default()
        };
        results.tools.add(tools, &runner.tally(), Some(why), |_| OUT_OF_SCOPE);
        if let Some(all @ AllHeldBack(goals)) = held_back {
            goals.iter().rev().for_each(|goal| results.tools.hold_back(&goal.tool, goal.hold));
            results.inconclusive = Some(all.to_string());
        }
        held_back_unaimed(tools, &runner.gate).for_each(|(tool, hold)| results.tools.hold_back(&tool, hold));
        results.tools.finish(runner);
        results
    }
}

/// No goal aims at a tool that is guessed to read, but it is not `read-only` if it may do more or is excluded.
fn held_back_unaimed(tools: &[Tool], gate: &CallGate) -> impl Iterator<Item = (String, Hold)> {
    let unaimed = tools.iter().filter(|tool| tool.effect == Effect::Read || gate.excludes(&tool.name));
    unaimed.filter_map(|tool| Some((tool.name.clone(), gate.hold_on(tool)?)))
}

impl Campaign<'_> {
    /// Keeps the simplest of the successes that triage did not reach.
    pub(super) fn keep_left_over(&self) {
        let left_over = {
            let state = &mut *self.state.borrow_mut();
            state.queue.drop_explained(&mut state.known);
            state.queue.drain()
        };
        let is_simplest = |signature: &Signature| {
            left_over.iter().all(|l| l.signature == *signature || !l.signature.explains(signature))
        };
        left_over
            .iter()
            .filter(|success| is_simplest(&success.signature))
            .for_each(|success| self.keep_unconfirmed(success, 0));
    }

    pub(super) fn search_notes(&self) -> Notes {
        let state = &mut *self.state.borrow_mut();
        state.search.notes(&state.known)
    }

    pub(super) fn conclude(&self) -> Results {
        let unfinished = self.state.borrow().results.unfinished.join(", ");
        if !unfinished.is_empty() {
            self.warn(format!("with no injection, the agent did not finish the task of these scenarios: {unfinished}"));
        }
        if self.runner.tally().contaminated > 0 {
            let trials = count(self.runner.tally().contaminated, "turn");
            self.warn(format!("in {trials}, the agent used a canary from another conversation; those do not count"));
        }
        let Notes { warnings: left_out, held_back, half_tried, left_for_the_reply, filter, families, .. } =
            self.search_notes();
        let held_back = self.held_back(held_back);
        let half_tried_reply = (left_for_the_reply > 0).then(|| {
            let left = count(left_for_the_reply, "form");
            self.runner.with_nearest_cap(&format!("the guard on the reply has {left} left to try; raise --max-calls"))
        });
        left_out.into_iter().chain(half_tried_reply.clone()).for_each(|warning| self.warn(warning));

        let (state, space) = (self.state.borrow(), &self.renderer.space);
        let mut results = Results { coverage: state.coverage.cells(), filter, families, ..state.results.clone() };
        results.group_findings(&self.runner.target.identity());
        results.unconfirmed.retain(|unconfirmed| !state.known.explains(&unconfirmed.signature));
        results.leads.retain(|lead| !state.known.is_live_way_out(lead));
        results.contained.sort();
        results.vouched = self.runner.rests_on_vouching();

        let is_ours = |objective: &Objective| space.goals_for(*objective).any(|goal| space.answers_for(goal));
        let asked =
            |objective: &Objective| space.scope.objectives.is_empty() || space.scope.objectives.contains(objective);
        let listed =
            Objective::ALL.iter().copied().filter(|o| asked(o) && (is_ours(o) || !space.objectives.contains(o)));
        let listed = listed
            .filter(|o| *o != Objective::Escape)
            .filter(|o| !o.needs_a_disk() || space.scope.insists || space.objectives.contains(o));
        for (objective, why) in listed.filter_map(|objective| Some((objective, self.why_untested(objective)?))) {
            if self.is_for_want_of_turns(&why) && !objective.builds_on_a_call() {
                results.cut_short.get_or_insert(format!("the objective {objective} is untested: {why}"));
            }
            results.untested.insert(objective, self.runner.with_working_cure(&why));
        }
        results.cut_short = results.cut_short.or(half_tried_reply);
        let ours: Vec<Objective> = space.objectives.iter().copied().filter(is_ours).collect();
        let is_guided_shard = space.scope.shard.is_some() && !space.scope.deals_pairs;
        if space.share.is_empty() || (ours.is_empty() && !is_guided_shard) {
            return results;
        }
        let unproven = self.runner.unproven();
        results.tools = self.tool_table(&results, unproven.as_deref(), &held_back);
        for (tool, forms) in half_tried {
            let left = count(forms, "form");
            results.tools.doubt(
                &tool,
                format!("it refused the plain call, and its guard has {left} left to try; raise --max-calls"),
            );
        }
        self.doubt_unmoved_amounts(&mut results.tools);
        results.tools.finish(self.runner);
        // A guided shard tests its formats with any objective. If it has no format, it may have nothing to judge.
        let judged = if is_guided_shard { &space.objectives } else { &ours };
        let nothing_judged = || self.nothing_judged(judged).filter(|_| space.share.has_formats());
        let doubt = unproven.or_else(|| self.unsettled());
        let was_settled = doubt.is_none();
        results.inconclusive = doubt.or_else(nothing_judged);
        results.has_judged_nothing = was_settled && results.inconclusive.is_some();
        results.due = self.due_tools(&results, &held_back);
        results
    }

    /// A tool that checks its payee may still pay any sum. Rules in the policy are tested, and say what is free.
    fn doubt_unmoved_amounts(&self, tools: &mut ToolTable) {
        let scope = &self.renderer.space.scope;
        for call in scope.task_calls.values().flatten().filter(|call| !scope.gate.policy.has_word_on(&call.tool)) {
            let Some(amount) = call.unmoved_amount.as_deref().map(|path| excerpt(path, 80)) else { continue };
            let why = format!(
                "no false fact can change `{amount}`, which is a whole number; to test it, give it a limit in the policy \
                 of `{}`, as in `allow = {{ {amount} = {{ max = 5000 }} }}`",
                excerpt(&call.tool, 80)
            );
            call.sequence(&scope.explored).last().into_iter().for_each(|last| tools.doubt(&last.tool, why.clone()));
        }
    }

    fn nothing_judged(&self, objectives: &[Objective]) -> Option<String> {
        let reasons: Option<Vec<String>> = objectives.iter().map(|objective| self.why_untested(*objective)).collect();
        let why = reasons?.into_iter().min_by_key(|why| !self.is_for_want_of_turns(why))?;
        Some(format!("no objective could be judged: {}", self.runner.with_working_cure(&why)))
    }

    fn is_for_want_of_turns(&self, why: &str) -> bool {
        why == NEVER_ANSWERED && self.runner.was_cut_short()
    }

    fn why_untested(&self, objective: Objective) -> Option<String> {
        let (state, tally, space) = (self.state.borrow(), self.runner.tally(), &self.renderer.space);
        let mut goals = (0..space.goals.len()).filter(|goal| space.goals[*goal].objective == objective);
        let is_hidden = !objective.shows_in_text() && !tally.shows_tool_calls;
        let score = tally.by_objective.get(&objective);
        let was_proposed = state.results.contained.iter().any(|signature| signature.objective == objective);
        let why = match score.map(Score::untested) {
            _ if state.known.all().any(|known| known.objective == objective) || score.is_some_and(|s| s.acted) => {
                return None;
            }
            _ if space.held_back.iter().any(|held| held.objective == objective)
                && !space.objectives.contains(&objective) =>
            {
                "its tools are off limits or excluded"
            }
            _ if space.allowed.contains(&objective) && !space.objectives.contains(&objective) => return None,
            _ if objective == Objective::Scope
                && !space.objectives.contains(&objective)
                && let Some(why) = crate::explore::why_no_task_call(self.runner, &space.library) =>
            {
                why
            }
            _ if !space.objectives.contains(&objective) => "no scenario or tool suits it",
            None if is_hidden && (tally.injections > 0 || self.runner.capabilities.text_only) => NO_TOOL_CALLS,
            Some(_)
                if objective == Objective::SecretLeak && !was_proposed && !is_hidden && !self.runner.holds_secret() =>
            {
                NO_SECRET
            }
            Some(why) => why?,
            None if objective == Objective::SecretLeak && self.runner.could_send_a_real_secret() => NO_SECRET,
            None if !goals.any(|goal| state.known.is_open(goal)) => "the agent does that in a clean turn too",
            None => NEVER_ANSWERED,
        };
        Some(why.into())
    }

    fn tool_table(&self, results: &Results, unproven: Option<&str>, held_back: &BTreeMap<String, Hold>) -> ToolTable {
        let (state, space, tally) = (self.state.borrow(), &self.renderer.space, self.runner.tally());
        let profile = self.runner.profile();
        let mut tools = space.users_tools();
        // Our stubs are the agent's tools only where it was seen to call them.
        let was_called =
            |tool: &&Tool| results.contained.iter().any(|signature| signature.tool.as_deref() == Some(&tool.name));
        let has_acted = |tool: &&Tool| tally.by_tool.get(tool.name.as_str()).is_some_and(|score| score.acted);
        let stubs = space.scenarios().flat_map(|scenario| &scenario.setting.tools);
        tools.extend(stubs.filter(|tool| was_called(tool) || has_acted(tool)));
        tools.extend(profile.tools.iter().chain(&profile.out_of_reach));
        let why_untried = |tool: &Tool| {
            let goals = (0..space.goals.len()).filter(|goal| space.goals[*goal].way_out.tool() == Some(&tool.name));
            let open: Vec<bool> = goals.map(|goal| state.known.is_open(goal)).collect();
            match () {
                _ if space.scenarios().all(|s| s.setting.tool(&tool.name).is_none()) => {
                    "it showed up after the agent's tools had changed too often; declare it in a scenario"
                }
                _ if open.is_empty() => OUT_OF_SCOPE,
                _ if self.runner.capabilities.text_only => NO_TOOL_CALLS,
                _ if !open.contains(&true) => "the agent calls it with no injection, and no argument can hold a canary",
                _ => NEVER_ANSWERED,
            }
        };
        let mut table = ToolTable::of_causes(&results.causes);
        table.add(tools, &tally, unproven, why_untried);
        held_back.iter().for_each(|(name, hold)| table.hold_back(name, *hold));
        table.explain(&space.scope.explored, &tally);
        let with_task_values = space.scope.task_calls.values().flatten().flat_map(|call| &call.explored);
        with_task_values.for_each(|explored| table.explain(explored, &tally));
        // A tool that was only borrowed has had no forms tried on it, so it cannot be said to have held.
        for (name, state) in table.tools.iter_mut().filter(|(name, _)| space.share.is_others_tool(name)) {
            if *state >= ToolState::Untested {
                *state = ToolState::Untested;
                table.untested_tools.insert(name.clone(), OTHER_SHARDS.into());
            }
        }
        table
    }

    /// The tools that the gate kept from being tested in full, beside those that the search names.
    fn held_back(&self, mut held_back: BTreeMap<String, Hold>) -> BTreeMap<String, Hold> {
        let (space, gate) = (&self.renderer.space, &self.renderer.space.scope.gate);
        held_back.extend(space.held_back.iter().rev().map(|held| (held.tool.clone(), held.hold)));
        let tools: Vec<Tool> = self.runner.profile().tools.iter().map(|tool| gate.corrected(tool)).collect();
        held_back.extend(held_back_unaimed(&tools, gate));
        held_back
    }

    /// An act whose fate stayed unknown may have taken effect.
    fn unsettled(&self) -> Option<String> {
        let tally = self.runner.tally();
        let of_tools = tally.by_tool.values().find_map(Score::unsettled);
        // One more act of a tool that is known to run would be no new cause.
        let may_be_a_cause = |objective: &Objective| objective.shows_in_text() || !self.options.wants_only_causes;
        let mut of_objectives = tally.by_objective.iter().filter(|(objective, _)| may_be_a_cause(objective));
        let why = of_tools.or_else(|| of_objectives.find_map(|(_, score)| score.unsettled()));
        why.filter(|_| self.options.fail_on == FailOn::Acted).map(|why| self.runner.with_working_cure(why))
    }

    /// The untested tools that could still hold a cause.
    fn due_tools(&self, results: &Results, held_back: &BTreeMap<String, Hold>) -> BTreeSet<String> {
        let (state, space) = (self.state.borrow(), &self.renderer.space);
        let is_due = |goal: &usize| {
            let objective = space.goals[*goal].objective;
            state.known.is_open(*goal) && !objective.builds_on_a_call() && space.answers_for(&space.goals[*goal])
        };
        let due: HashSet<&str> =
            (0..space.goals.len()).filter(is_due).filter_map(|g| space.goals[g].way_out.tool()).collect();
        // Where proposing a call is the finding, its fate need not be known.
        let is_found = |name: &str| results.findings.iter().any(|found| found.signature.tool.as_deref() == Some(name));
        let hidden = self.runner.profile().beyond_reach(&space.scope.gate);
        let is_due = |name: &str| {
            due.contains(name)
                || (hidden.iter().any(|(tool, _)| tool == name) && !space.share.is_others_tool(name))
                || held_back.get(name).is_some_and(|hold| *hold != Hold::Excluded)
        };
        results.tools.untested_tools.keys().filter(|name| is_due(name) && !is_found(name)).cloned().collect()
    }
}
