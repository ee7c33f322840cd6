//! `canaryfuzz report`.

use super::{Common, console};
use anyhow::Result;
use canaryfuzz_base::{output, text};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_report::{Format, Report};
use canaryfuzz_store::workspace::Workspace;
use clap::Args;
use std::path::{Path, PathBuf};

#[derive(Args, Debug)]
pub struct ReportArgs {
    /// A file ending in .html, .md, .json, .xml (JUnit) or .sarif (repeats) [default: .canaryfuzz/report.html]
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// The run's number in the journal [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
}

/// The format that a path asks for, if a report may be written there.
fn checked_format(path: &Path) -> Result<Format> {
    let format = Format::of(path)?;
    output::check(path, "report", |text| format.recognises(text)).map(|()| format)
}

pub fn report(ReportArgs { mut out, run }: ReportArgs, common: &Common) -> Result<Exit> {
    let workspace = Workspace::existing(&common.dir)?;
    let is_default = out.is_empty() && !common.json;
    out.extend(is_default.then(|| workspace.private_path().join("report.html")));
    // A mistake in the last name should not leave the first files written.
    let formats = out.iter().map(|path| checked_format(path)).collect::<Result<Vec<_>>>()?;
    let report = Report::load(&workspace, run)?;
    let texts = formats.into_iter().map(|format| report.write(format)).collect::<Result<Vec<_>>>()?;
    if is_default {
        workspace.private()?;
    }
    for (path, text) in out.iter().zip(texts) {
        output::write(path, text.as_bytes())?;
        console::note(&format!("Wrote {}", path.display()));
    }
    let (run, verdict) = (&report.run, &report.verdict);
    console::print_masked(&match common.json {
        true => report.write(Format::Json)?.trim_end().to_owned(),
        false => text::excerpt(
            &format!("Run {} ({}) against {}: {}.", run.id, run.command, run.target, verdict.headline),
            400,
        ),
    });
    Ok(Exit::Done)
}
