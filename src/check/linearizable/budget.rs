//! The time and memory that the search may use.

use std::time::{Duration, Instant};

/// What a search may take.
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

/// Nobody should wait long for what is no part of the verdict.
const TIME_IF_NOT_PROMISED: Duration = Duration::from_secs(2);

/// Limits whose time is running.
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
