//! Gives a process the replacement vDSO, between its `exec` and its first instruction.
//!
//! The process is made to issue four system calls, one stop at a time, so that signals and other
//! threads are dealt with meanwhile as at any other time.

use std::ops::Range;

use InjectionState::{Continues, Done, Failed};
use nix::errno::Errno;

use super::program_filters::ProgramFilters;
use super::shared_memory::{CODE_AT, REGION_BYTES, SLOTS_AT, SharedMemory};
use super::tracee::Tracee;
use crate::agent::arch::{Registers, SYSCALL_INSTRUCTION};
use crate::agent::proc;

const SHM_EXEC: i32 = 0o100_000;

/// The index of the last call, the `prctl` that tells the kernel about the replacement.
const PRCTL_STEP: usize = 3;

/// The offset in the region's private page at which the argument of that `prctl` is written.
const LAYOUT_AT: u64 = 8;

pub struct Injection {
    /// The registers and the first bytes of code with which the program will begin.
    start: (Registers, Vec<u8>),
    /// How many calls have been issued.
    issued: usize,
    /// Whether the thread is inside the latest call. The result cannot show this, since a filter may choose any result.
    is_in_call: bool,
    region: u64,
    /// Whether the `prctl` is left out, because the program's own filter might kill the process for it.
    skips_prctl: bool,
    is_redirected: bool,
}

/// The state of an injection after a stop.
pub enum InjectionState {
    Continues(Box<Injection>),
    Done,
    /// The process runs on, and may take its time from the host for this reason.
    Failed(&'static str),
}

impl Injection {
    /// Begins at the exit of `exec`. Earlier, the kernel would still overwrite the registers.
    pub fn begin(
        tracee: Tracee,
        memory: &SharedMemory,
        filters: &ProgramFilters,
    ) -> nix::Result<InjectionState> {
        let registers = tracee.registers()?;
        if !registers.is_64_bit() {
            return Ok(Failed("it is a 32-bit program"));
        }
        // In another namespace our segments' ids may be those of somebody else's memory.
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/ipc")).ok();
        if namespace(&tracee.0.to_string()).is_some_and(|its| Some(its) != namespace("self")) {
            return Ok(Failed("it starts in an IPC namespace of its own"));
        }
        if filters.may_kill_for(tracee, &[libc::SYS_mmap, libc::SYS_shmat]) {
            return Ok(Failed("its seccomp filter may kill it for calling mmap or shmat"));
        }
        let skips_prctl = filters.may_kill_for(tracee, &[libc::SYS_prctl]);
        let code = tracee.patch(registers.instruction_pointer(), SYSCALL_INSTRUCTION)?;
        let start = (registers, code);
        Self { start, issued: 0, is_in_call: false, region: 0, skips_prctl, is_redirected: false }
            .issue(tracee, memory)
    }

    /// Continues from the entry or the exit of an injected call.
    pub fn advance(mut self, tracee: Tracee, memory: &SharedMemory) -> nix::Result<InjectionState> {
        self.is_in_call = !self.is_in_call;
        match tracee.registers()?.result() {
            _ if self.is_in_call => Ok(Continues(Box::new(self))),
            // A kernel or a filter may refuse the `prctl`. The kernel's own vDSO leads to the replacement anyway.
            _ if self.issued > PRCTL_STEP => self.finish(tracee),
            ..0 => self.restore(tracee).map(|()| Failed("it cannot map 5 MB of shared memory")),
            address => {
                self.region = if self.issued == 1 { address as u64 } else { self.region };
                self.issue(tracee, memory)
            }
        }
    }

