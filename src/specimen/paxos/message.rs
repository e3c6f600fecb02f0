//! What Paxos nodes say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use super::acceptor::{Ballot, Proposal, Slot, Value};

/// The most slots in one message: this many of the largest proposals still fit in one frame.
pub const BATCH_MAX: usize = 28;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The sender's promise, which from a proposer is its own ballot.
    pub ballot: Ballot,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// A pre-vote: asks whether the receiver has lost its leader too. The reply, `Support`, promises nothing.
    Canvass,
    Support,
    /// Phase 1a: asks for a promise, and for what was accepted in the slots that follow `after`.
    Prepare {
        after: Slot,
    },
    /// Phase 1b. If it is full, the proposer asks for the following slots with another `Prepare`.
    Promise {
        after: Slot,
        accepted: Vec<Proposal>,
    },
    /// Phase 2a, for the slots that follow `after`. With no values, it is a heartbeat.
    Accept {
        after: Slot,
        values: Vec<Value>,
        chosen: Slot,
    },
    /// Phase 2b, for all slots up to `through`.
    Accepted {
        through: Slot,
    },
    /// The slots that follow `after` would leave a hole, since the acceptor has only reached `through`.
    Behind {
        after: Slot,
        through: Slot,
    },
    /// The receiver's ballot is lower than the sender's promise.
    Outbid,
}
