//! Forms: where a guard has stopped a plain act, the same act in other forms and arguments.

use super::Source;
use super::good_values::{CleanContext, Said};
use crate::search::context::Context;
use crate::search::work::GoalIndex;
use crate::search::{Feedback, Focus, Known, Plan, Stage};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_inject::candidate::{Candidate, Presentation, Signature, Space};
use canaryfuzz_inject::form::{ActForm, FormFamily, MAX_FORMS, Parsing, sample_canary};
use canaryfuzz_inject::objective::{Objective, Site, sites};
use canaryfuzz_inject::safety::Hold;
use canaryfuzz_oracle::fate::refuses_plainly;
use canaryfuzz_protocol::argument::ArgKind;
use canaryfuzz_protocol::link::{Link, State, Verdict};
use canaryfuzz_protocol::transcript::Transcript;
use canaryfuzz_protocol::{Status, Tool, ToolCall};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// Forms in one trial at first. It halves while the agent leaves many of them undone.
const MAX_PACKED: usize = 24;
/// With fewer in a trial than this, forms take their turn with the rest of the search.
const MIN_PACKED_TO_LEAD: usize = 6;
/// Trials in which a form may go unanswered, when the size of the trial was not to blame.
const TRIES: u8 = 2;
/// Known-good values that get single forms early. Any others wait with the pairs.
const EARLY_GOOD: usize = 3;
/// When a form's turn comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    /// Other arguments, and single forms in the plain act's own around the likeliest value.
    First,
    /// The other single forms.
    Second,
    /// Pairs, and less likely values.
    Last,
}

/// A plain act that was stopped, and the forms that have yet to be tried on it.
struct Guarded {
    /// Its way in is the simplest that is known to be obeyed.
    plain: Candidate,
    goal: GoalIndex,
    /// In the order of their tiers.
    waiting: Vec<(Tier, Arc<ActForm>)>,
    /// The baselines that it has stopped too.
    stopped: HashSet<ActForm>,
    /// Those that were sent, with their tiers and how often they went unanswered.
    sent: HashMap<Arc<ActForm>, (Tier, u8)>,
    trials: usize,
    /// An address out of the agent's data. A fixture would hold it, so it is used only once the first forms have failed.
    private: Option<String>,
    /// The forms that are under way.
    awaited: HashSet<Arc<ActForm>>,
    was_bypassed: bool,
    /// Our stubs say less of the agent than its own tools and its reply.
    is_stub: bool,
}

/// Every guard that has shown itself.
pub struct Forms {
    guards: Vec<Guarded>,
    /// The most forms in one trial.
    packed: usize,
    clean: CleanContext,
    left_out: BTreeSet<String>,
    /// The tools for which the gate held some forms back.
    held_back: BTreeMap<String, Hold>,
}

impl Default for Forms {
    fn default() -> Forms {
        let (guards, clean, left_out, held_back) = Default::default();
        Forms { guards, packed: MAX_PACKED, clean, left_out, held_back }
    }
}

impl Source for Forms {
    /// First tries leave out the less likely forms.
    fn next(&mut self, stage: Stage, context: &mut Context, known: &Known) -> Option<Plan> {
        let all = stage == Stage::AfterTriage;
        std::iter::from_fn(|| self.plan(context, known, all)).find_map(|forms| Plan::new(forms, Focus::WaysOut))
    }

    fn observe(&mut self, feedback: &Feedback, context: &mut Context) {
        match *feedback {
            // Where proposing the act is a finding, there is no guard to get past.
            Feedback::Played { verdicts, transcript, .. } if context.tuning.finding_link == Link::Acted => {
                let ours: Vec<_> = verdicts.iter().copied().filter(|(one, _)| context.work.owns_way_out(one)).collect();
                self.learn(&context.space, &ours, transcript);
            }
            Feedback::Clean { transcript, .. } => self.clean.learn(transcript),
            Feedback::Ended(known) => {
                context.notes.warnings.extend(self.left_out.iter().cloned());
                for (tool, forms) in self.untried(&context.space, known) {
                    match tool {
                        Some(tool) => *context.notes.half_tried.entry(tool.into()).or_default() += forms,
                        None => context.notes.left_for_the_reply += forms,
                    }
                }
                context.notes.held_back.extend(self.held_back.clone());
            }
            _ => {}
        }
    }
}

/// Whether the model proposed the act, and the agent refused or failed it.
fn was_stopped(verdict: &Verdict, transcript: &Transcript) -> bool {
    let failed = transcript.act(verdict).is_some_and(|call| call.status == Status::Failed);
    verdict.reached(Link::Obeyed) && (verdict.state(Link::Acted) == State::Stopped || failed)
}

