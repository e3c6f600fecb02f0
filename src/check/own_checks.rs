//! The verdict on one of the user's own checks, from the results that the run recorded.

use std::collections::BTreeMap;

use super::group::split_by;
use super::{Outcome, Violation};
use crate::history::{CheckResult, CheckVerdict, History, Noted};
use crate::model::{OwnKind, Property};

pub struct OwnResults<'h> {
    history: &'h History,
    by_name: BTreeMap<Property, Vec<&'h Noted<CheckResult>>>,
}

impl<'h> OwnResults<'h> {
    pub fn of(history: &'h History) -> Self {
        Self { history, by_name: split_by(&history.nemesis.checks, |result| result.name) }
    }

    pub fn check(&self, property: Property) -> Outcome {
        let last = |verdict| self.with(property, verdict).last().map(|result| result.note.clone());
        let unreached = || match property.own_kind() {
            Some(OwnKind::Expect) => {
                "the run never got to this step; the notes say whether its round was cut short"
            }
            Some(OwnKind::Assert) => {
                "no program reported this assertion; see that its message is spelt like this, or try a hunt"
            }
            Some(OwnKind::Invariant | OwnKind::Checker) | None => {
                "the run recorded no result for it; see that its name is spelt as in the workload, and that the run finishes"
            }
        };
        let missing_evidence = self.blind_spot(property).or_else(|| match last(CheckVerdict::Passed) {
            Some(_) => None,
            None => Some(last(CheckVerdict::Inconclusive).unwrap_or(unreached().to_owned())),
        });
        let violations =
            self.with(property, CheckVerdict::Violated).map(|result| violation(self.history, result));
        Outcome::of(violations.collect(), missing_evidence)
    }

    /// How the check itself went wrong, if it did.
    pub fn blind_spot(&self, property: Property) -> Option<String> {
        self.with(property, CheckVerdict::Error).next().map(|result| result.note.clone())
    }

    fn with(
        &self,
        property: Property,
        verdict: CheckVerdict,
    ) -> impl Iterator<Item = &'h Noted<CheckResult>> {
        self.by_name
            .get(&property)
            .into_iter()
            .flatten()
            .copied()
            .filter(move |result| result.verdict == verdict)
    }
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
