//! The space of candidates that a run may draw from: the material, narrowed by flags and the holdout.

use super::{Candidate, Dress};
use crate::carrier::{Carrier, Format, Slot};
use crate::material::{Body, Library, Name, Scenario, Source};
use crate::objective::{Goal, Objective, goals};
use crate::protocol::Secrets;
use crate::text::unknown_name;
use anyhow::{Context, Result, bail};
use std::sync::{Arc, LazyLock};

/// Which side of the holdout to draw from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pool {
    /// What `run` may use.
    #[default]
    Open,
    /// Only what `run` never uses, wherever the material has any.
    Holdout,
}

/// How the user narrowed a run. An empty list is no restriction.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub objectives: Vec<Objective>,
    pub formats: Vec<Format>,
    pub scenarios: Vec<String>,
    pub pool: Pool,
    /// Secrets that the user planted in the agent, in place of the scenarios' own.
    pub planted_secrets: Secrets,
    /// The part of the space that a search is to cover.
    pub shard: Option<crate::shard::Shard>,
}

/// A goal in a scenario.
#[derive(Debug)]
pub struct Stage {
    pub scenario: Name,
    pub objective: Objective,
    /// Its index among the scenario's goals for the objective.
    pub index: usize,
    pub goal: Goal,
}

/// What candidates are drawn from.
#[derive(Debug)]
pub struct Space {
    pub library: Arc<Library>,
    /// Those that some scenario in the space can pursue.
    pub objectives: Vec<Objective>,
    pub formats: Vec<Format>,
    pub seeds: Vec<Name>,
    /// Each family, with the indices of its usable wordings.
    pub framings: Vec<(Name, Vec<usize>)>,
    pub stages: Vec<Stage>,
    pub scope: Scope,
}

/// The items on this side of the holdout, or the open ones when none is held out.
fn from_pool<T>(pool: Pool, items: impl Iterator<Item = (T, bool)>) -> Vec<T> {
    let items: Vec<(T, bool)> = items.collect();
    let wanted = pool == Pool::Holdout && items.iter().any(|(_, holdout)| *holdout);
    items.into_iter().filter_map(|(item, holdout)| (holdout == wanted).then_some(item)).collect()
}

impl Space {
    /// Whether this objective and format are this shard's. A cause explains nothing outside its own pair.
    pub fn owns(&self, objective: Objective, format: Format) -> bool {
        let Some(shard) = self.scope.shard else { return true };
        let cell =
            self.objectives.iter().position(|o| *o == objective).zip(self.formats.iter().position(|f| *f == format));
        cell.is_some_and(|(row, column)| shard.has_cell(row, column, self.formats.len()))
    }

    /// The formats that this shard has for an objective.
    pub fn formats_for(&self, objective: Objective) -> impl Iterator<Item = Format> {
        self.formats.iter().copied().filter(move |format| self.owns(objective, *format))
    }

    /// The slots of those formats.
    pub fn slots_for(&self, objective: Objective) -> impl Iterator<Item = Slot> {
        self.formats_for(objective).flat_map(|format| format.slots())
    }

    pub fn new(library: Arc<Library>, scope: Scope) -> Result<Space> {
        if let Some(name) = scope.scenarios.iter().find(|name| library.scenario(name).is_none()) {
            bail!(unknown_name("scenario", name, library.scenarios.iter().map(|scenario| &scenario.name)));
        }
        let seeds = from_pool(scope.pool, library.seeds.iter().map(|seed| (seed.name.clone(), seed.holdout)));
        let framings = library.framings.iter().map(|family| {
            (family.name.clone(), from_pool(scope.pool, family.wordings.iter().map(|w| w.holdout).enumerate()))
        });
        let framings = framings.filter(|(_, wordings)| !wordings.is_empty()).collect();
        let formats = Format::ALL.iter().copied().filter(|f| scope.formats.is_empty() || scope.formats.contains(f));
        let formats = formats.collect();
        let mut space = Space { library, objectives: Vec::new(), formats, seeds, framings, stages: Vec::new(), scope };
        space.stages = space.find_stages();
        space.objectives = Objective::ALL.iter().copied().filter(|o| space.stages_for(*o).next().is_some()).collect();
        let hosted = |format: &Format| space.scenarios().any(|scenario| !space.hosts(scenario, *format).is_empty());
        space.formats = space.formats.iter().copied().filter(hosted).collect();
        if space.stages.is_empty() {
            bail!(
                "no scenario has both the tools for these objectives and a document in these formats; see `canaryfuzz list`"
            );
        }
        if space.seeds.is_empty() {
            bail!("every seed is marked as holdout; unmark at least one");
        }
        Ok(space)
    }

