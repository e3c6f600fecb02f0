//! A node's own clock, for unmodified programs. `docs/architecture.md` explains the mechanism.

mod calls;
mod escapes;
mod faults;
mod host_vdso;
mod inject;
mod io_uring;
mod lateness;
#[path = "vdso/page.rs"]
mod page;
mod program_filters;
mod reader;
mod shared_memory;
mod signal_timers;
mod thread;
mod timerfds;
mod timers;
mod tracee;
mod tracer;
mod virtual_clock;
mod waits;

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

pub use reader::reader_main;
pub use tracer::NodeClock;

/// The hidden command with which a process of a node reads its clock.
pub const READER_COMMAND: &str = "__clock-reader";

/// The cluster's time without faults. All nodes share it, or the gaps between their starts would become skew.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClockOrigin {
    /// What each of the host's clocks read at one moment, in nanoseconds, by clock id.
    readings: Vec<i64>,
    speed: f64,
    /// A timed wait that ends later than this, in real time, shows that the machine cannot keep up.
    tolerated_lateness: Option<Duration>,
}

impl ClockOrigin {
    pub fn now(speed: f64, tolerated_lateness: Option<Duration>) -> Self {
        use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME, CLOCK_TAI};
        let [wall, monotonic, raw, boot, tai] =
            [CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_TAI].map(host_time);
        // A coarse or alarm clock reads the same as its plain one.
        let readings = vec![wall, monotonic, 0, 0, raw, wall, monotonic, boot, wall, boot, 0, tai];
        Self { readings, speed, tolerated_lateness }
    }
}

/// Reads a clock, in nanoseconds. Outside the nodes' programs, this is the host's time.
fn host_time(id: libc::clockid_t) -> i64 {
    clock_gettime(ClockId::from_raw(id)).map_or(0, |time| Duration::from(time).as_nanos() as i64)
}
