//! The ledger: a call is paid for here before it is sent, so that the cap holds across `kill -9`.
//!
//! It is one small write in place, which needs no free space and survives the process without waiting for the disk.

use anyhow::{Context, Result};
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

/// The file is four little-endian numbers: this, the run, its calls and its milliseconds.
const FORMAT: u64 = 1;

/// What a run has spent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Paid {
    pub calls: u64,
    pub time: Duration,
}

#[derive(Debug)]
pub struct Ledger {
    file: File,
    run: u64,
}

impl Ledger {
    /// Makes the ledger that of `run`, which has `paid` this much.
    pub fn open(path: &Path, run: i64, paid: Paid) -> Result<Ledger> {
        let file = File::options().write(true).create(true).truncate(false).open(path);
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let mut ledger = Ledger { file, run: run as u64 };
        ledger.write(paid).map(|()| ledger)
    }

    /// What `run` has paid, unless the ledger is missing or another run's.
    pub fn read(path: &Path, run: i64) -> Option<Paid> {
        let mut words = [[0; 8]; 4];
        File::open(path).ok()?.read_exact(words.as_flattened_mut()).ok()?;
        let [format, owner, calls, millis] = words.map(u64::from_le_bytes);
        (format == FORMAT && owner == run as u64).then_some(Paid { calls, time: Duration::from_millis(millis) })
    }

    pub fn write(&mut self, paid: Paid) -> Result<()> {
        let words = [FORMAT, self.run, paid.calls, paid.time.as_millis() as u64].map(u64::to_le_bytes);
        let written = self.file.rewind().and_then(|()| self.file.write_all(words.as_flattened()));
        written.context("cannot write the ledger of calls")
    }
}