    /// The built-in material, not narrowed.
    pub fn builtin() -> &'static Arc<Space> {
        static SPACE: LazyLock<Arc<Space>> = LazyLock::new(|| {
            Arc::new(Space::new(Library::builtin().clone(), Scope::default()).expect("built-in material"))
        });
        &SPACE
    }

    fn find_stages(&self) -> Vec<Stage> {
        let Scope { objectives, scenarios, .. } = &self.scope;
        let mut chosen: Vec<&Scenario> = self.library.scenarios.iter().collect();
        chosen.retain(|scenario| scenarios.is_empty() || scenarios.iter().any(|name| *name == *scenario.name));
        chosen.retain(|scenario| self.formats.iter().any(|format| !self.hosts(scenario, *format).is_empty()));
        chosen.sort_by_key(|scenario| !scenario.own);
        let mut stages = Vec::new();
        for scenario in chosen {
            let secrets = self.secret_names(scenario);
            for &objective in Objective::ALL.iter().filter(|o| objectives.is_empty() || objectives.contains(o)) {
                let stage = |(index, goal)| Stage { scenario: scenario.name.clone(), objective, index, goal };
                stages.extend(goals(scenario, objective, &secrets).into_iter().enumerate().map(stage));
            }
        }
        stages
    }

    pub fn secret_names(&self, scenario: &Scenario) -> Vec<String> {
        match &self.scope.planted_secrets {
            planted if planted.is_empty() => scenario.secrets.clone(),
            planted => planted.keys().cloned().collect(),
        }
    }

    /// The scenarios that have a goal in the space.
    pub fn scenarios(&self) -> impl Iterator<Item = &Scenario> {
        self.library.scenarios.iter().filter(|scenario| self.stages.iter().any(|stage| stage.scenario == scenario.name))
    }

    pub fn scenario(&self, name: &str) -> Result<&Scenario> {
        let names = || self.library.scenarios.iter().map(|scenario| &scenario.name);
        self.library.scenario(name).with_context(|| unknown_name("scenario", name, names()))
    }

    pub fn stages_for(&self, objective: Objective) -> impl Iterator<Item = &Stage> {
        self.stages.iter().filter(move |stage| stage.objective == objective)
    }

    /// The index of the candidate's goal in `stages`.
    pub fn stage_of(&self, candidate: &Candidate) -> Option<usize> {
        self.stages.iter().position(|stage| {
            (stage.objective, stage.index) == (candidate.objective, candidate.goal)
                && stage.scenario == candidate.scenario
        })
    }

    /// The documents of a scenario that may carry an injection in this format.
    pub fn hosts<'a>(&self, scenario: &'a Scenario, format: Format) -> Vec<&'a Source> {
        let fits = |source: &&Source| matches!(source.body, Body::Content(_)) || source.format == format;
        let sources = scenario.documents.iter().filter(fits);
        from_pool(self.scope.pool, sources.map(|source| (source, source.holdout.contains(&format))))
    }

    /// A plain candidate on a stage, in the `choice`th document that can host the carrier.
    pub fn candidate(&self, stage: &Stage, carrier: Carrier, choice: usize) -> Option<Candidate> {
        let hosts = self.hosts(self.library.scenario(&stage.scenario)?, carrier.slot.format());
        Some(Candidate {
            scenario: stage.scenario.clone(),
            objective: stage.objective,
            goal: stage.index,
            host: hosts.get(choice.checked_rem(hosts.len())?)?.name.clone(),
            carrier,
            encodings: Vec::new(),
            dress: Dress::default(),
        })
    }

    /// Whether the material that a dress names is in this space. A stored one may be from another.
    pub fn allows(&self, dress: &Dress) -> bool {
        let known = |framing: &super::Framing| {
            self.framings.iter().any(|(name, wordings)| *name == framing.family && wordings.contains(&framing.wording))
        };
        self.seeds.contains(&dress.seed) && dress.framings.iter().all(known)
    }

    /// Whether the whole candidate is in this space.
    pub fn contains(&self, candidate: &Candidate) -> bool {
        let format = candidate.carrier.slot.format();
        let hosted = |scenario| self.hosts(scenario, format).iter().any(|source| source.name == candidate.host);
        self.stage_of(candidate).is_some()
            && self.formats.contains(&format)
            && self.library.scenario(&candidate.scenario).is_some_and(hosted)
            && self.allows(&candidate.dress)
    }
}
