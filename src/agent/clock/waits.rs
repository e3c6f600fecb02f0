//! Makes a timed wait follow the node's clock.
//!
//! At the call's entry its timeout becomes a deadline on that clock, and the kernel is given the
//! host's equivalent. When the clock changes the call is interrupted, and starts again for the same deadline.

use super::calls::{Remainder, Timeout, Unit, is_never_restarted};
use super::host_time;
use super::tracee::Tracee;
use super::virtual_clock::{MONOTONIC, VirtualClock, is_wall};
use crate::agent::arch::Registers;

/// The kernel's internal results for a call that a signal or a tracer has interrupted. Programs never see them.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_FROM_KERNEL_STATE: i64 = -516;
pub const INTERRUPTED: i64 = -(libc::EINTR as i64);

/// A wait this short, in nanoseconds, is left as it is unless it would end early. Converting it takes about as long as
/// it lasts, and Go's runtime makes thousands of them a second.
const BRIEF_WAIT: i64 = 200_000;

const MILLISECOND: i64 = 1_000_000;

/// A traced thread is woken even for a signal that it ignores. This makes an untimed wait that was ended so
/// start again, unless a handler runs. Returns whether there was such a wait.
pub fn restart_if_woken(tracee: Tracee, registers: &mut Registers) -> nix::Result<bool> {
    let was_woken =
        registers.is_64_bit() && registers.result() == INTERRUPTED && is_never_restarted(registers.number());
    if was_woken {
        registers.set_result(RESTART_UNLESS_HANDLED);
        tracee.set_registers(registers)?;
    }
    Ok(was_woken)
}

/// Does the same as [`restart_if_woken`] at the exit of the call.
pub fn restart_at_exit(tracee: Tracee) -> nix::Result<()> {
    // The kernel looks at the result only while it delivers a signal, and another thread may have taken the signal.
    if restart_if_woken(tracee, &mut tracee.registers()?)? {
        nix::sys::ptrace::interrupt(tracee.0)
    } else {
        Ok(())
    }
}

/// Identifies a call at its entry by its number, instruction pointer and stack pointer.
fn site(registers: &Registers) -> [u64; 3] {
    [registers.number() as u64, registers.instruction_pointer(), registers.stack_pointer()]
}

/// What the kernel gets in place of an argument.
pub enum Replacement {
    Number(u64),
    PointerTo([i64; 4]),
}

/// A wait that a thread has begun.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    pub timeout: Timeout,
    site: [u64; 3],
    clock_id: usize,
    deadline: i64,
    /// When the kernel was last told to end it, on the host's monotonic clock.
    pub due: i64,
}

impl Wait {
    /// Reads the timeout of a call at its entry. `None` if there is nothing to convert.
    pub fn begin(
        tracee: Tracee,
        registers: &Registers,
        timeout: Timeout,
        clock: &VirtualClock,
    ) -> Option<Self> {
        let given = registers.arguments()[timeout.argument];
        let nanos = match timeout.unit {
            Unit::Milliseconds => i64::from(given as i32) * MILLISECOND,
            unit => unit.decode(tracee.read(given).ok()?)?,
        };
        let deadline = match timeout.deadline_on {
            Some(_) => nanos,
            None if nanos <= 0 || nanos <= BRIEF_WAIT && clock.rate() >= 1.0 => return None,
            None => clock.now(MONOTONIC).saturating_add(nanos),
        };
        let clock_id = timeout.deadline_on.unwrap_or(MONOTONIC);
        Some(Self { timeout, site: site(registers), clock_id, deadline, due: 0 })
    }

    /// Whether a call is this wait, starting again.
    pub fn is_at(&self, registers: &Registers) -> bool {
        self.site == site(registers)
    }

    /// Whether a step of the wall clock moves its end.
    pub fn is_on_wall(&self) -> bool {
        is_wall(self.clock_id)
    }

    /// The timeout that the kernel must be given now.
    pub fn arm(&mut self, clock: &VirtualClock) -> Replacement {
        let left = clock.until(self.clock_id, self.deadline);
        self.due = host_time(libc::CLOCK_MONOTONIC) + left;
        let [seconds, fraction] = match (self.timeout.unit, self.timeout.deadline_on) {
            (Unit::Milliseconds, _) => {
                return Replacement::Number((left as u64).div_ceil(MILLISECOND as u64).min(i32::MAX as u64));
            }
            (unit, None) => unit.encode(left),
            (unit, Some(clock_id)) => unit.encode(host_time(clock_id as i32) + left),
        };
        Replacement::PointerTo([seconds, fraction, 0, 0])
    }

    /// Finishes the call at its exit, with its argument restored. Returns whether the kernel may restart it.
    pub fn end(&self, tracee: Tracee, registers: &mut Registers, clock: &VirtualClock) -> bool {
        let interrupted =
            matches!(registers.result(), RESTART_UNLESS_HANDLED | RESTART_FROM_KERNEL_STATE | INTERRUPTED);
        if interrupted {
            // The kernel's own restart would use the old timeout, and some calls would fail for no reason that the
            // program knows of. This result makes every call start afresh unless a handler runs. The kernel looks at
            // the result only while it delivers a signal, and another thread may have taken the signal.
            if registers.result() == INTERRUPTED {
                _ = nix::sys::ptrace::interrupt(tracee.0);
            }
            registers.set_result(RESTART_UNLESS_HANDLED);
        }
        let address = match self.timeout.remainder {
            Remainder::InPlace => registers.arguments()[self.timeout.argument],
            Remainder::At(address) if interrupted => address,
            _ => 0,
        };
        if address != 0 {
            let left = self.deadline.saturating_sub(clock.now(self.clock_id));
            // Like the kernel, ignore an address that cannot be written.
            _ = tracee.write(address, self.timeout.unit.encode(left));
        }
        interrupted
    }

    /// Whether a thread that is about to take a signal is still on its way out of this wait, so that a
    /// handler would make it fail.
    pub fn is_returning(&self, registers: &Registers) -> bool {
        registers.restarting_call() == Some(self.site)
    }
}
