//! What candidates and the log say to each other. Any message may be lost, repeated or late.

use serde::{Deserialize, Serialize};

/// The most values in one entry.
pub const BATCH_MAX: usize = 20;

/// The most weight that fits in one frame. A value weighs 1, and the rest of an entry weighs `ENTRY_WEIGHT`.
pub const PAGE_WEIGHT_MAX: usize = 62;
pub const ENTRY_WEIGHT: usize = 5;

/// Each entry says that its author leads. The first entry of a term wins the election, and later ones renew the lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// A random number for each start of a candidate, so that no lease outlives a crash.
    pub author: u64,
    pub term: u64,
    /// When the entry was first sent, in microseconds on its author's clock.
    pub sent: u64,
    /// The numbers to add to the set.
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Message {
    /// Asks for the entries past the first `after`.
    Read { after: usize },
    /// Appends the entry if the log's length is `after`. It is also answered like a read, which shows who won.
    Append { after: Option<usize>, entry: Entry },
    /// Some entries past the first `after`, and the length of the whole log.
    Page { after: usize, entries: Vec<Entry>, length: usize },
}
