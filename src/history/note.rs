//! The nemesis's notes: what it saw or decided, as opposed to the changes that it made. Each is one `info` line.

use std::ops::Not;

use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::traffic::Traffic;
use super::work::WorkReport;
use crate::fault::{ChangeId, FaultKind};
use crate::model::{ExitCause, Node, Property};

#[derive(Debug, Serialize, Deserialize, VariantNames)]
#[serde(tag = "f", content = "value", rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Note {
    Round(RoundStart),
    Omit(Omission),
    /// A process ended by itself, so its node may be down.
    Exit(Exit),
    /// A process ended with an exit code that the workload expects, and is restarted.
    Respawn(Exit),
    /// A step was left out. With `nodes`, it would have changed nothing on them. Without `nodes`, it had no target.
    Skip(Remark),
    /// A wait reached its limit.
    Unmet(Remark),
    Starved(Starvation),
    Landed(LateLanding),
    /// What the links have carried. It comes just before the end.
    Traffic {
        traffic: Traffic,
    },
    Trial(TrialEnd),
    Work(WorkReport),
    Check(CheckResult),
    /// The last line of a run, but for the verdicts of external checkers.
    End(RunEnd),
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RoundStart {
    /// The round's index in the saved plan.
    #[serde(rename = "round")]
    pub index: Option<usize>,
    pub note: String,
}

/// A kind of fault that a run does not test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omission {
    pub kind: FaultKind,
    #[serde(rename = "note", default)]
    pub why: String,
    /// If the user asked for this kind, the run cannot pass.
    #[serde(rename = "asked", default, skip_serializing_if = "Not::not")]
    pub is_asked_for: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub nodes: Vec<Node>,
    pub process: Option<String>,
    pub cause: Option<ExitCause>,
    pub note: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remark {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    pub note: String,
    /// Whether an unmet wait ended the run.
    #[serde(skip_serializing_if = "Not::not")]
    pub gave_up: bool,
}

impl Remark {
    pub fn new(nodes: Vec<Node>, note: String) -> Self {
        Self { nodes, note, gave_up: false }
    }
}

/// A fault that had met nothing when its change ended has had an effect since.
#[derive(Debug, Serialize, Deserialize)]
pub struct LateLanding {
    pub id: ChangeId,
    pub note: String,
}

/// The harness, or a timer of `nodes`, did not get to run from `since` until the note's time.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Starvation {
    pub since: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    /// There is a note if the network lost or delayed frames.
    pub note: Option<String>,
}

/// A trial of a measurement is over. It began at `since`, with a fault of the leader in `nodes` if there is one.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialEnd {
    pub since: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    pub trial: TrialMark,
    pub note: String,
}

/// What only the controller knows of a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialMark {
    pub group: Option<String>,
    /// The completion time of the first probe from which one survivor led and the others said no.
    pub agreed: Option<u64>,
    /// How many packets the nodes sent to each other until then.
    pub packets: u64,
    /// The highest rate of those packets, per second.
    pub peak: u64,
}

/// One result of one of the user's own checks.
#[derive(Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub name: Property,
    pub verdict: CheckVerdict,
    #[serde(default)]
    pub note: String,
    /// The nodes whose logs may explain a violation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    /// The lines of the history that a checker gave as its proof.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<usize>,
}

impl CheckResult {
    pub fn new(name: Property, verdict: CheckVerdict, note: String) -> Self {
        Self { name, verdict, note, nodes: Vec::new(), lines: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckVerdict {
    Passed,
    Violated,
    /// This result is no evidence, though another may be.
    Inconclusive,
    /// The check itself went wrong, and so may have missed a violation.
    Error,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RunEnd {
    pub ending: Option<Ending>,
    /// Why the run failed.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Finished,
    Interrupted,
    Failed,
}

/// A line of another harness's nemesis, or a note of a kind that this version does not know.
#[derive(Debug, Default)]
pub struct ForeignNote {
    pub f: String,
    /// The nodes that its value names, if it has nothing else.
    pub nodes: Vec<Node>,
    /// Its `f` and its value as text.
    pub text: String,
}
