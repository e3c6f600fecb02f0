//! The functions of the vDSO on x86-64.

use core::arch::asm;

use crate::page::SECOND;

const SYS_GETCPU: i64 = 309;

/// Returns the address of this image.
#[inline(always)]
pub fn header() -> *const u8 {
    let header;
    // SAFETY: the instruction only computes an address.
    unsafe { asm!("lea {}, [rip + __ehdr_start]", out(reg) header, options(pure, nomem, nostack)) };
    header
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_clock_gettime(id: i32, time: *mut [i64; 2]) -> i32 {
    // SAFETY: the caller promises the same.
    unsafe { crate::clock_gettime(id, time) }
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_gettimeofday(time: *mut [i64; 2], zone: *mut [i32; 2]) -> i32 {
    // SAFETY: the caller promises the same.
    unsafe { crate::gettimeofday(time, zone) }
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_time(copy: *mut i64) -> i64 {
    let seconds = crate::now(crate::REALTIME) / SECOND;
    if !copy.is_null() {
        // SAFETY: the caller gives a `time_t`.
        unsafe { *copy = seconds };
    }
    seconds
}

/// This function has nothing to do with time, but the crate `rustix` panics without it. The tracer also borrows its
/// `syscall` instruction for the calls that it injects.
///
/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_getcpu(processor: *mut u32, node: *mut u32) -> i64 {
    let result;
    // SAFETY: the caller gives two numbers to fill, or null for either.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") SYS_GETCPU => result,
            in("rdi") processor,
            in("rsi") node,
            in("rdx") 0usize,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}
