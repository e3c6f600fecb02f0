//! Makes `setitimer`, `alarm` and POSIX timers follow a change of the clock while they run.
//!
//! Only its own process can reach such a timer. So after a change one of its threads is stopped, and made to
//! ask for the time that is left and to set the timer again. It then goes on where it was.

use std::collections::BTreeMap;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::calls::Unit;
use super::host_time;
use super::shared_memory::SharedMemory;
use super::tracee::Tracee;
use super::virtual_clock::{MONOTONIC, VirtualClock, is_wall};
use crate::agent::arch::{RESTARTS_BEFORE_SIGNAL_STOP, Registers, SYSCALL_INSTRUCTION, VectorRegisters};

/// The calls that the tracer injects to set a timer again.
pub const CALLS: [i64; 4] =
    [libc::SYS_getitimer, libc::SYS_setitimer, libc::SYS_timer_gettime, libc::SYS_timer_settime];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// The timer that `setitimer` and `alarm` share.
    Interval,
    Posix(i32),
}

/// The readings of both clocks, and the node's rate, when the kernel was given a timer's setting.
#[derive(Clone, Copy)]
struct Armed {
    /// The timer's clock if it has an absolute deadline, which a step can move, and otherwise the monotonic clock.
    clock_id: usize,
    host: i64,
    node: i64,
    rate: f64,
    /// Whether the clock has been changed since.
    is_stale: bool,
}

/// The timers of every process, by process id.
#[derive(Default)]
pub struct SignalTimers {
    /// The clock of each POSIX timer, unless it counts processor time.
    pub clocks: BTreeMap<(Pid, TimerId), usize>,
    armed: BTreeMap<(Pid, TimerId), Armed>,
}

impl SignalTimers {
    pub fn clock_id(&self, process: Pid, id: TimerId) -> Option<usize> {
        if id == TimerId::Interval { Some(MONOTONIC) } else { self.clocks.get(&(process, id)).copied() }
    }

    pub fn arm(&mut self, process: Pid, id: TimerId, clock_id: usize, clock: &VirtualClock) {
        let host = host_time(libc::CLOCK_MONOTONIC);
        let armed =
            Armed { clock_id, host, node: clock.at(clock_id, host), rate: clock.rate(), is_stale: false };
        self.armed.insert((process, id), armed);
    }

    pub fn disarm(&mut self, process: Pid, id: TimerId) {
        self.armed.remove(&(process, id));
    }

    /// Forgets the timers of a process that `is_gone` picks.
    pub fn forget(&mut self, process: Pid, is_gone: impl Fn(TimerId) -> bool) {
        self.clocks.retain(|(owner, id), _| *owner != process || !is_gone(*id));
        self.armed.retain(|(owner, id), _| *owner != process || !is_gone(*id));
    }

    /// Marks the timers on a wall clock as stale, or all timers if `all` is true.
    pub fn mark_stale(&mut self, all: bool) {
        self.armed.values_mut().for_each(|armed| armed.is_stale |= all || is_wall(armed.clock_id));
    }

    /// The timers that must be set again.
    pub fn stale(&self) -> impl Iterator<Item = (Pid, TimerId)> {
        self.armed.iter().filter(|(_, armed)| armed.is_stale).map(|(key, _)| *key)
    }
}

/// A thread that is setting one timer of its process again.
pub struct Rearming {
    pub process: Pid,
    id: TimerId,
    /// The registers and the signal mask to restore afterwards.
    registers: Registers,
    vectors: VectorRegisters,
    blocked_signals: u64,
    pub slot: usize,
    /// The address of the slots in the thread's process.
    slots: u64,
    is_in_call: bool,
    has_read_timer: bool,
}

impl Rearming {
    /// The thread must be in a `PTRACE_EVENT_STOP`. `own_mask` is its signal mask, if the tracer has replaced that already.
    pub fn begin(
        tracee: Tracee,
        (process, id): (Pid, TimerId),
        slots: u64,
        own_mask: Option<u64>,
        memory: &mut SharedMemory,
    ) -> nix::Result<Box<Self>> {
        let (registers, blocked_signals) =
            (tracee.registers()?, own_mask.map_or_else(|| tracee.blocked_signals(), Ok)?);
        let slot = memory.fill_slot([0; 4]).ok_or(Errno::ENOMEM)?;
        let rearming = Self {
            process,
            id,
            registers,
            vectors: VectorRegisters::read(tracee.0),
            blocked_signals,
            slot,
            slots,
            is_in_call: false,
            has_read_timer: false,
        };
        // A handler would run with our registers.
        tracee.block_signals(u64::MAX)?;
        let address = SharedMemory::slot_address(slots, slot);
        match id {
            TimerId::Interval => rearming.issue(tracee, libc::SYS_getitimer, [0, address, 0, 0]),
            TimerId::Posix(id) => rearming.issue(tracee, libc::SYS_timer_gettime, [id as u64, address, 0, 0]),
        }?;
        Ok(Box::new(rearming))
    }

