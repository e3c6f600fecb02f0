//! What candidates and the store say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use crate::specimen::contract::Now;

/// A fencing token, from 1. Each lease has a higher token than all earlier leases.
pub type Token = u64;

/// The most items in one `Page`: this many of the largest items still fit in one frame.
pub const PAGE_MAX: usize = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// A random number for each start of the candidate. The store echoes it, so that replies to an earlier start are
    /// ignored.
    #[serde(rename = "life")]
    pub incarnation: u64,
    pub body: Body,
}

/// A `call` is the candidate's number for one request of a client.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// Asks for the lease. While another candidate holds it, there is no reply.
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
    /// The store echoes a ping, which shows the candidate that it can receive.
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
    /// A page that is not full is the last.
    Page {
        call: u64,
        skip: usize,
        items: Vec<u64>,
    },
}
