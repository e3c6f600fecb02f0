//! The seccomp filter that stops a thread for the tracer at the calls in [`TRAPS`], and at no others.
//!
//! It is assembled here because the crates for that kill a 32-bit program, where this must let it run.

use libc::{BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGT, BPF_RET, sock_filter};
use nix::errno::Errno;

use super::assembler::{ALLOW, ARCHITECTURE, ARGUMENTS, NUMBER, jump, load, statement};
use crate::agent::clock::traced::calls::{TRAPS, Trap};

pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;

/// Puts the calling thread, and all that it starts, under the filter. It must be traced already.
pub fn install() -> nix::Result<()> {
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, AUDIT_ARCH_X86_64, 1, 0), ALLOW, load(NUMBER)];
    for (number, conditions) in TRAPS {
        let mut block: Vec<sock_filter> = conditions.iter().flat_map(allow_unless).collect();
        block.push(statement(BPF_RET, libc::SECCOMP_RET_TRACE));
        program.push(jump(BPF_JEQ, *number as u32, 0, block.len()));
        program.extend(block);
    }
    program.push(ALLOW);
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs()?;
    // SAFETY: the program outlives the call, which copies it.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program)
    })
    .map(drop)
}

/// Instructions that end by letting the call through, and skip that end if the condition holds.
fn allow_unless(condition: &Trap) -> Vec<sock_filter> {
    let low = |argument: usize| ARGUMENTS + 8 * argument as u32;
    let one_of = |at, mask, values: &[i32]| {
        let matches = values
            .iter()
            .enumerate()
            .map(|(tried, value)| jump(BPF_JEQ, *value as u32, values.len() - tried, 0));
        [load(low(at)), statement(BPF_ALU | BPF_AND, mask)].into_iter().chain(matches).collect()
    };
    let mut test = match *condition {
        Trap::Always => return Vec::new(),
        Trap::Pointer(at) => {
            vec![load(low(at)), jump(BPF_JEQ, 0, 0, 3), load(low(at) + 4), jump(BPF_JEQ, 0, 0, 1)]
        }
        Trap::Positive(at) => {
            vec![load(low(at)), jump(BPF_JGT, i32::MAX as u32, 1, 0), jump(BPF_JEQ, 0, 0, 1)]
        }
        Trap::OneOf(at, mask, values) => one_of(at, mask, values),
        Trap::InAny(at, lists) => one_of(at, u32::MAX, &lists.concat()),
    };
    test.push(ALLOW);
    test
}
