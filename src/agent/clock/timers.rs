//! The calls that read a clock, or set or read a timer, without waiting.
//!
//! A socket's timeout follows only the run's speed, since it cannot be changed later. A timeout that was set while the
//! clock was slow would otherwise stay long after the heal, and look like a hang.

use nix::unistd::Pid;

use super::calls::Unit;
use super::page::{HOST_TIME_WANTED, SECOND, set_virtual_clock};
use super::signal_timers::{SignalTimers, TimerId};
use super::timerfds;
use super::tracee::Tracee;
use super::virtual_clock::{MONOTONIC, VirtualClock, WALL};
use super::waits::Replacement;
use crate::agent::arch::{Registers, sys};
use crate::agent::syscall::clock_filter::SOCKET_TIMEOUTS;

/// The unit of `times`, in nanoseconds.
const CLOCK_TICK: i64 = SECOND / 100;

/// Answers a call that reads a clock, made without the vDSO. `None` leaves it to the kernel.
pub fn answer(tracee: Tracee, registers: &Registers, clock: &VirtualClock) -> Option<i64> {
    let [first, second, ..] = registers.arguments();
    let split = |now: i64, per_tick| [now / SECOND, now % SECOND / per_tick];
    match registers.number() {
        libc::SYS_clock_gettime if tracee.read(second).ok()? != HOST_TIME_WANTED => {
            tracee.write(second, split(clock.now(set_virtual_clock(first as i32)?), 1)).ok().map(|()| 0)
        }
        libc::SYS_gettimeofday => {
            (second != 0).then(|| tracee.write(second, [0])).transpose().ok()?;
            tracee.write(first, split(clock.now(WALL), 1000)).ok().map(|()| 0)
        }
        sys::TIME => {
            let seconds = clock.now(WALL) / SECOND;
            (first != 0).then(|| tracee.write(first, [seconds])).transpose().ok().map(|_| seconds)
        }
        _ => None,
    }
}

/// What the tracer does about one call.
#[derive(Default)]
pub struct Conversion {
    /// The argument that the kernel must not see, and what it gets instead.
    pub replacement: Option<(usize, Replacement)>,
    pub reply: Option<TimerOutput>,
}

/// What a call tells its caller that the tracer must convert or remember. Each number is an address.
#[derive(Clone, Copy, Debug)]
pub enum TimerOutput {
    /// A timer's period and the time that it has left.
    Setting(u64, Unit),
    /// The seconds that were left of an `alarm`. It is issued as a `setitimer`, which takes fractions of a second.
    Alarm,
    /// The id of a new POSIX timer on this clock.
    NewTimer(u64, usize),
    /// The result of `times`.
    Ticks,
    /// A `struct sysinfo`, which begins with the uptime.
    Uptime(u64),
    /// A `struct timex`, which holds the date.
    Timex(u64),
}

/// A thread at the entry or the exit of a call.
pub struct Caller<'a> {
    pub tracee: Tracee,
    pub process: Pid,
    pub timers: &'a mut SignalTimers,
    pub clock: &'a VirtualClock,
}

