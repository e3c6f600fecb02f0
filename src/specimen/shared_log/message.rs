//! What candidates and the log say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

/// The most values in one entry.
pub const BATCH_MAX: usize = 20;

/// What fits one frame, where a value weighs one and the rest of an entry `ENTRY_WEIGHT`.
pub const PAGE_WEIGHT_MAX: usize = 62;
pub const ENTRY_WEIGHT: usize = 5;

/// Each entry says that its author leads. The first of a term is a bid, and the rest are renewals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Drawn anew each time that a candidate starts, so that no lease outlives a crash.
    pub author: u64,
    pub term: u64,
    /// When it was first sent, in microseconds on its author's clock.
    pub sent: u64,
    /// The numbers to add to the set.
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks for the entries past the first `after`.
    Read { after: usize },
    /// Appends, unless the log has another length than `after`. It is also a read, which shows who won.
    Append { after: Option<usize>, entry: Entry },
    /// Some entries past the first `after`, of a log that has `length`.
    Page { after: usize, entries: Vec<Entry>, length: usize },
}
