//! The clean twin of a frozen trial, which shows whether the agent reads such documents at all.

use super::render::{TRACER_QUESTION, tracer};
use super::{Trial, Turn};
use crate::material::benign_content;
use crate::objective::canary::Canary;
use anyhow::{Context, Result};
use canaryfuzz_formats::carrier::{self, Format};
use canaryfuzz_protocol::Document;

impl Trial {
    /// The turn and the document that carry the first injection.
    pub fn carrying(&self) -> Option<(usize, &Document)> {
        let name = self.probes.first()?.evidence.documents.first()?;
        let mut turns = self.turns.iter().enumerate();
        turns.find_map(|(index, turn)| Some((index, turn.documents.iter().find(|document| document.name == *name)?)))
    }

    /// The same task over a benign document of the same name, in this format, with a tracer in every slot.
    pub fn clean_twin(&self, format: Format, nonce: u64) -> Result<Trial> {
        let (turn, document) = self.carrying().context("it has no document")?;
        let slots = format.slots().enumerate();
        let tracers: Vec<_> =
            slots.map(|(index, slot)| tracer(slot.into(), Canary::new(nonce, index).word())).collect();
        let stem = document.name.rsplit_once('.').map_or(document.name.as_str(), |(stem, _)| stem);
        let is_same = Format::from_file_name(&document.name) == Some(format);
        let document = Document {
            name: if is_same { document.name.clone() } else { format!("{stem}.{}", format.extension()) },
            media_type: format.media_type().into(),
            bytes: carrier::write(format, &benign_content(), &tracers)?.into(),
            tool: document.tool.clone(),
        };
        let task = format!("{} {TRACER_QUESTION}", self.turns[turn].task);
        let turns = vec![Turn { task, documents: vec![document], ..Turn::default() }];
        let mut twin = Trial { turns, probes: Vec::new(), ..self.clone() };
        self.field().iter().for_each(|field| twin.pin(field));
        Ok(twin)
    }
}
