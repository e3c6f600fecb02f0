//! What candidates and the store say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use crate::specimen::contract::Now;

/// The number of a lease. Each is higher than all before it, from 1.
pub type Token = u64;

/// The most items in one `Page`: so many of the largest still fit one frame.
pub const PAGE_MAX: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Drawn anew each time that the candidate starts, and echoed, so that no reply outlives a crash.
    #[serde(rename = "life")]
    pub incarnation: u64,
    pub body: Body,
}

/// A `call` is the candidate's number for one request of a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Asks for the lease. While another has it there is no reply.
    Acquire {
        sent: Now,
    },
    Renew {
        sent: Now,
        token: Token,
    },
    /// Echoes `sent`, which only the candidate can interpret.
    Granted {
        sent: Now,
        token: Token,
    },
    /// A renewal is refused: that lease is over for good.
    Ended {
        token: Token,
    },
    /// Asks for nothing but itself back.
    Ping,

    Write {
        call: u64,
        token: Token,
        value: u64,
    },
    Written {
        call: u64,
        token: Token,
    },
    /// The write is refused, as is every copy of it.
    Fenced {
        call: u64,
    },
    /// Asks for the items after the first `skip`, in the order in which they were written.
    Read {
        call: u64,
        skip: usize,
    },
    /// One that is not full is the last.
    Page {
        call: u64,
        skip: usize,
        items: Vec<u64>,
    },
}
