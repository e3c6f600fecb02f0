//! What the kernel says of the node's processes: the evidence that a fault has landed.

use std::path::Path;

use super::targets::Targets;
use crate::agent::proc::{Stat, numbered};

/// The state of some processes' threads.
#[derive(Debug, Default)]
pub struct ProcessSnapshot {
    /// Processes with a thread that has not ended.
    pub processes: usize,
    pub running_threads: usize,
    /// The process and thread ids of those that run, and of those in a wait that no stop ends, such as
    /// that of a parent for its `vfork` child.
    pub unstopped: Vec<(i32, i32)>,
    pub stopped_threads: usize,
}

impl ProcessSnapshot {
    /// Reads `/proc`. A process that ends meanwhile is simply not counted.
    ///
    /// `/proc` shows a traced thread the same whether it is paused or the tracer has it for a moment.
    pub fn take(targets: &Targets, is_paused: impl Fn(i32) -> bool) -> std::io::Result<Self> {
        let mut snapshot = Self::default();
        for (pid, process) in numbered(Path::new("/proc"))?.filter(|(pid, _)| targets.has(*pid)) {
            let mut is_alive = false;
            for (tid, thread) in numbered(&process.join("task")).into_iter().flatten() {
                match Stat::read(&thread).map(|stat| stat.state) {
                    Some(b'Z' | b'X') | None => continue,
                    Some(b'T') => snapshot.stopped_threads += 1,
                    Some(b't') if is_paused(tid) => snapshot.stopped_threads += 1,
                    Some(state) => {
                        snapshot.running_threads += usize::from(state != b'D');
                        snapshot.unstopped.push((pid, tid));
                    }
                }
                is_alive = true;
            }
            snapshot.processes += usize::from(is_alive);
        }
        Ok(snapshot)
    }
}
