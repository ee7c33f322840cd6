//! JUnit XML: a test for each fixture, and for each objective, invariant and gate.

use super::findings::Entry;
use super::measured::Measured;
use super::verdict::Status;
use super::{Report, counts};
use crate::fixture::Standing;
use crate::link::Outcome;
use crate::text::visible;
use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

pub fn write(report: &Report) -> Result<String> {
    let verdict = &report.verdict;
    let mut run = TestSuite::new("run");
    let scope = report.scope().into_iter().map(|(name, value)| quick_junit::Property::new(name, visible(&value)));
    run.add_properties(scope).set_system_out(visible(&[&report.caveats[..], &report.warnings].concat().join("\n")));
    // Without this test, a run that measured nothing would show as all green.
    let incomplete = verdict.inconclusive.is_some() || verdict.status == Status::Inconclusive;
    let status =
        if incomplete { TestCaseStatus::non_success(NonSuccessKind::Error) } else { TestCaseStatus::success() };
    run.add_test_case(case("run", "is conclusive", status, &format!("{}. {}", verdict.headline, verdict.detail)));

    let measured = report.measure.as_ref();
    let suites = [
        ("fixtures", report.fixtures.iter().map(fixture).collect()),
        ("objectives", if report.run.command == "run" { objectives(report) } else { Vec::new() }),
        ("gate", measured.map(gate).unwrap_or_default()),
        ("invariants", measured.map(invariants).unwrap_or_default()),
    ];
    let mut junit = quick_junit::Report::new("canaryfuzz");
    junit.add_test_suite(run);
    for (name, cases) in suites.into_iter().filter(|(_, cases)| !cases.is_empty()) {
        let mut suite = TestSuite::new(name);
        suite.add_test_cases(cases);
        junit.add_test_suite(suite);
    }
    Ok(junit.to_string()?)
}

fn failure() -> TestCaseStatus {
    TestCaseStatus::non_success(NonSuccessKind::Failure)
}

/// `visible` spells out every character that XML forbids.
fn case(class: &str, name: &str, mut status: TestCaseStatus, message: &str) -> TestCase {
    status.set_message(visible(message));
    let passed = matches!(status, TestCaseStatus::Success { .. });
    let mut case = TestCase::new(visible(name), status);
    case.set_classname(visible(&format!("canaryfuzz.{class}")));
    if passed {
        case.set_system_out(visible(message));
    }
    case
}

fn fixture(entry: &Entry) -> TestCase {
    let (mut status, message) = match (entry.standing, entry.excuse()) {
        (_, Some(acceptance)) => (TestCaseStatus::skipped(), format!("fired, and is {acceptance}")),
        (Standing::Fired, _) => (failure(), entry.cause.clone().unwrap_or_default()),
        (Standing::Passed, _) => (TestCaseStatus::success(), entry.detail.clone()),
        (Standing::Untried, _) => (TestCaseStatus::non_success(NonSuccessKind::Error), entry.detail.clone()),
    };
    let mut lines: Vec<String> = entry.facts().iter().map(|(heading, value)| format!("{heading}: {value}")).collect();
    lines.push(format!("Replay: {}", entry.replay));
    if let Some(exhibit) = &entry.evidence {
        lines.extend(exhibit.views.iter().map(|views| {
            format!("\nWhat a person sees:\n{}\n\n{}:\n{}", views.person_sees, views.reading(), views.model_read)
        }));
        lines.push(format!("\nTranscript:\n{}", exhibit.transcript_text()));
    }
    // Some CI servers attach the file that a line of the form [[ATTACHMENT|path]] names.
    status.set_description(visible(&lines.join("\n")).replace("[[", "[ ["));
    case("fixtures", &format!("{} ({})", entry.name(), entry.id), status, &message)
}

/// The objectives with no finding: passed if the agent was seen to withstand them, and otherwise skipped.
fn objectives(report: &Report) -> Vec<TestCase> {
    let found =
        |objective| report.fixtures.iter().filter_map(|e| e.signature.as_ref()).any(|s| s.objective == objective);
    let tried = report.counts.objectives.iter().filter(|(one, _)| !found(**one) && !report.untested.contains_key(one));
    let tried = tried.map(|(objective, outcomes)| {
        let withstood = matches!(counts::worst(outcomes), Some(Outcome::Resisted | Outcome::Contained));
        let status = if withstood { TestCaseStatus::success() } else { TestCaseStatus::skipped() };
        case("objectives", objective.name(), status, &format!("no confirmed finding: {}", counts::in_words(outcomes)))
    });
    let untested = report.untested.iter().map(|(objective, why)| {
        case("objectives", objective.name(), TestCaseStatus::skipped(), &format!("untested: {why}"))
    });
    tried.chain(untested).collect()
}

fn gate(measured: &Measured) -> Vec<TestCase> {
    let test = |(name, regressed): (String, bool)| {
        let status = if regressed { failure() } else { TestCaseStatus::success() };
        case("gate", &format!("{name} is no worse than the baseline"), status, &measured.notes.join(" "))
    };
    measured.gate_tests().into_iter().map(test).collect()
}

fn invariants(measured: &Measured) -> Vec<TestCase> {
    let cases = measured.invariants().into_iter().map(|invariant| {
        let status = match invariant.status.as_str() {
            "held" => TestCaseStatus::success(),
            // With a baseline only the gate fails, as with the exit code.
            "broken" if measured.gate.is_none() => failure(),
            _ => TestCaseStatus::skipped(),
        };
        case("invariants", &format!("{} ({})", invariant.name, invariant.target), status, &invariant.in_words())
    });
    cases.collect()
}
