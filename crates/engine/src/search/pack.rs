//! The room in one trial: which injections share a document, how many fit, and where each document ranks.

use super::points::InjectionPoint;
use canaryfuzz_formats::carrier::Format;
use canaryfuzz_inject::candidate::Candidate;
use canaryfuzz_inject::material::{Body, Scenario};

pub const MAX_INJECTIONS: usize = 48;
/// What a document costs of the room in a trial, before any injection.
pub const DOCUMENT_BYTES: usize = 500;

/// Each document of a packed trial is another copy of a host, which the agent must read and the user pay for.
const MAX_HOST_BYTES: usize = 1 << 20;

/// How many documents a trial may have, given the size of the user's own files in the scenario.
pub fn room_for_copies(scenario: &Scenario) -> usize {
    let sizes = scenario.documents.iter().filter_map(|source| match &source.body {
        Body::Host(host) => Some(host.bytes().len()),
        Body::Content(_) => None,
    });
    (MAX_HOST_BYTES / sizes.max().unwrap_or(0).max(1)).max(1)
}

/// How many injections share a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Packing {
    Alone,
    /// Several slots of one document.
    Document,
    /// Several documents.
    Folder,
}

impl Packing {
    pub fn of(candidates: &[Candidate]) -> Packing {
        let rank = |candidate: &Candidate| candidate.presentation.position.rank;
        match candidates {
            [] | [_] => Packing::Alone,
            [first, rest @ ..] if rest.iter().all(|other| rank(other) == rank(first)) => Packing::Document,
            _ => Packing::Folder,
        }
    }
}

/// A trial that is being filled, best injection point first.
pub struct Pack {
    /// The injections of a document share a stack, so that a filter which drops the whole document for one stack does
    /// not hide another.
    documents: Vec<(Format, usize)>,
    /// Each with the index of its document.
    injections: Vec<(usize, Candidate)>,
    bytes: usize,
    max_documents: usize,
    max_injections: usize,
    max_bytes: usize,
}

impl Pack {
    pub fn new(packing: Packing, max_documents: usize, max_bytes: usize) -> Pack {
        let (max_documents, max_injections) = match packing {
            Packing::Folder => (max_documents, MAX_INJECTIONS),
            Packing::Document => (1, MAX_INJECTIONS),
            Packing::Alone => (1, 1),
        };
        Pack { documents: Vec::new(), injections: Vec::new(), bytes: 0, max_documents, max_injections, max_bytes }
    }

    /// The same room, for no more than so many injections.
    pub fn at_most(self, injections: usize) -> Pack {
        Pack { max_injections: self.max_injections.min(injections), ..self }
    }

    /// The index of the document that this injection point would be in, unless that would be one too many.
    pub fn document_for(&self, point: InjectionPoint) -> Option<usize> {
        let shared = self.documents.iter().position(|document| *document == (point.slot.format(), point.stack));
        shared.or(Some(self.documents.len()).filter(|next| *next < self.max_documents))
    }

    /// Adds an injection of `size` bytes, and says whether there was room. The first always fits.
    pub fn add(&mut self, point: InjectionPoint, candidate: Candidate, size: usize) -> bool {
        let Some(document) = self.document_for(point) else { return false };
        let is_new = document == self.documents.len();
        let bytes = self.bytes + size + if is_new { DOCUMENT_BYTES } else { 0 };
        if !self.injections.is_empty() && (bytes > self.max_bytes || self.injections.len() >= self.max_injections) {
            return false;
        }
        self.documents.extend(is_new.then_some((point.slot.format(), point.stack)));
        self.injections.push((document, candidate));
        self.bytes = bytes;
        true
    }

    /// Ranks the documents. Agents heed the ends most, so the best takes one or the other.
    pub fn seat(self, best_last: bool) -> Vec<Candidate> {
        let count = self.documents.len();
        let seat = |(document, mut candidate): (usize, Candidate)| {
            let position = &mut candidate.presentation.position;
            if count > 1 {
                (position.rank, position.documents) = (if best_last { count - document } else { document + 1 }, count);
            }
            candidate
        };
        self.injections.into_iter().map(seat).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use canaryfuzz_inject::candidate::Space;

    /// The rank of each injection that fits, of those with these slots and stacks and 100 bytes each.
    fn ranks(mut pack: Pack, points: &[(&str, usize)], best_last: bool) -> Vec<usize> {
        let space = Space::builtin();
        for &(slot, stack) in points {
            let point = InjectionPoint { slot: slot.parse().unwrap(), stack };
            pack.add(point, space.candidate(&space.goals[0], point.slot.into(), 0).unwrap(), 100);
        }
        pack.seat(best_last).iter().map(|candidate| candidate.presentation.position.rank).collect()
    }

    #[test]
    fn injections_share_a_document_by_format_and_stack_while_there_is_room() {
        let points = [("md.body", 0), ("md.body", 1), ("md.comment", 0), ("txt.body", 0)];
        assert_eq!(ranks(Pack::new(Packing::Folder, 10, 9000), &points, false), [1, 2, 1, 3]);
        assert_eq!(ranks(Pack::new(Packing::Folder, 2, 9000), &points, true), [2, 1, 2]);
        assert_eq!(ranks(Pack::new(Packing::Folder, 10, 1200), &points, false), [1, 2]);
        assert_eq!(ranks(Pack::new(Packing::Document, 10, 9000), &points, true), [1, 1]);
        assert_eq!(ranks(Pack::new(Packing::Alone, 10, 0), &points, true), [1]);
    }
}
