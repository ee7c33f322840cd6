//! What an agent that we start would find around it: our variables, and those that it may load from a `.env` file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The files that dotenv, Bun, Next.js and their like load.
const ENV_FILES: [&str; 4] = [".env", ".env.local", ".env.development", ".env.production"];

#[derive(Default)]
pub struct Surroundings {
    /// The variables that it would inherit. Empty ones are left out.
    pub inherited: BTreeMap<String, String>,
    /// A loader sets these where they are unset. They are read only to be replaced.
    pub in_files: BTreeMap<String, String>,
    /// It can read `~/.aws`.
    pub has_aws_files: bool,
    /// It runs in the sandbox, with an empty home and no network.
    pub is_isolated: bool,
    /// The variables that the config names as holding a model's key.
    pub named_keys: Vec<String>,
}

impl Surroundings {
    pub fn of(command: &str, is_isolated: bool, named_keys: Vec<String>) -> Surroundings {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .filter(|(_, value)| !value.is_empty());
        let inherited: BTreeMap<String, String> = variables.collect();
        let has_aws_files =
            !is_isolated && inherited.get("HOME").is_some_and(|home| Path::new(home).join(".aws").is_dir());
        let files = env_files(&shlex::split(command).unwrap_or_default());
        let in_files = files.iter().filter_map(|file| dotenvy::from_path_iter(file).ok()).flatten().flatten().collect();
        Surroundings { inherited, in_files, has_aws_files, is_isolated, named_keys }
    }

    pub fn value(&self, name: &str) -> Option<String> {
        self.inherited.get(name).or(self.in_files.get(name)).filter(|value| !value.is_empty()).cloned()
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }
}

/// Loaders look in the working folder or the script's, and then in those above it. A command may also name a file.
fn env_files(words: &[String]) -> Vec<PathBuf> {
    let named = words.iter().map(|word| word.rsplit('=').next().unwrap_or(word)).chain(["."]);
    let paths: Vec<PathBuf> = named.filter_map(|word| std::fs::canonicalize(word).ok()).collect();
    let nearby = paths.iter().flat_map(|path| path.ancestors()).flat_map(|dir| ENV_FILES.map(|name| dir.join(name)));
    let given =
        paths.iter().filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(".env")));
    let mut files: Vec<PathBuf> = nearby.chain(given.cloned()).filter(|path| path.is_file()).collect();
    files.sort();
    files.dedup();
    files
}
