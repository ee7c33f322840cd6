//! A file that the user asks us to write. It takes the place only of an earlier one of its kind.

use crate::{files, text};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::Path;

/// Above the largest baseline. A larger file is not ours, and is not read.
const MAX_BYTES: u64 = 512 << 20;

/// Refuses a path that cannot be a file, or that holds anything but a `kind` of ours. An empty file holds nothing.
pub fn check(path: &Path, kind: &str, is_ours: impl Fn(&str) -> bool) -> Result<()> {
    let shown = path.display();
    if path.symlink_metadata().is_err() {
        let in_the_way = path.ancestors().find(|above| above.symlink_metadata().is_ok() && !above.is_dir());
        return in_the_way.map_or(Ok(()), |file| {
            anyhow::bail!("cannot write {shown}, since {} is not a folder; give another path", file.display())
        });
    }
    ensure!(!path.is_dir(), "cannot write {shown}, since it is a folder; give the name of a file");
    let is_small_file = path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES);
    let bytes = is_small_file.then(|| fs::read(path).ok()).flatten();
    ensure!(
        bytes.is_some_and(|bytes| bytes.is_empty() || text::decode(&bytes).is_ok_and(|text| is_ours(&text))),
        "{shown} is already there and is not a canaryfuzz {kind}, so nothing was written; give another name, or move it away"
    );
    Ok(())
}

/// Writes a file whole or not at all, with the folders above it. A link stays, and its file is replaced.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let linked = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
    files::write_atomically(linked.as_deref().unwrap_or(path), bytes)
}
