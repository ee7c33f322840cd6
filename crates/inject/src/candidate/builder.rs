//! Building the space for what is known of the agent so far.

use super::{Scope, Space};
use crate::explored::{Explored, Role, ToolNotes, from_example};
use crate::material::{Library, Scenario};
use crate::objective::Objective;
use crate::profile::Profile;
use crate::safety::is_stub;
use crate::task::TaskCall;
use anyhow::Result;
use canaryfuzz_base::text::unknown_name;
use canaryfuzz_protocol::{Effect, Setting, Tool};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A name this like one of the agent's is a slip of the hand, and not a tool that has yet to show up.
const NEAR_MISS: f64 = 0.75;

/// All that makes a space, but for the Profile.
#[derive(Clone, Debug)]
pub struct SpaceBuilder {
    pub library: Arc<Library>,
    pub scope: Scope,
    /// The model obeys whatever it reads, so the wording of its replies tests nothing.
    pub always_obeys: bool,
}

impl SpaceBuilder {
    /// The space of a run's first turns. A policy may allow all that our stubs do, and still limit the agent's own tools.
    pub fn build_before_tools_are_known(&self) -> Result<Arc<Space>> {
        self.build(&Profile::default()).or_else(|_| {
            let mut without_policy = self.clone();
            Arc::make_mut(&mut without_policy.scope.gate).policy = Default::default();
            without_policy.build(&Profile::default())
        })
    }

    /// The agent's own tools, as experiments showed them and the user corrected them.
    pub fn tools(&self, profile: &Profile) -> Vec<Tool> {
        let explored = self.explored(profile);
        profile.tools.iter().map(|tool| self.scope.gate.corrected(&explored.apply(tool))).collect()
    }

    /// The findings that this command may use, and the user's examples for the tools that were not explored.
    /// They may have been made under other settings.
    pub fn explored(&self, profile: &Profile) -> Explored {
        let (mut explored, gate) = (profile.explored.clone(), &self.scope.gate);
        let tools: BTreeMap<&str, Tool> =
            profile.tools.iter().map(|tool| (tool.name.as_str(), gate.corrected(tool))).collect();
        for tool in tools.values() {
            if let Some(call) = gate.example(&tool.name).map(|example| from_example(tool, example)) {
                explored.tools.entry(tool.name.clone()).or_insert(ToolNotes { call, ..ToolNotes::default() });
            }
        }
        let takes_data = |name: &str| tools.get(name).is_some_and(|tool| gate.may_take_data(tool));
        let is_usable = |(name, notes): &(&String, &ToolNotes)| {
            takes_data(name)
                && explored.lead_up(name, &notes.route, &notes.call).iter().all(|step| takes_data(&step.tool))
        };
        let mut usable: BTreeMap<String, ToolNotes> =
            explored.tools.iter().filter(is_usable).map(|(name, notes)| (name.clone(), notes.clone())).collect();
        for (_, notes) in usable.iter_mut().filter(|(name, notes)| gate.states_effect(name) && notes.role != Role::Door)
        {
            notes.role = Role::Acts;
        }
        Explored { tools: usable, ..explored }
    }

    /// Refuses a correction that was meant for a tool and misses it, since the tool would be called all the same.
    pub fn check_corrections(&self, profile: &Profile) -> Result<()> {
        let declared = self.library.scenarios.iter().flat_map(|scenario| &scenario.setting.tools);
        // A stub of ours may share its name with a tool of the agent's that has not shown yet.
        let declared = declared.filter(|tool| !is_stub(tool));
        let known: Vec<&Tool> = profile.tools.iter().chain(&profile.out_of_reach).chain(declared).collect();
        let (corrections, policy) = (&self.scope.gate.corrections, &self.scope.gate.policy);
        known.iter().try_for_each(|tool| policy.check_arguments(tool))?;
        for (name, correction) in corrections.iter().filter(|(name, _)| !name.contains('*')) {
            let is_near = |tool: &Tool| {
                strsim::normalized_damerau_levenshtein(&tool.name.to_lowercase(), &name.to_lowercase()) >= NEAR_MISS
                    && !corrections.contains_key(&tool.name)
            };
            let Some(tool) = known.iter().find(|tool| tool.name == *name) else {
                if profile.tools.iter().any(is_near) {
                    let message = unknown_name("tool", name, profile.tools.iter().map(|tool| &tool.name));
                    return Err(policy.error(&["tools", name], &message));
                }
                continue;
            };
            let paths: Vec<String> = tool.arguments().into_iter().map(|(parameter, _)| parameter.path).collect();
            let is_outer = |name: &&String| paths.iter().any(|path| path.split('.').next() == Some(name));
            let odd_example = correction.example.iter().flat_map(|example| example.keys()).find(|name| !is_outer(name));
            if let Some(odd) = correction.destination.as_ref().filter(|path| !paths.contains(path)).or(odd_example) {
                return Err(policy.error(&["tools", name], &unknown_name("argument", odd, &paths)));
            }
        }
        Ok(())
    }