    fn issue(mut self, tracee: Tracee, memory: &SharedMemory) -> nix::Result<InjectionState> {
        let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let attach = |id: i32, at, flags: i32| {
            [id as u64, self.region + at, (flags | libc::SHM_REMAP) as u64, 0, 0, 0]
        };
        let (number, arguments) = match self.issued {
            0 => (libc::SYS_mmap, [0, REGION_BYTES, access as u64, private as u64, u64::MAX, 0]),
            1 => (libc::SYS_shmat, attach(memory.code_id, CODE_AT, libc::SHM_RDONLY | SHM_EXEC)),
            2 => (libc::SYS_shmat, attach(memory.slots_id, SLOTS_AT, 0)),
            _ => match self.switch_vdso(tracee, memory).and_then(|auxv| self.write_layout(tracee, auxv)) {
                Ok(_) if self.skips_prctl => return self.finish(tracee),
                Ok(arguments) => (libc::SYS_prctl, arguments),
                Err(_) => {
                    return self.restore(tracee).map(|()| Failed("it has no vDSO to replace"));
                }
            },
        };
        tracee.issue(self.start.0, self.start.0.instruction_pointer(), number, &arguments)?;
        self.issued += 1;
        Ok(Continues(Box::new(self)))
    }

    fn finish(&self, tracee: Tracee) -> nix::Result<InjectionState> {
        self.restore(tracee)?;
        let failure = Failed("this kernel's vDSO cannot be redirected");
        Ok(if self.is_redirected { Done } else { failure })
    }

    fn restore(&self, tracee: Tracee) -> nix::Result<()> {
        let (registers, code) = &self.start;
        tracee.patch(registers.instruction_pointer(), code)?;
        tracee.set_registers(registers)
    }

    /// Points the auxiliary vector at the replacement, and returns the vector's addresses. On a new stack the vector
    /// follows the argument count, the arguments and the environment.
    fn switch_vdso(&mut self, tracee: Tracee, memory: &SharedMemory) -> nix::Result<Range<u64>> {
        let stack = self.start.0.stack_pointer();
        let [count] = tracee.read(stack)?;
        let mut address = stack + (count as u64 + 2) * 8;
        while tracee.read(address)? != [0] {
            address += 8;
        }
        let (mut auxv, mut is_switched) = (address + 8..address + 8, false);
        loop {
            let pair = auxv.end;
            auxv.end += 16;
            match tracee.read(pair)? {
                [0, _] => return is_switched.then_some(auxv).ok_or(Errno::ENOENT),
                [key, kernel] if key as u64 == libc::AT_SYSINFO_EHDR => {
                    tracee.write(self.region, [kernel + memory.host_vdso.clock_gettime as i64])?;
                    self.is_redirected =
                        memory.host_vdso.redirect(tracee, kernel as u64, self.region + CODE_AT).is_ok();
                    tracee.write(pair, [key, (self.region + CODE_AT) as i64])?;
                    is_switched = true;
                }
                _ => {}
            }
        }
    }

    /// The kernel has a copy of the auxiliary vector, which some programs read from `/proc/self/auxv` or with
    /// `PR_GET_AUXV`. The only unprivileged call that replaces it sets the whole memory layout of the process, so the
    /// other addresses are passed unchanged. Returns that call's arguments.
    fn write_layout(&self, tracee: Tracee, auxv: Range<u64>) -> nix::Result<[u64; 6]> {
        let stat = proc::stat(tracee.0.as_raw()).ok_or(Errno::ESRCH)?;
        let [data_start, data_end, heap] =
            [stat.start_data, stat.end_data, stat.start_brk].map(Option::unwrap_or_default);
        let strings =
            [stat.arg_start, stat.arg_end, stat.env_start, stat.env_end].map(Option::unwrap_or_default);
        // This is a `prctl_mm_map`. A new process's heap ends where it begins.
        let mut layout = [0; 13];
        layout[..4].copy_from_slice(&[stat.startcode, stat.endcode, data_start, data_end]);
        layout[4..7].copy_from_slice(&[heap, heap, stat.startstack]);
        layout[7..11].copy_from_slice(&strings);
        // The last word's upper half is the descriptor of a new executable, or -1.
        layout[11..].copy_from_slice(&[auxv.start, u64::MAX << 32 | (auxv.end - auxv.start)]);
        let address = self.region + LAYOUT_AT;
        tracee.write(address, layout.map(u64::cast_signed))?;
        Ok([libc::PR_SET_MM as u64, libc::PR_SET_MM_MAP as u64, address, size_of_val(&layout) as u64, 0, 0])
    }
}
