//! The registers that a leader serves: writes through the log, and reads by read-index (thesis 6.4).
//!
//! A read puts nothing in the log. The leader has a majority confirm that it still leads, and answers from all that is
//! committed by then. The round of confirmations must begin after the read arrived.

use std::collections::{BTreeMap, VecDeque};

use super::durable::{Index, Log, Term};
use crate::specimen::contract::{Answer, NodeId, RegisterWrite, Ticket};
use crate::specimen::parts::WAITING_MAX;

pub struct Registers {
    values: BTreeMap<u16, u64>,
    applied: Index,
    /// The index of the leader's first entry. Until that is committed, the leader does not know the commit index.
    first: Index,
    writes: VecDeque<(Index, Ticket)>,
    /// The waiting reads, each with its key and the round that it waits for.
    reads: VecDeque<(Ticket, u16, u64)>,
    /// The last round that was begun, and the last that each follower has confirmed.
    round: u64,
    confirmed: BTreeMap<NodeId, u64>,
    is_round_due: bool,
}

impl Registers {
    pub fn new(first: Index) -> Self {
        let (values, writes, reads, confirmed) = Default::default();
        Self { values, applied: 0, first, writes, reads, round: 0, confirmed, is_round_due: false }
    }

    pub fn is_full(&self) -> bool {
        self.writes.len() + self.reads.len() >= WAITING_MAX
    }

    pub fn write(&mut self, ticket: Ticket, index: Index) {
        self.writes.push_back((index, ticket));
    }

    pub fn read(&mut self, ticket: Ticket, key: u16) {
        self.reads.push_back((ticket, key, self.round + 1));
        self.is_round_due = true;
    }

    /// A `Confirm` or its answers may have been lost, so each heartbeat asks again.
    pub fn queue_heartbeat(&mut self) {
        self.is_round_due = true;
    }

    /// Begins a round, if any read waits for one.
    pub fn due_round(&mut self) -> Option<u64> {
        (std::mem::take(&mut self.is_round_due) && !self.reads.is_empty()).then(|| {
            self.round += 1;
            self.round
        })
    }

    pub fn confirm(&mut self, follower: NodeId, round: u64) {
        let last = self.confirmed.entry(follower).or_default();
        *last = round.max(*last);
    }

    /// Applies committed entries and returns the answers. A read needs `quorum` confirmations, including the leader's.
    pub fn answer(
        &mut self,
        log: &Log,
        term: Term,
        committed: Index,
        quorum: usize,
    ) -> Vec<(Ticket, Answer)> {
        let mut answers = Vec::new();
        for entry in log.through(committed).get(self.applied..).unwrap_or_default() {
            self.applied += 1;
            let Some(RegisterWrite(key, expected, value)) = entry.change else { continue };
            let fits = expected.is_none() || expected == self.values.get(&key).copied();
            self.values.extend(fits.then_some((key, value)));
            if let Some((_, ticket)) = self.writes.pop_front_if(|(index, _)| *index == self.applied) {
                let answer = if fits { Answer::Added { term } } else { Answer::Refused("the value differs") };
                answers.push((ticket, answer));
            }
        }
        let is_confirmed =
            |round| 1 + self.confirmed.values().filter(|last| **last >= round).count() >= quorum;
        let is_ready = |read: &mut (Ticket, u16, u64)| self.applied >= self.first && is_confirmed(read.2);
        while let Some((ticket, key, _)) = self.reads.pop_front_if(is_ready) {
            answers.push((ticket, Answer::Value(self.values.get(&key).copied())));
        }
        answers
    }

    /// Refuses the reads. The writes are unknown, since the next leader may commit them or overwrite them.
    pub fn abandon(self) -> impl Iterator<Item = (Ticket, Answer)> {
        let reads =
            self.reads.into_iter().map(|(ticket, ..)| (ticket, Answer::Refused("no longer the leader")));
        self.writes.into_iter().map(|(_, ticket)| (ticket, Answer::Unknown)).chain(reads)
    }
}
