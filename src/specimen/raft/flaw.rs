//! The bugs that can be planted in Raft. Each method is one decision, with the right answer last.

use super::durable::{Ballot, Index};
use crate::specimen::contract::Durability;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// Correct Raft
    None,
    /// The leader acknowledges a write once it is in its own log
    AcksBeforeCommit,
    /// The term and the vote are not restored on restart
    ForgetsTerm,
    /// The journal is written but never synced
    SkipsFsync,
}

impl Flaw {
    /// The ballot that a node starts with.
    pub fn restored(self, saved: Ballot) -> Ballot {
        match self {
            Self::ForgetsTerm => Ballot::default(),
            _ => saved,
        }
    }

    /// How far records must have got before the node acts on them.
    pub fn durability(self) -> Durability {
        match self {
            Self::SkipsFsync => Durability::Written,
            _ => Durability::Synced,
        }
    }

    /// The last entry whose write a leader may acknowledge.
    pub fn acknowledged(self, committed: Index, last: Index) -> Index {
        match self {
            Self::AcksBeforeCommit => last,
            _ => committed,
        }
    }
}
