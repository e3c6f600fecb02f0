//! The nemesis's part of a history, as it has been read.

use std::ops::Deref;
use std::sync::Arc;

use super::note::{
    CheckResult, Ending, Exit, ForeignNote, Omission, Remark, RoundStart, RunEnd, Starvation, TrialEnd,
};
use super::record::Completion;
use super::traffic::Traffic;
use super::work::WorkReport;
use crate::fault::{Change, FaultKind, StateEvent};

/// A change, from its invocation to its completion.
#[derive(Debug)]
pub struct RecordedChange {
    pub change: Arc<Change>,
    pub began: u64,
    /// `None` if the history ends first.
    pub ended: Option<u64>,
    pub completion: Completion,
    /// The completion's line, or the invocation's if there is none.
    pub line: usize,
}

impl RecordedChange {
    pub fn landed(&self) -> bool {
        self.completion.landed
    }

    pub fn affects(&self, node: &str) -> bool {
        self.nodes.iter().any(|named| named.as_str() == node)
    }
}

impl Deref for RecordedChange {
    type Target = Change;

    fn deref(&self) -> &Change {
        &self.change
    }
}

/// A note with its place in the history.
#[derive(Debug)]
pub struct Noted<T> {
    pub time: u64,
    pub line: usize,
    pub value: T,
}

impl<T> Deref for Noted<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Each list is in order of time. Changes are in the order in which they began.
#[derive(Debug, Default)]
pub struct NemesisRecords {
    pub changes: Vec<RecordedChange>,
    pub rounds: Vec<Noted<RoundStart>>,
    pub omissions: Vec<Omission>,
    pub exits: Vec<Noted<Exit>>,
    pub respawns: Vec<Noted<Exit>>,
    pub skips: Vec<Noted<Remark>>,
    pub unmet: Vec<Noted<Remark>>,
    pub starved: Vec<Noted<Starvation>>,
    pub traffic: Option<Traffic>,
    pub trials: Vec<Noted<TrialEnd>>,
    pub work: Vec<Noted<WorkReport>>,
    pub checks: Vec<Noted<CheckResult>>,
    pub end: Option<RunEnd>,
    pub foreign: Vec<Noted<ForeignNote>>,
    /// The times of the first and the last line.
    pub extent: Option<(u64, u64)>,
}

impl NemesisRecords {
    /// Everything that changes the cluster's state, with its time, in order.
    pub fn events(&self) -> Vec<(u64, StateEvent<'_>)> {
        let mut events = Vec::new();
        for recorded in &self.changes {
            events.push((recorded.began, StateEvent::Began(&recorded.change)));
            let end = StateEvent::Ended { change: recorded, landed: recorded.landed() };
            events.extend(recorded.ended.map(|time| (time, end)));
        }
        for exit in &self.exits {
            events.push((exit.time, StateEvent::Exited { nodes: &exit.nodes, description: &exit.note }));
        }
        events.sort_by_key(|(time, _)| *time);
        events
    }

    pub fn faults(&self) -> impl DoubleEndedIterator<Item = &RecordedChange> {
        self.changes.iter().filter(|change| change.is_fault())
    }

    pub fn landed_faults(&self) -> impl DoubleEndedIterator<Item = &RecordedChange> {
        self.faults().filter(|fault| fault.landed())
    }

    /// The faults of the plan, without those in which a node or a watchdog has switched a node off.
    pub fn planned_faults(&self) -> impl Iterator<Item = &RecordedChange> {
        self.faults().filter(|fault| fault.by.is_none())
    }

    /// The kind of each fault of the plan that has landed.
    pub fn landed_kinds(&self) -> impl Iterator<Item = FaultKind> {
        self.planned_faults().filter(|fault| fault.landed()).filter_map(|fault| fault.kind())
    }

    /// When the last certain fault began. Evidence for a pass must come after it. Of another harness's notes,
    /// only the first counts, since any later one may be a heal.
    pub fn last_certain_fault(&self) -> Option<u64> {
        let last = self.landed_faults().next_back().map(|fault| fault.began);
        last.or(self.foreign.first().map(|note| note.time))
    }

    /// How the run ended, if it recorded its end.
    pub fn ending(&self) -> Option<Ending> {
        self.end.as_ref()?.ending
    }
}
