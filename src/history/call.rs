//! The clients' operations: what was asked of whom, when, and what came of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Symbol;
use crate::model::Epoch;

/// Where an operation stands: begun, or ended in one of three ways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Invoke,
    /// It happened.
    Ok,
    /// It certainly did not happen.
    Fail,
    /// Nobody knows.
    Info,
}

/// What a client asked. Other harnesses may ask more than a run's [`super::Function`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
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
}

/// One operation, from its invocation to its completion.
#[derive(Debug)]
pub struct Call {
    pub invoked: u64,
    /// When the reply came, or the client gave up. The same as `invoked` if no line says.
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
    /// Whether the history leaves out those two where they matter, so that `None` does not mean nil.
    pub is_blank: bool,
    /// Shared with its neighbours, which mostly have the same.
    pub epoch: Option<Arc<Epoch>>,
    /// The node that accepted an `ok` write as leader.
    pub leader: Option<Symbol>,
    /// Whether this is an `ok` probe that says yes.
    pub leads: bool,
    pub is_final: bool,
    pub unreadable: bool,
}

impl Call {
    /// One of no length, of which nothing more is known.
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
        !matches!(self.kind, Kind::Probe | Kind::Read)
    }

    /// Whether this completed strictly before `other` was invoked. Equal times are concurrent, since a
    /// clock's tick hides which came first.
    pub fn precedes(&self, other: &Self) -> bool {
        self.completed < other.invoked
    }

    /// The node whose claim to lead this is.
    pub fn claimant(&self) -> Option<Symbol> {
        if self.leads { Some(self.node) } else { self.leader }
    }
}
