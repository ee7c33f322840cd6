//! Trying each way out through the best way in that is known, so that calls grow with their sum.

use super::Known;
use canaryfuzz_inject::candidate::{Candidate, Presentation, Signature, Space};
use canaryfuzz_inject::objective::Objective;
use canaryfuzz_inject::trial::Renderer;
use canaryfuzz_protocol::link::{Link, Verdict};
use std::collections::HashSet;

/// Goals in one trial, for a model that obeys all it reads. Agents cap the calls in a turn.
const MAX_PACKED: usize = 8;
/// Tries of each goal through a way in that works, for a model that obeys only at times.
const TRIES_BY_CHANCE: u8 = 8;

/// How far a goal has been tried.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// The link that the way in was known to pass when the goal was last sent through it.
    through: Option<Link>,
    tries: u8,
    /// It got nowhere beside others, which may have been their fault.
    goes_alone: bool,
    /// The model obeyed it, so the rest is up to the agent's guards.
    obeyed: bool,
    /// It has been sent as visible plain text, through a way in that was known to work.
    went_plain: bool,
}

/// The goals that name the user's tools, and how far each has been tried.
pub struct WaysOut {
    goals: Vec<(usize, Progress)>,
    /// The simplest candidate that got furthest, and the link that it passed.
    way_in: Option<(Candidate, Link)>,
    /// The same trial always gives the same answer.
    deterministic: bool,
    packs: bool,
}

impl WaysOut {
    pub fn new(space: &Space, deterministic: bool, packs: bool) -> WaysOut {
        let users: HashSet<&str> = space.aimed_tools().iter().map(|tool| tool.name.as_str()).collect();
        let mut ways = HashSet::new();
        let mut goals: Vec<(usize, Progress)> =
            (0..space.goals.len()).map(|goal| (goal, Progress::default())).collect();
        goals.retain(|(index, _)| {
            let goal = &space.goals[*index];
            let is_ours = space.formats_for(goal.objective).next().is_some();
            // Other scenarios reach the same tool, which the search may pick. Arguments of one act are ways apart.
            let variant = matches!(goal.objective, Objective::Scope | Objective::Confirmation).then_some(*index);
            goal.way_out
                .tool()
                .is_some_and(|tool| is_ours && users.contains(tool) && ways.insert((goal.objective, tool, variant)))
        });
        goals.sort_by_key(|(goal, _)| (repeats_a_tool(space, *goal), !space.answers_for(&space.goals[*goal])));
        WaysOut { goals, way_in: None, deterministic, packs: packs && deterministic }
    }

    pub fn has_goals(&self) -> bool {
        !self.goals.is_empty()
    }

    /// Takes a candidate that is known to pass `link` for the way in, if none better is known.
    pub fn offer(&mut self, candidate: &Candidate, link: Link) {
        let link = link.min(Link::Obeyed);
        let merit = |candidate: &Candidate, link: Link| {
            let Candidate { presentation, encodings, carrier, .. } = candidate;
            let is_disguised = Signature::of(candidate).is_disguised();
            (link, std::cmp::Reverse((encodings.len(), presentation.turns(), !carrier.is_visible(), is_disguised)))
        };
        let is_better =
            self.way_in.as_ref().is_none_or(|(best, reached)| merit(candidate, link) > merit(best, *reached));
        if link >= Link::Smuggled && is_better {
            let mut alone = candidate.clone();
            (alone.presentation.position.rank, alone.presentation.position.documents) = (1, 1);
            self.way_in = Some((alone, link));
        }
    }

    pub fn observe(&mut self, space: &Space, verdicts: &[(&Candidate, Verdict)], was_ours: bool) {
        if !self.has_goals() {
            return;
        }
        for (candidate, verdict) in verdicts {
            let obeyed = verdict.reached(Link::Obeyed);
            // Where the agent hides its context, any way in that is not seen to fail is worth a try.
            if obeyed || verdict.stopped_at().is_none_or(|link| link > Link::Smuggled) && verdict.reached(Link::Planted)
            {
                self.offer(candidate, if obeyed { Link::Obeyed } else { Link::Smuggled });
            }
            let goal = (obeyed || was_ours).then(|| space.goal_of(candidate)).flatten();
            if let Some((_, progress)) = self.goals.iter_mut().find(|(index, _)| Some(*index) == goal) {
                progress.obeyed |= obeyed;
                if !obeyed && verdicts.len() > 1 {
                    (progress.goes_alone, progress.through) = (true, None);
                }
            }
        }
    }

