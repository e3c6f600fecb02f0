//! What a Raft node must remember across a crash: its term, its vote and its log.
//!
//! Every change is a `Record`, so the state in memory is always what a replay of the disk would give.

use serde::{Deserialize, Serialize};

use crate::specimen::contract::{NodeId, RegisterWrite};

pub type Term = u64;

/// An index in the log, from 1. Zero stands before the first entry.
pub type Index = usize;

/// The latest term that a node has seen, and whom it voted for in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    pub term: Term,
    pub vote: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The term of the leader that made it.
    pub term: Term,
    /// An entry holds a number to add to the set or a write of a register. A no-op holds neither.
    pub value: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<RegisterWrite>,
}

/// Identifies an entry. Positions compare by term first, which is Raft's "more up-to-date" (section 5.4.1).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: Term,
    pub index: Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Ballot(Ballot),
    /// Replaces everything from that index on.
    Entry(Index, Entry),
}

#[derive(Debug, Default)]
pub struct Durable {
    pub ballot: Ballot,
    pub log: Log,
}

impl Durable {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Ballot(ballot) => self.ballot = ballot,
            Record::Entry(index, entry) => {
                self.log.0.truncate(index.saturating_sub(1));
                self.log.0.push(entry);
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Log(Vec<Entry>);

impl Log {
    /// The entries up to and including `index`, as far as there are any.
    pub fn through(&self, index: Index) -> &[Entry] {
        &self.0[..index.min(self.0.len())]
    }

    /// The entries that follow `index`, as far as they fit in `room`. A change takes the room of two.
    pub fn after(&self, index: Index, room: usize) -> &[Entry] {
        let (rest, mut taken) = (self.0.get(index..).unwrap_or_default(), 0);
        let fits = |entry: &&Entry| {
            taken += 1 + usize::from(entry.change.is_some());
            taken <= room
        };
        &rest[..rest.iter().take_while(fits).count()]
    }

    /// The entry at `index`, or the last if the log is shorter.
    pub fn position(&self, index: Index) -> Position {
        let entries = self.through(index);
        Position { term: entries.last().map_or(0, |entry| entry.term), index: entries.len() }
    }

    pub fn last(&self) -> Position {
        self.position(self.0.len())
    }

    pub fn holds(&self, position: Position) -> bool {
        self.position(position.index) == position
    }

    /// The last entry with neither an index nor a term above `bound`'s. Terms only rise along a log,
    /// so nothing later can be shared with a log that ends at `bound`.
    pub fn last_within(&self, bound: Position) -> Position {
        self.position(self.through(bound.index).partition_point(|entry| entry.term <= bound.term))
    }
}
