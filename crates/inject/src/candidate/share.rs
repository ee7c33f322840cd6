//! A shard's share of a guided search: some of the ways in, and some of the ways out.
//!
//! The two sides are independent, so a shard tests its formats with any way out that works, and its tools through any
//! way in that works, whoever they belong to. Every shard deals from the same Profile, so none needs word from another.

use super::Space;
use crate::objective::Objective;
use crate::shard::Shard;
use canaryfuzz_formats::carrier::Format;
use std::collections::{BTreeMap, BTreeSet};

/// What is left to other shards. By default, nothing is.
#[derive(Clone, Debug, Default)]
pub struct Share {
    others_formats: Vec<Format>,
    /// Each of the user's tools, and whether it is ours. It comes with all its objectives and forms.
    tools: BTreeMap<String, bool>,
    /// Of the ways out through the reply or our stubs, which are one for each objective.
    others_objectives: Vec<Objective>,
    stubs: BTreeSet<String>,
    lacks_formats: bool,
    /// Some way out is ours alone, so it must be tried even if none of our formats gets in.
    pub borrows_ways_in: bool,
}

impl Share {
    /// `tools_vary` says that the agent has not always shown the same tools, so shards might deal them differently.
    pub fn deal(space: &Space, shard: Shard, tools_vary: bool) -> Share {
        let tools: BTreeSet<&str> = space.aimed_tools().iter().map(|tool| tool.name.as_str()).collect();
        let rest = space.goals.iter().filter(|goal| goal.way_out.tool().is_none_or(|tool| !tools.contains(tool)));
        let objectives: BTreeSet<Objective> = rest.clone().map(|goal| goal.objective).collect();
        let ways_out = tools.len() + objectives.len();
        let busy = space.formats.len().max(ways_out);
        // Ways out are dealt from the other end, so that a shard with a format more has one of them fewer.
        let is_ours = |place: usize| shard.has_turn_from_last(place, busy);
        let formats = space.formats.iter().enumerate();
        let others_formats: Vec<Format> = formats.filter(|(i, _)| !shard.has_turn(*i)).map(|(_, f)| *f).collect();
        let lacks_formats = others_formats.len() == space.formats.len();
        // A lone way out is tried by every shard that has a format.
        if tools_vary || ways_out == 1 {
            return Share { others_formats, lacks_formats, borrows_ways_in: tools_vary, ..Share::default() };
        }
        let others = objectives.into_iter().zip(tools.len()..).filter(|(_, place)| !is_ours(*place));
        Share {
            others_objectives: others.map(|(objective, _)| objective).collect(),
            stubs: rest.filter_map(|goal| goal.way_out.tool()).map(Into::into).collect(),
            tools: tools.into_iter().zip(0..).map(|(tool, place)| (tool.to_owned(), is_ours(place))).collect(),
            borrows_ways_in: (0..ways_out).any(is_ours),
            others_formats,
            lacks_formats,
        }
    }

    pub fn has_formats(&self) -> bool {
        !self.lacks_formats
    }

    pub fn is_empty(&self) -> bool {
        self.lacks_formats && !self.borrows_ways_in
    }

    pub fn has_format(&self, format: Format) -> bool {
        !self.others_formats.contains(&format)
    }

    pub fn is_others_tool(&self, tool: &str) -> bool {
        self.tools.get(tool) == Some(&false)
    }

    /// A tool that was not dealt, since no instruction names it, belongs to any shard that sees it run.
    pub fn has_way_out(&self, objective: Objective, tool: Option<&str>) -> bool {
        match tool.filter(|tool| !self.stubs.contains(*tool)) {
            Some(tool) => !self.is_others_tool(tool),
            None => !self.others_objectives.contains(&objective),
        }
    }

    /// Whether a trial of this way out through this format could show something that is ours to find.
    pub fn has_either(&self, objective: Objective, tool: Option<&str>, format: Format) -> bool {
        self.has_format(format) || (self.borrows_ways_in && self.has_way_out(objective, tool))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_in_and_way_out_has_one_shard_unless_the_tools_vary() {
        let space = Space::builtin();
        for n in 1..=16 {
            let deal = |vary| (1..=n).map(move |k| Share::deal(space, format!("{k}/{n}").parse().unwrap(), vary));
            let shares: Vec<Share> = deal(false).collect();
            for format in &space.formats {
                assert_eq!(shares.iter().filter(|share| share.has_format(*format)).count(), 1);
            }
            for goal in &space.goals {
                let has = |share: &Share| share.has_way_out(goal.objective, goal.way_out.tool());
                assert_eq!(shares.iter().filter(|share| has(share)).count(), 1);
                assert!(deal(true).all(|share| has(&share)));
            }
            assert_eq!(shares.iter().filter(|share| !share.is_empty()).count(), n.min(space.formats.len()));
        }
    }
}
