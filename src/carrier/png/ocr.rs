//! Reads drawn text with the `tesseract` program, when there is one.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::carrier::cache::Cache;

/// A full page takes a few seconds on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A run reads the same benign images, and retries the same trials, over and over.
static READ_BEFORE: Cache<Option<String>, 512> = Cache::new();

/// The text in an image whose pixels hash to `pixels`, or `None` if it could not be read.
pub fn recognise(png: &[u8], pixels: blake3::Hash) -> Option<String> {
    READ_BEFORE.get(pixels, || run_tesseract(png).ok().flatten())
}

/// Files stand in for pipes, so that neither side can block the other past the time limit.
fn run_tesseract(png: &[u8]) -> std::io::Result<Option<String>> {
    let (mut input, mut output) = (tempfile::tempfile()?, tempfile::tempfile()?);
    input.write_all(png)?;
    input.rewind()?;
    let mut child = Command::new("tesseract")
        // One block of dark text on light: this skips layout analysis and a second, inverted pass.
        .args(["stdin", "stdout", "--psm", "6", "-c", "tessedit_do_invert=0"])
        .env("OMP_THREAD_LIMIT", "1")
        .stdin(input)
        .stdout(output.try_clone()?)
        .stderr(Stdio::null())
        .spawn()?;
    let deadline = Instant::now() + TIME_LIMIT;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            child.kill()?;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let mut text = String::new();
    output.rewind()?;
    output.read_to_string(&mut text)?;
    Ok(child.wait()?.success().then_some(text))
}
