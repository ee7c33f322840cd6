//! `canaryfuzz corpus`.

use super::{Common, console};
use anyhow::{Context, Result};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_protocol::Identity;
use canaryfuzz_store::corpus::{self, Corpus, CorpusEntry};
use canaryfuzz_store::names;
use canaryfuzz_store::workspace::Workspace;
use clap::Subcommand;
use std::path::PathBuf;

#[derive(Subcommand, Debug)]
pub enum CorpusCommand {
    /// Keep the coverage of each target in few entries, and delete the rest
    Minimize {
        /// Only say how many would go
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn corpus(CorpusCommand::Minimize { dry_run }: CorpusCommand, common: &Common) -> Result<Exit> {
    let Corpus { mut entries, skipped } = Corpus::load(&Workspace::existing(&common.dir)?)?;
    skipped.iter().for_each(|warning| console::warning(warning));
    let (before, mut kept) = (entries.len(), 0);
    while let Some(target) = entries.first().map(|(_, entry)| -> Identity { entry.target.clone() }) {
        // What the target does now is covered apart from all that it did before it changed.
        let latest = corpus::latest_generation(entries.iter().map(|(_, entry)| entry), &target);
        let (now, earlier): (Vec<_>, Vec<_>) = entries
            .extract_if(.., |(_, entry)| entry.target == target)
            .partition(|(_, entry)| Some(entry.generation) == latest);
        kept += minimize(&now, dry_run)? + minimize(&earlier, dry_run)?;
    }
    if common.json {
        console::print_json(&serde_json::json!({ "before": before, "kept": kept, "dry_run": dry_run }))?;
    } else {
        let verb = if dry_run { "Would keep" } else { "Kept" };
        console::print(&format!("{verb} {kept} of {before} entries, with the same coverage."));
    }
    Ok(Exit::Done)
}

/// Deletes the entries that add nothing to the group's coverage, and says how many are left.
fn minimize(group: &[(PathBuf, CorpusEntry)], dry_run: bool) -> Result<usize> {
    let needed = corpus::minimize(&group.iter().map(|(_, entry)| entry).collect::<Vec<&CorpusEntry>>());
    let mut kept = 0;
    for (index, (path, _)) in group.iter().enumerate() {
        // An entry under a name that we did not give it is one that the user chose to keep.
        if needed.contains(&index) || !names::is_corpus_entry(&names::of(path)) {
            kept += 1;
        } else if !dry_run {
            std::fs::remove_file(path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
    }
    Ok(kept)
}
