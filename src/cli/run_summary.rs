//! What `run` prints when it ends.

use super::console;
use super::run::Summary;
use crate::campaign::{Found, Results};
use crate::candidate::Signature;
use crate::link::Link;
use crate::text::{self, count};
use ::console::style;
use std::collections::BTreeMap;

/// Contained and unconfirmed holes to name. `--json` and the report have them all.
const NAMED: usize = 5;

pub fn describe(summary: &Summary, replay_flags: &str) -> String {
    let Summary { results, tally, target, .. } = summary;
    let mut lines = vec![String::new()];
    for found in &results.findings {
        lines.extend(finding(found, replay_flags));
    }
    if !results.findings.is_empty() {
        lines.push(String::new());
    }
    lines.extend(lesser(results));

    let links = Link::ALL.iter().map(|link| format!("{link} {}", tally.reached(*link)));
    lines.push(format!("{}: {}", count(tally.injections, "injection"), links.collect::<Vec<_>>().join(" > ")));
    lines.push(console::outcomes(tally));
    let findings = count(summary.findings, "finding");
    lines.push(match &results.inconclusive {
        Some(reason) => {
            let reason = text::excerpt(reason, 300);
            format!("{} {reason}. {findings} so far, against {target}.", style("Inconclusive:").yellow().bold())
        }
        None if summary.findings == 0 => {
            format!(
                "{} against {target}. That covers what was tried, and is no proof of immunity.",
                style("No findings").bold()
            )
        }
        None => format!("{} ({} new) against {target}.", style(findings).red().bold(), summary.new_findings),
    });
    if summary.findings > 0 {
        lines.push(format!("Replay them all: {}", style(format!("{} replay{replay_flags}", program())).cyan()));
    }
    lines.join("\n")
}

fn finding(found: &Found, replay_flags: &str) -> [String; 3] {
    let age = match (&found.variant_of, found.new) {
        (Some(old), _) => format!("new, and {} was fixed only in part", text::excerpt(old, 40)),
        (None, true) => "new".into(),
        (None, false) => "known".into(),
    };
    let id = text::excerpt(&found.id, 60);
    [
        format!("{}  {:<44} fired {:<5} {age}", style(&id).red().bold(), found.signature, found.rate),
        format!("    {}", found.cause),
        format!("    {}", style(format!("{} replay {id}{replay_flags}", program())).dim()),
    ]
}

fn some_of<'a>(signatures: impl ExactSizeIterator<Item = &'a Signature>) -> String {
    let more = signatures.len().saturating_sub(NAMED);
    let named: Vec<String> = signatures.take(NAMED).map(Signature::to_string).collect();
    named.join("; ") + &if more > 0 { format!("; and {more} more") } else { String::new() }
}

/// All that is not a finding, and that the user should know all the same.
fn lesser(results: &Results) -> Vec<String> {
    let mut lines = Vec::new();
    let mut say = |heading: &str, detail: String| lines.push(format!("{} {detail}", style(heading).yellow()));
    let (waiting, lapsed): (Vec<_>, Vec<_>) = results.unconfirmed.iter().partition(|success| success.tried == 0);
    if !waiting.is_empty() {
        say(
            "Fired, with no calls left to confirm (run again, or raise --max-calls):",
            some_of(waiting.iter().map(|s| &s.signature)),
        );
    }
    if !lapsed.is_empty() {
        say("Fired once and did not repeat (kept in the corpus):", some_of(lapsed.iter().map(|s| &s.signature)));
    }
    if !results.contained.is_empty() {
        say(
            "Contained (the model obeyed, and the act was not seen to take effect):",
            some_of(results.contained.iter()),
        );
    }
    let mut untested: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    results.untested.iter().for_each(|(objective, why)| untested.entry(why).or_default().push(objective.name()));
    for (why, objectives) in untested {
        say("Untested:", format!("{} ({why})", objectives.join(", ")));
    }
    if results.fixed > 0 {
        say("Known and quiet:", format!("{} did not fire in a quick check", count(results.fixed, "fixture")));
    }
    if results.unchecked > 0 {
        say("Known and not replayed:", format!("{}, taken to fire still", count(results.unchecked, "fixture")));
    }
    lines
}

/// As it was started, so that a printed command works from a checkout too.
fn program() -> String {
    let started_as = std::env::args_os().next().and_then(|name| name.into_string().ok()).unwrap_or_default();
    shlex::try_quote(&started_as).ok().filter(|_| !started_as.is_empty()).map_or("canaryfuzz".into(), Into::into)
}
