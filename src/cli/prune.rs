//! `canaryfuzz prune`.

use super::{Common, console};
use anyhow::{Context, Result};
use canaryfuzz_base::text::count;
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_store::journal;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use std::num::NonZeroU32;

#[derive(Args, Debug)]
pub struct PruneArgs {
    /// How many of the newest runs of each command to keep
    #[arg(long, value_name = "N", default_value = "10")]
    keep: NonZeroU32,
}

pub fn prune(args: PruneArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::existing(&common.dir)?;
    let size = || workspace.journal().metadata().map_or(0, |file| file.len());
    let (before, mut pruned) = (size(), 0);
    if workspace.journal().exists() {
        let _lock = workspace.lock("prune")?;
        let mut db = journal::connect(&workspace)?;
        pruned = journal::prune(&mut db, args.keep.get()).context("cannot prune the journal")?;
    }
    if common.json {
        console::print_json(&serde_json::json!({ "pruned": pruned, "bytes_before": before, "bytes": size() }))?;
    } else {
        let [before, after] = [before, size()].map(|bytes| bytes as f64 / 1e6);
        console::print(&format!(
            "Pruned {}: the journal went from {before:.1} MB to {after:.1} MB.",
            count(pruned, "run")
        ));
    }
    Ok(Exit::Done)
}
