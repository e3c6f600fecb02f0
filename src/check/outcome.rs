//! The outcome of one check, and how the outcomes of parts add up to that of the whole.

use crate::history::Call;
use crate::model::Node;

/// The answer to whether a property, or every promise, held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It held, and the history put it to the test.
    Passed,
    /// The history proves that it did not hold.
    Violated,
    /// There is neither proof nor enough evidence.
    Inconclusive,
}

impl Verdict {
    /// The verdict on a whole, from which verdicts its promises have.
    pub(crate) fn of_promises(any_has: impl Fn(Self) -> bool, is_in_doubt: bool) -> Self {
        if any_has(Self::Violated) {
            Self::Violated
        } else if is_in_doubt || any_has(Self::Inconclusive) {
            Self::Inconclusive
        } else {
            Self::Passed
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Violated => "violated",
            Self::Inconclusive => "inconclusive",
        }
    }
}

/// One episode in which a property did not hold.
#[derive(Clone, Debug)]
pub struct Violation {
    /// One sentence, which may hold text from the history.
    pub summary: String,
    /// When it first showed.
    pub time: u64,
    /// The fewest completions that prove it, in ascending order.
    pub lines: Vec<usize>,
    /// The lines of all operations that show it, in ascending order. Never empty.
    pub instances: Vec<usize>,
    /// How long it provably lasted, where the property is about time.
    pub duration: Option<u64>,
    /// The nodes whose last log lines a report should show.
    pub logs_of: Vec<Node>,
}

impl Violation {
    pub(super) fn new(
        summary: String,
        time: u64,
        proof: &[&Call],
        instances: impl IntoIterator<Item = usize>,
    ) -> Self {
        let ascending = |mut lines: Vec<usize>| {
            lines.sort_unstable();
            lines.dedup();
            lines
        };
        let lines = ascending(proof.iter().map(|call| call.line).collect());
        Self {
            summary,
            time,
            lines,
            instances: ascending(instances.into_iter().collect()),
            duration: None,
            logs_of: Vec::new(),
        }
    }
}

/// A verdict with what stands behind it.
#[derive(Clone, Debug)]
pub enum Outcome {
    Passed,
    /// At least one violation, in order of time.
    Violated(Vec<Violation>),
    /// The reason, and what to change.
    Inconclusive(String),
}

impl Outcome {
    pub(super) fn inconclusive(reason: &str) -> Self {
        Self::Inconclusive(reason.to_owned())
    }

    /// Violated if there is proof; otherwise passed, unless evidence is `lacking`.
    pub(super) fn of(mut violations: Vec<Violation>, lacking: Option<String>) -> Self {
        violations.sort_by_key(|violation| violation.time);
        match lacking {
            _ if !violations.is_empty() => Self::Violated(violations),
            Some(reason) => Self::Inconclusive(reason),
            None => Self::Passed,
        }
    }

    /// One violated part violates the whole; otherwise one inconclusive part makes it inconclusive.
    pub(super) fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut violations, mut lacking) = (Vec::new(), None);
        for part in parts {
            match part {
                Self::Passed => {}
                Self::Violated(more) => violations.extend(more),
                Self::Inconclusive(reason) => lacking = lacking.or(Some(reason)),
            }
        }
        Self::of(violations, lacking)
    }

    pub fn verdict(&self) -> Verdict {
        match self {
            Self::Passed => Verdict::Passed,
            Self::Violated(_) => Verdict::Violated,
            Self::Inconclusive(_) => Verdict::Inconclusive,
        }
    }

    pub fn violations(&self) -> &[Violation] {
        match self {
            Self::Violated(violations) => violations,
            _ => &[],
        }
    }
}
