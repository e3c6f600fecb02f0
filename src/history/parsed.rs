//! A history that has been read.

use std::fmt;
use std::path::{Path, PathBuf};

use super::clients::ClientRecords;
use super::jepsen::Import;
use super::nemesis::NemesisRecords;
use super::setup::Setup;
use super::symbol::Symbols;
use crate::fault::{Change, ClusterState, Description};

/// What clients asked and were told, and which faults were injected, in one run.
pub struct History {
    pub(crate) path: PathBuf,
    pub(crate) setup: Setup,
    pub(crate) symbols: Symbols,
    pub(crate) clients: ClientRecords,
    pub(crate) nemesis: NemesisRecords,
    /// The number of the last line, if that line was truncated and therefore ignored.
    pub(crate) truncated_line: Option<usize>,
    /// Present if the history is in one of Jepsen's formats.
    pub(crate) import: Option<Import>,
}

impl fmt::Debug for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").field("path", &self.path).finish_non_exhaustive()
    }
}

impl History {
    /// Sets the initial value of the registers.
    pub(crate) fn with_initial_value(mut self, value: Option<&str>) -> Self {
        self.setup.initial = value.filter(|value| *value != "nil").map(|value| self.symbols.intern(value));
        self
    }

    /// Whether `path` names this history's file.
    pub(crate) fn is_at(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.path.canonicalize().is_ok_and(|own_path| own_path == path))
    }

    /// The times of the first and the last line.
    pub(crate) fn extent(&self) -> (u64, u64) {
        let calls = self.clients.calls.iter().map(|call| (call.invoked, call.completed));
        calls.chain(self.nemesis.extent).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, 0))
    }

    /// The cluster before anything has happened to it. [`NemesisRecords::events`] gives the events that follow.
    pub(crate) fn initial_state(&self) -> ClusterState {
        ClusterState::new(self.setup.nodes.clone(), self.setup.candidates.clone(), self.setup.quorum)
    }

    pub(crate) fn describe(&self, change: &Change) -> Description {
        change.describe(self.setup.failover.unwrap_or_default())
    }
}
