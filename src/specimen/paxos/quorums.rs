//! The sizes of Paxos's two quorums, and the bug that can be planted in them.
//!
//! Safety needs only that every phase 1 quorum intersects every phase 2 quorum. So two majorities are more than enough:
//! Q1 + Q2 > N will do (Howard et al., "Flexible Paxos", 2016).

use anyhow::{Result, ensure};

use crate::specimen::contract::Roster;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// Correct Paxos
    None,
    /// Q2 is taken to be N - Q1, which is one too few
    DisjointQuorums,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorums {
    pub promises: usize,
    pub acceptances: usize,
}

impl Quorums {
    /// Zero stands for a majority.
    pub fn new(roster: Roster, q1: usize, q2: usize, flaw: Flaw) -> Result<Self> {
        let ([q1, q2], size) = ([q1, q2].map(|q| if q == 0 { roster.majority() } else { q }), roster.size);
        ensure!(q1.max(q2) <= size, "a quorum of {} is larger than the cluster: use 1 to {size}", q1.max(q2));
        ensure!(q1 + q2 > size, "quorums of {q1} and {q2} need not meet: make their sum more than {size}");
        let acceptances = match flaw {
            Flaw::DisjointQuorums => (size - q1).max(1),
            Flaw::None => q2,
        };
        Ok(Self { promises: q1, acceptances })
    }

    /// The number of nodes needed both to elect a leader and to choose a value.
    pub fn larger(self) -> usize {
        self.promises.max(self.acceptances)
    }
}
