//! The seccomp filter that stops a thread for the tracer at the system calls that involve time.

use super::assembler;
use super::assembler::Condition::{self, NonNull, Not, OneOf, Positive};
use crate::agent::arch::{RESTARTS_BEFORE_SIGNAL_STOP, sys};

pub const SYS_FUTEX_WAIT: i64 = 455;

const ALL_BITS: i32 = -1;

const TIMED_FUTEX_OPERATIONS: &[i32] = &[
    libc::FUTEX_WAIT,
    libc::FUTEX_WAIT_BITSET,
    libc::FUTEX_WAIT_REQUEUE_PI,
    libc::FUTEX_LOCK_PI,
    libc::FUTEX_LOCK_PI2,
];
pub const SOCKET_TIMEOUTS: &[i32] =
    &[libc::SO_RCVTIMEO, libc::SO_SNDTIMEO, libc::SO_RCVTIMEO_NEW, libc::SO_SNDTIMEO_NEW];
pub const PACKET_TIMESTAMPS: &[i32] = &[
    libc::SO_TIMESTAMP,
    libc::SO_TIMESTAMPNS,
    libc::SO_TIMESTAMPING,
    libc::SO_TIMESTAMP_NEW,
    libc::SO_TIMESTAMPNS_NEW,
    libc::SO_TIMESTAMPING_NEW,
];

/// The flags of `open` that are all clear when an existing file is opened for reading.
const NOT_FOR_READING: i32 = libc::O_ACCMODE | libc::O_CREAT | libc::O_DIRECTORY;

/// Each call at which a thread stops for the tracer, with the conditions that must all hold.
const TRACED: &[(i64, &[Condition])] = &[
    (libc::SYS_futex, &[NonNull(3), OneOf(1, libc::FUTEX_CMD_MASK, &[TIMED_FUTEX_OPERATIONS])]),
    (sys::EPOLL_WAIT, &[Positive(3)]),
    (libc::SYS_epoll_pwait, &[Positive(3)]),
    (libc::SYS_epoll_pwait2, &[NonNull(3)]),
    (sys::POLL, &[Positive(2)]),
    (libc::SYS_ppoll, &[NonNull(2)]),
    (sys::SELECT, &[NonNull(4)]),
    (libc::SYS_pselect6, &[NonNull(4)]),
    (libc::SYS_nanosleep, &[]),
    (libc::SYS_clock_nanosleep, &[]),
    (libc::SYS_futex_waitv, &[NonNull(3)]),
    (SYS_FUTEX_WAIT, &[NonNull(4)]),
    (libc::SYS_rt_sigtimedwait, &[NonNull(2)]),
    (libc::SYS_semtimedop, &[NonNull(3)]),
    (libc::SYS_mq_timedsend, &[NonNull(4)]),
    (libc::SYS_mq_timedreceive, &[NonNull(4)]),
    (libc::SYS_io_getevents, &[NonNull(4)]),
    (sys::IO_PGETEVENTS, &[NonNull(4)]),
    (libc::SYS_timerfd_settime, &[]),
    (libc::SYS_timer_settime, &[]),
    (libc::SYS_setitimer, &[OneOf(0, ALL_BITS, &[&[libc::ITIMER_REAL]])]),
    (sys::ALARM, &[]),
    (libc::SYS_timer_create, &[]),
    (libc::SYS_timer_delete, &[]),
    (libc::SYS_timer_gettime, &[]),
    (libc::SYS_timerfd_gettime, &[]),
    (libc::SYS_getitimer, &[OneOf(0, ALL_BITS, &[&[libc::ITIMER_REAL]])]),
    (
        libc::SYS_setsockopt,
        &[
            OneOf(1, ALL_BITS, &[&[libc::SOL_SOCKET]]),
            OneOf(2, ALL_BITS, &[SOCKET_TIMEOUTS, PACKET_TIMESTAMPS]),
        ],
    ),
    (libc::SYS_clock_gettime, &[OneOf(0, ALL_BITS, &[&[0, 1, 4, 5, 6, 7, 8, 9, 11]])]),
    (libc::SYS_gettimeofday, &[]),
    (sys::TIME, &[]),
    (libc::SYS_times, &[]),
    (libc::SYS_sysinfo, &[]),
    (libc::SYS_adjtimex, &[]),
    (libc::SYS_clock_adjtime, &[]),
    // The tracer only inspects the remaining calls, for escapes and for the programs' own filters.
    (libc::SYS_recvmmsg, &[NonNull(4)]),
    (sys::OPEN, &[OneOf(1, NOT_FOR_READING, &[&[0]])]),
    (libc::SYS_openat, &[OneOf(2, NOT_FOR_READING, &[&[0]])]),
    (libc::SYS_openat2, &[]),
    (libc::SYS_io_uring_setup, &[]),
    (libc::SYS_io_uring_enter, &[]),
    (libc::SYS_seccomp, &[OneOf(0, ALL_BITS, &[&[libc::SECCOMP_SET_MODE_FILTER as i32]])]),
    (libc::SYS_prctl, &[OneOf(0, ALL_BITS, &[&[libc::PR_SET_SECCOMP]])]),
];

/// The calls that the kernel ends with `EINTR` when a tracer wakes the thread, even with no timeout. The tracer makes
/// them start again. Where a stop for a signal is too late for that, it must see each of them begin and end.
pub const NEVER_RESTARTED: &[(i64, &[Condition])] = &[
    (sys::EPOLL_WAIT, &[Not(3, 0)]),
    (libc::SYS_epoll_pwait, &[Not(3, 0)]),
    (libc::SYS_epoll_pwait2, &[]),
    (libc::SYS_rt_sigtimedwait, &[]),
    (libc::SYS_semop, &[]),
    (libc::SYS_semtimedop, &[]),
    (libc::SYS_io_getevents, &[]),
];

/// Puts the calling thread, and all that it starts, under the filter. The thread must be traced already.
pub fn install() -> nix::Result<()> {
    let untimed = if RESTARTS_BEFORE_SIGNAL_STOP { NEVER_RESTARTED } else { &[] };
    let rules = [(libc::SECCOMP_RET_TRACE, untimed), (libc::SECCOMP_RET_TRACE, TRACED)];
    nix::sys::prctl::set_no_new_privs()?;
    assembler::install(&assembler::assemble(libc::SECCOMP_RET_ALLOW, &rules), 0).map(drop)
}
