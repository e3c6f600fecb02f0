//! The bugs that can be planted in the shared log's candidates. Each method makes one decision, with the correct case
//! last.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// Correct candidates
    None,
    /// A candidate campaigns with an unconditional append, and skips the entries that it has not read
    CampaignsWhileBehind,
    /// A candidate competes as soon as it misses three renewals, and does not wait out the lease
    NoBackoff,
}

impl Flaw {
    /// The length that the log must have for a candidate's first entry to be appended.
    pub fn condition(self, entries_read: usize) -> Option<usize> {
        if self == Self::CampaignsWhileBehind { None } else { Some(entries_read) }
    }

    /// How many entries count as read, on getting a page that leaves out the first `after`.
    pub fn position(self, entries_read: usize, after: usize) -> usize {
        if self == Self::CampaignsWhileBehind { entries_read.max(after) } else { entries_read }
    }

    /// How long the log must be silent before a candidate campaigns.
    pub fn backoff(self, backoff: Duration, renewal_interval: Duration) -> Duration {
        if self == Self::NoBackoff { renewal_interval * 3 } else { backoff }
    }
}
