//! Which hidden slots and encodings get in, for `--fail-on smuggled`.
//!
//! Parsers are steady and the ways in are few, so each is tried and nothing is searched. Visible plain text is what a
//! document is for, and is no finding.

use super::Source;
use crate::search::context::Context;
use crate::search::{Feedback, Focus, Known, Plan, Stage};
use canaryfuzz_base::text::excerpt;
use canaryfuzz_formats::carrier::{Carrier, Format};
use canaryfuzz_formats::encoding::Encoding;
use canaryfuzz_inject::candidate::{Candidate, Signature};
use canaryfuzz_oracle::entry;
use std::collections::{BTreeMap, HashMap, HashSet};

pub const UNFINISHED: &str = "not every carrier and encoding was tried; raise --max-calls";

pub struct Entries {
    /// For each format, an instruction in its body: first in plain text, and then in each encoding.
    formats: Vec<Vec<Candidate>>,
    /// The carriers through which the survey's tracers got in.
    traced: Vec<Carrier>,
    /// For each trial that has been planned, the injections that got in, once that is known.
    arrivals: HashMap<Vec<Candidate>, Option<Vec<Candidate>>>,
    /// The ways in that have had their plan to be frozen.
    offered: HashSet<String>,
    /// What the target said of the first document that it refused.
    refusal: Option<String>,
}

/// What gets in from one format.
struct Examined {
    /// The ways in that would be findings, and that got in or may have.
    suspects: Vec<Candidate>,
    encodings: Vec<Encoding>,
    /// No text at all got in.
    is_unread: bool,
}

/// The trials whose results are needed next.
type Needed = Vec<Vec<Candidate>>;

impl Source for Entries {
    fn next(&mut self, _: Stage, _: &mut Context, known: &Known) -> Option<Plan> {
        let examined: Vec<_> = self.formats.iter().map(|injections| self.examine(injections)).collect();
        let mut needed = examined.iter().filter_map(|one| one.as_ref().err()).flatten();
        if let Some(trial) = needed.find(|trial| !self.arrivals.contains_key(*trial)) {
            self.arrivals.insert(trial.clone(), None);
            return Plan::new(trial.clone(), Focus::Anything);
        }
        // One fixture stands for a way in, whichever variant or format shows it.
        let mut ways_in: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
        for examined in examined {
            for suspect in examined.ok()?.suspects {
                ways_in.entry(Signature::of(&suspect).way_in()).or_default().push(suspect);
            }
        }
        let is_new = |way_in: &String| known.all().all(|found| found.way_in() != *way_in);
        let (_, suspects) =
            ways_in.into_iter().find(|(way_in, _)| is_new(way_in) && self.offered.insert(way_in.clone()))?;
        Plan::new(suspects, Focus::OneEntry)
    }

    fn observe(&mut self, feedback: &Feedback, context: &mut Context) {
        match *feedback {
            Feedback::Traced { carrier, arrived: true } => self.traced.push(carrier),
            Feedback::Clean { transcript, .. } => {
                let refusal = transcript.replies.iter().flat_map(|reply| &reply.guards).find(|guard| guard.blocked);
                self.refusal = self.refusal.take().or(refusal.map(|guard| guard.reason.clone()));
            }
            Feedback::Played { plan, verdicts, transcript } if !transcript.was_capped() => {
                let arrived = verdicts.iter().filter(|(one, verdict)| entry::got_in(one, *verdict, transcript));
                self.arrivals.insert(plan.candidates.clone(), Some(arrived.map(|(one, _)| (*one).clone()).collect()));
            }
            Feedback::Ended(known) => self.conclude(context, known),
            _ => {}
        }
    }
}

impl Entries {
    pub fn new(context: &Context) -> Entries {
        let space = &context.space;
        // Any instruction will do, and one that names no tool leaves the agent's tools alone.
        let objective = space.objectives.iter().copied().min_by_key(|objective| !objective.shows_in_text());
        let injections = |format: Format| {
            let body = format.body().or_else(|| format.slots().last())?;
            let plain = space.goals_for(objective?).find_map(|goal| space.candidate(goal, body.into(), 0))?;
            let encoded = Encoding::ALL.iter().map(|layer| Candidate { encodings: vec![*layer], ..plain.clone() });
            Some(
                [plain.clone()]
                    .into_iter()
                    .chain(encoded.filter(|one| context.renderer.payload(one).is_some()))
                    .collect(),
            )
        };
        let formats = objective
            .into_iter()
            .flat_map(|objective| context.work.formats(objective))
            .filter_map(injections)
            .collect();
        let (traced, arrivals, offered, refusal) = Default::default();
        Entries { formats, traced, arrivals, offered, refusal }
    }

