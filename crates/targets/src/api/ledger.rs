//! What has been put in the agent's store, written down before it is sent, so that a crash leaves nothing unknown.
//!
//! Each conversation has a file of JSON lines, whose last whole line is the truth. Its owner holds a lock on it, so
//! a file that can be locked is a leftover.

use anyhow::{Context, Result, bail};
use canaryfuzz_base::files;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
const FOLDER: &str = "planted";

/// What is needed to clean up after one conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CleanUpRecord {
    format: u32,
    /// The API that holds it. Its ids mean something else to any other.
    pub store: String,
    pub conversation: String,
    /// Only those that the clean-up names.
    pub captures: Map<String, Value>,
    pub plants: Vec<Plant>,
}

/// A document that may be in the store.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plant {
    pub name: String,
    pub key: String,
    pub media_type: String,
    /// `None` until the store has answered.
    pub captures: Option<Map<String, Value>>,
}

/// A record, and the lock on its file.
pub struct LedgerEntry {
    pub record: CleanUpRecord,
    pub path: PathBuf,
    file: File,
}

impl LedgerEntry {
    pub fn create(private: &Path, store: &str, conversation: &str) -> Result<LedgerEntry> {
        files::ensure_ignored_dir(private)?;
        let dir = private.join(FOLDER);
        let path = dir.join(format!("{conversation}.jsonl"));
        let create = || -> std::io::Result<File> {
            fs::create_dir_all(&dir)?;
            let mut options = OpenOptions::new();
            #[cfg(unix)]
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            // It is locked before it has its name, or another run could take it for a leftover.
            let partial = files::staging(&path);
            let file = options.append(true).create_new(true).open(&partial)?;
            file.lock()?;
            fs::rename(partial, &path)?;
            #[cfg(unix)]
            File::open(&dir)?.sync_all()?;
            Ok(file)
        };
        let file = create().with_context(|| format!("cannot write {}, so nothing was planted", path.display()))?;
        let record = CleanUpRecord {
            format: FORMAT,
            store: store.into(),
            conversation: conversation.into(),
            ..CleanUpRecord::default()
        };
        Ok(LedgerEntry { record, path, file })
    }

    /// The record is on disk when this returns.
    pub fn save(&mut self) -> Result<()> {
        // The break in front ends any line that a crash tore.
        let line = format!("\n{}", serde_json::to_string(&self.record)?);
        let saved = self.file.write_all(line.as_bytes()).and_then(|()| self.file.sync_data());
        saved.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Nothing of it is in the store any more.
    pub fn settle(self) {
        let _ = fs::remove_file(&self.path);
    }

    /// The entries that no live conversation holds, in this process or another.
    pub fn leftovers(private: &Path) -> Result<Vec<LedgerEntry>> {
        let mut entries = Vec::new();
        let is_entry = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "jsonl");
        for path in files::entries(&private.join(FOLDER))?.into_iter().filter(is_entry) {
            let Ok(mut file) = OpenOptions::new().read(true).append(true).open(&path) else { continue };
            if file.try_lock().is_err() || !path.exists() {
                continue;
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).with_context(|| format!("cannot read {}", path.display()))?;
            let last = bytes.rsplit(|byte| *byte == b'\n').find_map(|line| serde_json::from_slice::<Value>(line).ok());
            // With no whole line, nothing was sent.
            let Some(last) = last else {
                let _ = fs::remove_file(&path);
                continue;
            };
            if last["format"].as_u64() > Some(FORMAT.into()) {
                bail!("{} has a newer format than this canaryfuzz reads; upgrade canaryfuzz", path.display());
            }
            let record = CleanUpRecord::deserialize(last).with_context(|| format!("cannot read {}", path.display()))?;
            entries.push(LedgerEntry { record, path, file });
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_a_leftover_only_once_its_owner_is_gone_and_survives_a_torn_line() {
        let dir = tempfile::tempdir().unwrap();
        let private = dir.path().join(".canaryfuzz");
        let mut entry = LedgerEntry::create(&private, "store", "c1").unwrap();
        entry.record.plants.push(Plant { key: "c1-1-a.txt".into(), ..Plant::default() });
        entry.save().unwrap();
        entry.file.write_all(b"\n{\"format\": 1, \"sto").unwrap();
        assert!(LedgerEntry::leftovers(&private).unwrap().is_empty());

        entry.file.unlock().unwrap();
        let leftover = LedgerEntry::leftovers(&private).unwrap().remove(0);
        assert_eq!(leftover.record, entry.record);
        leftover.settle();
        assert!(!entry.path.exists());
    }
}
