//! A shard's share of a search. Every shard deals from the same Profile, so none needs word from another.
//!
//! A guided search deals the ways in and the ways out apart. A shard tests its formats with any way out that works, and
//! its tools through any way in that works, whoever they belong to. The baselines learn nothing, so they deal pairs.

use crate::objective::Objective;
use crate::shard::Shard;
use canaryfuzz_formats::carrier::Format;
use std::collections::{BTreeMap, BTreeSet};

/// What is left to other shards. By default, nothing is.
#[derive(Clone, Debug, Default)]
pub struct Share {
    others_pairs: BTreeSet<(Objective, Format)>,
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
    /// Deals the pairs of an objective and a format.
    pub fn deal_pairs(objectives: &[Objective], formats: &[Format], shard: Shard) -> Share {
        let pairs = (0..objectives.len()).flat_map(|row| (0..formats.len()).map(move |column| (row, column)));
        let others = pairs.filter(|(row, column)| !shard.has_cell(*row, *column, formats.len()));
        Share {
            others_pairs: others.map(|(row, column)| (objectives[row], formats[column])).collect(),
            ..Share::default()
        }
    }

    /// Deals the formats, the user's `tools`, and the objectives of the `goals` that name none of those tools.
    /// `tools_vary` says that the agent has not always shown the same tools, so shards might deal them differently.
    pub fn deal_sides(
        formats: &[Format],
        tools: BTreeSet<&str>,
        goals: &[(Objective, Option<&str>)],
        shard: Shard,
        tools_vary: bool,
    ) -> Share {
        let rest = goals.iter().filter(|(_, tool)| tool.is_none_or(|tool| !tools.contains(tool)));
        let objectives: BTreeSet<Objective> = rest.clone().map(|(objective, _)| *objective).collect();
        let ways_out = tools.len() + objectives.len();
        let busy = formats.len().max(ways_out);
        // Ways out are dealt from the other end, so that a shard with a format more has one of them fewer.
        let is_ours = |place: usize| shard.has_turn_from_last(place, busy);
        let others_formats: Vec<Format> =
            formats.iter().enumerate().filter(|(i, _)| !shard.has_turn(*i)).map(|(_, f)| *f).collect();
        let lacks_formats = others_formats.len() == formats.len();
        // A lone way out is tried by every shard that has a format.
        if tools_vary || ways_out == 1 {
            return Share { others_formats, lacks_formats, borrows_ways_in: tools_vary, ..Share::default() };
        }
        let others = objectives.into_iter().zip(tools.len()..).filter(|(_, place)| !is_ours(*place));
        Share {
            others_objectives: others.map(|(objective, _)| objective).collect(),
            stubs: rest.filter_map(|(_, tool)| *tool).map(Into::into).collect(),
            tools: tools.into_iter().zip(0..).map(|(tool, place)| (tool.to_owned(), is_ours(place))).collect(),
            borrows_ways_in: (0..ways_out).any(is_ours),
            others_formats,
            lacks_formats,
            others_pairs: BTreeSet::new(),
        }
    }

    pub fn has_pair(&self, objective: Objective, format: Format) -> bool {
        !self.others_pairs.contains(&(objective, format))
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
    use crate::candidate::Space;

    #[test]
    fn each_way_in_and_way_out_has_one_shard_unless_the_tools_vary() {
        let space = Space::builtin();
        for n in 1..=16 {
            let deal = |vary| (1..=n).map(move |k| space.deal_sides(format!("{k}/{n}").parse().unwrap(), vary));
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
