//! The clients' operations: what was asked of whom, when, and what came of it.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Symbol;
use crate::model::Epoch;

/// The `type` of a line: an invocation, or one of three outcomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Invoke,
    /// The operation took effect.
    Ok,
    /// The operation certainly did not take effect.
    Fail,
    /// The outcome is unknown.
    Info,
}

/// The `f` of a client's line. Appends and locks occur only in the histories of other harnesses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Probe,
    Add,
    #[serde(alias = "get")]
    Read,
    #[serde(alias = "put")]
    Write,
    Cas,
    Append,
    Acquire,
    Release,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn is_write(self) -> bool {
        !matches!(self, Self::Probe | Self::Read)
    }
}

/// One operation, from its invocation to its completion.
#[derive(Debug)]
pub struct Call {
    pub invoked: u64,
    /// When the reply came, or the client gave up. It equals `invoked` if the call never completed.
    pub completed: u64,
    /// The completion's line, or the invocation's if there is none.
    pub line: usize,
    /// `Invoke` if it never completed.
    pub outcome: Phase,
    pub kind: Kind,
    pub node: Symbol,
    pub group: Option<Symbol>,
    pub key: Option<Symbol>,
    /// What a write writes, or what an `ok` read of anything but a set returned. `None` is nil.
    pub value: Option<Symbol>,
    /// What a cas expects.
    pub expected: Option<Symbol>,
    /// Whether the history omits a `value` or `expected` that the call needs, so that `None` does not mean nil.
    pub is_blank: bool,
    /// Neighbouring calls usually have the same epoch, so they share it.
    pub epoch: Option<Arc<Epoch>>,
    /// The node that accepted an `ok` write as leader.
    pub leader: Option<Symbol>,
    /// Whether this is an `ok` probe that says yes.
    pub leads: bool,
    pub is_final: bool,
    pub unreadable: bool,
}

impl Call {
    /// A call that completes as it is invoked, with no optional field set.
    pub(super) fn new(time: u64, line: usize, outcome: Phase, kind: Kind, node: Symbol) -> Self {
        Self {
            invoked: time,
            completed: time,
            line,
            outcome,
            kind,
            node,
            group: None,
            key: None,
            value: None,
            expected: None,
            is_blank: false,
            epoch: None,
            leader: None,
            leads: false,
            is_final: false,
            unreadable: false,
        }
    }

    pub fn is_ok(&self) -> bool {
        self.outcome == Phase::Ok
    }

    pub fn is_write(&self) -> bool {
        self.kind.is_write()
    }

    pub fn is_ok_write(&self) -> bool {
        self.is_write() && self.is_ok()
    }

    pub fn is_probe(&self) -> bool {
        self.kind == Kind::Probe
    }

    /// Whether this call shows if the cluster accepts writes. A failed cas does not, since the value may have changed.
    pub fn tests_availability(&self) -> bool {
        self.is_write() && (self.kind, self.outcome) != (Kind::Cas, Phase::Fail)
    }

    pub fn interval(&self) -> Range<u64> {
        self.invoked..self.completed
    }

    /// Whether this completed strictly before `other` was invoked. Equal times are concurrent, since a
    /// clock's tick hides which came first.
    pub fn precedes(&self, other: &Self) -> bool {
        self.completed < other.invoked
    }

    /// The node that claims to lead in this call, if any does.
    pub fn claimant(&self) -> Option<Symbol> {
        if self.leads { Some(self.node) } else { self.leader }
    }
}
