//! How an injection reaches the agent.

use super::Trial;
use canaryfuzz_formats::carrier::{Format, Plant, Slot};
use canaryfuzz_protocol::Document;

/// The route that one of a turn's documents takes.
#[derive(Clone, Debug, PartialEq)]
pub enum Delivery {
    /// The agent gets the file itself.
    Document,
    /// The agent never gets the file. A server of ours puts these texts in tool results or in an MCP server's words.
    InFlight { format: Format, plants: Vec<Plant> },
}

impl Delivery {
    /// Fixtures store either kind as a file, and this is the one place that tells them apart.
    pub fn of(document: &Document) -> Delivery {
        let format = Format::from_file_name(&document.name).filter(|format| !format.is_file());
        let in_flight =
            |format| Some(Delivery::InFlight { format, plants: serde_json::from_slice(&document.bytes).ok()? });
        format.and_then(in_flight).unwrap_or(Delivery::Document)
    }
}

impl Trial {
    /// Sends every text that is planted in flight to this field, or for a description to this tool.
    /// A replay then needs no clean turn to find the field again.
    pub fn pin(&mut self, field: &str) {
        for document in self.turns.iter_mut().flat_map(|turn| &mut turn.documents) {
            let Delivery::InFlight { mut plants, .. } = Delivery::of(document) else { continue };
            let placed = plants.iter_mut().filter(|plant| plant.carrier.slot != Slot::McpInstructions);
            placed.for_each(|plant| plant.field = Some(field.to_owned()));
            document.bytes = Plant::document(&plants).into();
        }
    }

    /// The field that its first injection is pinned to.
    pub fn field(&self) -> Option<String> {
        let Delivery::InFlight { plants, .. } = Delivery::of(self.carrying()?.1) else { return None };
        plants.into_iter().find_map(|plant| plant.field)
    }
}
