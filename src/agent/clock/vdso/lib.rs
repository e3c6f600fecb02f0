//! The replacement vDSO, which gives a process its node's time. `build.rs` compiles it on its own.
//!
//! It has no data and no relocations, and finds all that it needs at fixed distances from its own header.

#![no_std]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod page;

use page::{HOST_TIME_WANTED, KernelClock, PAGE_BYTES, Page, SECOND, set_virtual_clock};

const REALTIME: usize = 0;
const MONOTONIC: i32 = 1;

#[inline(always)]
fn shared_pages() -> (KernelClock, &'static Page) {
    let header = arch::header();
    // SAFETY: the agent maps the kernel's address in the page before this code, and the clock in the page after.
    unsafe { (header.sub(PAGE_BYTES).cast::<KernelClock>().read(), &*header.add(PAGE_BYTES).cast()) }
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
#[inline(always)]
unsafe fn clock_gettime(id: i32, time: *mut [i64; 2]) -> i32 {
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
#[inline(always)]
unsafe fn gettimeofday(time: *mut [i64; 2], zone: *mut [i32; 2]) -> i32 {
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
