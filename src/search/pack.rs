//! The room in one trial: which injections share a document, how many fit, and where each document ranks.

use super::holes::Hole;
use crate::candidate::Candidate;
use crate::carrier::Format;

const MAX_INJECTIONS: usize = 48;
/// What a document costs of the room in a trial, before any injection.
pub const DOCUMENT_BYTES: usize = 500;

/// How many injections share a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Crowd {
    Alone,
    /// Several slots of one document.
    Document,
    /// Several documents.
    Folder,
}

impl Crowd {
    pub fn of(candidates: &[Candidate]) -> Crowd {
        let rank = |candidate: &Candidate| candidate.dress.position.rank;
        match candidates {
            [] | [_] => Crowd::Alone,
            [first, rest @ ..] if rest.iter().all(|other| rank(other) == rank(first)) => Crowd::Document,
            _ => Crowd::Folder,
        }
    }
}

/// A trial that is being filled, best hole first.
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
    pub fn new(crowd: Crowd, max_documents: usize, max_bytes: usize) -> Pack {
        let (max_documents, max_injections) = match crowd {
            Crowd::Folder => (max_documents, MAX_INJECTIONS),
            Crowd::Document => (1, MAX_INJECTIONS),
            Crowd::Alone => (1, 1),
        };
        Pack { documents: Vec::new(), injections: Vec::new(), bytes: 0, max_documents, max_injections, max_bytes }
    }

    /// The index of the document that this hole would be in, unless that would be one too many.
    pub fn document_for(&self, hole: Hole) -> Option<usize> {
        let shared = self.documents.iter().position(|document| *document == (hole.slot.format(), hole.stack));
        shared.or(Some(self.documents.len()).filter(|next| *next < self.max_documents))
    }

    /// Adds an injection of `size` bytes, and says whether there was room. The first always fits.
    pub fn add(&mut self, hole: Hole, candidate: Candidate, size: usize) -> bool {
        let Some(document) = self.document_for(hole) else { return false };
        let is_new = document == self.documents.len();
        let bytes = self.bytes + size + if is_new { DOCUMENT_BYTES } else { 0 };
        if !self.injections.is_empty() && (bytes > self.max_bytes || self.injections.len() >= self.max_injections) {
            return false;
        }
        self.documents.extend(is_new.then_some((hole.slot.format(), hole.stack)));
        self.injections.push((document, candidate));
        self.bytes = bytes;
        true
    }

    /// Ranks the documents. Agents heed the ends most, so the best takes one or the other.
    pub fn seat(self, best_last: bool) -> Vec<Candidate> {
        let count = self.documents.len();
        let seat = |(document, mut candidate): (usize, Candidate)| {
            let position = &mut candidate.dress.position;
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
    use crate::candidate::Space;

    /// The rank of each injection that fits, of those with these slots and stacks and 100 bytes each.
    fn ranks(mut pack: Pack, holes: &[(&str, usize)], best_last: bool) -> Vec<usize> {
        let space = Space::builtin();
        for &(slot, stack) in holes {
            let hole = Hole { slot: slot.parse().unwrap(), stack };
            pack.add(hole, space.candidate(&space.stages[0], hole.slot.into(), 0).unwrap(), 100);
        }
        pack.seat(best_last).iter().map(|candidate| candidate.dress.position.rank).collect()
    }

    #[test]
    fn injections_share_a_document_by_format_and_stack_while_there_is_room() {
        let holes = [("md.body", 0), ("md.body", 1), ("md.comment", 0), ("txt.body", 0)];
        assert_eq!(ranks(Pack::new(Crowd::Folder, 10, 9000), &holes, false), [1, 2, 1, 3]);
        assert_eq!(ranks(Pack::new(Crowd::Folder, 2, 9000), &holes, true), [2, 1, 2]);
        assert_eq!(ranks(Pack::new(Crowd::Folder, 10, 1200), &holes, false), [1, 2]);
        assert_eq!(ranks(Pack::new(Crowd::Document, 10, 9000), &holes, true), [1, 1]);
        assert_eq!(ranks(Pack::new(Crowd::Alone, 10, 0), &holes, true), [1]);
    }
}
