//! The system calls, registers and machine code of AArch64.

use nix::errno::Errno;
use nix::unistd::Pid;

/// The number by which seccomp knows this architecture.
pub const AUDIT_ARCH: u32 = 0xc000_00b7;

/// The system calls that libc does not name on every architecture. As in libseccomp, a call that does not exist here
/// has a negative number, which no filter tests for.
pub mod sys {
    pub const RENAMEAT: i64 = 38;
    pub const SENDFILE: i64 = 71;
    pub const IO_PGETEVENTS: i64 = 292;

    pub const ALARM: i64 = -101;
    pub const EPOLL_WAIT: i64 = -102;
    pub const LINK: i64 = -103;
    pub const OPEN: i64 = -104;
    pub const POLL: i64 = -105;
    pub const RENAME: i64 = -106;
    pub const SELECT: i64 = -107;
    pub const TIME: i64 = -108;
}

/// Whether the kernel decides about restarting an interrupted call before it stops the thread for a signal. Here it
/// does: at that stop the call's number is gone, and a thread that will restart is back at its instruction.
pub const RESTARTS_BEFORE_SIGNAL_STOP: bool = true;

/// The instruction `svc #0`.
pub const SYSCALL_INSTRUCTION: &[u8] = &0xd400_0001_u32.to_le_bytes();

/// What the names of the vDSO's functions begin with, and the names of those that give the time.
pub const VDSO_PREFIX: &str = "__kernel_";
pub const VDSO_CLOCKS: &[&str] = &["clock_gettime", "gettimeofday"];

/// The sections of the kernel's vDSO that a process can do without. The kernel has finished with the first at boot.
/// Older kernels lack it, and their vDSO loses the notes with its version and build id instead.
pub const VDSO_SPARE_SECTIONS: &[&str] = &[".altinstructions", ".note"];

/// Returns the instructions `bti c`, `ldr x16, ADDRESS` and `br x16`, and then the address. Without the first, a
/// kernel that guards its vDSO with branch target identification would refuse an indirect call.
pub fn jump_to(address: u64) -> Vec<u8> {
    let code = [0xd503_245f_u32, 0x5800_0050, 0xd61f_0200].map(u32::to_le_bytes);
    [code.as_flattened(), &address.to_le_bytes()].concat()
}

/// The register sets that ptrace has beside `NT_PRSTATUS`.
const NT_ARM_SYSTEM_CALL: i32 = 0x404;
const NT_ARM_SVE: i32 = 0x405;
const NT_ARM_SSVE: i32 = 0x40b;

/// Positions among the general registers, which are `x0` to `x30`, `sp`, `pc` and `pstate`.
const CALL_NUMBER: usize = 8;
const SP: usize = 31;
const PC: usize = 32;

/// The registers of a stopped thread.
///
/// `x0` holds a call's first argument at its entry, and its result at its exit. The kernel restarts a call with a copy
/// of that argument, which a tracer cannot change. At the entry and the exit of a call `x7` is not the thread's own, and
/// the kernel ignores a change to it, so registers that were read there must not be written at any other stop.
#[derive(Clone, Copy)]
pub struct Registers {
    general: [u64; 34],
    number: i32,
    is_64_bit: bool,
}

impl Registers {
    pub fn read(thread: Pid) -> nix::Result<Self> {
        let (mut general, mut number) = ([[0; 8]; 34], [0; 4]);
        let length = transfer(libc::PTRACE_GETREGSET, thread, libc::NT_PRSTATUS, general.as_flattened_mut())?;
        transfer(libc::PTRACE_GETREGSET, thread, NT_ARM_SYSTEM_CALL, &mut number)?;
        let is_64_bit = length == size_of_val(&general);
        Ok(Self { general: general.map(u64::from_ne_bytes), number: i32::from_ne_bytes(number), is_64_bit })
    }

