//! Records escapes: uses of time by a program that a change of the node's clock would miss.
//!
//! An escape is remembered for the rest of the run, since a program that has ended will do the same when it
//! is started again.

use std::path::Path;

use super::tracee::Tracee;
use crate::agent::arch::{Registers, sys};
use crate::agent::syscall::clock_filter::PACKET_TIMESTAMPS;
use crate::fault::ClockChange;

/// Which changes of the clock a program would miss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    /// The program is on the host's clock, so it misses the run's speed too.
    Everything,
    Steps,
    Drifts,
    StepsAndDrifts,
}

const TFD_TIMER_CANCEL_ON_SET: i32 = 2;

/// The first escape of each kind, as a sentence that names the program.
#[derive(Default)]
pub struct Escapes(Vec<(Missed, String)>);

impl Escapes {
    /// `what` completes a sentence that begins with the program's name.
    pub fn note(&mut self, missed: Missed, tracee: Tracee, what: &str) {
        if !self.has(missed) {
            self.note_program(missed, &tracee.program(), what);
        }
    }

    pub fn note_program(&mut self, missed: Missed, program: &str, what: &str) {
        if !self.has(missed) {
            self.0.push((missed, format!("`{program}` {what}")));
        }
    }

    pub fn has(&self, missed: Missed) -> bool {
        self.0.iter().any(|(known, _)| *known == missed)
    }

    /// Returns why `fault` misses a program, if it does. A reset counts as a step. In a run at another speed, a reset
    /// reports only a program on the host's clock, because such a run cannot continue with one.
    pub fn of(&self, fault: ClockChange, speed: f64) -> Option<String> {
        let concerns = |missed: Missed| match (missed, fault) {
            (Missed::Everything, _) => true,
            (_, ClockChange::Reset) if speed != 1.0 => false,
            (Missed::StepsAndDrifts, _) => true,
            (Missed::Steps, _) => !matches!(fault, ClockChange::Drift { .. }),
            (Missed::Drifts, _) => matches!(fault, ClockChange::Drift { .. }),
        };
        self.0.iter().find(|(missed, _)| concerns(*missed)).map(|(_, sentence)| sentence.clone())
    }

    /// Looks at the entry of a call for a use of time that the tracer cannot convert.
    pub fn inspect(&mut self, tracee: Tracee, registers: &Registers) {
        let [first, second, third, fourth, ..] = registers.arguments();
        let is_set = |length| tracee.bytes(fourth, length).iter().any(|byte| *byte != 0);
        let (missed, what) = match registers.number() {
            sys::OPEN if is_uptime(tracee, libc::AT_FDCWD, first) => UPTIME,
            libc::SYS_openat | libc::SYS_openat2 if is_uptime(tracee, first as i32, second) => UPTIME,
            libc::SYS_setsockopt if PACKET_TIMESTAMPS.contains(&(third as i32)) => match is_set(4) {
                true => (Missed::StepsAndDrifts, "asks for time stamps on packets, which are the host's"),
                false => return,
            },
            libc::SYS_setsockopt if is_set(16) => {
                (Missed::Drifts, "sets SO_RCVTIMEO or SO_SNDTIMEO on a socket, which a drift does not reach")
            }
            libc::SYS_recvmmsg => (Missed::Drifts, "gives recvmmsg a timeout, which a drift does not reach"),
            libc::SYS_timerfd_settime if second as i32 & TFD_TIMER_CANCEL_ON_SET != 0 => {
                (Missed::Steps, "uses TFD_TIMER_CANCEL_ON_SET, which does not notice a step")
            }
            _ => return,
        };
        self.note(missed, tracee, what);
    }
}

const UPTIME: (Missed, &str) = (Missed::Drifts, "reads /proc/uptime, which a drift does not reach");

/// Whether the path at `address`, relative to the descriptor `directory`, is `/proc/uptime`.
fn is_uptime(tracee: Tracee, directory: i32, address: u64) -> bool {
    let bytes = tracee.bytes(address, 64);
    let name = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default());
    if !name.ends_with("uptime") {
        return false;
    }
    let base = if directory == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{directory}") };
    let path = Path::new(&format!("/proc/{}/{base}", tracee.0)).join(&*name);
    path.canonicalize().is_ok_and(|path| path == Path::new("/proc/uptime"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_counts_only_against_the_faults_that_it_misses() {
        let faults = [ClockChange::Step { by_ns: 1 }, ClockChange::Drift { rate: 2.0 }, ClockChange::Reset];
        for (missed, speed, expected) in [
            (Missed::Drifts, 1.0, [false, true, false]),
            (Missed::Steps, 1.0, [true, false, true]),
            (Missed::StepsAndDrifts, 5.0, [true, true, false]),
            (Missed::Everything, 5.0, [true, true, true]),
        ] {
            let mut escapes = Escapes::default();
            escapes.note_program(missed, "node", "escapes");
            assert_eq!(faults.map(|fault| escapes.of(fault, speed).is_some()), expected, "{missed:?}");
        }
    }
}
