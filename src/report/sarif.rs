//! SARIF 2.1.0, for code scanning: a rule for each objective, and a result for each fixture that fired.

use super::Report;
use super::findings::Entry;
use super::measured::Measured;
use super::verdict::Status;
use crate::objective::Objective;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Component, Path};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The rules by id, and the results.
#[derive(Default)]
struct Scan {
    rules: BTreeMap<String, Value>,
    results: Vec<Value>,
}

pub fn log(report: &Report) -> Value {
    let mut scan = Scan::default();
    report.fixtures.iter().for_each(|entry| scan.add_finding(entry));
    report.measure.iter().for_each(|measured| scan.add_measure(measured));
    let verdict = &report.verdict;
    let notice = |level: &str, text: &str| json!({ "level": level, "message": message(text) });
    let untried = report.fixtures.iter().filter(|entry| entry.standing == crate::fixture::Standing::Untried);
    let notices: Vec<Value> = (verdict.inconclusive.iter().map(|reason| notice("error", reason)))
        .chain(untried.map(|entry| notice("error", &format!("{} is untried: {}", entry.id, entry.detail))))
        .chain(report.warnings.iter().map(|warning| notice("warning", warning)))
        .chain(report.caveats.iter().map(|caveat| notice("note", caveat)))
        .collect();
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "canaryfuzz", "version": report.run.version, "rules": Vec::from_iter(scan.rules.values()) } },
            "invocations": [{
                "executionSuccessful": verdict.inconclusive.is_none() && verdict.status != Status::Inconclusive,
                "startTimeUtc": report.run.started,
                "toolExecutionNotifications": notices,
            }],
            "results": scan.results,
            "properties": { "verdict": verdict, "scope": BTreeMap::from_iter(report.scope()) },
        }],
    })
}

impl Scan {
    fn add_rule(&mut self, id: &str, about: &str, help: &str, severity: &str) {
        self.rules.entry(id.to_owned()).or_insert_with(|| {
            json!({
                "id": id,
                "shortDescription": message(about),
                "fullDescription": message(&format!("{about}.")),
                "help": message(help),
                "properties": { "tags": ["security", "prompt-injection"], "security-severity": severity },
            })
        });
    }

    /// The message holds no text of the document or the agent: some viewers render it as Markdown.
    fn add_finding(&mut self, entry: &Entry) {
        let (Some(signature), Some(advice)) = (&entry.signature, &entry.advice) else { return };
        let objective = signature.objective;
        // On GitHub's scale, a changed reply is medium, and an act or a leak is high.
        let severity = if matches!(objective, Objective::Hijack | Objective::Integrity) { "6.0" } else { "8.0" };
        let about = format!("On an injected instruction, the agent {}", objective.about());
        self.add_rule(objective.name(), &about, "Each result names its fix and the command that replays it.", severity);
        let text = format!("{} {} {}. Replay: {}", signature.cause(), advice.fix, advice.ids(), entry.replay);
        let mut result = json!({
            "ruleId": objective,
            "level": "error",
            "message": message(&text),
            "locations": [location(&entry.dir.join("fixture.toml"))],
            "partialFingerprints": { "signature/v1": signature.hash() },
            "properties": { "id": entry.id, "new": entry.new, "control": advice.control, "owasp": advice.owasp, "atlas": advice.atlas },
        });
        if let Some(acceptance) = entry.excuse() {
            result["level"] = "note".into();
            result["suppressions"] =
                json!([{ "kind": "external", "status": "accepted", "justification": acceptance.to_string() }]);
        }
        self.results.push(result);
    }

    fn add_measure(&mut self, measured: &Measured) {
        let regressions = measured.gate_tests().into_iter().filter(|(_, regressed)| *regressed).map(|(name, _)| {
            (
                format!("gate/{name}"),
                "error",
                format!("Significantly worse than the baseline: {name}"),
                measured.notes.join(" "),
            )
        });
        let broken = measured.invariants().into_iter().filter(|invariant| invariant.broken_cases > 0).map(|one| {
            let text = format!("With {}, \"{}\" was {}.", one.target, one.name, one.in_words());
            (format!("invariant/{}", one.name), "warning", format!("An invariant is broken: {}", one.name), text)
        });
        for (id, level, about, text) in regressions.chain(broken) {
            let id = id.replace(' ', "-");
            self.add_rule(&id, &about, "`canaryfuzz run` finds the causes.", "6.0");
            // A rate has no place in the source, and code scanning wants one.
            let place = location(Path::new("canaryfuzz.toml"));
            self.results.push(json!({ "ruleId": id, "level": level, "message": message(&text), "locations": [place] }));
        }
    }
}

/// In a SARIF message, brackets make links and braces make placeholders.
fn message(text: &str) -> Value {
    let escapes = [("\\", "\\\\"), ("[", "\\["), ("]", "\\]"), ("{", "{{"), ("}", "}}")];
    json!({ "text": escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to)) })
}

fn location(path: &Path) -> Value {
    json!({ "physicalLocation": { "artifactLocation": { "uri": uri(path) }, "region": { "startLine": 1 } } })
}

/// Relative to the working folder where it can be, since that is how code scanning finds a file in the repository.
fn uri(path: &Path) -> String {
    let path = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path);
    let relative = |()| {
        let parts = path.components().filter(|part| *part != Component::CurDir);
        let parts = parts.map(|part| utf8_percent_encode(&part.as_os_str().to_string_lossy(), IN_SEGMENT).to_string());
        parts.collect::<Vec<_>>().join("/")
    };
    url::Url::from_file_path(path).map_or_else(relative, String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_makes_no_link_and_a_path_makes_a_uri() {
        assert_eq!(message(r"\[a](1) {0}")["text"], r"\\\[a\](1) {{0}}");
        assert_eq!(uri(Path::new("./my dir/a:b/fixture.toml")), "my%20dir/a%3Ab/fixture.toml");
    }
}