impl Caller<'_> {
    /// Converts the arguments at a call's entry.
    pub fn convert(&mut self, registers: &Registers) -> Option<Conversion> {
        let arguments @ [first, second, third, fourth, ..] = registers.arguments();
        let (clock, posix) = (self.clock, TimerId::Posix(first as i32));
        let is_absolute = second as i32 & libc::TIMER_ABSTIME != 0;
        let only = |reply| Some(Conversion { replacement: None, reply: Some(reply) });
        // These are the timer's id (a timerfd has none), the clock of an absolute deadline, the unit, the argument with
        // the new setting, and the address for the old setting.
        let (id, deadline_on, unit, argument, old) = match registers.number() {
            libc::SYS_timerfd_settime if is_absolute => {
                let clock_id = timerfds::clock_of(self.tracee, self.process, first as i32)?;
                (None, Some(clock_id), Unit::Timespec, 2, fourth)
            }
            libc::SYS_timerfd_settime => (None, None, Unit::Timespec, 2, fourth),
            libc::SYS_timer_settime => {
                let clock_id = self.timers.clock_id(self.process, posix)?;
                (Some(posix), is_absolute.then_some(clock_id), Unit::Timespec, 2, fourth)
            }
            libc::SYS_setitimer => (Some(TimerId::Interval), None, Unit::Timeval, 1, third),
            sys::ALARM => {
                let duration = i64::from(first as u32) * SECOND;
                self.remember(TimerId::Interval, None, duration);
                let [seconds, micros] = Unit::Timeval.encode(clock.to_host(duration));
                let replacement = Some((1, Replacement::PointerTo([0, 0, seconds, micros])));
                return (clock.rate() != 1.0)
                    .then_some(Conversion { replacement, reply: Some(TimerOutput::Alarm) });
            }
            libc::SYS_setsockopt if SOCKET_TIMEOUTS.contains(&(third as i32)) => {
                let duration = Unit::Timeval.decode(self.tracee.read(fourth).ok()?)?;
                let [seconds, micros] = Unit::Timeval.encode(clock.at_speed(duration));
                let replacement = Some((3, Replacement::PointerTo([seconds, micros, 0, 0])));
                return Some(Conversion { replacement, reply: None });
            }
            libc::SYS_timer_create => {
                return only(TimerOutput::NewTimer(third, set_virtual_clock(first as i32)?));
            }
            libc::SYS_timer_delete => {
                self.timers.forget(self.process, |id| id == posix);
                return None;
            }
            libc::SYS_timer_gettime if self.timers.clock_id(self.process, posix).is_none() => return None,
            libc::SYS_timer_gettime | libc::SYS_timerfd_gettime => {
                return only(TimerOutput::Setting(second, Unit::Timespec));
            }
            libc::SYS_getitimer => return only(TimerOutput::Setting(second, Unit::Timeval)),
            libc::SYS_times => return only(TimerOutput::Ticks),
            libc::SYS_sysinfo => return only(TimerOutput::Uptime(first)),
            libc::SYS_adjtimex => return only(TimerOutput::Timex(first)),
            libc::SYS_clock_adjtime if first as usize == WALL => return only(TimerOutput::Timex(second)),
            _ => return None,
        };
        // A period and a first expiry. A first expiry of zero disarms the timer.
        let [a, b, c, d] = self.tracee.read(arguments[argument]).ok()?;
        let (period, expiry) = (unit.decode([a, b])?, unit.decode([c, d])?);
        id.into_iter().for_each(|id| self.remember(id, deadline_on, expiry));
        let on_host =
            deadline_on.map_or_else(|| clock.to_host(expiry), |clock_id| clock.on_host(clock_id, expiry));
        let ([a, b], [c, d]) = (unit.encode(clock.to_host(period)), unit.encode(on_host));
        Some(Conversion {
            replacement: (expiry != 0).then_some((argument, Replacement::PointerTo([a, b, c, d]))),
            reply: (old != 0).then_some(TimerOutput::Setting(old, unit)),
        })
    }

    fn remember(&mut self, id: TimerId, deadline_on: Option<usize>, expiry: i64) {
        match expiry {
            0 => self.timers.disarm(self.process, id),
            _ => self.timers.arm(self.process, id, deadline_on.unwrap_or(MONOTONIC), self.clock),
        }
    }

    /// Converts the reply at the exit of a successful call, while its arguments are still replaced.
    pub fn finish(&mut self, reply: TimerOutput, registers: &mut Registers) -> nix::Result<()> {
        let (tracee, clock) = (self.tracee, self.clock);
        let to_node = |unit: Unit, time| clock.to_node(unit.decode(time).unwrap_or(0));
        match reply {
            TimerOutput::Setting(address, unit) => {
                let [a, b, c, d] = tracee.read(address)?;
                let [[a, b], [c, d]] = [[a, b], [c, d]].map(|time| unit.encode(to_node(unit, time)));
                tracee.write(address, [a, b, c, d])?;
            }
            TimerOutput::Alarm => {
                let [_, _, seconds, micros] = tracee.read(registers.arguments()[2])?;
                let left = to_node(Unit::Timeval, [seconds, micros]);
                // The kernel rounds to the nearest second, but never to zero for an alarm that was pending.
                registers.set_result(((left + SECOND / 2) / SECOND).max(left.signum()));
            }
            TimerOutput::NewTimer(address, clock_id) => {
                let id = tracee.bytes(address, size_of::<i32>()).try_into().map_or(0, i32::from_ne_bytes);
                self.timers.clocks.insert((self.process, TimerId::Posix(id)), clock_id);
            }
            TimerOutput::Ticks => registers.set_result(clock.now(MONOTONIC) / CLOCK_TICK),
            TimerOutput::Uptime(address) => {
                tracee.write(address, [clock.now(libc::CLOCK_BOOTTIME as usize) / SECOND])?
            }
            TimerOutput::Timex(address) => {
                let [status] = tracee.read(address + std::mem::offset_of!(libc::timex, status) as u64)?;
                let (now, per_tick) =
                    (clock.now(WALL), if status as i32 & libc::STA_NANO == 0 { 1000 } else { 1 });
                let time = address + std::mem::offset_of!(libc::timex, time) as u64;
                tracee.write(time, [now / SECOND, now % SECOND / per_tick])?;
            }
        }
        Ok(())
    }
}
