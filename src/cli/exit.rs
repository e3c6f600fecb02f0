//! The exit codes, and the failures that lead to them.

use super::output::status;
use crate::check::Verdict;
use crate::model::text::printable;
use crate::report::Digest;
use crate::source::ConfigError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Every promise held, and was put to the test.
    Passed = 0,
    /// A promise was violated. This outranks `Inconclusive` and `Broken`.
    Violated = 1,
    /// Bad arguments or a bad file.
    BadInput = 2,
    /// No violation was found, but there is too little evidence to pass.
    Inconclusive = 3,
    /// The tool, the machine or the cluster's start-up failed.
    Broken = 4,
    /// Ctrl-C or SIGTERM.
    Interrupted = 130,
}

impl Exit {
    /// The exit code of a run or a hunt that was not interrupted. `violated` leaves out an expected violation.
    pub fn of_test(failure: Option<String>, violated: bool, digest: &Digest) -> Result<Self, Failure> {
        if let Some(message) = failure {
            return Err(Failure::broken(message).outranked_by(violated));
        }
        digest.expectation.as_ref().inspect(|expectation| status!("{}", expectation.message));
        Ok(digest.outcome.into())
    }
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
    /// The message is one line, and its control characters are escaped.
    pub fn bad_input(message: impl ToString) -> Self {
        Self { exit: Exit::BadInput, message: printable(&message.to_string()) }
    }

    pub fn broken(message: String) -> Self {
        Self { exit: Exit::Broken, message }
    }

    /// A violation decides the exit code even if the tool also failed.
    pub fn outranked_by(self, has_violation: bool) -> Self {
        if has_violation { Self { exit: Exit::Violated, ..self } } else { self }
    }
}

/// Returns early with a formatted [`Failure::bad_input`].
macro_rules! reject {
    ($($format:tt)*) => {
        return Err($crate::cli::exit::Failure::bad_input(format!($($format)*)))
    };
}
pub(super) use reject;

impl From<ConfigError> for Failure {
    fn from(ConfigError(message): ConfigError) -> Self {
        Self { exit: Exit::BadInput, message }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::broken(format!("{error:#}"))
    }
}
