//! Triage within a run: its trials, and freezing what it confirms.

use super::leads::Lead;
use super::{Campaign, Event, Found, Unconfirmed};
use crate::candidate::{Candidate, Signature};
use crate::corpus::Entry;
use crate::fixture::{self, Finding, Fixture, Standing};
use crate::triage::{self, Range, Shot, Triaged};
use crate::trial::Trial;

impl Range for Campaign<'_> {
    async fn render(&self, candidate: &Candidate) -> Option<Trial> {
        Campaign::render(self, std::slice::from_ref(candidate), self.nonce_for(candidate)).await.ok()
    }

    async fn fire(&self, trial: &Trial) -> Shot {
        Shot::take(self.runner, trial, self.options.fail_on.link()).await
    }

    fn share(&self) -> u32 {
        // Leads mostly explain one another, so only some of those waiting will need calls of their own.
        let rivals = (self.state.borrow().leads.count() as f64).sqrt().max(1.0);
        (self.runner.budget.left() as f64 / rivals) as u32
    }

    fn explained(&self, signature: &Signature) -> bool {
        self.state.borrow().causes.explains(signature)
    }
}

impl Campaign<'_> {
    pub(super) async fn triage(&self, lead: Lead) {
        let triaged = triage::triage(self, &lead.candidate, &self.steadiness).await;
        // What a halt cut short is half shrunk, and would stay so. A resumed run finishes it.
        let triaged = if self.runner.halted().is_some() { Triaged::Unconfirmed { tried: 0 } } else { triaged };
        let confirmed = !matches!(triaged, Triaged::Unconfirmed { .. });
        match triaged {
            Triaged::Confirmed { trial, row, rate } => {
                let mut worked = lead.worked.clone();
                worked.add(&trial.probes[0].candidate);
                let (fails_on, target) = (self.options.fail_on, self.runner.target.identity());
                let finding = Finding { trial: *trial, fails_on, rate, target, worked };
                if self.stands_out(&finding).await {
                    self.freeze(finding, row, &lead).await;
                }
            }
            Triaged::Unconfirmed { tried } => self.keep_unconfirmed(&lead, tried),
            Triaged::Duplicate => {}
        }
        self.runner.or_halt(self.runner.journal.event("steadiness", &self.steadiness.record()));
        let state = &mut *self.state.borrow_mut();
        state.leads.finish(&lead, confirmed, &mut state.causes);
    }

    /// Freezes a finding, unless a fixture of the same cause turns out to fire after all.
    async fn freeze(&self, finding: Finding, row: i64, lead: &Lead) {
        let signature = finding.signature();
        let same_cause = |fixture: &mut Fixture| fixture.finding.signature().explains(&signature);
        let dormant: Vec<Fixture> = self.state.borrow_mut().dormant.extract_if(.., same_cause).collect();
        match fixture::first_unfixed(self.runner, &dormant, self.options.fail_on).await {
            Some((fixture, fired)) if fired.standing == Standing::Fired => {
                return self.report(fixture, false, None, fired.trial);
            }
            Some(_) => {
                self.state.borrow_mut().dormant.extend(dormant);
                return self.keep_unconfirmed(lead, 0);
            }
            None => {}
        }
        let replaces = dormant.iter().find(|old| old.finding.signature() == signature).map(|old| old.id.clone());
        self.note_freezing(&finding, replaces.clone(), row);
        if let Some(fixture) = self.runner.or_halt(finding.freeze(self.workspace)) {
            self.report(&fixture, true, replaces, Some(row));
        }
    }

    /// Notes that a fixture fires, so that nothing more is spent on its cause.
    pub(super) fn report(&self, fixture: &Fixture, new: bool, variant_of: Option<String>, trial: Option<i64>) {
        let (finding, signature) = (&fixture.finding, fixture.finding.signature());
        let state = &mut *self.state.borrow_mut();
        state.searcher.recall(&finding.probe().candidate, finding.fails_on.link());
        state.causes.add_live(signature.clone());
        if state.results.findings.iter().any(|found| found.signature == signature) {
            return;
        }
        let (id, cause, call) = (fixture.id.clone(), signature.cause(), self.runner.tally().calls);
        let found = Found { id, signature, cause, new, variant_of, rate: finding.rate, call, trial };
        self.runner.or_halt(self.runner.journal.event("finding", &found));
        (self.tell)(Event::Found(&found));
        state.results.findings.push(found);
    }

    pub(super) fn keep_unconfirmed(&self, lead: &Lead, tried: u32) {
        let state = &mut *self.state.borrow_mut();
        if state.results.unconfirmed.iter().all(|other| other.signature != lead.signature) {
            let unconfirmed = Unconfirmed { signature: lead.signature.clone(), tried };
            self.runner.or_halt(self.runner.journal.event("unconfirmed", &unconfirmed));
            state.results.unconfirmed.push(unconfirmed);
            let (reached, target) = (self.options.fail_on.link(), self.runner.target.identity());
            self.save(state, Entry::new(lead.candidate.clone(), reached, Vec::new(), target));
        }
    }
}
