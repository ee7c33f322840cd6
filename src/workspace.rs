//! The workspace: where things are kept, and how they are written so that a crash tears nothing.

use anyhow::{Context, Result, bail};
use std::fs::{self, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

/// A folder that holds a project's config, seeds, corpus, findings and journal.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub dir: PathBuf,
}

impl Workspace {
    /// The folder need not exist yet.
    pub fn at(dir: &Path) -> Result<Workspace> {
        if dir.exists() && !dir.is_dir() {
            bail!("the workspace {} is a file; give --dir a folder", dir.display());
        }
        Ok(Workspace { dir: dir.to_owned() })
    }

    /// For commands that only make sense on what is there, where a mistyped `--dir` must not pass as empty.
    pub fn existing(dir: &Path) -> Result<Workspace> {
        if !dir.exists() {
            bail!("the workspace {} does not exist; check --dir", dir.display());
        }
        Workspace::at(dir)
    }

    pub fn config(&self) -> PathBuf {
        self.dir.join("canaryfuzz.toml")
    }

    pub fn corpus(&self) -> PathBuf {
        self.dir.join("corpus")
    }

    pub fn findings(&self) -> PathBuf {
        self.dir.join("findings")
    }

    pub fn journal(&self) -> PathBuf {
        self.dir.join(".canaryfuzz/journal.sqlite")
    }

    /// The folder for what git should not see, made on first use.
    pub fn private(&self) -> Result<PathBuf> {
        let dir = self.dir.join(".canaryfuzz");
        ensure_dir_with(&dir, ".gitignore", "*\n")?;
        Ok(dir)
    }

    pub fn ledger(&self) -> PathBuf {
        self.dir.join(".canaryfuzz/ledger")
    }

    /// Keeps other writers out until the result is dropped or the process dies, and clears what a killed one left.
    pub fn lock(&self, command: &str) -> Result<fs::File> {
        let path = self.private()?.join("lock");
        let file = fs::File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let holder = path.with_file_name("holder");
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let holder = fs::read_to_string(holder).unwrap_or_else(|_| "another canaryfuzz".into());
                let (dir, holder) = (self.dir.display(), crate::text::excerpt(&holder, 200));
                bail!("the workspace {dir} is in use by {holder}; wait for it, or give this one another --dir")
            }
            // Some network file systems have no locks, which is no reason to refuse all work on them.
            Err(TryLockError::Error(_)) => return Ok(file),
        }
        let (process, now) = (std::process::id(), jiff::Timestamp::now());
        // Only a courtesy, which a full disk must not turn into a refusal to prune.
        let _ = fs::write(holder, format!("`canaryfuzz {command}`, process {process}, since {now:.0}"));
        [self.findings(), self.corpus()].iter().for_each(|dir| remove_partials(dir));
        Ok(file)
    }
}

/// Removes what [`staging`] named and nobody finished.
fn remove_partials(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|name| name.starts_with('.') && name.ends_with(".partial")) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// Makes a folder, with a marker file that tells git how to treat it.
pub fn ensure_dir_with(dir: &Path, marker: &str, text: &str) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    if !dir.join(marker).exists() {
        write_atomically(&dir.join(marker), text.as_bytes())?;
    }
    Ok(())
}

/// What is in a folder, in order, without hidden entries. A missing folder is empty.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let listed = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.and_then(|listing| listing.collect::<Result<Vec<_>, _>>()),
    };
    let listed = listed.with_context(|| format!("cannot list {}", dir.display()))?;
    let shown = listed.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = shown.map(fs::DirEntry::path).collect();
    paths.sort();
    Ok(paths)
}

/// A hidden name beside `path`, for what is not yet whole.
pub fn staging(path: &Path) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    path.with_file_name(format!(".{name}.{}.partial", std::process::id()))
}

/// Replaces a file whole or not at all.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let partial = staging(path);
    let written = fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path));
    if written.is_err() {
        let _ = fs::remove_file(&partial);
    }
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Creates a folder of files whole or not at all, and on disk before it returns.
pub fn create_dir_atomically(dir: &Path, files: &[(String, &[u8])]) -> Result<()> {
    let partial = staging(dir);
    let write = || -> std::io::Result<()> {
        fs::create_dir_all(&partial)?;
        for (name, bytes) in files {
            let mut file = fs::File::create(partial.join(name))?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        fs::rename(&partial, dir)
    };
    let written = write();
    if written.is_err() {
        let _ = fs::remove_dir_all(&partial);
    }
    written.with_context(|| format!("cannot write {}", dir.display()))
}
