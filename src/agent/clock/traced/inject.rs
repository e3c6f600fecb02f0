//! Gives a process the replacement vDSO, between its `exec` and its first instruction.
//!
//! The process is made to issue three system calls, one stop at a time, so that signals and other
//! threads are dealt with meanwhile as at any other time.

use nix::errno::Errno;

use super::memory::{CODE_AT, Memory, REGION_BYTES, SLOTS_AT};
use super::tracee::{Registers, Tracee};

const SYSCALL_INSTRUCTION: i64 = 0x050f;
const CODE_SEGMENT_64_BIT: u64 = 0x33;
const SHM_EXEC: i32 = 0o100_000;

/// An injection under way.
pub struct Injection {
    /// The registers and the first word of code with which the program will begin.
    start: (Registers, i64),
    /// How many calls have been issued.
    issued: usize,
    region: u64,
}

/// How an injection stands after a stop.
pub enum Progress {
    Continues(Box<Injection>),
    Done,
    /// The process runs on, on the host's clock.
    Failed,
}

impl Injection {
    /// Begins at the exit of `exec`. Earlier, the kernel would still overwrite the registers.
    pub fn begin(tracee: Tracee, memory: &Memory) -> nix::Result<Progress> {
        let registers = tracee.registers()?;
        if registers.0.cs != CODE_SEGMENT_64_BIT {
            return Ok(Progress::Failed);
        }
        let word = tracee.patch(registers.0.rip, SYSCALL_INSTRUCTION)?;
        Self { start: (registers, word), issued: 0, region: 0 }.issue(tracee, memory)
    }

    /// Goes on from the entry or the exit of a call that was issued.
    pub fn advance(mut self, tracee: Tracee, memory: &Memory) -> nix::Result<Progress> {
        match tracee.registers()?.result() {
            // This is what the kernel shows at an entry.
            result if result == -i64::from(libc::ENOSYS) => Ok(Progress::Continues(Box::new(self))),
            ..0 => self.restore(tracee).map(|()| Progress::Failed),
            address => {
                self.region = if self.issued == 1 { address as u64 } else { self.region };
                self.issue(tracee, memory)
            }
        }
    }

    fn issue(mut self, tracee: Tracee, memory: &Memory) -> nix::Result<Progress> {
        let (access, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let attach = |id: i32, at, flags: i32| {
            [id as u64, self.region + at, (flags | libc::SHM_REMAP) as u64, 0, 0, 0]
        };
        let (number, arguments) = match self.issued {
            0 => (libc::SYS_mmap, [0, REGION_BYTES, access as u64, private as u64, u64::MAX, 0]),
            1 => (libc::SYS_shmat, attach(memory.code_id, CODE_AT, libc::SHM_RDONLY | SHM_EXEC)),
            2 => (libc::SYS_shmat, attach(memory.slots_id, SLOTS_AT, 0)),
            _ => {
                self.restore(tracee)?;
                return self.switch_vdso(tracee, memory).map(|()| Progress::Done);
            }
        };
        let mut registers = self.start.0;
        registers.set_result(number);
        arguments.into_iter().enumerate().for_each(|(index, value)| registers.set_argument(index, value));
        tracee.set_registers(&registers)?;
        self.issued += 1;
        Ok(Progress::Continues(Box::new(self)))
    }

    fn restore(&self, tracee: Tracee) -> nix::Result<()> {
        let (registers, word) = &self.start;
        tracee.patch(registers.0.rip, *word)?;
        tracee.set_registers(registers)
    }

    /// The new stack holds a count, the arguments, the environment, and then pairs that say where things are.
    fn switch_vdso(&self, tracee: Tracee, memory: &Memory) -> nix::Result<()> {
        let stack = self.start.0.0.rsp;
        let [count] = tracee.read(stack)?;
        let mut place = stack + (count as u64 + 2) * 8;
        while tracee.read(place)? != [0] {
            place += 8;
        }
        for pair in (place + 8..).step_by(16) {
            match tracee.read(pair)? {
                [0, _] => break,
                [key, kernel] if key as u64 == libc::AT_SYSINFO_EHDR => {
                    tracee.write(self.region, [kernel + memory.kernel_offset as i64])?;
                    return tracee.write(pair, [key, (self.region + CODE_AT) as i64]);
                }
                _ => {}
            }
        }
        Err(Errno::ENOENT)
    }
}
