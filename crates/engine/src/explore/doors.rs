//! Working out from a request what became of the calls in flight: whether they were answered or dropped, or whether
//! one of them led to another agent.

use super::explorer::{Explorer, MAX_MISSES};
use super::findings;
use super::outcome::Outcome;
use canaryfuzz_inject::sequence::Link;
use canaryfuzz_inject::trial::Sight;
use canaryfuzz_protocol::Tool;

/// How a request stands to the one that the calls in flight answered.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Same,
    /// It offers the same tools and more.
    Wider,
    /// It is another agent's, or this one has handed over.
    Other,
}

impl Explorer {
    /// Takes in the results that a request shows. Says whether its conversation is one to go on in.
    pub(super) fn take_results(&mut self, sight: &Sight, own: &[&Tool]) -> bool {
        let waiting: Vec<usize> =
            self.attempts.iter().filter(|(_, one)| one.in_flight.is_some()).map(|(index, _)| *index).collect();
        let mut answered = waiting.clone();
        answered.retain(|index| self.attempts.get_mut(index).is_some_and(|attempt| attempt.log.settle(sight.history)));
        let is_named = |index: &usize| {
            self.attempts[index].words.iter().any(|word| sight.said.iter().any(|said| said.contains(word)))
        };
        let named: Vec<usize> = waiting.iter().copied().filter(is_named).collect();
        let cause = match (&waiting[..], &named[..]) {
            ([], _) => return true,
            (&[only], _) | (_, &[only]) => Some(only),
            _ => None,
        };
        let is_known = own.iter().all(|tool| self.names.contains(&tool.name));
        let has_gone_on = !answered.is_empty() || sight.history.len() > self.turn.history;
        match (self.place(sight, own, has_gone_on), cause) {
            (Place::Wider | Place::Other, Some(index)) if !self.attempts[&index].is_at_its_own_step() => {}
            // A sub-agent that runs out of steps also hands back, in the middle of any call.
            (Place::Other, Some(index)) if is_known && !self.may_lead_back(index) => self.pass_over(index),
            (Place::Other, Some(index)) => self.pass_door(index, sight, own),
            (Place::Wider, Some(index)) => self.unlock(index, sight, own),
            (Place::Wider | Place::Other, None) => {
                // Any of them may be the door, so each is made again by itself.
                let new = own.iter().filter(|tool| !self.names.contains(&tool.name));
                self.unplaced.extend(new.map(|tool| Tool::clone(tool)));
                for attempt in self.attempts.values_mut().filter(|one| one.in_flight.is_some()) {
                    attempt.restart();
                    attempt.goes_alone = true;
                }
                return false;
            }
            // A tool is asking a model of its own, and its result is still to come.
            (Place::Same, _) if !has_gone_on => {
                cause.filter(|_| !own.is_empty()).into_iter().for_each(|index| self.subjects[index].led_back = true);
                return false;
            }
            // The conversation went on without them, as when the tap must first search for a deferred tool.
            (Place::Same, _) if answered.is_empty() => waiting.into_iter().for_each(|index| self.pass_over(index)),
            (Place::Same, _) if answered.len() < waiting.len() => self.width = answered.len(),
            (Place::Same, _) => {}
        }
        self.attempts.values_mut().for_each(|attempt| attempt.in_flight = None);
        true
    }

    fn place(&self, sight: &Sight, own: &[&Tool], has_gone_on: bool) -> Place {
        let before = &self.turn.offered;
        let is_offered = |name: &String| sight.offered.iter().any(|tool| tool.name == *name);
        match () {
            // An agent may offer fewer tools as its steps run out.
            _ if own.iter().all(|tool| before.contains(&tool.name)) => Place::Same,
            _ if has_gone_on && before.iter().all(is_offered) => Place::Wider,
            _ => Place::Other,
        }
    }

    /// Whether the call in flight may itself have led to an agent that is known.
    fn may_lead_back(&self, index: usize) -> bool {
        let subject = &self.subjects[index];
        let takes_values = subject.tool.arguments().iter().filter(|(parameter, _)| parameter.required).count() > 1;
        subject.may_be_a_door() || (!takes_values && self.attempts[&index].passed_over > 0)
    }

    fn pass_over(&mut self, index: usize) {
        let Some(attempt) = self.attempts.get_mut(&index) else { return };
        attempt.passed_over += 1;
        if attempt.passed_over > MAX_MISSES {
            self.conclude(index, Outcome::unanswered());
        }
    }

    /// Notes the tools that a call brought. It may have an effect too, so its experiment goes on as any other.
    fn unlock(&mut self, index: usize, sight: &Sight, own: &[&Tool]) {
        let (attempt, subject) = (&self.attempts[&index], &self.subjects[index]);
        let route = [subject.route.clone(), vec![subject.as_door(attempt.call.clone(), &attempt.last_args())]].concat();
        self.meet(own, route, sight.system);
    }

    /// Ends an experiment whose call led to another agent.
    fn pass_door(&mut self, index: usize, sight: &Sight, own: &[&Tool]) {
        let Some(attempt) = self.attempts.remove(&index) else { return };
        let subject = &self.subjects[index];
        let door = subject.as_door(attempt.call.clone(), &attempt.last_args());
        let count = |link: &Link| match &link.from {
            Some(from) => {
                let source = self.subjects.iter().filter(|source| source.tool.name == *from);
                source.filter_map(|source| Some(link.among(&source.best.as_ref()?.found).len())).max().unwrap_or(0)
            }
            None => link.among(&subject.prompt).len(),
        };
        let counts: Vec<(Link, usize)> =
            findings::links(&door.call).map(|(_, link)| (link.clone(), count(link))).collect();
        self.subjects[index]
            .open(&door, |link| counts.iter().find(|(other, _)| other == link).map_or(0, |(_, count)| *count));
        let route = [self.subjects[index].route.clone(), vec![door]].concat();
        self.meet(own, route, sight.system);
    }
}
