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

/// In a sentence about an exit, the line that reports a panic follows these words.
pub const AFTER_PRINTING: &str = "after printing";

/// A long line is cut, at a place that depends on the numbers in it. So only this many of its words count.
const MAX_PANIC_WORDS: usize = 24;

/// A regular expression for the panic that a sentence reports, if it reports one. It tells one crash of a program from
/// another, and leaves out the numbers, which differ from one time to the next.
pub fn panic_pattern(sentence: &str) -> Option<String> {
    let (_, line) = sentence.split_once(&format!("{AFTER_PRINTING} `"))?;
    let words = line.split(|it: char| !it.is_alphanumeric() && it != '_');
    let words = words.filter(|word| !word.is_empty() && !word.contains(char::is_numeric));
    Some(Vec::from_iter(words.take(MAX_PANIC_WORDS)).join(".*")).filter(|pattern| !pattern.is_empty())
}
