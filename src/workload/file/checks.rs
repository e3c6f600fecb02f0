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

/// Regular expressions for the lines that a program prints. Each may have a group named `key`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { begins = 'job start', ends = 'job done' }")]
pub struct WorkLog {
    pub begins: Text,
    /// Without it, work is an instant.
    pub ends: Option<Text>,
    /// The work failed or was fenced off, and so had no effect.
    pub aborts: Option<Text>,
    /// The process that prints them. The default is every process of a candidate.
    pub process: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [invariant.NAME]")]
pub struct Invariant {
    /// An expression over `reply.NODE`, `replies` and `leaders` that must stay true.
    pub that: Text,
    /// For how long it may be false, as in "2s".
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
