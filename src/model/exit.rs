//! Why a process ended though no fault was aimed at it.

use serde::{Deserialize, Serialize};

/// The cause of an exit, as the node's agent saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitCause {
    /// The process chose to exit with this code.
    Code(i32),
    /// The process died of a signal that indicates a bug, such as SIGSEGV.
    Signal,
    /// The process died of any other signal, which the agent did not send.
    Killed,
    /// The process ended just after printing a panic, a failed assertion or an uncaught exception.
    Panic,
    /// The kernel killed the process for lack of memory.
    OutOfMemory,
    /// The process hit one of the harness's limits, or the harness could not start it.
    Harness,
}
