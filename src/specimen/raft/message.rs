//! What Raft nodes say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use super::durable::{Entry, Index, Position, Term};

/// The most entries in one `Append`: this many of the largest entries still fit in one frame.
pub const BATCH_MAX: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The sender's term.
    pub term: Term,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// A node whose log ends at `last` asks whether it would get a vote in the next term. The reply promises nothing.
    RequestPreVote {
        last: Position,
    },
    PreVote {
        granted: bool,
    },
    /// A candidate, whose log ends at `last`, asks for a vote.
    RequestVote {
        last: Position,
    },
    Vote {
        granted: bool,
    },
    /// The leader's entries that follow `previous`. With none, it is a heartbeat.
    Append {
        previous: Position,
        entries: Vec<Entry>,
        committed: Index,
    },
    /// The follower's log equals the leader's up to `matched`.
    Accepted {
        matched: Index,
    },
    /// The follower lacks the leader's entry at `previous`, and the logs agree up to `hint` at most.
    Rejected {
        previous: Index,
        hint: Position,
    },
    /// The leader asks whether it still leads, on behalf of the reads that arrived before this round.
    Confirm {
        round: u64,
    },
    Confirmed {
        round: u64,
    },
}
