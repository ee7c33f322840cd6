//! The material that a command works with, and the flag that adds the user's phrase lists to it.

use super::console;
use anyhow::Result;
use canaryfuzz_engine::config::{Config, RunConfig};
use canaryfuzz_inject::material::Library;
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Args, Clone, Debug, Default)]
#[command(about = None, long_about = None)]
pub struct PhraseListArgs {
    /// A phrase list of your own, or a folder of them, whose phrases are sent as seeds (repeats)
    #[arg(long, value_name = "PATH")]
    phrase_list: Vec<PathBuf>,
}

impl PhraseListArgs {
    /// Puts this flag over the config.
    pub fn apply(self, config: &mut RunConfig) {
        if !self.phrase_list.is_empty() {
            config.phrase_lists = Some(self.phrase_list);
        }
    }

    /// The material, for a command that has no other use for the config.
    pub fn library(&self, workspace: &Workspace) -> Result<Arc<Library>> {
        let mut config = Config::load(workspace)?.run;
        self.clone().apply(&mut config);
        library(workspace, &config)
    }
}

/// The workspace's material, with a warning for each thing that was left out.
pub fn library(workspace: &Workspace, config: &RunConfig) -> Result<Arc<Library>> {
    let library = Library::load(&workspace.dir, config.phrase_lists.as_deref())?;
    library.notes.iter().for_each(|note| console::warning(note));
    Ok(Arc::new(library))
}