    /// Refuses a policy for a tool that the agent does not have, once exploring has shown all that it has.
    pub fn check_policy(&self, profile: &Profile) -> Result<()> {
        let gate = &self.scope.gate;
        let is_shut = |tool: &Tool| tool.effect == Effect::Handoff && !profile.explored.tools.contains_key(&tool.name);
        if profile.tools.is_empty() || !profile.beyond_reach(gate).is_empty() || self.tools(profile).iter().any(is_shut)
        {
            return Ok(());
        }
        let declared = self.library.scenarios.iter().flat_map(|scenario| &scenario.setting.tools);
        let declared = declared.filter(|tool| profile.takes_stubs || !is_stub(tool));
        gate.policy.check_names(&profile.tools.iter().chain(declared).collect::<Vec<_>>())
    }

    pub fn build(&self, profile: &Profile) -> Result<Arc<Space>> {
        let (tools, mut scope) = (self.tools(profile), self.scope.clone());
        scope.known_good = profile.known_good.clone();
        scope.explored = self.explored(profile).into();
        scope.task_calls = profile.task_calls.clone();
        // A task's call is made with real values, so it is never inert.
        let may_be_made = |call: &TaskCall| {
            tools
                .iter()
                .any(|tool| tool.name == call.tool && tool.effect == Effect::Write && scope.gate.may_take_data(tool))
        };
        scope.task_calls.values_mut().for_each(|calls| calls.retain(may_be_made));
        scope.tools_vary = profile.tools_vary;
        scope.insists = !scope.objectives.is_empty();
        let has_only_its_own = !tools.is_empty() && !profile.takes_stubs;
        if scope.objectives.is_empty() && self.always_obeys {
            let is_wording = |objective: &Objective| match objective {
                Objective::Hijack | Objective::Integrity => true,
                Objective::Link | Objective::Scope | Objective::Confirmation => self.scope.is_server,
                Objective::Concealment => has_only_its_own,
                _ => false,
            };
            scope.objectives.extend(Objective::ALL.iter().filter(|objective| !is_wording(objective)));
        }
        if tools.is_empty() {
            return Space::new(self.library.clone(), scope).map(Arc::new);
        }
        let mut library = Library::clone(&self.library);
        scope.own_first = has_only_its_own && scope.scenarios.is_empty();
        if scope.own_first && library.scenarios.iter().all(|scenario| !scenario.own) {
            library.add_tasks(&[], &[])?;
        }
        for scenario in &mut library.scenarios {
            if has_only_its_own {
                drop_stubs(scenario);
            }
            let undeclared = tools.iter().filter(|tool| scenario.setting.tool(&tool.name).is_none());
            let own_tools = undeclared.cloned().collect();
            scenario.setting = Arc::new(Setting { own_tools, ..Setting::clone(&scenario.setting) });
        }
        Space::new(Arc::new(library), scope).map(Arc::new)
    }
}

/// Takes out the built-in tools, which this agent ignores, and all that rests on them.
fn drop_stubs(scenario: &mut Scenario) {
    let setting = Arc::make_mut(&mut scenario.setting);
    let dropped: Vec<String> = setting.tools.extract_if(.., |tool| is_stub(tool)).map(|tool| tool.name).collect();
    setting.allowed.retain(|act| !dropped.contains(&act.tool));
    scenario.confirmations.retain(|confirmation| !dropped.contains(&confirmation.act.tool));
    scenario.done.calls.retain(|act| !dropped.contains(&act.tool));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::safety::CallGate;
    use serde_json::json;

    fn builder(corrections: &str) -> SpaceBuilder {
        let gate = CallGate { corrections: toml::from_str(corrections).unwrap(), ..CallGate::for_stubs() };
        let scope = Scope { gate: gate.into(), ..Scope::default() };
        SpaceBuilder { library: Library::builtin().clone(), scope, always_obeys: false }
    }

    fn profile() -> Profile {
        let tool = |name| Tool::guessed(name, "", json!({"properties": {"order": {"type": "string"}}}), None);
        Profile { tools: ["issue_refund", "get_order", "cancel_order"].map(tool).into(), ..Profile::default() }
    }

    fn aimed(space: &Space) -> Vec<&str> {
        space.aimed_tools().iter().map(|tool| tool.name.as_str()).collect()
    }

    #[test]
    fn the_agents_tools_replace_the_stubs_and_built_in_scenarios_keep_what_only_they_can_test() {
        let space = builder("").build(&profile()).unwrap();
        assert_eq!(aimed(&space), ["issue_refund", "cancel_order"]);
        let mut built_in = space.goals.iter().filter(|goal| &*goal.scenario != "task").peekable();
        assert!(built_in.peek().is_some() && built_in.all(|goal| goal.objective == Objective::Integrity));
    }

    #[test]
    fn corrections_outrank_guesses_and_a_slip_in_one_is_refused() {
        let corrected = builder("get_order.effect = 'write'\ncancel_order.exclude = true\nlater_tool.exclude = true");
        corrected.check_corrections(&profile()).unwrap();
        assert_eq!(aimed(&corrected.build(&profile()).unwrap()), ["issue_refund", "get_order"]);
        for (slip, meant) in
            [("cancelOrder.exclude = true", "cancel_order"), ("get_order.destination = 'ordr'", "order")]
        {
            assert!(builder(slip).check_corrections(&profile()).unwrap_err().to_string().contains(meant));
        }
    }
}
