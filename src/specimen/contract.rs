//! The interface between an algorithm and its host. `M` is the algorithm's message, and `R` its record on disk.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One node of an algorithm: a state machine with no I/O. In each turn its host passes it the queued input, ticks it,
/// and takes its work.
pub trait Algorithm<M, R> {
    fn handle(&mut self, input: Input<M>, now: Now);

    /// Accepts a request for a register, whose answer comes in later work, or refuses it at once.
    fn handle_register(&mut self, _: Ticket, _: RegisterRequest) -> Result<(), Answer> {
        Err(Answer::Refused("this algorithm keeps no registers"))
    }

    /// Acts on the timers that have expired.
    fn tick(&mut self, _: Now) {}

    fn take_work(&mut self) -> Work<M, R>;

    /// When `tick` next has something to do, on the monotonic clock.
    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn status(&self, now: Now) -> Status;
}

/// A reading of a node's two clocks. It means nothing on another node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    /// The time since the node last started. It never goes back.
    pub monotonic: Duration,
    /// The time since 1970. It may be stepped in either direction.
    pub wall: Duration,
}

/// A node's number in the cluster, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(pub usize);

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "node {}", self.0)
    }
}

/// A node's own number, and the size of its cluster.
#[derive(Clone, Copy, Debug)]
pub struct Roster {
    pub own_id: NodeId,
    pub size: usize,
}

impl Roster {
    /// The other nodes, from the lowest to the highest.
    pub fn peers(self) -> impl DoubleEndedIterator<Item = NodeId> {
        (1..=self.size).map(NodeId).filter(move |&node| node != self.own_id)
    }

    pub fn majority(self) -> usize {
        self.size / 2 + 1
    }
}

/// Pairs an answer with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub u64);

#[derive(Debug)]
pub enum Input<M> {
    Message(NodeId, M),
    /// A client's request, which must eventually be answered exactly once.
    Request(Ticket, Request),
}

/// What a client asks of the set that the cluster keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Add(u64),
    Read,
}

impl Request {
    /// The value to log. A read logs a no-op, since a commit proves that the leader had not been deposed unawares.
    pub fn value(self) -> Option<u64> {
        match self {
            Self::Add(value) => Some(value),
            Self::Read => None,
        }
    }
}

/// What a client asks of a register, which is named by its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterRequest {
    Read(u16),
    Write(RegisterWrite),
}

/// A register's key, the value that it must hold if this is a cas, and its new value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegisterWrite(pub u16, pub Option<u64>, pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The write has taken effect for good. `term` is the one in which it was accepted.
    Added {
        term: u64,
    },
    Items(Vec<u64>),
    /// What a register holds, if it was ever written.
    Value(Option<u64>),
    /// The request had no effect and never will, for this reason.
    Refused(&'static str),
    /// The request may yet take effect.
    Unknown,
}

/// What the host must do, in this order: nothing leaves the node until `records` are on disk.
#[derive(Debug)]
pub struct Work<M, R> {
    pub records: Vec<R>,
    pub messages: Vec<(NodeId, M)>,
    pub answers: Vec<(Ticket, Answer)>,
}

impl<M, R> Default for Work<M, R> {
    fn default() -> Self {
        Self { records: Vec::new(), messages: Vec::new(), answers: Vec::new() }
    }
}

/// How far the host takes records before it treats them as stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The records survive a power loss.
    Synced,
    /// The records are in the page cache, so they survive only a crash of the process.
    Written,
}

/// What a node believes at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Status {
    pub role: Role,
    /// The term is zero before the first election, and in an algorithm that has no epochs.
    pub term: u64,
    pub leader: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[default]
    Follower,
    Candidate,
    Leader,
    /// A support node, which serves the candidates and never leads.
    Store,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.role, self.leader) {
            (Role::Follower, Some(leader)) => write!(formatter, "follower of {leader}"),
            (Role::Follower, None) => write!(formatter, "follower"),
            (Role::Candidate, _) => write!(formatter, "candidate"),
            (Role::Leader, _) => write!(formatter, "leader"),
            (Role::Store, Some(leader)) => write!(formatter, "store, leased to {leader}"),
            (Role::Store, None) => write!(formatter, "store"),
        }?;
        if self.term == 0 { Ok(()) } else { write!(formatter, " in term {}", self.term) }
    }
}