    /// Continues from the entry or the exit of an injected call. Returns whether there is more to do.
    pub fn advance(
        &mut self,
        tracee: Tracee,
        timers: &mut SignalTimers,
        clock: &VirtualClock,
    ) -> nix::Result<bool> {
        self.is_in_call = !self.is_in_call;
        if self.is_in_call {
            return Ok(true);
        }
        let result = tracee.registers()?.result();
        if !std::mem::replace(&mut self.has_read_timer, true) {
            let armed = timers.armed.remove(&(self.process, self.id)).filter(|_| result == 0);
            if armed.map(|armed| self.set(tracee, armed, timers, clock)).transpose()? == Some(true) {
                return Ok(true);
            }
        }
        tracee.set_registers(&self.registers)?;
        self.vectors.write(tracee.0)?;
        if self.deferred_mask(tracee).is_none() {
            tracee.block_signals(self.blocked_signals)?;
        }
        // The kernel restarts the call that the thread was in, or pauses it again, only on its way to a signal.
        nix::sys::ptrace::interrupt(tracee.0)?;
        // The kernel gives EINVAL for a timer that is gone.
        if result < 0 && result != -i64::from(libc::EINVAL) { Err(Errno::EPERM) } else { Ok(false) }
    }

    /// Returns the thread's own signal mask, if it must not get that back until it has entered its next call.
    ///
    /// Where the kernel has already moved the thread back to the call that it was in, the injected calls make the kernel
    /// forget that call. Take a thread in `pause`, whose alarm is now overdue. Its handler would run at once, and `pause`
    /// would then begin again and never end. With signals blocked until the entry, the alarm ends `pause` as it should.
    pub fn deferred_mask(&self, tracee: Tracee) -> Option<u64> {
        let next = || tracee.bytes(self.registers.instruction_pointer(), SYSCALL_INSTRUCTION.len());
        (RESTARTS_BEFORE_SIGNAL_STOP && next() == SYSCALL_INSTRUCTION).then_some(self.blocked_signals)
    }

    /// Issues the call that sets the timer for the same deadline. Returns false if it is no longer running.
    fn set(
        &self,
        tracee: Tracee,
        armed: Armed,
        timers: &mut SignalTimers,
        clock: &VirtualClock,
    ) -> nix::Result<bool> {
        let address = SharedMemory::slot_address(self.slots, self.slot);
        let unit = if self.id == TimerId::Interval { Unit::Timeval } else { Unit::Timespec };
        let [a, b, c, d] = tracee.read(address)?;
        let (period, left) = (unit.decode([a, b]).unwrap_or(0), unit.decode([c, d]).unwrap_or(0));
        // A periodic timer shows no time left while its signal waits to be taken.
        let left = if left == 0 { period } else { left };
        if left == 0 {
            return Ok(false);
        }
        let to_node = |duration: i64| (duration as f64 * armed.rate) as i64;
        let due = host_time(libc::CLOCK_MONOTONIC).saturating_add(left);
        let deadline = armed.node.saturating_add(to_node(due - armed.host));
        let [a, b] = unit.encode(clock.to_host(to_node(period)));
        let [c, d] = unit.encode(clock.until(armed.clock_id, deadline).max(1));
        tracee.write(address, [a, b, c, d])?;
        timers.arm(self.process, self.id, armed.clock_id, clock);
        match self.id {
            TimerId::Interval => self.issue(tracee, libc::SYS_setitimer, [0, address, 0, 0]),
            TimerId::Posix(id) => self.issue(tracee, libc::SYS_timer_settime, [id as u64, 0, address, 0]),
        }?;
        Ok(true)
    }

    fn issue(&self, tracee: Tracee, number: i64, arguments: [u64; 4]) -> nix::Result<()> {
        tracee.issue(self.registers, SharedMemory::syscall_instruction(self.slots), number, &arguments)
    }
}
