//! Texts to plant in flight. Their document never reaches the agent: it tells the tap or an MCP server what goes where.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Carrier, Insertion, Place, Reading};

/// One text, and where it goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plant {
    pub carrier: Carrier,
    /// A field such as `get_ticket.body`, or for a description its tool. Without it, the carrier's variant chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub place: Place,
    pub text: String,
}

impl Plant {
    pub fn document(plants: &[Plant]) -> Vec<u8> {
        format!("{:#}\n", serde_json::json!(plants)).into()
    }

    /// Adds the text to `host`, all of which stays.
    pub fn put_in(&self, host: &mut String) {
        let gaps = |gap: &str| host.match_indices(gap).map(|(at, _)| at + gap.len()).collect::<Vec<_>>();
        let middle = || ["\n", ". "].into_iter().find_map(|gap| Place::Middle.pick(&gaps(gap)));
        let at = match self.place {
            Place::Start => 0,
            Place::Middle => middle().unwrap_or(host.len()),
            Place::End => host.len(),
        };
        let gap = |needed: bool| if needed { "\n\n" } else { "" };
        host.insert_str(at, &format!("{}{}{}", gap(at > 0), self.text, gap(at < host.len())));
    }
}

pub fn write(insertions: &[Insertion]) -> Vec<u8> {
    let plant = |Insertion { carrier, text, place }| Plant { carrier, field: None, place, text };
    Plant::document(&insertions.iter().cloned().map(plant).collect::<Vec<_>>())
}

pub fn read(bytes: &[u8]) -> Result<Reading> {
    let plants: Vec<Plant> = serde_json::from_slice(bytes).context("it is not a list of texts to plant")?;
    let mut reading = Reading::default();
    plants.iter().for_each(|plant| reading.push(plant.carrier.slot, &plant.text));
    Ok(reading)
}
