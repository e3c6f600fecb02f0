//! The functions of the vDSO on AArch64.
//!
//! `__kernel_rt_sigreturn` is not among them. A signal handler returns to the one in the kernel's vDSO, which stays
//! mapped, and which the kernel finds without the auxiliary vector.

use core::arch::asm;

const SYS_CLOCK_GETRES: i64 = 114;

/// Returns the address of this image.
#[inline(always)]
pub fn header() -> *const u8 {
    let header;
    // SAFETY: the instruction only computes an address.
    unsafe { asm!("adr {}, __ehdr_start", out(reg) header, options(pure, nomem, nostack)) };
    header
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kernel_clock_gettime(id: i32, time: *mut [i64; 2]) -> i32 {
    // SAFETY: the caller promises the same.
    unsafe { crate::clock_gettime(id, time) }
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kernel_gettimeofday(time: *mut [i64; 2], zone: *mut [i32; 2]) -> i32 {
    // SAFETY: the caller promises the same.
    unsafe { crate::gettimeofday(time, zone) }
}

/// The tracer also borrows this function's `svc` instruction for the calls that it injects.
///
/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __kernel_clock_getres(id: i32, resolution: *mut [i64; 2]) -> i32 {
    let result: i64;
    // SAFETY: the caller gives a `timespec`, or null.
    unsafe {
        asm!(
            "svc #0",
            in("x8") SYS_CLOCK_GETRES,
            inlateout("x0") i64::from(id) => result,
            in("x1") resolution,
            options(nostack),
        );
    }
    result as i32
}
