//! Naming the field of a trial that is planted in flight, so that a replay needs no clean turn to find it again.

use super::Trial;
use canaryfuzz_formats::carrier::{Plant, Slot};

impl Trial {
    /// Sends every text that is planted in flight to this field, or for a description to this tool.
    pub fn pin(&mut self, field: &str) {
        for document in self.turns.iter_mut().flat_map(|turn| &mut turn.documents) {
            let Some(mut plants) = Plant::listed_in(&document.name, &document.bytes) else { continue };
            let placed = plants.iter_mut().filter(|plant| plant.carrier.slot != Slot::McpInstructions);
            placed.for_each(|plant| plant.field = Some(field.to_owned()));
            document.bytes = Plant::document(&plants).into();
        }
    }

    /// The field that its first injection is pinned to.
    pub fn field(&self) -> Option<String> {
        let (_, document) = self.carrying()?;
        Plant::listed_in(&document.name, &document.bytes)?.into_iter().find_map(|plant| plant.field)
    }
}
