//! The bugs that can be planted in the lease. Each method makes one decision, with the correct case last.

use std::time::Duration;

use super::message::Token;
use crate::specimen::contract::Now;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// A correct lease, with fencing
    None,
    /// The resource takes any token
    Unfenced,
    /// The holder times its lease on the wall clock
    WallClock,
    /// The lock service counts tokens in memory, from 1 again after a restart
    ReusesTokens,
}

impl Flaw {
    /// Whether the resource takes a write with this token.
    pub fn admits(self, token: Token, highest_seen: Token) -> bool {
        self == Self::Unfenced || token >= highest_seen
    }

    /// The token that a lock service continues from after a restart.
    pub fn restored(self, saved: Token) -> Token {
        if self == Self::ReusesTokens { 0 } else { saved }
    }

    /// The time by which a holder judges its lease.
    pub fn lease_time(self, now: Now) -> Duration {
        if self == Self::WallClock { now.wall } else { now.monotonic }
    }
}