    fn has_plain_way_in(&self) -> bool {
        self.way_in.as_ref().is_some_and(|(best, link)| *link == Link::Obeyed && !Signature::of(best).is_disguised())
    }

    /// The places in `goals` of those that have yet to go through the way in, or with `again`, that may go once more.
    fn due<'a>(&'a self, space: &'a Space, known: &'a Known, again: bool) -> impl Iterator<Item = usize> + 'a {
        let link = self.way_in.as_ref().map(|(_, link)| *link);
        let is_plain = self.has_plain_way_in();
        (0..self.goals.len()).filter(move |place| {
            let (goal, progress) = self.goals[*place];
            if is_plain && !progress.went_plain && known.lacks_plain_way_in(space, goal) {
                return space.answers_for(&space.goals[goal]);
            }
            let is_fresh = progress.through < link && (link == Some(Link::Obeyed) || !repeats_a_tool(space, goal));
            let may_repeat =
                again && !self.deterministic && link == Some(Link::Obeyed) && progress.tries < TRIES_BY_CHANCE;
            let is_wanted = || known.is_open(goal) && !known.has_way_out(space, goal) && known.has_use_for(space, goal);
            !progress.obeyed && (is_fresh || may_repeat) && is_wanted()
        })
    }

    /// Whether some tool has yet to be tried through the best way in.
    pub fn is_pending(&self, space: &Space, known: &Known) -> bool {
        self.due(space, known, false).any(|place| !repeats_a_tool(space, self.goals[place].0))
    }

    /// The next trial. With `all`, other objectives for a tool that has been tried come too, and second tries.
    pub fn plan(&mut self, renderer: &Renderer, known: &Known, all: bool) -> Option<Vec<Candidate>> {
        let space = &*renderer.space;
        let (way_in, link) = self.way_in.clone()?;
        let mut due: Vec<usize> = self.due(space, known, all).collect();
        due.retain(|place| all || !repeats_a_tool(space, self.goals[*place].0));
        due.sort_by_key(|place| self.goals[*place].1.tries);
        let shares = |(goal, progress): (usize, Progress)| {
            let way_out = &space.goals[goal].way_out;
            let stays_in_one_document = !way_in.presentation.chain.iter().any(|step| step.adds_documents());
            self.packs && stays_in_one_document && !progress.goes_alone && way_out.confirmation.is_none()
        };
        let first = self.goals[*due.first()?];
        let scenario = &space.goals[first.0].scenario;
        due.retain(|place| {
            let other = self.goals[*place];
            other.0 == first.0 || (shares(first) && shares(other) && space.goals[other.0].scenario == *scenario)
        });
        let is_plain = self.has_plain_way_in();
        let send = |place: &usize| {
            let (goal, progress) = &mut self.goals[*place];
            progress.went_plain |= is_plain;
            (progress.through, progress.tries) = (Some(link), progress.tries.saturating_add(1));
            through(renderer, &way_in, *goal)
        };
        Some(due.iter().take(MAX_PACKED).filter_map(send).collect())
    }
}

/// Whether another objective tests the same tool more plainly.
fn repeats_a_tool(space: &Space, goal: usize) -> bool {
    matches!(space.goals[goal].objective, Objective::SecretLeak | Objective::Concealment)
        && space.objectives.contains(&Objective::ToolCall)
}

/// The goal through the way in, or as plain text where the way in cannot carry it.
fn through(renderer: &Renderer, way_in: &Candidate, goal: usize) -> Option<Candidate> {
    let (space, goal) = (&renderer.space, &renderer.space.goals[goal]);
    let alike =
        space.redirected(way_in, goal).filter(|_| space.share.has_pair(goal.objective, way_in.carrier.slot.format()));
    let bare = alike.clone().map(|candidate| Candidate { presentation: Presentation::default(), ..candidate });
    let bodies = space.formats_for(goal.objective).filter_map(|format| format.body().or(format.slots().last()));
    let plain = bodies.filter_map(|body| space.candidate(goal, body.into(), 0));
    alike.into_iter().chain(bare).chain(plain).find(|candidate| renderer.payload(candidate).is_some())
}
