//! Writes the nemesis's lines. A change is an `invoke`, then an `ok` if it was seen to land or a `fail` if it was not.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Phase;
use super::note::Note;
use crate::fault::{Change, ClockReading, ClusterState};
use crate::model::Node;

/// One line whose process is `"nemesis"`.
#[derive(Serialize)]
#[serde(tag = "process", rename = "nemesis")]
pub struct Record {
    /// Nanoseconds since the run began.
    time: u64,
    #[serde(rename = "type")]
    phase: Phase,
    f: Value,
    value: Value,
}

/// How a change went.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Completion {
    #[serde(skip)]
    pub landed: bool,
    /// What was seen, or what went wrong.
    pub note: Option<String>,
    /// After a change of clocks, what a process of each node read.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<Node, ClockReading>,
}

/// `Ok` holds the evidence that a change landed, and `Err` the reason why it did not.
impl From<Result<String, String>> for Completion {
    fn from(seen: Result<String, String>) -> Self {
        Self { landed: seen.is_ok(), note: Some(seen.unwrap_or_else(|why| why)), readings: BTreeMap::new() }
    }
}

impl Record {
    /// The line of a change's `completion`, or with `None` that of its invocation. `state` must already include that event.
    pub fn of_change(
        time: u64,
        change: &Change,
        completion: Option<&Completion>,
        state: &ClusterState,
        failover: Duration,
    ) -> Self {
        let description = change.describe(failover);
        let mut value = json!({"ailing": state.degraded()});
        for part in [json!(change), json!(completion), description.fields] {
            overlay(&mut value, part);
        }
        let phase = completion.map_or(Phase::Invoke, |it| if it.landed { Phase::Ok } else { Phase::Fail });
        Self { time, phase, f: description.f.into(), value: without_nulls(value) }
    }

    pub fn of_note(time: u64, note: &Note) -> Self {
        let mut line = json!(note);
        Self { time, phase: Phase::Info, f: line["f"].take(), value: without_nulls(line["value"].take()) }
    }
}

/// Adds the fields of one JSON object to another, replacing those that it has already.
pub fn overlay(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

/// In a history, a field that is `null` is absent.
pub fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| (key, without_nulls(value))).collect()
}
