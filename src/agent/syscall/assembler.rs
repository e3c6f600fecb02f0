//! The instructions from which seccomp filters are assembled.

use libc::{BPF_ABS, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// Places in the `seccomp_data` that a filter reads.
pub const NUMBER: u32 = 0;
pub const ARCHITECTURE: u32 = 4;
pub const ARGUMENTS: u32 = 16;

pub const ALLOW: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);

pub const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

pub fn load(place: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, place)
}

/// Compares with `k`, and skips so many instructions if that holds, and so many if not.
pub fn jump(comparison: u32, k: u32, if_so: usize, if_not: usize) -> sock_filter {
    sock_filter { jt: if_so as u8, jf: if_not as u8, ..statement(BPF_JMP | comparison, k) }
}