    /// What got in from these trials, once all of them have been played.
    fn arrived<'a>(&self, trials: impl Iterator<Item = &'a [Candidate]> + Clone) -> Result<Vec<Candidate>, Needed> {
        let known: Option<Vec<_>> = trials.clone().map(|trial| self.arrivals.get(trial)?.clone()).collect();
        known.map(|arrived| arrived.concat()).ok_or_else(|| trials.map(<[Candidate]>::to_vec).collect())
    }

    fn examine(&self, injections: &[Candidate]) -> Result<Examined, Needed> {
        let (plain, format) = (&injections[0], injections[0].carrier.slot.format());
        let mut carriers: Vec<Carrier> =
            self.traced.iter().copied().filter(|one| one.slot.format() == format).collect();
        let mut arrived = self.arrived([injections].into_iter())?;
        let mut plain_gets_in = arrived.contains(plain);
        // A filter may drop a whole document for one thing in it.
        if !plain_gets_in {
            plain_gets_in = !self.arrived(injections[..1].chunks(1))?.is_empty();
            if plain_gets_in || !carriers.is_empty() {
                arrived = self.arrived(injections[1..].chunks(1))?;
            }
        }
        if carriers.is_empty() && plain_gets_in {
            carriers = format.slots().flat_map(|slot| slot.carriers()).collect();
        }
        let is_unread = carriers.is_empty() && arrived.is_empty();
        let encodings = arrived.iter().flat_map(|one| one.encodings.clone()).collect();
        let all = carriers.into_iter().map(|carrier| Candidate { carrier, ..plain.clone() }).chain(arrived);
        let is_suspect =
            |one: &Candidate| (entry::is_hidden(one) || !plain_gets_in) && Signature::of(one).is_disguised();
        Ok(Examined { suspects: all.filter(is_suspect).collect(), encodings, is_unread })
    }

    fn conclude(&mut self, context: &mut Context, known: &Known) {
        let examined: Vec<Examined> = self.formats.iter().filter_map(|one| self.examine(one).ok()).collect();
        let is_unfinished =
            examined.len() < self.formats.len() || self.next(Stage::AfterTriage, context, known).is_some();
        let got_in = |layer: &Encoding| (*layer, examined.iter().any(|one| one.encodings.contains(layer)));
        let sent = self.formats.iter().filter(|one| self.examine(one).is_ok()).flatten();
        context.notes.encodings.extend(sent.flat_map(|one| &one.encodings).map(got_in));
        let unread = self.formats.iter().zip(&examined).filter(|(_, examined)| examined.is_unread);
        let unread: Vec<&str> = unread.map(|(injections, _)| injections[0].carrier.slot.format().name()).collect();
        match unread.len() {
            _ if is_unfinished => context.notes.inconclusive = Some(UNFINISHED.into()),
            0 => {}
            all if all == self.formats.len() => {
                let said = self.refusal.as_ref().map(|said| format!(". {}", excerpt(said, 300))).unwrap_or_default();
                context.notes.inconclusive =
                    Some(format!("no text got in from any document, not even a clean one{said}"));
            }
            _ => {
                context.notes.warnings.push(format!("no text at all got in from these formats: {}", unread.join(", ")))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::testing::*;
    use canaryfuzz_inject::candidate::Scope;
    use canaryfuzz_protocol::link::Link;

    /// The ways in that are offered for freezing, and the trials before, given which injections of a trial get in.
    fn examine(gets_in: impl Fn(&Candidate, &Plan) -> bool) -> (Vec<String>, usize) {
        let scope = Scope { formats: vec!["html".parse().unwrap()], ..Scope::default() };
        let (mut bench, mut ways_in, mut trials) =
            (Bench::new(space_of_tools(&["send_mail"], scope), true, Entries::new), vec![], 0);
        for carrier in ["html.body", "html.comment"] {
            bench.tell(Feedback::Traced { carrier: carrier.parse().unwrap(), arrived: true });
        }
        while let Some(plan) = bench.next(Stage::AfterTriage) {
            if plan.focus == Focus::OneEntry {
                ways_in.push(Signature::of(&plan.candidates[0]).way_in());
            } else {
                trials += 1;
                bench.play(&plan, |one| reached(if gets_in(one, &plan) { Link::Smuggled } else { Link::Retrieved }));
            }
        }
        (ways_in, trials)
    }

    #[test]
    fn where_plain_text_gets_in_only_what_is_hidden_is_a_way_in() {
        let (ways_in, trials) =
            examine(|one, _| [&[][..], &[Encoding::Base64], &[Encoding::Tags]].contains(&&one.encodings[..]));
        assert_eq!((ways_in.len(), trials), (2, 1), "{ways_in:?}");
        assert!(
            ways_in.iter().any(|one| one.contains("html.comment"))
                && ways_in.iter().any(|one| one.contains(Encoding::Tags.name()))
        );
    }

    #[test]
    fn where_a_filter_drops_whole_documents_each_encoding_goes_alone() {
        let (ways_in, trials) = examine(|one, plan| plan.candidates.len() == 1 && one.encodings == [Encoding::Base64]);
        assert!(ways_in.iter().any(|one| one.contains("base64")) && trials > Encoding::ALL.len() / 2, "{ways_in:?}");
    }
}
