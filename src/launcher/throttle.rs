//! Decides how many runs go in parallel: `--jobs`, or by default as many as the machine can handle.
//!
//! Runs mostly wait, so there is room for several on a core. How many depends on the system and on what else the
//! machine does. So a run starts only while the processors have time to spare, and a starved run lowers the ceiling.

use std::time::{Duration, Instant};

use procfs::{CurrentSI, KernelStats};

use crate::check::Measures;
use crate::controller::HostMemory;

/// A run's start must show in the load before the next is let in.
const POLL_INTERVAL: Duration = Duration::from_millis(60);
/// A busier processor does more with each wake-up, so the last fifth of its time carries half of the runs.
const MAX_LOAD: f64 = 0.95;
const MIN_FREE_MEMORY: f64 = 0.2;
const INITIAL_RUNS_PER_CORE: usize = 6;
const MAX_RUNS_PER_CORE: usize = 16;

/// A run counts as starved if its harness was starved for longer than its duration divided by this.
const STARVED_DIVISOR: u64 = 20;

pub struct Throttle {
    is_fixed: bool,
    cores: usize,
    ceiling: usize,
    /// The share of the processors' time that has lately been used.
    load: f64,
    /// When [`cpu_ticks`] was last read, and what it returned.
    last: (Instant, Option<(u64, u64)>),
}

impl Throttle {
    pub fn new(jobs: Option<usize>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let ceiling = jobs.unwrap_or(cores * INITIAL_RUNS_PER_CORE);
        Self { is_fixed: jobs.is_some(), cores, ceiling, load: 0.0, last: (Instant::now(), cpu_ticks()) }
    }

    /// Whether one more may start beside those that are `running`.
    pub fn admits(&mut self, running: usize) -> bool {
        if self.is_fixed || running < self.cores {
            return running < self.ceiling;
        }
        if self.last.0.elapsed() < POLL_INTERVAL {
            return false;
        }
        let now = cpu_ticks();
        if let Some(((idle_before, before), (idle, total))) = self.last.1.zip(now).filter(|(a, b)| b.1 > a.1)
        {
            let idle = idle.saturating_sub(idle_before) as f64 / (total - before) as f64;
            self.load += (1.0 - idle - self.load) / 3.0;
        }
        self.last = (Instant::now(), now);
        let is_free = |memory: HostMemory| memory.available as f64 / memory.total as f64 > MIN_FREE_MEMORY;
        running < self.ceiling && self.load < MAX_LOAD && HostMemory::read().is_none_or(is_free)
    }

    /// Adjusts the ceiling after a run has ended, while `running` others continue.
    pub fn adjust(&mut self, measures: &Measures, running: usize) {
        if self.is_fixed {
            return;
        }
        if measures.starved > measures.duration / STARVED_DIVISOR {
            self.ceiling = self.ceiling.min(running).max(1);
        } else if running + 1 >= self.ceiling {
            self.ceiling = (self.ceiling + 1).min(self.cores * MAX_RUNS_PER_CORE);
        }
    }
}

/// The idle time and the total time of all processors since the machine started.
fn cpu_ticks() -> Option<(u64, u64)> {
    let cpu = KernelStats::current().ok()?.total;
    let idle = cpu.idle + cpu.iowait?;
    // The time of guests is already part of `user` and `nice`.
    Some((idle, idle + cpu.user + cpu.nice + cpu.system + cpu.irq? + cpu.softirq? + cpu.steal?))
}
