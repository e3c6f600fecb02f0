//! What a Paxos acceptor must remember across a crash: its promise, and what it last accepted in each slot.
//!
//! Every change is a `Record`, so the state in memory is always what a replay of the disk would give.

use serde::{Deserialize, Serialize};

use crate::specimen::contract::NodeId;

/// A round and a node as one number: 3002 is round 3 of node 2. So no two nodes ever use the same ballot.
pub type Ballot = u64;

pub const BALLOTS_PER_ROUND: u64 = 1000;

/// An index in the log, from 1. Zero stands before the first slot.
pub type Slot = usize;

/// The number to add to the set; none in a no-op.
pub type Value = Option<u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proposal(pub Ballot, pub Value);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Promised(Ballot),
    Accepted(Slot, Proposal),
    /// This record is not needed for safety. It saves a restarted cluster from proposing its whole log again.
    Chosen(Slot),
}

#[derive(Debug, Default)]
pub struct Acceptor {
    /// The acceptor accepts nothing in a lower ballot.
    pub promised: Ballot,
    /// Slots are filled in order, so there are no holes. Unlike a Raft log, this one is never truncated.
    pub accepted: Vec<Proposal>,
    /// The values up to this slot are known to be chosen.
    pub chosen: Slot,
}

impl Acceptor {
    pub fn apply(&mut self, record: Record) {
        match record {
            Record::Promised(ballot) => self.promised = ballot,
            Record::Accepted(slot, proposal) => match self.accepted.get_mut(slot - 1) {
                Some(held) => *held = proposal,
                None => self.accepted.push(proposal),
            },
            Record::Chosen(slot) => self.chosen = slot,
        }
    }

    /// The ballot of `node` in the first round that is above the promise.
    pub fn next_ballot(&self, node: NodeId) -> Ballot {
        (self.promised / BALLOTS_PER_ROUND + 1) * BALLOTS_PER_ROUND + node.0 as u64
    }
}
