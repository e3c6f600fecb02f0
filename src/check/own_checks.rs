//! The verdict on one of the user's own checks, from the results that the run recorded.

use super::{Outcome, Violation};
use crate::history::{CheckResult, CheckVerdict, History, Noted};
use crate::model::{OwnKind, Property};

pub fn check(history: &History, property: Property) -> Outcome {
    let last = |verdict| results(history, property, verdict).last().map(|result| result.note.clone());
    let unreached = || {
        match property.own_kind() {
        Some(OwnKind::Expect) => "the run never got to this step; the notes say whether its round was cut short".to_owned(),
        _ => "the run recorded no result for it; see that its name is spelt as in the workload, and that the run finishes".to_owned(),
    }
    };
    let missing_evidence = blind_spot(history, property).or_else(|| match last(CheckVerdict::Passed) {
        Some(_) => None,
        None => Some(last(CheckVerdict::Inconclusive).unwrap_or_else(unreached)),
    });
    let violations =
        results(history, property, CheckVerdict::Violated).map(|result| violation(history, result));
    Outcome::of(violations.collect(), missing_evidence)
}

/// How the check itself went wrong, if it did.
pub fn blind_spot(history: &History, property: Property) -> Option<String> {
    results(history, property, CheckVerdict::Error).next().map(|result| result.note.clone())
}

fn results(
    history: &History,
    property: Property,
    verdict: CheckVerdict,
) -> impl Iterator<Item = &Noted<CheckResult>> {
    history.nemesis.checks.iter().filter(move |result| result.name == property && result.verdict == verdict)
}

fn violation(history: &History, result: &Noted<CheckResult>) -> Violation {
    // A checker's verdict comes after the run, so only the lines that it names say when the violation happened.
    let calls = history.clients.calls.iter().map(|call| (call.line, call.completed));
    let named = calls.chain(history.nemesis.work.iter().map(|report| (report.line, report.time)));
    let time = named.filter(|(line, _)| result.lines.contains(line)).map(|(_, time)| time).max();
    let lines = if result.lines.is_empty() { vec![result.line] } else { result.lines.clone() };
    let on = result.nodes.first().map(|node| format!("on {node}, ")).unwrap_or_default();
    let violation = Violation::on_lines(on + &result.note, time.unwrap_or(result.time), lines.clone(), lines);
    Violation { logs_of: result.nodes.clone(), ..violation }
}