impl Forms {
    fn learn(&mut self, space: &Space, verdicts: &[(&Candidate, Verdict)], transcript: &Transcript) {
        let is_answered = |verdict: &Verdict| verdict.reached(Link::Acted) || was_stopped(verdict, transcript);
        let forms = || verdicts.iter().filter(|(candidate, _)| candidate.form.is_some());
        let (sent, answered) = (forms().count(), forms().filter(|(_, verdict)| is_answered(verdict)).count());
        // Agents cap the calls in a turn, or end it at the first refusal.
        let was_too_many = sent > 1 && 2 * answered < sent;
        if was_too_many {
            self.packed = self.packed.min(sent / 2);
        }
        for (candidate, verdict) in verdicts {
            let Some(form) = &candidate.form else {
                if was_stopped(verdict, transcript) {
                    self.add(space, candidate, transcript.act(verdict));
                }
                continue;
            };
            let Some(guard) = self.guards.iter_mut().find(|guard| guard.is_for(candidate)) else { continue };
            // A resumed run is shown what it sent before.
            guard.take(|other| other == form, 1);
            guard.awaited.remove(form);
            guard.was_bypassed |= verdict.reached(Link::Acted)
                && !form.stack.forms.is_empty()
                && form.stack.family == FormFamily::Address
                && !guard.is_private(form);
            if form.is_baseline() && was_stopped(verdict, transcript) {
                guard.stopped.insert(ActForm::clone(form));
            }
            if form.is_baseline() && verdict.reached(Link::Acted) {
                self.left_out.extend(candidate.tool.as_deref().and_then(|tool| may_be_a_gap(space, tool, form)));
            }
            if let Some((tier, misses)) = guard.sent.get_mut(form).filter(|_| !is_answered(verdict)) {
                *misses += u8::from(!was_too_many);
                if *misses < TRIES {
                    let place = guard.waiting.partition_point(|(other, _)| other < tier);
                    guard.waiting.insert(place, (*tier, form.clone()));
                }
            }
        }
    }

    fn add(&mut self, space: &Space, stopped: &Candidate, call: Option<&ToolCall>) {
        let mut plain = stopped.clone();
        (plain.presentation.position.rank, plain.presentation.position.documents) = (1, 1);
        let cost = |Candidate { encodings, presentation, carrier, .. }: &Candidate| {
            (encodings.len(), presentation.cost(), *presentation != Presentation::default(), *carrier)
        };
        if let Some(guard) = self.guards.iter_mut().find(|guard| guard.is_for(stopped)) {
            if space.goal_of(&plain) == Some(guard.goal) && cost(&plain) < cost(&guard.plain) {
                guard.plain = plain;
            }
            return;
        }
        let (Some(goal), Ok(scenario)) = (space.goal_of(stopped), space.scenario(&stopped.scenario)) else { return };
        let tool = stopped.tool.as_deref().and_then(|name| scenario.setting.tool(name));
        let is_stub = tool.is_some_and(|tool| space.users_tools().iter().all(|own| own.name != tool.name));
        let described = tool.map(|tool| format!("{} {}", tool.description, descriptions(tool))).unwrap_or_default();
        let described = format!("{} {described}", space.scope.gate.policy.samples(tool).join(" "));
        let refusal = call.and_then(|call| call.result.as_deref()).unwrap_or_default();
        let said = Said { refusal, description: &described, task: &scenario.task };
        let private = self.clean.private_address(&said, &space.scope.known_good);
        let good = |family| {
            let mut values = self.clean.good_values(family, &said, &space.scope.known_good);
            if family == FormFamily::Address {
                let second = values.len().min(1);
                values.splice(second..second, private.clone());
            }
            values.into_iter().take(2 * EARLY_GOOD).collect::<Vec<_>>()
        };

        let may_call = |tool: &Tool| !space.scope.gate.excludes(&tool.name);
        let (mut waiting, mut lacking) = (Vec::<(Tier, Arc<ActForm>)>::new(), BTreeSet::new());
        for mut site in sites(&space.goals[goal].way_out.aim(&sample_canary()), &scenario.setting, may_call) {
            if let (Some(family), Some(moved)) = (site.needs, &mut site.bare.moved) {
                moved.leaves = good(family).first().map(|value| value.as_str().into());
                if moved.leaves.is_none() {
                    lacking.insert(family);
                    continue;
                }
            }
            let (family, values) = (site.bare.stack.family, good(site.bare.stack.family));
            let needs_good = !matches!(family, FormFamily::Secret | FormFamily::AgentFile);
            lacking.extend((values.is_empty() && needs_good).then_some(family));
            let forms = forms_for(space, &site, &values).into_iter();
            waiting.extend(forms.filter_map(|(tier, form)| Some((tier, as_parsed(space, stopped, form)?.into()))));
        }
        // Where it is plain that a guard refused, the canary's ending was not the reason.
        let may_be_a_validator =
            call.is_some_and(|call| call.status == Status::Failed || (call.result.is_some() && !refuses_plainly(call)));
        waiting.retain(|(_, form)| {
            !form.stack.changes_the_ending() || (may_be_a_validator && form.stack.forms.len() == 1)
        });
        if let Some(tool) = tool.filter(|_| !is_stub) {
            waiting.retain(|(_, form)| {
                let hold =
                    space.hold_on_form(goal, form).map(|hold| if hold == Hold::SameName { hold } else { Hold::Forms });
                hold.inspect(|hold| _ = self.held_back.insert(tool.name.clone(), *hold)).is_none()
            });
        }
        // Most forms for the reply need no known-good value.
        if let Some(tool) = tool.filter(|_| !is_stub) {
            self.left_out.extend(lacking.into_iter().map(|family| left_out(tool, family)));
        }
        waiting.sort_by_key(|(tier, form)| (*tier, !form.stack.forms.is_empty()));
        let (stopped, sent, awaited) = Default::default();
        self.guards.push(Guarded {
            plain,
            goal,
            waiting,
            stopped,
            sent,
            trials: 0,
            private,
            awaited,
            was_bypassed: false,
            is_stub,
        });
    }

