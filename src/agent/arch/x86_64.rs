//! The system calls, registers and machine code of x86-64.

use nix::sys::ptrace;
use nix::unistd::Pid;

/// The number by which seccomp knows this architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// The system calls that libc does not name on every architecture.
pub mod sys {
    pub use libc::{
        SYS_alarm as ALARM, SYS_epoll_wait as EPOLL_WAIT, SYS_link as LINK, SYS_open as OPEN,
        SYS_poll as POLL, SYS_rename as RENAME, SYS_renameat as RENAMEAT, SYS_select as SELECT,
        SYS_sendfile as SENDFILE, SYS_time as TIME,
    };
    pub const IO_PGETEVENTS: i64 = 333;
}

/// Whether the kernel decides about restarting an interrupted call before it stops the thread for a signal. Here it
/// decides afterwards, so the tracer still sees the call and its result at that stop, and may change them.
pub const RESTARTS_BEFORE_SIGNAL_STOP: bool = false;

/// The instruction `syscall`.
pub const SYSCALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];

/// What the names of the vDSO's functions begin with, and the names of those that give the time.
pub const VDSO_PREFIX: &str = "__vdso_";
pub const VDSO_CLOCKS: &[&str] = &["clock_gettime", "gettimeofday", "time"];

/// The sections of the kernel's vDSO that a process can do without. The kernel has finished with this one at boot.
pub const VDSO_SPARE_SECTIONS: &[&str] = &[".altinstructions"];

/// Returns the instructions `movabs rax, ADDRESS` and `jmp rax`.
pub fn jump_to(address: u64) -> Vec<u8> {
    [&[0x48, 0xb8], &address.to_le_bytes()[..], &[0xff, 0xe0]].concat()
}

/// The registers of a stopped thread.
#[derive(Clone, Copy)]
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn read(thread: Pid) -> nix::Result<Self> {
        ptrace::getregs(thread).map(Self)
    }

    pub fn write(&self, thread: Pid) -> nix::Result<()> {
        ptrace::setregs(thread, self.0)
    }

    pub fn is_64_bit(&self) -> bool {
        const CODE_SEGMENT_64_BIT: u64 = 0x33;
        self.0.cs == CODE_SEGMENT_64_BIT
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    /// The number of the call that the thread is in, or -1.
    pub fn number(&self) -> i64 {
        self.0.orig_rax as i64
    }

    /// Changes the call at its entry. The kernel skips a call whose number is -1.
    pub fn set_number(&mut self, number: i64) {
        self.0.orig_rax = number as u64;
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

    /// Makes the thread go on at a [`SYSCALL_INSTRUCTION`], which will then make the call `number`.
    pub fn jump_to_call(&mut self, instruction: u64, number: i64) {
        (self.0.rip, self.0.rax) = (instruction, number as u64);
    }

    /// At a stop for a signal, returns the number, the instruction pointer and the stack pointer with which the thread
    /// entered the call that it is about to start again.
    pub fn restarting_call(&self) -> Option<[u64; 3]> {
        const RESTART_UNLESS_HANDLED: i64 = -514;
        (self.result() == RESTART_UNLESS_HANDLED).then_some([self.0.orig_rax, self.0.rip, self.0.rsp])
    }

    /// Makes the call of [`Self::restarting_call`] return `result` instead.
    pub fn cancel_restart(&mut self, result: i64) {
        self.set_result(result);
    }
}

/// The registers that a system call would destroy, beyond those in [`Registers`]. Here there are none.
pub struct VectorRegisters;

impl VectorRegisters {
    pub fn read(_: Pid) -> Self {
        Self
    }

    pub fn write(&mut self, _: Pid) -> nix::Result<()> {
        Ok(())
    }
}
