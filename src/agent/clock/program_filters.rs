//! The seccomp filters that programs install themselves. The tracer must not make a process issue a call
//! for which such a filter would kill it.

use std::collections::{BTreeSet, HashSet};

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::unistd::Pid;

use super::signal_timers;
use super::tracee::Tracee;
use crate::agent::arch::{AUDIT_ARCH, Registers};
use crate::agent::proc::{self, field};
use crate::agent::syscall::assembler::{ARCHITECTURE, NUMBER};

/// The calls that the tracer may inject and for which some filter in the node may kill a process.
#[derive(Default)]
pub struct ProgramFilters(BTreeSet<i64>);

impl ProgramFilters {
    /// Looks at the entry of the `seccomp` or `prctl` that installs a filter.
    pub fn inspect(&mut self, tracee: Tracee, registers: &Registers) {
        let Ok([length, address]) = tracee.read(registers.arguments()[2]) else { return };
        let bytes = tracee.bytes(address as u64, usize::from(length as u16) * size_of::<sock_filter>());
        let program = Vec::from_iter(bytes.as_chunks().0.iter().map(|&[a, b, jt, jf, c, d, e, f]| {
            sock_filter { code: u16::from_ne_bytes([a, b]), jt, jf, k: u32::from_ne_bytes([c, d, e, f]) }
        }));
        let issued =
            [libc::SYS_mmap, libc::SYS_shmat, libc::SYS_prctl].into_iter().chain(signal_timers::CALLS);
        self.0.extend(issued.filter(|call| may_kill(&program, *call)));
    }

    /// Whether the thread has a filter besides the agent's, which may kill it for one of `calls`.
    pub fn may_kill_for(&self, tracee: Tracee, calls: &[i64]) -> bool {
        let count = |pid: Pid| field(&proc::text(pid, "status"), "Seccomp_filters:")?.parse::<u32>().ok();
        calls.iter().any(|call| self.0.contains(call))
            && count(tracee.0).zip(count(Pid::this())).is_none_or(|(its, ours)| its > ours + 1)
    }
}

/// Follows every path through a filter that a call could take, whatever its arguments.
fn may_kill(program: &[sock_filter], call: i64) -> bool {
    const LOAD: u32 = BPF_LD | BPF_W | BPF_ABS;
    const CLASS: u32 = 0x07;
    // Each state is a position, and the accumulator if it is known.
    let (mut states, mut seen) = (vec![(0, None::<u32>)], HashSet::new());
    while let Some((at, value)) = states.pop() {
        let Some(&sock_filter { code, jt, jf, k }) = program.get(at).filter(|_| seen.insert((at, value)))
        else {
            continue;
        };
        let (code, next) = (u32::from(code), at + 1);
        match code & CLASS {
            BPF_RET => {
                let action = k & libc::SECCOMP_RET_ACTION_FULL;
                let fatal =
                    [libc::SECCOMP_RET_KILL_THREAD, libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_TRAP];
                if code != BPF_RET || fatal.contains(&action) {
                    return true;
                }
            }
            BPF_JMP if code == BPF_JMP | BPF_JA => states.push((next + k as usize, value)),
            BPF_JMP => {
                let holds = value.and_then(|value| match code & !CLASS {
                    BPF_JEQ => Some(value == k),
                    BPF_JGT => Some(value > k),
                    BPF_JGE => Some(value >= k),
                    libc::BPF_JSET => Some(value & k != 0),
                    _ => None,
                });
                states.extend((holds != Some(false)).then_some((next + usize::from(jt), value)));
                states.extend((holds != Some(true)).then_some((next + usize::from(jf), value)));
            }
            _ if (code, k) == (LOAD, NUMBER) => states.push((next, Some(call as u32))),
            _ if (code, k) == (LOAD, ARCHITECTURE) => states.push((next, Some(AUDIT_ARCH))),
            _ => states.push((next, None)),
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::syscall::assembler::{ALLOW, jump, load, statement};

    #[test]
    fn a_filter_forbids_only_the_calls_that_reach_its_kill() {
        let kill = statement(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS);
        let own_architecture = [load(ARCHITECTURE), jump(BPF_JEQ, AUDIT_ARCH, 1, 0), kill];
        let no_shmat = [load(NUMBER), jump(BPF_JEQ, libc::SYS_shmat as u32, 0, 1), kill, ALLOW];
        let program = [&own_architecture[..], &no_shmat].concat();
        assert!(may_kill(&program, libc::SYS_shmat) && !may_kill(&program, libc::SYS_mmap));
    }
}
