//! The header and the clients' lines of a history, as a run writes them.

use std::ops::Not;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::IntoStaticStr;

use super::call::{Kind, Phase};
use super::model::Model;
use super::work::WorkInfo;
use crate::model::{Epoch, Node, Process, Promises};

/// The first line of a history.
#[derive(Clone, Debug, Serialize)]
pub struct Header {
    pub format: u32,
    pub nodes: Vec<Node>,
    /// Left out if the run has both a set and registers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    pub promises: Promises,
    pub silence: String,
    pub torn: bool,
    pub failover: String,
    /// The nodes that may lead.
    pub candidates: Vec<Node>,
    /// How many candidates it takes to elect a leader.
    pub quorum: usize,
    /// Whether the writes are those that the nodes chose to send to a witness.
    #[serde(skip_serializing_if = "Not::not")]
    pub witness: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<WorkInfo>,
    /// Whether the programs are meant to report assertions.
    #[serde(skip_serializing_if = "Not::not")]
    pub assertions: bool,
    pub run: RunInfo,
}

/// How a run was started. Only `dethrone run` writes this, and such a history must have an `end` note.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    pub version: String,
    pub workload: String,
    /// The directory of the workload's file and programs. A built-in workload has none.
    #[serde(rename = "folder", skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<String>,
    pub params: serde_json::Map<String, Value>,
    pub plan: String,
    pub duration: String,
    /// Whether the run went on, past `duration` if need be, until it had tried each kind of fault.
    #[serde(skip_serializing_if = "Not::not")]
    pub tries_each_kind: bool,
    /// How long the cluster was given to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_within: Option<String>,
    /// The promises that are in force only because every run makes them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub default_promises: Vec<String>,
    pub seed: u64,
    pub runtime: String,
    /// A run in real time has no speed. In any other, all times are on the cluster's clocks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    /// An image that was named on the command line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The arguments of `dethrone` that start the same run again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The property that `--expect` named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    /// When the run began, by the wall clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub began: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
}

/// Why a node redirected or refused a routed client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Redirect {
    Moved,
    Ask,
    TryAgain,
    ClusterDown,
    /// One more `MOVED` or `ASK` at the limit of hops, which was not followed.
    #[strum(serialize = "at the limit of hops")]
    Loop,
}

impl Redirect {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A client's line: an invocation or a completion.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Operation {
    /// Nanoseconds since the run began.
    pub time: u64,
    pub process: Process,
    #[serde(rename = "type")]
    pub phase: Phase,
    pub f: Kind,
    pub node: Node,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(rename = "final", skip_serializing_if = "Not::not")]
    pub is_final: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leads: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<Epoch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<Node>,
    /// Why the node redirected a routed client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redirect: Option<Redirect>,
    /// On a completion, summaries of the request and the reply for people to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<String>,
    /// Why the outcome is not `ok`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A reply came, but one of the workload's expressions could not be evaluated on it.
    #[serde(skip_serializing_if = "Not::not")]
    pub unreadable: bool,
    /// What expressions see of a probe's reply. The user's own checks read it, and the history does not keep it.
    #[serde(skip)]
    pub variables: Option<Arc<Value>>,
}

impl Operation {
    /// An invocation with no argument.
    pub fn invocation(time: u64, process: Process, f: Kind, node: Node) -> Self {
        Self { time, process, f, node, ..Self::default() }
    }
}
