//! Listing a folder that may be a project's own, where nothing that is found may be an error.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// It stops a link to a home folder from being walked for minutes.
pub const MAX_ENTRIES: usize = 100_000;

/// The files under a folder in sorted order, without those that editors and archivers leave behind.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    /// The folders that could not be listed, and links that lead nowhere.
    pub unreadable: Vec<PathBuf>,
    entries: usize,
    folders: HashSet<PathBuf>,
}

impl Listing {
    pub fn of(folder: &Path) -> Listing {
        let mut listing = Listing::default();
        if folder.is_dir() {
            listing.walk(folder);
        }
        listing
    }

    /// Whether it stopped at [`MAX_ENTRIES`].
    pub fn is_cut_short(&self) -> bool {
        self.entries > MAX_ENTRIES
    }

    fn walk(&mut self, folder: &Path) {
        let (Ok(real), Ok(entries)) = (folder.canonicalize(), folder.read_dir()) else {
            return self.unreadable.push(folder.to_owned());
        };
        if !self.folders.insert(real) {
            return;
        }
        let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        for path in paths {
            self.entries += 1;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if self.is_cut_short() {
                return;
            } else if name.starts_with(['.', '~', '#']) || name.ends_with('~') || name == "__MACOSX" {
                continue;
            }
            match path.metadata() {
                Ok(kind) if kind.is_dir() => self.walk(&path),
                Ok(kind) if kind.is_file() => self.files.push(path),
                Ok(_) => {}
                Err(_) => self.unreadable.push(path),
            }
        }
    }
}