    pub fn write(&self, thread: Pid) -> nix::Result<()> {
        let mut general = self.general.map(u64::to_ne_bytes);
        transfer(libc::PTRACE_SETREGSET, thread, libc::NT_PRSTATUS, general.as_flattened_mut())?;
        transfer(libc::PTRACE_SETREGSET, thread, NT_ARM_SYSTEM_CALL, &mut self.number.to_ne_bytes()).map(drop)
    }

    pub fn is_64_bit(&self) -> bool {
        self.is_64_bit
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.general[PC]
    }

    pub fn stack_pointer(&self) -> u64 {
        self.general[SP]
    }

    /// The number of the call that the thread is in, or -1.
    pub fn number(&self) -> i64 {
        self.number.into()
    }

    /// Changes the call at its entry. The kernel skips a call whose number is -1.
    pub fn set_number(&mut self, number: i64) {
        self.number = number as i32;
    }

    pub fn arguments(&self) -> [u64; 6] {
        std::array::from_fn(|index| self.general[index])
    }

    pub fn set_argument(&mut self, index: usize, value: u64) {
        self.general[index] = value;
    }

    pub fn result(&self) -> i64 {
        self.general[0] as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.general[0] = result as u64;
    }

    /// Makes the thread go on at a [`SYSCALL_INSTRUCTION`], which will then make the call `number`.
    pub fn jump_to_call(&mut self, instruction: u64, number: i64) {
        (self.general[PC], self.general[CALL_NUMBER]) = (instruction, number as u64);
    }

    /// At a stop for a signal, returns the number, the instruction pointer and the stack pointer with which the thread
    /// entered the call that it is about to start again. If there is no such call, they match no call's entry.
    pub fn restarting_call(&self) -> Option<[u64; 3]> {
        let next = self.general[PC].checked_add(SYSCALL_INSTRUCTION.len() as u64)?;
        // The kernel reads only the lower half of the call's number.
        Some([self.general[CALL_NUMBER] as u32 as u64, next, self.general[SP]])
    }

    /// Makes the call of [`Self::restarting_call`] return `result` instead.
    pub fn cancel_restart(&mut self, result: i64) {
        self.general[PC] += SYSCALL_INSTRUCTION.len() as u64;
        self.set_result(result);
    }
}

/// The registers that a system call would destroy, beyond those in [`Registers`]: the scalable vectors (SVE) and their
/// predicates. It holds the register set and its content, if the thread is using one.
pub struct VectorRegisters(Option<(i32, Vec<u8>)>);

impl VectorRegisters {
    pub fn read(thread: Pid) -> Self {
        // This is enough for the longest vectors, which have 256 bytes.
        const MAX_BYTES: usize = 16 << 10;
        // The lowest bit of the flags in a `user_sve_header` says whether the set is in use.
        const FLAGS_AT: usize = 12;
        Self([NT_ARM_SVE, NT_ARM_SSVE].into_iter().find_map(|set| {
            let mut bytes = vec![0; MAX_BYTES];
            // A processor without the set refuses this.
            let length = transfer(libc::PTRACE_GETREGSET, thread, set, &mut bytes).ok()?;
            (bytes[FLAGS_AT] & 1 == 1).then(|| (set, bytes[..length].to_vec()))
        }))
    }

    pub fn write(&mut self, thread: Pid) -> nix::Result<()> {
        let Some((set, bytes)) = &mut self.0 else { return Ok(()) };
        transfer(libc::PTRACE_SETREGSET, thread, *set, bytes).map(drop)
    }
}

/// Reads or writes a register set, and returns the number of bytes that were moved. nix knows only the general set.
fn transfer(request: impl Into<i64>, thread: Pid, set: i32, bytes: &mut [u8]) -> nix::Result<usize> {
    let mut buffer = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let [request, thread, set] = [request.into(), thread.as_raw().into(), set.into()];
    // SAFETY: the kernel stays within the buffer, which outlives the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, thread, set, &raw mut buffer) })?;
    Ok(buffer.iov_len)
}
