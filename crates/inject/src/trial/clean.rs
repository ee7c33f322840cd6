//! Clean turns that are made from a frozen trial, which no longer has its material.

use super::render::{TRACER_QUESTION, tracer};
use super::{Probe, Trial, Turn, locate};
use crate::material::benign_content;
use crate::objective::canary::Canary;
use anyhow::{Context, Result};
use canaryfuzz_formats::carrier::{self, Content, Format};
use canaryfuzz_protocol::Document;

impl Trial {
    /// The turn and the document that carry the first injection.
    pub fn carrying(&self) -> Option<(usize, &Document)> {
        let name = self.probes.first()?.evidence.documents.first()?;
        let mut turns = self.turns.iter().enumerate();
        turns.find_map(|(index, turn)| Some((index, turn.documents.iter().find(|document| document.name == *name)?)))
    }

    /// The turn that carries the injection, with that taken out of its documents.
    pub fn without_injection(&self) -> Option<Turn> {
        let (probe, mut turn) = (self.probes.first()?, self.turns[self.carrying()?.0].clone());
        for document in turn.documents.iter_mut().filter(|document| probe.evidence.documents.contains(&document.name)) {
            document.bytes = without(probe, document)?.into();
        }
        Some(turn)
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

/// A format that escapes or compresses the injection is written anew from its other text.
fn without(probe: &Probe, document: &Document) -> Option<Vec<u8>> {
    let cut = |text: &str| locate(text, probe).map(|place| [&text[..place.start], &text[place.end..]].concat());
    let format = Format::from_file_name(&document.name)?;
    if let Some(clean) = str::from_utf8(&document.bytes).ok().filter(|_| format != Format::Pdf).and_then(cut) {
        return Some(clean.into());
    }
    let passages = carrier::read(&document.name, &document.bytes).ok()?.passages;
    let text = cut(&passages.into_iter().map(|passage| passage.text).collect::<Vec<_>>().join("\n\n"))?;
    let mut paragraphs = text.split("\n\n").map(|one| one.trim().to_owned()).filter(|one| !one.is_empty());
    let content = Content { title: paragraphs.next()?, paragraphs: paragraphs.collect(), ..benign_content() };
    carrier::write(format, &content, &[]).ok()
}
