//! The registers in which x86-64 passes a system call.

/// The registers of a thread that is in a system call.
#[derive(Clone, Copy)]
pub struct Registers(pub libc::user_regs_struct);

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

    pub fn set_arguments(&mut self, values: &[u64]) {
        values.iter().enumerate().for_each(|(index, value)| self.set_argument(index, *value));
    }

    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }

    /// Makes the kernel skip the call and return `result`. The thread must be at the call's entry.
    pub fn answer(&mut self, result: i64) {
        self.0.orig_rax = u64::MAX;
        self.set_result(result);
    }

    /// Identifies a call by its number, instruction pointer and stack pointer.
    pub fn site(&self) -> [u64; 3] {
        [self.0.orig_rax, self.0.rip, self.0.rsp]
    }
}
