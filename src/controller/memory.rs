//! Ends a run whose nodes' directories are about to use up the machine's memory.
//!
//! Each directory has a limit, but together they may exceed the machine's memory, and the kernel cannot free files
//! by killing a process. A tighter limit would fail the writes of a correct system on a small machine.

use std::time::Duration;

use procfs::{Current, Meminfo};

use crate::journal::Journal;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Memory is low once less than the total divided by this is left.
const LOW_MEMORY_DIVISOR: u64 = 10;

/// The machine's memory, in bytes.
#[derive(Clone, Copy)]
struct HostMemory {
    total: u64,
    available: u64,
    free_swap: u64,
    /// The memory that in-memory files take.
    in_files: u64,
}

impl HostMemory {
    fn read() -> Option<Self> {
        let info = Meminfo::current().ok()?;
        // Even an empty file takes some of the kernel's own memory.
        let in_files = info.shmem? + info.s_unreclaim?;
        let (total, available) = (info.mem_total, info.mem_available?);
        Some(Self { total, available, free_swap: info.swap_free, in_files })
    }

    /// Returns how much files have grown since `before`, if memory is low and the growth is more than what is left.
    fn excess(self, before: Self) -> Option<u64> {
        let (left, taken) = (self.available + self.free_swap, self.in_files.saturating_sub(before.in_files));
        (left < self.total / LOW_MEMORY_DIVISOR && taken > left).then_some(taken)
    }
}

pub async fn watch(journal: Journal) -> Option<()> {
    let before = HostMemory::read()?;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        if let Some(taken) = HostMemory::read().and_then(|now| now.excess(before)) {
            journal.fail(format!(
                "the machine's memory is running out: files that are kept in it, such as the nodes', have grown by {} MiB; \
                 make the nodes write less, run fewer at once, or free some memory",
                taken >> 20
            ));
            return None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::HostMemory;

    #[test]
    fn only_files_that_have_grown_until_little_is_left_end_a_run() {
        let memory =
            |available, free_swap, in_files| HostMemory { total: 1000, available, free_swap, in_files };
        let before = memory(800, 0, 100);
        assert_eq!(memory(99, 0, 800).excess(before), Some(700));
        for harmless in [memory(100, 0, 800), memory(50, 500, 800), memory(50, 0, 120), memory(50, 0, 0)] {
            assert_eq!(harmless.excess(before), None);
        }
    }
}
