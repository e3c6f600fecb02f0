//! The nemesis's lines of a history: changes of state, and notes.
//!
//! A change is an `invoke`, then an `ok` once it was seen to land or a `fail` if it was not.
//! Changes never interleave. A note is a single `info`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Phase, Traffic};
use crate::fault::{ClockChange, ClockReading, FaultKind};
use crate::model::{ExitCause, Links, Node};

/// One line whose process is `"nemesis"`.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "process", rename = "nemesis")]
pub struct Record {
    /// Nanoseconds since the run began.
    pub time: u64,
    #[serde(rename = "type")]
    pub phase: Phase,
    pub f: Action,
    pub value: Detail,
}

/// What a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Change: `nodes` are started for the first time. The `ok` comes when all are ready.
    Start,
    /// Change: links of `nodes` are cut or disturbed. `links`, `disturbed` and `unreachable` are the whole
    /// state from here on, even after a `fail`, which says only that no frame was affected.
    Partition,
    /// Change: links are mended. The same three are the whole state from here on.
    Heal,
    /// Change: the processes of `nodes` are frozen.
    Pause,
    /// Change: the processes of `nodes` are thawed.
    Resume,
    /// Change: the processes of `nodes` are killed.
    Crash,
    /// Change: the processes of `nodes` are asked to end, and may hand over first. They are gone by the `ok`.
    Stop,
    /// Change: something is done to the disks of `nodes`, as `what` says. It is a fault if it has a `what`, and
    /// else their mending. A power loss or a wipe comes after a crash of its own.
    Disk,
    /// Change: `nodes` run the command `what`, which may move the lead even if it fails. With no `what`, the
    /// commands that were left running are seen out.
    Command,
    /// Change: the processes of `nodes` that are not running are started again.
    Restart,
    /// Change: the clocks of `nodes` are changed as `clock` says. The `ok` has their `readings`.
    Clock,
    /// Note: a round of the plan begins; `note` describes it, and `round` is its place in the plan.
    Round,
    /// Note: the run did not test the fault `kind`; `note` says why, and `asked` whether the user asked for it.
    Omit,
    /// Note: the `process` of `nodes` ended by itself, so the node may be down; `cause` and `note` say how.
    Exit,
    /// Note: a process of `nodes` ended with an exit code that is by design, and is started again; `note` says which.
    Respawn,
    /// Note: a step was left out; `note` says which and why.
    Skip,
    /// Note: a wait reached its limit; `note` says for what, and `gave_up` whether that ended the run.
    Unmet,
    /// Note: the harness, or with `nodes` a timer of theirs, did not get to run between `since` and this line's time.
    /// With a `note`, the network lost frames or was late with them.
    Starved,
    /// Note: what the links have carried, as `traffic`. It comes just before the end.
    Traffic,
    /// Note: a trial of a measurement is over. It began at `since`, with a fault of the leader in `nodes` if there is one.
    Trial,
    /// Note: the last line of a run; `ending` says how it ended, and `note` why it failed.
    End,
}

impl Action {
    /// As a history spells it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether a change with this `what` and `clock` disturbs the cluster, rather than starting or mending it.
    pub fn is_fault(self, what: Option<&str>, clock: Option<ClockChange>) -> bool {
        self.fault_kind(what, clock).is_some()
    }

    /// The kind of fault that such a change is, if it is one.
    pub fn fault_kind(self, what: Option<&str>, clock: Option<ClockChange>) -> Option<FaultKind> {
        Some(match (self, what, clock) {
            (Self::Partition, ..) => FaultKind::Network,
            (Self::Pause, ..) => FaultKind::Pause,
            (Self::Crash | Self::Stop, ..) => FaultKind::Crash,
            (Self::Command, Some(_), _) => FaultKind::Command,
            (Self::Disk, Some("power loss"), _) => FaultKind::PowerLoss,
            (Self::Disk, Some("wipe"), _) => FaultKind::Wipe,
            (Self::Disk, Some("syncs fail"), _) => FaultKind::DiskErrors,
            (Self::Disk, Some(_), _) => FaultKind::DiskStall,
            (_, _, Some(ClockChange::Step { .. } | ClockChange::Strobe { .. })) => FaultKind::ClockJump,
            (_, _, Some(ClockChange::Drift { .. })) => FaultKind::ClockDrift,
            (_, _, Some(ClockChange::Reset) | None) => return None,
        })
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Finished,
    Interrupted,
    Failed,
}

/// A record's `value`. Each [`Action`] says which fields it fills.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub links: Option<Links>,
    /// Beside `links`: the directions that are not wholly cut but not whole either, being slow, lossy, held,
    /// or cut on some ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disturbed: Option<Links>,
    /// Beside `links`: the nodes whose links to the clients are cut or disturbed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<Node>,
    /// The one process that a change is about. The node as a whole then stays as it was, and is `ailing`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// Where a change alters it: every node that from here on has one process paused or down, or a disk
    /// that stalls or fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ailing: Option<Vec<Node>>,
    /// On a command's completion, where it alters that: whether any is left running from here on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy: Option<bool>,
    /// The change in a few words, where its action does not say it all: `bridge`, `power loss`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub what: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<ClockChange>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub readings: BTreeMap<Node, ClockReading>,
    /// On a change's completion, what was seen or what went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<TrialMark>,
    /// The node that a command is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Node>,
    /// Whether the command removes its `subject` from the cluster, if the workload says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removes: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<ExitCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<FaultKind>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub asked: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gave_up: bool,
}

/// What only the controller knows of a trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialMark {
    pub group: Option<String>,
    /// When the probe completed from which one survivor led and the others said no.
    pub agreed: Option<u64>,
    /// What the nodes sent to each other until then, and the most in a second at the busiest moment's rate.
    pub packets: u64,
    pub peak: u64,
}
