//! Verifies a node's clock: a traced process, the reader, reads the clock and waits on it.

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, ClockNanosleepFlags, clock_nanosleep};
use serde::{Deserialize, Serialize};

use super::host_time as own_time;
use super::host_vdso::HostVdso;
use super::page::{HOST_TIME_WANTED, KernelClock, SECOND};
use super::shared_memory::VDSO;
use super::virtual_clock::{MONOTONIC, VirtualClock, WALL};
use crate::agent::syscall::disk_filter::UNSEEN_WRITE;
use crate::fault::ClockReading;

/// How long the reader waits between its two samples, on the host.
const WAIT_NANOS: i64 = 2_000_000;

/// The node's clocks, between two readings of the host's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    before: i64,
    wall: i64,
    monotonic: i64,
    after: i64,
}

/// Encodes the wait in the node's time, and the offset of the kernel's `clock_gettime`, which a traced process cannot
/// look up.
pub fn argument(clock: &VirtualClock, host_vdso: &HostVdso) -> String {
    serde_json::json!([clock.to_node(WAIT_NANOS), host_vdso.clock_gettime]).to_string()
}

/// Runs in a node, as any of its programs does, and prints two samples.
pub fn reader_main() -> Result<()> {
    let argument = std::env::args().nth(2).and_then(|argument| serde_json::from_str(&argument).ok());
    let (wait, offset): (i64, u64) = argument.context("only an agent can ask for this")?;
    let vdso = HostVdso::find(VDSO)?.address;
    // SAFETY: that is the address of the kernel's `clock_gettime`.
    let kernel = unsafe { std::mem::transmute::<usize, KernelClock>((vdso + offset) as usize) };
    let host = || {
        let mut time = HOST_TIME_WANTED;
        // SAFETY: `time` is a `timespec`.
        unsafe { kernel(libc::CLOCK_MONOTONIC, &raw mut time) };
        time[0] * SECOND + time[1]
    };
    let take = |_| {
        let (before, wall, monotonic) =
            (host(), own_time(libc::CLOCK_REALTIME), own_time(libc::CLOCK_MONOTONIC));
        Sample { before, wall, monotonic, after: host() }
    };
    // Take the shortest of a few samples, since the process may be preempted in the middle of one.
    let sample =
        || (0..4).map(take).min_by_key(|sample| sample.after - sample.before).expect("there are four");
    let first = sample();
    let deadline = TimeSpec::new((first.wall + wait) / SECOND, (first.wall + wait) % SECOND);
    clock_nanosleep(ClockId::CLOCK_REALTIME, ClockNanosleepFlags::TIMER_ABSTIME, &deadline)?;
    let line = serde_json::to_string(&[first, sample()])? + "\n";
    // A plain write may be intercepted, and the agent answers none while it waits for this process.
    // SAFETY: the kernel only reads the line.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_write, libc::STDOUT_FILENO, line.as_ptr(), line.len(), UNSEEN_WRITE)
    })?;
    Ok(())
}

/// The clock must not have been changed since the reader began.
pub fn verify(clock: &VirtualClock, printed: &str) -> Result<ClockReading> {
    let samples @ [first, last]: [Sample; 2] = serde_json::from_str(printed)
        .ok()
        .with_context(|| format!("a process could not read the node's clock: {printed}"))?;
    for sample in samples {
        for (clock_id, seen) in [(WALL, sample.wall), (MONOTONIC, sample.monotonic)] {
            let expected = clock.at(clock_id, sample.before)..=clock.at(clock_id, sample.after);
            let (is_right, set) = (expected.contains(&seen), expected.start());
            ensure!(is_right, "a process read {seen} ns on clock {clock_id}, which was set to {set} ns");
        }
    }
    let waited = last.wall - first.wall;
    ensure!(waited >= clock.to_node(WAIT_NANOS), "a timed wait ended early on the node's clock");
    let rate = (last.monotonic - first.monotonic) as f64 / (last.after - first.after) as f64 / clock.speed();
    Ok(ClockReading {
        wall_ns: last.wall,
        offset_ns: last.wall - clock.true_wall(last.after),
        // Three figures are all that so short a measurement has.
        rate: format!("{rate:.2e}").parse()?,
    })
}
