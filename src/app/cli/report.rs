//! `canaryfuzz report`.

use super::{Common, console};
use crate::app::exit::Exit;
use crate::base::files;
use crate::base::text;
use crate::report::{Format, Report};
use crate::store::workspace::Workspace;
use anyhow::{Context, Result};
use clap::Args;
use std::path::PathBuf;

#[derive(Args, Debug)]
pub struct ReportArgs {
    /// A file ending in .html, .md, .json, .xml (JUnit) or .sarif (repeats) [default: .canaryfuzz/report.html]
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// The run's number in the journal [default: the latest]
    #[arg(long, value_name = "N")]
    run: Option<i64>,
}

pub fn report(ReportArgs { mut out, run }: ReportArgs, common: &Common) -> Result<Exit> {
    // A mistake in the last name should not leave the first files written.
    out.iter().try_for_each(|path| Format::of(path).map(drop))?;
    let workspace = Workspace::existing(&common.dir)?;
    let report = Report::load(&workspace, run)?;
    if out.is_empty() && !common.json {
        out.push(workspace.private()?.join("report.html"));
    }
    for path in &out {
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        files::write_atomically(path, report.write(Format::of(path)?)?.as_bytes())?;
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
