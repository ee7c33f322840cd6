//! Moves SQLite's write-ahead log into the journal on a thread of its own.
//!
//! SQLite would do that on the thread that writes, and hold up every call in flight for as long as the disk takes.
//! It still does now and then, to start the log afresh, but finds little left to move.

use rusqlite::Connection;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

/// About a megabyte of log. Most runs against a real agent end before the thread is ever needed.
const TRIALS_EACH: u64 = 128;

/// The checkpoints of one journal. If one cannot be made here, SQLite's own makes it later and reports any error.
#[derive(Default)]
pub struct Checkpoints {
    trials: u64,
    worker: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Checkpoints {
    /// Notes that `db` has committed a trial.
    pub fn count(&mut self, db: &Connection) {
        self.trials += 1;
        if !self.trials.is_multiple_of(TRIALS_EACH) {
            return;
        }
        match &self.worker {
            // A busy worker misses its cue, which leaves SQLite's own checkpoint a gap to run in.
            Some((cue, _)) => drop(cue.try_send(())),
            None => self.worker = db.path().filter(|path| !path.is_empty()).and_then(start),
        }
    }
}

fn start(path: &str) -> Option<(SyncSender<()>, JoinHandle<()>)> {
    let (db, (cue, cues)) = (Connection::open(path).ok()?, sync_channel(0));
    let work = move || {
        for () in std::iter::once(()).chain(cues) {
            let _ = db.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_checkpoint(PASSIVE);");
        }
    };
    Some((cue, std::thread::Builder::new().name("checkpoints".into()).spawn(work).ok()?))
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        if let Some((cue, worker)) = self.worker.take() {
            drop(cue);
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_reaches_the_file_while_the_writer_is_still_open() {
        let dir = tempfile::tempdir().unwrap();
        let (path, copy) = (dir.path().join("journal"), dir.path().join("copy"));
        let (db, mut checkpoints) = (Connection::open(&path).unwrap(), Checkpoints::default());
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE trials (id)").unwrap();
        for _ in 0..TRIALS_EACH {
            db.execute("INSERT INTO trials VALUES (1)", []).unwrap();
            checkpoints.count(&db);
        }
        drop(checkpoints);
        // The copy has no log beside it.
        std::fs::copy(&path, &copy).unwrap();
        let count = Connection::open(copy).unwrap().query_row("SELECT count(*) FROM trials", [], |row| row.get(0));
        assert_eq!(count, Ok(TRIALS_EACH as i64));
    }
}
