//! Counts the node's running and stopped threads, as evidence that a fault has landed.

use super::targets::ProcessSet;
use crate::agent::proc::{self, threads};

#[derive(Debug, Default)]
pub struct ProcessSnapshot {
    /// Processes with a thread that has not ended.
    pub processes: usize,
    pub running_threads: usize,
    /// The process and thread id of each thread that is running or in an uninterruptible wait, such as a parent's wait
    /// for its `vfork` child.
    pub unstopped: Vec<(i32, i32)>,
    pub stopped_threads: usize,
}

impl ProcessSnapshot {
    /// Reads `/proc`. A process that ends meanwhile is simply not counted.
    ///
    /// `/proc` shows a traced thread the same whether it is paused or the tracer has it for a moment.
    pub fn take(targets: &ProcessSet, is_paused: impl Fn(i32) -> bool) -> std::io::Result<Self> {
        let mut snapshot = Self::default();
        for (pid, _) in proc::processes()?.filter(|(pid, _)| targets.has(*pid)) {
            let mut is_alive = false;
            for thread in threads(pid) {
                match thread.state {
                    'Z' | 'X' => continue,
                    'T' => snapshot.stopped_threads += 1,
                    't' if is_paused(thread.pid) => snapshot.stopped_threads += 1,
                    state => {
                        snapshot.running_threads += usize::from(state != 'D');
                        snapshot.unstopped.push((pid, thread.pid));
                    }
                }
                is_alive = true;
            }
            snapshot.processes += usize::from(is_alive);
        }
        Ok(snapshot)
    }
}
