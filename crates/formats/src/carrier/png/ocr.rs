//! Reads the text of other people's images with the `tesseract` program, when there is one.

use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A full page takes a few seconds on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The text in an image, or `None` if it could not be read.
pub fn recognise(png: &[u8]) -> Option<String> {
    run_tesseract(png).ok().flatten()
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
