//! Makes running timerfds follow a change of the clock. The agent duplicates each descriptor, and sets it again.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;

use super::calls::Unit;
use super::escapes::{Escapes, Missed};
use super::page::set_virtual_clock;
use super::tracee::Tracee;
use super::virtual_clock::{MONOTONIC, VirtualClock, is_wall};
use crate::agent::proc::{self, duplicate, field, numbered};

const TFD_IOC_SET_TICKS: u64 = 0x4008_5400;

/// The clock of a thread's timerfd.
pub fn clock_of(tracee: Tracee, process: Pid, fd: i32) -> Option<usize> {
    let from_duplicate = || clock_in(&fdinfo(&duplicate(process.as_raw(), tracee.0.as_raw(), fd).ok()?));
    clock_in(&proc::text(tracee.0, &format!("fdinfo/{fd}"))).or_else(from_duplicate)
}

fn clock_in(info: &str) -> Option<usize> {
    set_virtual_clock(field(info, "clockid:")?.parse().ok()?)
}

/// A timerfd that is running, in the node's time.
pub struct RunningTimer {
    timer: OwnedFd,
    /// The timer's clock if it has an absolute deadline, which a step can move, and otherwise the monotonic clock.
    clock_id: usize,
    deadline: i64,
    period: i64,
    /// The flags that it was set with, and the time that it had left on the host.
    flags: i32,
    left: i64,
}

/// Every timerfd that is running in the node.
pub fn running(clock: &VirtualClock, escapes: &mut Escapes) -> Vec<RunningTimer> {
    let mut running = Vec::new();
    for (pid, _) in proc::processes().into_iter().flatten().filter(|(pid, _)| *pid > 1) {
        // A first thread that has ended shows no descriptors, though its process lives on.
        let Some(thread) = proc::threads(pid).find(|stat| stat.state != 'Z').map(|stat| stat.pid) else {
            continue;
        };
        for fd in candidates(thread) {
            match duplicate(pid, thread, fd) {
                Ok(timer) => running.extend(RunningTimer::take(timer, clock)),
                // It has been closed meanwhile, or its process has ended.
                Err(Errno::EBADF | Errno::ESRCH | Errno::ENOENT) => {}
                Err(_) if !is_timerfd(thread, fd) => {}
                Err(_) => {
                    let what = "has a timerfd that the node's agent cannot reach";
                    escapes.note(Missed::StepsAndDrifts, Tracee(Pid::from_raw(thread)), what);
                }
            }
        }
    }
    running
}

/// The descriptors of a thread that may be timerfds. A process that is undumpable hides their list, but not
/// the size of its table.
fn candidates(thread: i32) -> Vec<i32> {
    match numbered(format!("/proc/{thread}/fd").as_ref()) {
        Ok(fds) => fds.map(|(fd, _)| fd).filter(|fd| is_timerfd(thread, *fd)).collect(),
        Err(_) => {
            let status = proc::text(thread, "status");
            (0..field(&status, "FDSize:").and_then(|size| size.parse().ok()).unwrap_or(0)).collect()
        }
    }
}

fn is_timerfd(thread: i32, fd: i32) -> bool {
    fs::read_link(format!("/proc/{thread}/fd/{fd}"))
        .is_ok_and(|target| target.as_os_str() == "anon_inode:[timerfd]")
}

/// Sets timers again for the same deadlines, after a step or a change of rate.
pub fn follow(running: Vec<RunningTimer>, clock: &VirtualClock, rate_changed: bool) {
    // All are read before any is set, since several descriptors may stand for one timer.
    let moved = running.into_iter().filter(|timer| rate_changed || is_wall(timer.clock_id));
    Vec::from_iter(moved.filter_map(RunningTimer::catch_up)).into_iter().for_each(|timer| timer.set(clock));
}

impl RunningTimer {
    fn take(timer: OwnedFd, clock: &VirtualClock) -> Option<Self> {
        let ((period, left), info) = (remaining(&timer)?, fdinfo(&timer));
        let flags = i32::from_str_radix(field(&info, "settime flags:")?, 8).ok()?;
        let clock_id = clock_in(&info).filter(|_| flags & libc::TFD_TIMER_ABSTIME != 0).unwrap_or(MONOTONIC);
        let deadline = clock.now(clock_id).saturating_add(clock.to_node(left));
        Some(Self { timer, clock_id, deadline, period: clock.to_node(period), flags, left })
    }

    /// The program has run since the timer was read, so the timer may have stopped or be in its next period.
    fn catch_up(self) -> Option<Self> {
        let (_, left) = remaining(&self.timer)?;
        let deadline = self.deadline.saturating_add(if left > self.left { self.period } else { 0 });
        Some(Self { deadline, ..self })
    }

    /// The kernel counts expiries only when it is asked, as `catch_up` has done.
    fn set(self, clock: &VirtualClock) {
        let unread: u64 =
            field(&fdinfo(&self.timer), "ticks:").and_then(|ticks| ticks.parse().ok()).unwrap_or(0);
        let first = match self.flags & libc::TFD_TIMER_ABSTIME {
            0 => clock.until(self.clock_id, self.deadline).max(1),
            _ => clock.on_host(self.clock_id, self.deadline),
        };
        let setting = [Unit::Timespec.encode(clock.to_host(self.period)), Unit::Timespec.encode(first)];
        let fd = self.timer.as_raw_fd();
        // SAFETY: `setting` is laid out as an `itimerspec`, and the request takes a pointer to a count.
        unsafe {
            libc::timerfd_settime(fd, self.flags, setting.as_ptr().cast(), std::ptr::null_mut());
            if unread > 0 {
                libc::ioctl(fd, TFD_IOC_SET_TICKS as _, &raw const unread);
            }
        }
    }
}

fn fdinfo(timer: &OwnedFd) -> String {
    proc::text("self", &format!("fdinfo/{}", timer.as_raw_fd()))
}

/// A timer's period and the time to its next expiry, on the host, if it is running.
fn remaining(timer: &OwnedFd) -> Option<(i64, i64)> {
    let mut setting = [[0i64; 2]; 2];
    // SAFETY: `setting` is laid out as an `itimerspec`.
    unsafe { libc::timerfd_gettime(timer.as_raw_fd(), setting.as_mut_ptr().cast()) };
    Unit::Timespec.decode(setting[0]).zip(Unit::Timespec.decode(setting[1])).filter(|(_, left)| *left > 0)
}
