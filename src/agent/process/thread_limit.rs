//! Notices a node that has too many processes and threads.
//!
//! The kernel's own limit does not bind root, and a fork that failed because of us could make a correct system miss
//! a promise. So nothing is refused: the agent counts, and the run ends.

use std::time::{Duration, Instant};

use procfs::{Current, LoadAverage};

use crate::agent::proc::{self, numbered};

pub const MAX_THREADS: usize = 4096;

pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct ThreadLimit {
    checked_at: Instant,
    /// The last count of threads, and the newest process id at that time.
    last_count: (usize, usize),
}

impl ThreadLimit {
    pub fn new() -> Self {
        Self { checked_at: Instant::now(), last_count: (0, 0) }
    }

    /// Counts the threads only if enough process ids have been allocated for the limit to be exceeded.
    pub fn is_exceeded(&mut self) -> bool {
        if self.checked_at.elapsed() < POLL_INTERVAL {
            return false;
        }
        self.checked_at = Instant::now();
        let id = LoadAverage::current().ok().map(|load| load.latest_pid as usize);
        let (threads, id_then) = self.last_count;
        if id.and_then(|id| id.checked_sub(id_then)).is_some_and(|created| threads + created <= MAX_THREADS) {
            return false;
        }
        let processes = proc::processes().into_iter().flatten().filter(|(pid, _)| *pid != 1);
        let threads = processes.flat_map(|(_, process)| numbered(&process.join("task"))).flatten();
        self.last_count = (threads.take(MAX_THREADS + 1).count(), id.unwrap_or(0));
        self.last_count.0 > MAX_THREADS
    }
}