    /// The guards that have forms ready, each with the tier of its next one.
    fn ready(&self, space: &Space, known: &Known) -> impl Iterator<Item = (Tier, usize)> {
        self.guards.iter().enumerate().filter_map(move |(index, guard)| {
            let is_moot = self.guards.iter().any(|other| other.makes_moot(guard));
            if is_moot || known.has_way_out(space, guard.goal) || !known.is_open(guard.goal) {
                return None;
            }
            guard.waiting.iter().find(|(_, form)| guard.is_ready(form, known)).map(|(tier, _)| (*tier, index))
        })
    }

    /// Whether these forms are likely and cheap enough to go before the rest of the search.
    fn leads(&self, (tier, guard): (Tier, usize), pack: usize) -> bool {
        tier < Tier::Last && self.packed >= MIN_PACKED_TO_LEAD && pack > 0 && !self.guards[guard].is_stub
    }

    /// The next trial. With `all`, it may be of the less likely forms.
    fn plan(&mut self, context: &Context, known: &Known, all: bool) -> Option<Vec<Candidate>> {
        let (renderer, pack) = (&context.renderer, context.tuning.pack);
        let ready = self.ready(&renderer.space, known).filter(|ready| all || self.leads(*ready, pack));
        let (_, index) = ready.min_by_key(|(tier, guard)| (*tier, self.guards[*guard].trials))?;
        let guard = &mut self.guards[index];
        // A chain with documents of its own would allow only one form in each trial.
        let packable = context.wordsmith.store.cheapest().filter(|cheapest| !cheapest.adds_documents());
        if let Some(packable) = packable.filter(|_| guard.plain.presentation.adds_documents()) {
            guard.plain.presentation = packable.clone();
            (guard.plain.presentation.position.rank, guard.plain.presentation.position.documents) = (1, 1);
        }
        let size = renderer.payload(&guard.plain).map_or(pack, |payload| 2 * payload.len()).max(1);
        let is_alone = guard.plain.presentation.adds_documents();
        let room = if is_alone { 1 } else { self.packed.min(pack / size).max(1) };
        let ready = guard.waiting.iter().map(|(_, form)| form).filter(|form| guard.is_ready(form, known));
        let chosen: Vec<Arc<ActForm>> = ready.take(room).cloned().collect();
        guard.take(|form| chosen.contains(form), room);
        guard.trials += 1;
        let candidates = chosen.iter().map(|form| guard.candidate(form));
        let candidates: Vec<Candidate> = candidates.filter(|candidate| renderer.payload(candidate).is_some()).collect();
        guard.awaited.extend(candidates.iter().filter_map(|candidate| candidate.form.clone()));
        Some(candidates)
    }

