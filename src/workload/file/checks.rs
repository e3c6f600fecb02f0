//! The tables of a workload file that say how to see the nodes' work, and that hold the user's own checks.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::history::WorkEvent;
use crate::source::{Spanned, Text, TextList};

/// How the candidates report their work. With this table, `[probe]` is optional.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [work]")]
pub struct Work {
    pub log: Option<Spanned<WorkLog>>,
    /// The events that the program posts to `witness.url`, such as ["begins", "ends"].
    pub witness: Option<Spanned<Vec<WorkEvent>>>,
}

/// Regular expressions for the lines that a program prints about its jobs. In each, a group named `key` may capture
/// which job it is.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { begins = 'job start', ends = 'job done' }")]
pub struct WorkLog {
    /// Matches the line that says that a job begins.
    pub begins: Text,
    /// Matches the line that says that a job is done. Without it, a job counts as an instant.
    pub ends: Option<Text>,
    /// Matches the line that says that a job failed or was fenced off, and so had no effect.
    pub aborts: Option<Text>,
    /// The process that prints these lines. The default is every process of a candidate.
    pub process: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [invariant.NAME]")]
pub struct Invariant {
    /// An expression over `reply.NODE`, `replies` and `leaders` that must stay true.
    pub that: Text,
    /// For how long the expression may be false, as in "2s".
    pub grace: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [checker.NAME]")]
pub struct Checker {
    /// A program on this machine that reads the history from its standard input, and prints a verdict.
    pub command: TextList,
    /// How long it may take. The default is a minute.
    pub timeout: Option<Text>,
}
