//! Notices a node that has too many processes and threads.
//!
//! The kernel's own limit does not bind root, and a fork that failed because of us could make a correct system miss
//! a promise. So nothing is refused: the agent counts, and the run ends.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::agent::proc::numbered;

pub const MOST_THREADS: usize = 4096;

/// The time between two looks.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct Crowd {
    looked: Instant,
    /// The last count, and the last id that had been given out by then.
    counted: (usize, usize),
}

impl Crowd {
    pub fn new() -> Self {
        Self { looked: Instant::now(), counted: (0, 0) }
    }

    /// Counts only when enough ids have been given out for the answer to be yes.
    pub fn is_too_large(&mut self) -> bool {
        if self.looked.elapsed() < POLL_INTERVAL {
            return false;
        }
        self.looked = Instant::now();
        let (id, (threads, id_then)) = (last_id(), self.counted);
        if id.and_then(|id| id.checked_sub(id_then)).is_some_and(|born| threads + born <= MOST_THREADS) {
            return false;
        }
        let processes = numbered(Path::new("/proc")).into_iter().flatten().filter(|(pid, _)| *pid != 1);
        let threads = processes.flat_map(|(_, process)| numbered(&process.join("task"))).flatten();
        self.counted = (threads.take(MOST_THREADS + 1).count(), id.unwrap_or(0));
        self.counted.0 > MOST_THREADS
    }
}

/// That of the newest process or thread in this node.
fn last_id() -> Option<usize> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().nth(4)?.parse().ok()
}