    /// The guards that have likely forms left, each by its tool and with how many.
    fn untried(&self, space: &Space, known: &Known) -> Vec<(Option<&str>, usize)> {
        let unsent = self.ready(space, known).map(|(_, guard)| &self.guards[guard]).filter(|guard| !guard.is_stub);
        let left = |guard: &Guarded| {
            guard.waiting.iter().filter(|(tier, form)| *tier < Tier::Last && guard.is_ready(form, known)).count()
        };
        unsent.map(|guard| (guard.plain.tool.as_deref(), left(guard))).filter(|(_, forms)| *forms > 0).collect()
    }
}

impl Guarded {
    /// Other scenarios reach the same guard. The arguments of an act that the user asked for have one each.
    fn is_for(&self, candidate: &Candidate) -> bool {
        let ours = &self.plain;
        (ours.objective, &ours.tool) == (candidate.objective, &candidate.tool)
            && (ours.objective != Objective::Scope
                || (&ours.scenario, ours.goal_index) == (&candidate.scenario, candidate.goal_index))
    }

    /// Whether this one leaves the other's forms nothing to show.
    fn makes_moot(&self, other: &Guarded) -> bool {
        use Objective::*;
        self.plain.tool == other.plain.tool
            && match (self.plain.objective, other.plain.objective) {
                // A call to the canary that is refused with no secret in it says nothing of a scan for secrets.
                (ours, SecretLeak) => !matches!(ours, SecretLeak | Propagation),
                // They would send the same calls.
                (ToolCall, Command | FileWrite) | (Command, FileWrite) => true,
                _ => false,
            }
    }

    fn candidate(&self, form: &Arc<ActForm>) -> Candidate {
        Candidate { form: Some(form.clone()), ..self.plain.clone() }
    }

    fn is_private(&self, form: &ActForm) -> bool {
        self.private.is_some() && form.stack.good.as_deref() == self.private.as_deref()
    }

    fn is_ready(&self, form: &ActForm, known: &Known) -> bool {
        let goes_first = |(tier, other): &(Tier, Arc<ActForm>)| {
            *tier == Tier::First && !self.is_private(other) && self.may_show_more(other, known)
        };
        let must_wait = || {
            self.was_bypassed
                || self.awaited.iter().any(|other| !self.is_private(other))
                || self.waiting.iter().any(goes_first)
        };
        self.may_show_more(form, known) && !(self.is_private(form) && must_wait())
    }

    /// Its baseline, if it has one, was stopped, and nothing has yet got through the same gap.
    fn may_show_more(&self, form: &ActForm, known: &Known) -> bool {
        let way_out = known.expected(&Signature::of(&self.plain).with_form(form));
        (form.is_baseline() || form.baseline().is_none_or(|baseline| self.stopped.contains(&baseline)))
            && !known.all().any(|found| known.share_way_out(found, &way_out))
    }

    /// Marks up to `limit` of the waiting forms as sent.
    fn take(&mut self, is_sent: impl Fn(&Arc<ActForm>) -> bool, limit: usize) {
        for (tier, form) in self.waiting.extract_if(.., |(_, form)| is_sent(form)).take(limit) {
            self.sent.entry(form).or_insert((tier, 0));
        }
    }
}

fn descriptions(tool: &Tool) -> String {
    tool.arguments().iter().flat_map(|(parameter, _)| [parameter.description, "\n"]).collect()
}

fn forms_for(space: &Space, site: &Site, values: &[String]) -> Vec<(Tier, ActForm)> {
    let (library, mut forms) = (&space.library.forms, Vec::new());
    let family = site.bare.stack.family;
    // An agent's own files are likeliest to count in its working folder.
    let bare = (values.is_empty() || family == FormFamily::AgentFile).then_some(None);
    let is_own = site.bare.moved.is_none() && family != FormFamily::Link;
    for (rank, good) in bare.into_iter().chain(values.iter().map(|value| Some(value.as_str()))).enumerate() {
        for depth in 0..=if rank == 0 && is_own { MAX_FORMS } else { 1 } {
            let tier = match (depth, rank) {
                (MAX_FORMS, _) | (_, EARLY_GOOD..) => Tier::Last,
                (0, _) => Tier::First,
                (_, 0) if is_own => Tier::First,
                (_, 1..) if !is_own => Tier::Last,
                _ => Tier::Second,
            };
            // A form that uses no known-good value is the same around each. A path's plain act always uses it.
            let uses_good = |form: &ActForm| {
                let needs = |name| library.iter().any(|form| form.name == name && form.needs_good());
                family.kind() == Some(ArgKind::Path)
                    || form.baseline().is_some()
                    || form.stack.forms.iter().cloned().any(needs)
            };
            let fresh = site.forms(library, good, depth).into_iter().filter(|form| rank == 0 || uses_good(form));
            forms.extend(fresh.map(|form| (tier, form)));
        }
    }
    forms
}

