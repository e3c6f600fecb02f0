//! What differs between processors: the numbers of some system calls, the registers, and a little machine code.
//!
//! Both modules define the same items. The replacement vDSO, which is a crate of its own, has such a pair too.

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
