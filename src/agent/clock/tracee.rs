//! A stopped thread: its registers and its memory. Any call may fail because it has just been killed.

use std::io::{IoSlice, IoSliceMut};

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

use crate::agent::arch::Registers;
use crate::agent::proc::{self, field};

#[derive(Clone, Copy, Debug)]
pub struct Tracee(pub Pid);

impl Tracee {
    pub fn registers(self) -> nix::Result<Registers> {
        Registers::read(self.0)
    }

    pub fn set_registers(self, registers: &Registers) -> nix::Result<()> {
        registers.write(self.0)
    }

    pub fn read<const WORDS: usize>(self, address: u64) -> nix::Result<[i64; WORDS]> {
        let mut words = [[0; 8]; WORDS];
        let remote = [RemoteIoVec { base: address as usize, len: WORDS * 8 }];
        let length = process_vm_readv(self.0, &mut [IoSliceMut::new(words.as_flattened_mut())], &remote)?;
        if length == WORDS * 8 { Ok(words.map(i64::from_ne_bytes)) } else { Err(Errno::EFAULT) }
    }

    /// Reads up to `length` bytes, stopping at the first that is not mapped.
    pub fn bytes(self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: address as usize, len: length }];
        let count = process_vm_readv(self.0, &mut [IoSliceMut::new(&mut bytes)], &remote);
        bytes.truncate(count.unwrap_or(0));
        bytes
    }

    /// Writes to memory that the thread itself may write.
    pub fn write<const WORDS: usize>(self, address: u64, words: [i64; WORDS]) -> nix::Result<()> {
        let remote = [RemoteIoVec { base: address as usize, len: WORDS * 8 }];
        process_vm_writev(self.0, &[IoSlice::new(words.map(i64::to_ne_bytes).as_flattened())], &remote)
            .map(drop)
    }

    /// Makes the thread issue a call when it is resumed, from the system call instruction at `instruction`.
    pub fn issue(
        self,
        mut registers: Registers,
        instruction: u64,
        number: i64,
        arguments: &[u64],
    ) -> nix::Result<()> {
        // With the call number cleared, the kernel restarts nothing on the way out of this stop.
        registers.set_number(-1);
        registers.jump_to_call(instruction, number);
        arguments.iter().enumerate().for_each(|(index, value)| registers.set_argument(index, *value));
        self.set_registers(&registers)
    }

    /// Replaces code or other read-only memory, and returns the old bytes. The kernel updates the instruction cache.
    pub fn patch(self, address: u64, bytes: &[u8]) -> nix::Result<Vec<u8>> {
        let mut old = Vec::new();
        for (address, chunk) in (address..).step_by(8).zip(bytes.chunks(8)) {
            let mut word = ptrace::read(self.0, address as _)?.to_ne_bytes();
            old.extend(&word[..chunk.len()]);
            word[..chunk.len()].copy_from_slice(chunk);
            ptrace::write(self.0, address as _, i64::from_ne_bytes(word))?;
        }
        Ok(old)
    }

    /// Makes a request whose only argument is a number. The wrappers in nix know no real-time signal, and no `LISTEN`.
    pub fn request(self, request: libc::c_long, data: i32) -> nix::Result<()> {
        // SAFETY: the requests that come here take no pointers.
        let result =
            unsafe { libc::syscall(libc::SYS_ptrace, request, self.0.as_raw(), 0, data as libc::c_long) };
        Errno::result(result).map(drop)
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
        Pid::from_raw(proc::process_of(self.0.as_raw()))
    }

    /// The name of the thread's program.
    pub fn program(self) -> String {
        proc::text(self.process(), "comm").trim().to_owned()
    }

    /// Whether a signal would run a handler.
    pub fn catches(self, signal: i32) -> bool {
        let caught = field(&proc::text(self.0, "status"), "SigCgt:")
            .and_then(|mask| u64::from_str_radix(mask, 16).ok());
        caught.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
    }
}
