//! The memory that the agent and the replacement vDSO share: a node's clock, and its address in a process.
//!
//! Every traced process has one region: a private page with the address of the kernel's
//! `clock_gettime`, then the replacement's code, then a [`Page`], then the threads' slots.

use core::sync::atomic::{AtomicI64, AtomicU64, Ordering, fence};

/// The largest page that a kernel may use. The parts of the region begin at multiples of it.
pub const PAGE_BYTES: usize = if cfg!(target_arch = "aarch64") { 64 << 10 } else { 4 << 10 };
pub const SECOND: i64 = 1_000_000_000;

/// One more than the highest clock id.
pub const CLOCKS: usize = 12;

/// The number of fractional bits in [`Page::rate`].
pub const RATE_SHIFT: u32 = 32;

/// A marker in the `timespec` given to `clock_gettime`, which asks for the host's time. The kernel's vDSO may fall back
/// on the system call. The tracer would answer that with the node's time, which would then be skewed twice.
pub const HOST_TIME_WANTED: [i64; 2] = [0x6465_7468_726f_6e65, -1];

/// The kernel's `clock_gettime`.
pub type KernelClock = unsafe extern "C" fn(i32, *mut [i64; 2]) -> i32;

/// A node's clock, under a sequence lock that only the agent writes.
#[repr(C)]
pub struct Page {
    /// The sequence number is odd while the other fields are being changed.
    pub sequence: AtomicU64,
    /// A reading of the host's monotonic clock, in nanoseconds.
    pub anchor: AtomicI64,
    /// The node's nanoseconds for each of the host's, in fixed point.
    pub rate: AtomicI64,
    /// What each clock read at the anchor, by clock id.
    pub bases: [AtomicI64; CLOCKS],
}

/// Returns the index of a clock that is virtual in a node. All are, except those that count processor time.
pub fn set_virtual_clock(id: i32) -> Option<usize> {
    matches!(id, 0 | 1 | 4..=9 | 11).then_some(id as usize)
}

impl Page {
    /// Reads a clock. `host` gives the host's monotonic time, and is asked under the lock, so that no
    /// reading mixes an old rate with a time after its end.
    #[inline(always)]
    pub fn read(&self, clock: usize, host: impl Fn() -> i64) -> i64 {
        loop {
            let sequence = self.sequence.load(Ordering::Acquire);
            let elapsed = host().wrapping_sub(self.anchor.load(Ordering::Relaxed));
            let scaled = (i128::from(elapsed) * i128::from(self.rate.load(Ordering::Relaxed))) >> RATE_SHIFT;
            let base = self.bases.get(clock).map_or(0, |base| base.load(Ordering::Relaxed));
            fence(Ordering::Acquire);
            if sequence & 1 == 0 && sequence == self.sequence.load(Ordering::Relaxed) {
                return (scaled + i128::from(base)).min(i64::MAX.into()) as i64;
            }
            core::hint::spin_loop();
        }
    }
}
