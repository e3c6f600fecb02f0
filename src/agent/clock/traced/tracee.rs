//! A stopped thread: its registers and its memory. Any call may fail because it has just been killed.

use std::io::{IoSlice, IoSliceMut};

use libc::user_regs_struct;
use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::agent::proc::{self, field};

#[derive(Clone, Copy, Debug)]
pub struct Tracee(pub Pid);

/// The registers of a thread that is in a system call.
#[derive(Clone, Copy)]
pub struct Registers(pub user_regs_struct);

impl Registers {
    pub fn number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    pub fn is_64_bit(&self) -> bool {
        const CODE_SEGMENT_64_BIT: u64 = 0x33;
        self.0.cs == CODE_SEGMENT_64_BIT
    }

    pub fn arguments(&self) -> [u64; 6] {
        let r = &self.0;
        [r.rdi, r.rsi, r.rdx, r.r10, r.r8, r.r9]
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        let r = &mut self.0;
        *[&mut r.rdi, &mut r.rsi, &mut r.rdx, &mut r.r10, &mut r.r8, &mut r.r9][index] = value;
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// At a call's entry: makes the kernel skip it, and return `result`.
    pub fn answer(&mut self, result: i64) {
        self.0.orig_rax = u64::MAX;
        self.set_result(result);
    }

    /// What tells one call from all others that the thread could be making.
    pub fn site(&self) -> [u64; 3] {
        [self.0.orig_rax, self.0.rip, self.0.rsp]
    }
}

impl Tracee {
    pub fn registers(self) -> nix::Result<Registers> {
        ptrace::getregs(self.0).map(Registers)
    }

    pub fn set_registers(self, registers: &Registers) -> nix::Result<()> {
        ptrace::setregs(self.0, registers.0)
    }

    pub fn read<const WORDS: usize>(self, address: u64) -> nix::Result<[i64; WORDS]> {
        let mut words = [[0; 8]; WORDS];
        let remote = [RemoteIoVec { base: address as usize, len: WORDS * 8 }];
        let length = process_vm_readv(self.0, &mut [IoSliceMut::new(words.as_flattened_mut())], &remote)?;
        if length == WORDS * 8 { Ok(words.map(i64::from_ne_bytes)) } else { Err(Errno::EFAULT) }
    }

    /// As many of these bytes as can be read.
    pub fn bytes(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        let count = process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote);
        bytes.truncate(count.unwrap_or(0));
        bytes
    }

    /// Writes where the thread itself could.
    pub fn write<const WORDS: usize>(self, address: u64, words: [i64; WORDS]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: WORDS * 8 }];
        process_vm_writev(self.0, &[IoSlice::new(words.map(i64::to_ne_bytes).as_flattened())], &remote)
            .map(drop)
    }

    /// Replaces a word of code, and returns the old one.
    pub fn patch(self, address: u64, word: i64) -> nix::Result<i64> {
        let old = ptrace::read(self.0, address as _)?;
        ptrace::write(self.0, address as _, word).map(|()| old)
    }

    /// Makes a request whose only argument is a number. The wrappers in nix know no real-time signal, and no `LISTEN`.
    pub fn request(self, request: libc::c_long, data: i32) -> nix::Result<()> {
        // SAFETY: the requests that come here take no pointers.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_ptrace, request, self.0.as_raw(), 0, data as libc::c_long)
        })
        .map(drop)
    }

    pub fn blocked_signals(self) -> nix::Result<u64> {
        let mut mask = 0;
        self.exchange_mask(libc::PTRACE_GETSIGMASK.into(), &mut mask).map(|()| mask)
    }

    pub fn block_signals(self, mut mask: u64) -> nix::Result<()> {
        self.exchange_mask(libc::PTRACE_SETSIGMASK.into(), &mut mask)
    }

    fn exchange_mask(self, request: libc::c_long, mask: &mut u64) -> nix::Result<()> {
        let (thread, size) = (self.0.as_raw(), size_of::<u64>());
        // SAFETY: both requests take a mask of the size that is given with it.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, size, &raw mut *mask) })
            .map(drop)
    }

    /// The id of the thread's process.
    pub fn process(self) -> Pid {
        field(&self.file("status"), "Tgid:").and_then(|id| id.parse().ok()).map_or(self.0, Pid::from_raw)
    }

    /// The name of the thread's program.
    pub fn program(self) -> String {
        Self(self.process()).file("comm").trim().to_owned()
    }

    /// A file of the thread's in `/proc`.
    pub fn file(self, name: &str) -> String {
        proc::text(self.0, name)
    }

    /// Whether a signal would run a handler.
    pub fn catches(self, signal: i32) -> bool {
        let caught =
            field(&self.file("status"), "SigCgt:").and_then(|mask| u64::from_str_radix(mask, 16).ok());
        caught.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }
}
