//! What Paxos nodes say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use super::acceptor::{Ballot, Proposal, Slot, Value};

/// The most slots in one message: so many of the largest still fit one frame.
pub const BATCH_MAX: usize = 28;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The sender's promise, which from a proposer is its own ballot.
    pub ballot: Ballot,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Asks whether the receiver has lost its leader too. It binds nobody.
    Canvass,
    Support,
    /// Phase 1a: asks for a promise, and for what was accepted in the slots that follow `after`.
    Prepare {
        after: Slot,
    },
    /// Phase 1b. One that is not full is the last; otherwise the proposer asks on.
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
    /// The slots that follow `after` would leave a hole, since the acceptor has only come to `through`.
    Behind {
        after: Slot,
        through: Slot,
    },
    /// The receiver's ballot is lower than the sender's promise.
    Outbid,
}