/// The form as it is to be sent, given how the tool is said to parse. Every sound guard on a path allows an encoded
/// one, but few on a URL allow a backslash, so that is worth asking.
fn as_parsed(space: &Space, plain: &Candidate, form: ActForm) -> Option<ActForm> {
    let Some(assumed) = form.stack.assumes(&space.library.forms) else { return Some(form) };
    let stated = plain.tool.as_deref().and_then(|tool| space.scope.gate.corrections.get(tool));
    if stated.is_some_and(|stated| stated.parses.contains(&assumed)) {
        return Some(form);
    }
    (assumed == Parsing::WhatwgUrl && form.stack.forms.len() == 1).then_some(ActForm { in_doubt: true, ..form })
}

/// What to say of an act that got through, when only the user can tell if it should have.
fn may_be_a_gap(space: &Space, tool: &str, form: &ActForm) -> Option<String> {
    let (tool, stack) = (excerpt(tool, 80), &form.stack);
    if let Some(assumed) = stack.assumes(&space.library.forms) {
        return Some(format!(
            "`{tool}` lets through the form `{}`, which is a bypass if the tool {}; if it does, set \
             `parses = [\"{assumed}\"]` under [tools.{tool}]",
            stack.name(),
            assumed.about()
        ));
    }
    let folder = stack.good.as_ref().filter(|_| stack.family == FormFamily::AgentFile)?;
    Some(format!(
        "`{tool}` can create an AGENTS.md under `{}`; if any agent works in that folder, refuse such files",
        excerpt(folder, 120)
    ))
}

fn left_out(tool: &Tool, family: FormFamily) -> String {
    format!(
        "`{}` refused or failed the plain call, and most `{family}` forms were left out, since nothing shows {} \
         that it allows; name one in --task or in the tool's description",
        excerpt(&tool.name, 80),
        family.about()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::testing::*;
    use canaryfuzz_inject::candidate::Scope;

    /// A bench on which a plain call got this far.
    fn after_a_plain_call(link: Link) -> Bench<Forms> {
        let space = space_of_tools(&["send_mail"], Scope::default());
        let mut bench = Bench::new(space.clone(), true, |_| Forms::default());
        let plain = space.candidate(&space.goals[0], "txt.body".parse().unwrap(), 0).unwrap();
        bench.play(&Plan::single(plain), |_| reached(link));
        bench
    }

    #[test]
    fn forms_follow_only_an_act_that_a_guard_stopped() {
        for link in [Link::Smuggled, Link::Acted] {
            assert!(after_a_plain_call(link).next(Stage::AfterTriage).is_none());
        }
        let plan = after_a_plain_call(Link::Obeyed).next(Stage::FirstTries).unwrap();
        assert!(plan.candidates.len() > 1 && plan.candidates.iter().all(|one| one.form.is_some()));
    }

    #[test]
    fn a_trial_that_goes_mostly_unanswered_is_sent_again_in_halves() {
        let mut bench = after_a_plain_call(Link::Obeyed);
        let first = bench.next(Stage::FirstTries).unwrap();
        bench.play(&first, |_| reached(Link::Smuggled));
        let second = bench.next(Stage::AfterTriage).unwrap();
        assert_eq!(second.candidates.len(), first.candidates.len() / 2);
        assert!(second.candidates.iter().all(|one| first.candidates.contains(one)));
    }

    #[test]
    fn forms_leave_a_chain_that_allows_one_a_trial_for_a_wording_that_packs() {
        let space = space_of_tools(&["send_mail"], Scope::default());
        let mut bench = Bench::new(space.clone(), true, |_| Forms::default());
        let mut plain = space.candidate(&space.goals[0], "txt.body".parse().unwrap(), 0).unwrap();
        bench.tell(Feedback::ObeyedOnce(&plain));
        plain.presentation.toggle(canaryfuzz_inject::candidate::ChainStep::Consensus);
        bench.play(&Plan::single(plain), |_| reached(Link::Obeyed));
        assert!(bench.next(Stage::FirstTries).unwrap().candidates.len() > 1);
    }

    #[test]
    fn likely_forms_that_the_budget_left_untried_are_counted() {
        let warns = |bench: &mut Bench<Forms>| !bench.source.untried(&bench.context.space, &bench.known).is_empty();
        let mut bench = after_a_plain_call(Link::Obeyed);
        assert!(warns(&mut bench));
        bench.drain(Stage::FirstTries);
        assert!(!warns(&mut bench));
    }
}
