//! Bounds on the search, which may take exponential time.

use std::time::{Duration, Instant};

/// The time and memory that the linearizability search may use.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    pub memory_mib: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(60), memory_mib: 2048 }
    }
}

/// Nobody should wait long for a check that does not affect the verdict.
const TIME_IF_NOT_PROMISED: Duration = Duration::from_secs(2);

/// The limits, and the time at which the check began.
#[derive(Clone, Copy)]
pub struct Budget {
    pub limits: Limits,
    began: Instant,
}

impl Budget {
    pub fn new(mut limits: Limits, is_promised: bool) -> Self {
        limits.time = limits.time.min(if is_promised { Duration::MAX } else { TIME_IF_NOT_PROMISED });
        Self { limits, began: Instant::now() }
    }

    pub fn is_expired(&self) -> bool {
        self.began.elapsed() >= self.limits.time
    }
}
