//! What the kernel says of the node's processes: the evidence that a fault has landed.

use std::fs;

/// The state of every thread in the node but the agent.
#[derive(Debug, Default)]
pub struct Census {
    /// Processes with a thread that has not ended.
    pub processes: usize,
    pub running_threads: usize,
    pub stopped_threads: usize,
}

impl Census {
    /// Reads `/proc`. A process that ends meanwhile is simply not counted.
    pub fn take() -> std::io::Result<Self> {
        let mut census = Self::default();
        for process in fs::read_dir("/proc")?.flatten() {
            if process.file_name().to_string_lossy().parse().unwrap_or(0u32) <= 1 {
                continue;
            }
            let before = census.running_threads + census.stopped_threads;
            for thread in fs::read_dir(process.path().join("task")).into_iter().flatten().flatten() {
                match fs::read(thread.path().join("stat")).ok().as_deref().and_then(state) {
                    Some(b'T' | b't') => census.stopped_threads += 1,
                    Some(b'Z' | b'X') | None => {}
                    Some(_) => census.running_threads += 1,
                }
            }
            census.processes += usize::from(census.running_threads + census.stopped_threads > before);
        }
        Ok(census)
    }
}

/// The state follows the name, which is in brackets and may hold anything.
fn state(stat: &[u8]) -> Option<u8> {
    stat.get(stat.iter().rposition(|byte| *byte == b')')? + 2).copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_cannot_fake_its_state_with_its_name() {
        assert_eq!(super::state(b"7 (a) T (b) S 1 7 7"), Some(b'S'));
    }
}
