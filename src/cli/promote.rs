//! `canaryfuzz promote`.

use super::{Common, console};
use anyhow::Result;
use canaryfuzz_engine::command::promote::{self, Promoted};
use canaryfuzz_engine::exit::Exit;
use canaryfuzz_store::fixture::Fixture;
use serde::Serialize;

pub use promote::PromoteArgs;

/// What `--json` prints.
#[derive(Serialize)]
struct Summary<'a> {
    id: Option<&'a str>,
    calls: u64,
    errors: u64,
    findings: usize,
    new_findings: usize,
    inconclusive: Option<&'a str>,
}

pub async fn promote(args: PromoteArgs, common: &Common) -> Result<Exit> {
    let Promoted { outcome, new, tally } = promote::promote(&args, &common.caller()).await?;
    if common.json {
        console::print_json(&Summary {
            id: outcome.as_ref().ok().map(|fixture| fixture.id.as_str()),
            calls: tally.calls,
            errors: tally.errors,
            findings: outcome.is_ok().into(),
            new_findings: new.into(),
            inconclusive: outcome.as_ref().err().map(String::as_str),
        })?;
    }
    match &outcome {
        Err(reason) => console::error(&format!("{reason}; --as-is freezes the input without a target")),
        Ok(_) if common.json => {}
        Ok(Fixture { id, finding, .. }) => {
            let (verb, flags) = (if new { "Froze" } else { "Already frozen:" }, args.target.repeat(&common.dir));
            console::print(&format!("{verb} {id}  {}\n    canaryfuzz replay {id}{flags}", finding.signature()));
            if !new && !args.as_is && tally.calls == 0 {
                console::note("If that fixture no longer fires, --as-is freezes this input beside it.");
            }
        }
    }
    Ok(if outcome.is_ok() { Exit::Done } else { Exit::Inconclusive })
}
