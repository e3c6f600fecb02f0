//! What replicas say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

use super::durable::{Operation, View, Viewstamp};

/// The most operations in one message: this many of the largest operations still fit in one frame.
pub const BATCH_MAX: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// The sender's view.
    pub view: View,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Body {
    /// The sender suspects this view's primary, and votes for a view change. It does not yet leave the view.
    StartViewChange,
    /// The sender has left all earlier views for good, with this log.
    DoViewChange(Viewstamp),
    /// The new primary asks for the best log, past the first `after` operations.
    GetState {
        after: usize,
    },
    NewState {
        after: usize,
        operations: Vec<Operation>,
    },
    /// The primary's operations past the first `after`. With none, it is a heartbeat. It also stands for the
    /// paper's StartView: the view began with a log of `inherited` operations.
    Prepare {
        inherited: usize,
        after: usize,
        operations: Vec<Operation>,
        committed: usize,
    },
    /// The backup has this many operations of this view's log on disk.
    PrepareOk {
        length: usize,
    },
    /// In reply to the operations past `after`, the backup wants those past `wanted`.
    Missing {
        after: usize,
        wanted: usize,
    },
    /// The receiver's view is over.
    Outdated,
}
