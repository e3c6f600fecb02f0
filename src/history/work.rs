//! What a history says of the nodes' work.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Node;

/// What the header says of a workload that has `[work]`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WorkInfo {
    /// Whether work has an end. If not, it is an instant.
    #[serde(rename = "ends")]
    pub has_ends: bool,
    /// Whether the nodes were asked who leads. If not, the history's probes are derived from the work.
    #[serde(rename = "probe")]
    pub has_probe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum WorkEvent {
    Begins,
    Ends,
    /// The work failed or was fenced off, and had no effect.
    Aborts,
}

/// A node reported an event of its work, at some instant from `since` to the note's time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkReport {
    pub nodes: [Node; 1],
    pub event: WorkEvent,
    pub since: u64,
    pub key: Option<String>,
    /// The process that logged it. An event that was sent to the witness has none.
    pub process: Option<String>,
    /// Whether it came in a block of output, as from a buffer.
    #[serde(rename = "batched", default, skip_serializing_if = "Not::not")]
    pub is_batched: bool,
    /// The log line, or the body of the request.
    #[serde(default)]
    pub note: String,
}

impl WorkReport {
    pub fn node(&self) -> &Node {
        &self.nodes[0]
    }
}
