//! The outcome of one check, and how outcomes are combined.

use crate::history::Call;
use crate::model::Node;

/// The advice for a history with too few changes of leader.
pub const DEPOSE: &str = "depose the leader with a fault, and let a successor act";

/// The answer to whether a property, or every promise, held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// It held, and the history has enough evidence to say so.
    Passed,
    /// The history proves that it did not hold.
    Violated,
    /// There is neither proof nor enough evidence.
    Inconclusive,
}

impl Verdict {
    /// The overall verdict. `any_has` says whether any promise has a given verdict.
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
        self.into()
    }
}

/// One episode in which a property did not hold.
#[derive(Clone, Debug)]
pub struct Violation {
    /// One sentence, which may hold text from the history.
    pub summary: String,
    /// When the violation first appeared.
    pub time: u64,
    /// The lines of the fewest completions that prove the violation, in ascending order.
    pub lines: Vec<usize>,
    /// All the history lines that show it, in ascending order. Never empty.
    pub instances: Vec<usize>,
    /// How long it provably lasted, where the property is about time.
    pub duration: Option<u64>,
    /// The nodes whose last log lines a report should show.
    pub logs_of: Vec<Node>,
    /// Whether a node was paused in the middle of it, which no lease can guard against.
    pub involves_pause: bool,
}

impl Violation {
    pub(super) fn new(
        summary: String,
        time: u64,
        proof: &[&Call],
        all: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self::on_lines(summary, time, proof.iter().map(|call| call.line), all)
    }

    /// Like [`Self::new`], for a proof that is not made of operations.
    pub(super) fn on_lines(
        summary: String,
        time: u64,
        proof: impl IntoIterator<Item = usize>,
        all: impl IntoIterator<Item = usize>,
    ) -> Self {
        let (mut lines, mut instances) = (Vec::from_iter(proof), Vec::from_iter(all));
        for list in [&mut lines, &mut instances] {
            list.sort_unstable();
            list.dedup();
        }
        Self { summary, time, lines, instances, duration: None, logs_of: Vec::new(), involves_pause: false }
    }

    pub(super) fn lasting(self, duration: u64) -> Self {
        Self { duration: Some(duration), ..self }
    }
}

/// A verdict with its violations or its reason.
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

    /// Any violation decides the outcome. Without one, the check passes unless evidence is missing.
    pub(super) fn of(mut violations: Vec<Violation>, missing_evidence: Option<String>) -> Self {
        violations.sort_by_key(|violation| violation.time);
        match missing_evidence {
            _ if !violations.is_empty() => Self::Violated(violations),
            Some(reason) => Self::Inconclusive(reason),
            None => Self::Passed,
        }
    }

    /// Combines the outcomes of several groups. A violation takes precedence over an inconclusive outcome.
    pub(super) fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut violations, mut missing_evidence) = (Vec::new(), None);
        for part in parts {
            match part {
                Self::Passed => {}
                Self::Violated(more) => violations.extend(more),
                Self::Inconclusive(reason) => missing_evidence = missing_evidence.or(Some(reason)),
            }
        }
        Self::of(violations, missing_evidence)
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
