//! The seccomp filters with which the agent intercepts system calls: one for the clock, and one for the disk.

pub mod assembler;
pub mod clock_filter;
pub mod disk_filter;
