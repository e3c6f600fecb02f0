//! The bugs that can be planted in Raft. Each method makes one decision, with the correct case last.

use std::time::Duration;

use super::durable::{Ballot, Index, Position, Term};
use super::message::Body;
use crate::specimen::contract::{Durability, NodeId, Roster};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// Correct Raft
    None,
    /// The leader acknowledges a write once it is in its own log
    AcksBeforeCommit,
    /// The term and the vote are not restored on restart
    ForgetsTerm,
    /// The write-ahead log is written but never synced
    SkipsFsync,
    /// The term is restored on restart, but not the vote
    ForgetsVote,
    /// A node does not check whether it has voted in this term
    VotesTwice,
    /// A candidate counts a vote without looking at its term
    CountsOldVotes,
    /// A voter does not compare logs
    NoVoteRestriction,
    /// Half of the nodes, rounded down, count as a majority
    HalfIsQuorum,
    /// A node takes entries without looking at the leader's term
    ObeysOldLeader,
    /// A restarted node takes its saved vote for itself as a sign that it leads
    LeadsAfterRestart,
    /// The election timeout has no random part
    FixedTimeout,
    /// The election timeout is drawn once, at the start
    KeepsFirstTimeout,
    /// Every message resets the election timer
    AnyMessageResetsTimer,
    /// The leader answers a read of a register without asking whether it still leads
    ReadsLocally,
}

impl Flaw {
    /// The ballot that a node starts with.
    pub fn restored(self, saved: Ballot) -> Ballot {
        match self {
            Self::ForgetsTerm => Ballot::default(),
            Self::ForgetsVote => Ballot { vote: None, ..saved },
            _ => saved,
        }
    }

    pub fn starts_as_leader(self, saved: Ballot, own_id: NodeId) -> bool {
        self == Self::LeadsAfterRestart && saved.vote == Some(own_id)
    }

    /// Whether a node may still vote for `candidate` in this term.
    pub fn may_vote(self, ballot: Ballot, candidate: NodeId) -> bool {
        self == Self::VotesTwice || ballot.vote.is_none_or(|vote| vote == candidate)
    }

    /// Whether a candidate's log is at least as up to date as the voter's (section 5.4.1).
    pub fn is_up_to_date(self, candidate: Position, voter: Position) -> bool {
        self == Self::NoVoteRestriction || candidate >= voter
    }

    /// How many nodes it takes to elect, and to commit.
    pub fn quorum(self, roster: Roster) -> usize {
        if self == Self::HalfIsQuorum { (roster.size / 2).max(1) } else { roster.majority() }
    }

    /// How many nodes must confirm a leader, itself included, before it answers a read.
    pub fn read_quorum(self, majority: usize) -> usize {
        if self == Self::ReadsLocally { 1 } else { majority }
    }

    /// Whether a message that was `sent` in one term is too old to act on in the `current` one.
    pub fn is_stale(self, body: &Body, sent: Term, current: Term) -> bool {
        match (self, body) {
            (Self::CountsOldVotes, Body::Vote { .. }) | (Self::ObeysOldLeader, Body::Append { .. }) => false,
            _ => sent < current,
        }
    }

    /// The random part of the next election timeout.
    pub fn jitter(self, last: Duration, drawn: Duration) -> Duration {
        match self {
            Self::FixedTimeout => Duration::ZERO,
            Self::KeepsFirstTimeout => last,
            _ => drawn,
        }
    }

    /// Whether a message resets the election timer, apart from a vote request that the node grants.
    pub fn postpones_election(self, is_from_current_leader: bool) -> bool {
        self == Self::AnyMessageResetsTimer || is_from_current_leader
    }

    /// How durable records must be before the node acts on them.
    pub fn durability(self) -> Durability {
        if self == Self::SkipsFsync { Durability::Written } else { Durability::Synced }
    }

    /// The last entry whose write a leader may acknowledge.
    pub fn acknowledged(self, committed: Index, last: Index) -> Index {
        if self == Self::AcksBeforeCommit { last } else { committed }
    }
}
