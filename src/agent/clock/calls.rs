//! The system calls that involve time, and the argument in which each has its timeout. Pure.

use super::page::{SECOND, set_virtual_clock};
use super::virtual_clock::{MONOTONIC, WALL};
use crate::agent::arch::sys;
use crate::agent::syscall::clock_filter::{NEVER_RESTARTED, SYS_FUTEX_WAIT};

/// How a call encodes a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The value is in the register, not behind a pointer.
    Milliseconds,
    Timespec,
    Timeval,
}

impl Unit {
    fn nanos_per_tick(self) -> i64 {
        if self == Self::Timeval { 1000 } else { 1 }
    }

    /// Converts seconds and a fraction to nanoseconds. Returns `None` for an invalid time, which the kernel must
    /// reject.
    pub fn decode(self, [seconds, ticks]: [i64; 2]) -> Option<i64> {
        let fraction = ticks.checked_mul(self.nanos_per_tick())?;
        // `select` carries whole seconds over from its microseconds.
        let is_valid = seconds >= 0 && fraction >= 0 && (fraction < SECOND || self == Self::Timeval);
        is_valid.then(|| seconds.saturating_mul(SECOND).saturating_add(fraction))
    }

    /// Rounds up, so that no wait ends early.
    pub fn encode(self, nanos: i64) -> [i64; 2] {
        let ticks = (nanos.max(0) as u64).div_ceil(self.nanos_per_tick() as u64) as i64;
        let per_second = SECOND / self.nanos_per_tick();
        [ticks / per_second, ticks % per_second]
    }
}

/// Where a call tells its caller how much of the time was left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remainder {
    Nowhere,
    /// The call overwrites its timeout, however it ends.
    InPlace,
    /// The call writes to this address if a signal interrupts it.
    At(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeout {
    pub argument: usize,
    pub unit: Unit,
    /// The clock of an absolute deadline, or `None` for a relative timeout.
    pub deadline_on: Option<usize>,
    pub remainder: Remainder,
}

/// Whether the kernel ends a call with `EINTR` when a tracer wakes the thread.
pub fn is_never_restarted(number: i64) -> bool {
    NEVER_RESTARTED.iter().any(|(call, _)| *call == number)
}

/// Whether a call changes a timer that only its own process can reach.
pub fn sets_signal_timer(number: i64) -> bool {
    matches!(number, libc::SYS_setitimer | sys::ALARM | libc::SYS_timer_settime | libc::SYS_timer_delete)
}

/// Returns the timeout of a call that waits on one of the node's clocks.
pub fn timeout(number: i64, arguments: &[u64; 6]) -> Option<Timeout> {
    let relative = |argument, unit, remainder| Some(Timeout { argument, unit, deadline_on: None, remainder });
    let absolute = |argument, clock_id| {
        let deadline_on = Some(clock_id);
        Some(Timeout { argument, unit: Unit::Timespec, deadline_on, remainder: Remainder::Nowhere })
    };
    let int = |index: usize| arguments[index] as i32;
    match number {
        sys::EPOLL_WAIT | libc::SYS_epoll_pwait => relative(3, Unit::Milliseconds, Remainder::Nowhere),
        sys::POLL => relative(2, Unit::Milliseconds, Remainder::Nowhere),
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => relative(3, Unit::Timespec, Remainder::Nowhere),
        libc::SYS_rt_sigtimedwait => relative(2, Unit::Timespec, Remainder::Nowhere),
        libc::SYS_io_getevents | sys::IO_PGETEVENTS => relative(4, Unit::Timespec, Remainder::Nowhere),
        libc::SYS_ppoll => relative(2, Unit::Timespec, Remainder::InPlace),
        libc::SYS_pselect6 => relative(4, Unit::Timespec, Remainder::InPlace),
        sys::SELECT => relative(4, Unit::Timeval, Remainder::InPlace),
        libc::SYS_nanosleep => relative(0, Unit::Timespec, Remainder::At(arguments[1])),
        libc::SYS_clock_nanosleep => match (set_virtual_clock(int(0))?, int(1) & libc::TIMER_ABSTIME) {
            (_, 0) => relative(2, Unit::Timespec, Remainder::At(arguments[3])),
            (clock_id, _) => absolute(2, clock_id),
        },
        libc::SYS_futex => match int(1) & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => relative(3, Unit::Timespec, Remainder::Nowhere),
            libc::FUTEX_LOCK_PI => absolute(3, WALL),
            _ => absolute(3, if int(1) & libc::FUTEX_CLOCK_REALTIME == 0 { MONOTONIC } else { WALL }),
        },
        libc::SYS_futex_waitv => absolute(3, set_virtual_clock(int(4))?),
        SYS_FUTEX_WAIT => absolute(4, set_virtual_clock(int(5))?),
        libc::SYS_mq_timedsend | libc::SYS_mq_timedreceive => absolute(4, WALL),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_the_kernel_would_refuse_is_left_to_it() {
        for invalid in [[-1, 0], [0, -1], [0, SECOND]] {
            assert_eq!(Unit::Timespec.decode(invalid), None);
        }
        assert_eq!(Unit::Timeval.decode([1, 2_500_000]), Some(3_500_000_000));
        assert_eq!(Unit::Timespec.decode([i64::MAX, 5]), Some(i64::MAX));
    }

    #[test]
    fn a_wait_is_never_rounded_down() {
        assert_eq!(Unit::Timeval.encode(1), [0, 1]);
        assert_eq!(Unit::Timeval.encode(1_999_999_001), [2, 0]);
    }

    #[test]
    fn a_sleep_on_processor_time_is_not_ours() {
        assert_eq!(
            timeout(libc::SYS_clock_nanosleep, &[libc::CLOCK_PROCESS_CPUTIME_ID as u64, 0, 8, 0, 0, 0]),
            None
        );
    }
}
