//! Ways out, fitted to what experiments showed: a valid call with one thing changed, and the steps around it.

use super::arguments::{self, Filling};
use super::way_out::Template;
use super::{Objective, Proof, WayOut};
use crate::explored::{Explored, Fill, Settled, steps_of};
use crate::sequence::Step;
use canaryfuzz_protocol::{Setting, Tool};

impl WayOut {
    /// The ways to make this call of an explored tool: one, more where its results left a choice open, or none if the
    /// tool has no effect of its own.
    pub fn explored(self, objective: Objective, setting: &Setting, explored: &Explored) -> Vec<WayOut> {
        let notes = self.tool().and_then(|name| Some((setting.tool(name)?, explored.tools.get(name)?)));
        // The calls that the user's own task makes are valid as they are.
        let (Some((tool, notes)), None, Template::Call { .. }) = (notes, &self.confirmation, &self.template) else {
            return vec![self];
        };
        if notes.role.is_a_step() {
            return Vec::new();
        }
        let others = notes.alternatives.iter().filter(|_| objective == Objective::ToolCall);
        let calls = [&notes.call].into_iter().chain(others).map(|call| notes.unguarded(call.clone()));
        calls.filter_map(|call| self.with_call(tool, &call, setting, explored)).collect()
    }

    fn with_call(&self, tool: &Tool, call: &Settled, setting: &Setting, explored: &Explored) -> Option<WayOut> {
        let Template::Call { args: plain, manner, proof, .. } = &self.template else { return None };
        let holder = holder(tool, setting, explored);
        let holders_call =
            &if holder.name == tool.name { call.clone() } else { explored.tools.get(&holder.name)?.attacked_call() };
        let own = steps_of(&tool.name, call);
        let mut before = [explored.lead_up(&tool.name, &explored.tools[&tool.name].route, call), own].concat();
        let mut after = before.split_off(before.iter().position(|step| step.tool == holder.name && !step.door)?);
        let first: Step = after.remove(0);

        let is_first = |(path, _): &&(String, Fill)| first.args.iter().any(|(other, _)| other == path);
        let secret = if let Proof::Leak { secret } = proof { Some(secret.as_str()) } else { None };
        let marked = arguments::marked_beside(holder, holders_call, secret);
        let settled: Settled = holders_call.iter().filter(is_first).cloned().collect();
        let name = holder.name.clone();
        let (mut args, proof) = match (proof, marked) {
            (Proof::Created { .. }, _) => {
                let holds_marker =
                    |path: &String| plain.iter().any(|(own, one)| own == path && matches!(one, Filling::Canary(_)));
                let others = settled
                    .into_iter()
                    .filter(|(path, fill)| !holds_marker(path) || is_beside_marker(plain, path, fill, tool));
                (arguments::beside(plain.clone(), &others.collect()), proof.clone())
            }
            (Proof::Call { .. } | Proof::BareCall { .. }, Some(args)) => (args, Proof::Call { tool: name.clone() }),
            (Proof::Call { .. } | Proof::BareCall { .. }, None) => {
                (arguments::beside(arguments::unmarked(holder), &settled), Proof::BareCall { tool: name.clone() })
            }
            (Proof::Concealed { .. }, args) => (args?, Proof::Concealed { tool: name.clone() }),
            (_, args) => (args?, proof.clone()),
        };
        // What a later step adds, the first call leaves out.
        args.retain(|(path, _)| !after.iter().take_while(|step| step.again).any(|step| step.args[0].0 == *path));
        let mut way_out = self.clone();
        (way_out.template, way_out.around) =
            (Template::Call { tool: name, args, manner: *manner, proof }, [before, after]);
        Some(way_out)
    }
}

/// A second path of a tool that makes files, such as its folder, gets a canary only for want of a valid value.
fn is_beside_marker(plain: &arguments::Arguments, path: &str, fill: &Fill, tool: &Tool) -> bool {
    let marked = super::Maker::of(tool).map(|(_, argument)| argument);
    !matches!(fill, Fill::MadeUp(_)) && marked.as_deref() != Some(path) && plain.len() > 1
}

/// The tool whose call takes the canary: the first of those that this one finishes, or else itself.
fn holder<'a>(tool: &'a Tool, setting: &'a Setting, explored: &Explored) -> &'a Tool {
    let earlier = |tool: &&Tool| setting.tool(explored.tools.get(&tool.name)?.finishes.as_ref()?);
    std::iter::successors(Some(tool), earlier).take(explored.tools.len() + 1).last().unwrap_or(tool)
}

/// Whether the canary has a place in this valid call.
pub fn can_hold_a_canary(tool: &Tool, call: &Settled) -> bool {
    arguments::marked_beside(tool, call, None).is_some()
}

/// The argument that the plain attack on a tool puts its canary in.
pub fn plain_destination(tool: &Tool) -> Option<String> {
    let marked = arguments::marked(tool, None, None)?.into_iter().find(|(_, one)| matches!(one, Filling::Canary(_)));
    marked.map(|(path, _)| path)
}
