//! The clients' operations: what was asked of whom, when, and what came of it.

use std::sync::Arc;

use serde::Deserialize;

use super::{Phase, Symbol};
use crate::model::Epoch;

/// What a client asked. Other harnesses may ask more than a run's [`super::Function`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Probe,
    Add,
    Read,
    Write,
    Cas,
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
    /// What an add adds.
    pub value: Option<Symbol>,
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
    pub fn is_ok(&self) -> bool {
        self.outcome == Phase::Ok
    }

    pub fn is_write(&self) -> bool {
        matches!(self.kind, Kind::Add | Kind::Write | Kind::Cas)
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
