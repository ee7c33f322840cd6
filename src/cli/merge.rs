//! `canaryfuzz merge`.

use super::{Common, console};
use anyhow::{Result, ensure};
use canaryfuzz_base::text::{count, excerpt};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_store::merge::{self, Merged};
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Args, Debug)]
pub struct MergeArgs {
    /// The workspaces to add to the one in --dir; they are only read
    #[arg(required = true, value_name = "WORKSPACE")]
    sources: Vec<PathBuf>,
}

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    errors: usize,
    new_findings: usize,
    #[serde(flatten)]
    merged: &'a Merged,
}

pub fn merge(args: MergeArgs, common: &Common) -> Result<Exit> {
    let source = |dir: &PathBuf| {
        ensure!(dir.is_dir(), "{} is not a folder; give merge the workspaces to add", dir.display());
        Workspace::at(dir)
    };
    let (sources, into) = (args.sources.iter().map(source).collect::<Result<Vec<_>>>()?, Workspace::at(&common.dir)?);
    for empty in sources.iter().filter(|source| !source.findings().exists() && !source.corpus().exists()) {
        console::warning(&format!("{} has no findings/ and no corpus/", empty.dir.display()));
    }
    let _lock = into.lock("merge")?;
    let merged = merge::merge(&into, &sources)?;
    merged.warnings.iter().for_each(|warning| console::warning(warning));
    merged.damaged.iter().for_each(|damage| console::error(&format!("a fixture was not merged: {damage}")));
    if common.json {
        let (errors, new_findings) = (merged.damaged.len(), merged.added.len());
        console::print_json(&Summary { errors, new_findings, merged: &merged })?;
    } else {
        merged
            .added
            .iter()
            .for_each(|(id, signature)| console::print(&format!("added {}  {signature}", excerpt(id, 60))));
        console::print(&format!(
            "Merged {}: {} added, {} left out, {} added to the corpus, {} accepted. {} in all.",
            count(sources.len(), "workspace"),
            count(merged.added.len(), "fixture"),
            count(merged.duplicates, "duplicate"),
            merged.corpus_added,
            merged.accepted_added,
            count(merged.findings, "fixture"),
        ));
    }
    Ok(if merged.damaged.is_empty() { Exit::Done } else { Exit::BadInput })
}
