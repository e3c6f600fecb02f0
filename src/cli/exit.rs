//! The exit codes, and the failures that lead to them.

use crate::check::Verdict;

/// Every way in which the program ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Every promise held, on evidence.
    Passed = 0,
    /// A promise was broken. This outranks `Inconclusive` and `Broken`.
    Violated = 1,
    /// Bad arguments or a bad file.
    BadInput = 2,
    /// Neither proof nor enough evidence.
    Inconclusive = 3,
    /// The tool, the machine or the cluster's start-up failed.
    Broken = 4,
    /// Ctrl-C or SIGTERM.
    Interrupted = 130,
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Passed => Self::Passed,
            Verdict::Violated => Self::Violated,
            Verdict::Inconclusive => Self::Inconclusive,
        }
    }
}

/// A command that could not do its job. The message names the cause and the next step.
#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
}

impl Failure {
    pub fn bad_input(message: impl ToString) -> Self {
        Self { exit: Exit::BadInput, message: message.to_string() }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self { exit: Exit::Broken, message: format!("{error:#}") }
    }
}
