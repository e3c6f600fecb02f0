//! The replacement vDSO, which gives a process its node's time. `build.rs` compiles it on its own.
//!
//! It has no data and no relocations, and finds all that it needs at fixed distances from its own header.

#![no_std]

mod page;

use page::{HOST_TIME_WANTED, KernelClock, PAGE_BYTES, Page, SECOND, set_virtual_clock};

const REALTIME: usize = 0;
const MONOTONIC: i32 = 1;
const SYS_GETCPU: i64 = 309;

#[inline(always)]
fn shared_pages() -> (KernelClock, &'static Page) {
    let header: *const u8;
    // SAFETY: the agent maps the kernel's address in the page before this code, and the clock in the page after.
    unsafe {
        core::arch::asm!("lea {}, [rip + __ehdr_start]", out(reg) header, options(pure, nomem, nostack));
        (header.sub(PAGE_BYTES).cast::<KernelClock>().read(), &*header.add(PAGE_BYTES).cast())
    }
}

#[inline(always)]
fn now(clock: usize) -> i64 {
    let (kernel, page) = shared_pages();
    page.read(clock, || {
        let mut time = HOST_TIME_WANTED;
        // SAFETY: `time` is a `timespec`.
        unsafe { kernel(MONOTONIC, &raw mut time) };
        time[0].wrapping_mul(SECOND).wrapping_add(time[1])
    })
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_clock_gettime(id: i32, time: *mut [i64; 2]) -> i32 {
    // SAFETY: the caller gives a `timespec`.
    unsafe {
        let Some(clock) = set_virtual_clock(id) else { return shared_pages().0(id, time) };
        let now = now(clock);
        *time = [now / SECOND, now % SECOND];
    }
    0
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_gettimeofday(time: *mut [i64; 2], zone: *mut [i32; 2]) -> i32 {
    let now = now(REALTIME);
    // SAFETY: the caller gives a `timeval` and a `timezone`, or null for either.
    unsafe {
        if !time.is_null() {
            *time = [now / SECOND, now % SECOND / 1000];
        }
        if !zone.is_null() {
            *zone = [0, 0];
        }
    }
    0
}

/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_time(copy: *mut i64) -> i64 {
    let seconds = now(REALTIME) / SECOND;
    if !copy.is_null() {
        // SAFETY: the caller gives a `time_t`.
        unsafe { *copy = seconds };
    }
    seconds
}

/// This function has nothing to do with time, but the crate `rustix` panics without it.
///
/// # Safety
/// As for the system call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vdso_getcpu(processor: *mut u32, node: *mut u32) -> i64 {
    let result;
    // SAFETY: the caller gives two numbers to fill, or null for either.
    unsafe {
        core::arch::asm!(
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
