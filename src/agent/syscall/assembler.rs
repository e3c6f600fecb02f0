//! Assembles a seccomp filter from a table of system calls, and installs it.
//!
//! The crates for this kill a 32-bit program, which our filters must let run.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};
use nix::errno::Errno;

use crate::agent::arch::AUDIT_ARCH;

/// Offsets in the `seccomp_data` that a filter reads.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
const INSTRUCTION_POINTER: u32 = 8;
const ARGUMENTS: u32 = 16;

pub const ALLOW: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);

/// A test of the argument with the given index. All but `NonNull` read only its low 32 bits.
#[derive(Clone, Copy)]
pub enum Condition {
    NonNull(u32),
    Positive(u32),
    Not(u32, u32),
    HasAnyBit(u32, i32),
    /// The argument, with only the bits of the mask kept, is in one of the lists.
    OneOf(u32, i32, &'static [&'static [i32]]),
    /// The call is not made by an instruction from the first address up to the second.
    CalledOutside(u64, u64),
}

/// A `SECCOMP_RET_*` action, and the calls that get it: each call's number, with the conditions that must all hold.
pub type FilterRules<'a> = (u32, &'a [(libc::c_long, &'a [Condition])]);

/// A call of another architecture gets the action `foreign`. A call that matches no rule is allowed. Only the first
/// rule for a call counts, and a rule for a call that this architecture lacks is left out.
pub fn assemble(foreign: u32, rules: &[FilterRules]) -> Vec<sock_filter> {
    let mut program =
        vec![load(ARCHITECTURE), jump(BPF_JEQ, AUDIT_ARCH, 1, 0), statement(BPF_RET, foreign), load(NUMBER)];
    for (action, calls) in rules {
        for (number, conditions) in calls.iter().filter(|(number, _)| *number >= 0) {
            let tests = Vec::from_iter(conditions.iter().flat_map(allow_unless));
            program.push(jump(BPF_JEQ, *number as u32, 0, tests.len() + 1));
            program.extend(tests);
            program.push(statement(BPF_RET, *action));
        }
    }
    program.push(ALLOW);
    program
}

/// Puts the calling thread, and all that it starts, under a filter. Returns the result of `seccomp`.
pub fn install(program: &[sock_filter], flags: libc::c_ulong) -> nix::Result<libc::c_long> {
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // SAFETY: the program outlives the call, which only copies it.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
}

/// Returns instructions that end with `ALLOW`, and jump over it if the condition holds.
fn allow_unless(condition: &Condition) -> Vec<sock_filter> {
    let low = |index: u32| load(ARGUMENTS + 8 * index);
    let high = |index: u32| load(ARGUMENTS + 8 * index + 4);
    match *condition {
        Condition::NonNull(index) => {
            vec![low(index), jump(BPF_JEQ, 0, 0, 3), high(index), jump(BPF_JEQ, 0, 0, 1), ALLOW]
        }
        Condition::Positive(index) => {
            vec![low(index), jump(BPF_JGT, i32::MAX as u32, 1, 0), jump(BPF_JEQ, 0, 0, 1), ALLOW]
        }
        Condition::Not(index, value) => vec![low(index), jump(BPF_JEQ, value, 0, 1), ALLOW],
        Condition::HasAnyBit(index, bits) => vec![low(index), jump(BPF_JSET, bits as u32, 1, 0), ALLOW],
        Condition::OneOf(index, mask, lists) => {
            let values = lists.concat();
            let tests = (0..values.len()).map(|i| jump(BPF_JEQ, values[i] as u32, values.len() - i, 0));
            let masked = [low(index), statement(BPF_ALU | BPF_AND, mask as u32)];
            masked.into_iter().chain(tests).chain([ALLOW]).collect()
        }
        Condition::CalledOutside(start, end) => {
            // The range may cross a multiple of 4 GiB, so each end is compared in both its halves.
            let (low, high) = (load(INSTRUCTION_POINTER), load(INSTRUCTION_POINTER + 4));
            let [(start_high, start_low), (end_high, end_low)] =
                [start, end].map(|it| ((it >> 32) as u32, it as u32));
            vec![
                high,
                jump(BPF_JGT, start_high, 3, 0),
                jump(BPF_JEQ, start_high, 0, 8),
                low,
                jump(BPF_JGE, start_low, 0, 6),
                high,
                jump(BPF_JGT, end_high, 4, 0),
                jump(BPF_JEQ, end_high, 0, 2),
                low,
                jump(BPF_JGE, end_low, 1, 0),
                ALLOW,
            ]
        }
    }
}

pub const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

pub fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Compares the accumulator with `k`, and then skips `if_true` or `if_false` instructions.
pub fn jump(comparison: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { jt: if_true as u8, jf: if_false as u8, ..statement(BPF_JMP | comparison, k) }
}
