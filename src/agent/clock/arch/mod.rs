//! The parts of the tracer that depend on the registers and the machine code of x86-64.

pub mod host_vdso;
pub mod inject;
pub mod registers;
