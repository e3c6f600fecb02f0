//! The memory that the agent shares with every process of its node.
//!
//! It is System V memory, because a process can attach that with one system call, and needs no file or
//! descriptor for it, whatever its user or root directory.

use std::ptr::NonNull;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::Pid;

use super::host_vdso::HostVdso;
use super::page::{PAGE_BYTES, Page};
use crate::agent::arch::SYSCALL_INSTRUCTION;
use crate::agent::proc::{Mapping, mappings};

pub const VDSO: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/vdso.so"));
// Go's signal handler takes only one page for the vDSO, so the replacement must fit the smallest page.
const _: () = assert!(VDSO.len() <= 4096);

/// A slot holds the converted argument of one thread's system call, since the caller's own is not ours to edit.
pub type Slot = [i64; 4];
const SLOTS: usize = 1 << 17;

/// The offsets of the parts of a process's region, and the region's size.
pub const CODE_AT: u64 = PAGE_BYTES as u64;
pub const SLOTS_AT: u64 = 3 * PAGE_BYTES as u64;
pub const REGION_BYTES: u64 = SLOTS_AT + (SLOTS * size_of::<Slot>()) as u64;

pub struct SharedMemory {
    /// The segment with the replacement vDSO and the clock, which processes cannot write.
    pub code_id: i32,
    pub slots_id: i32,
    pub page: &'static Page,
    pub host_vdso: HostVdso,
    slots: NonNull<Slot>,
    free_slots: Vec<usize>,
}

impl SharedMemory {
    pub fn new() -> Result<Self> {
        let (code_id, code) =
            segment(2 * PAGE_BYTES, 0o755).context("cannot make shared memory for the clock")?;
        let (slots_id, slots) =
            segment(SLOTS * size_of::<Slot>(), 0o666).context("cannot make shared memory for waits")?;
        // SAFETY: the segment has two zeroed pages, and stays attached for ever. Zeros make a valid `Page`.
        let page = unsafe {
            code.copy_from_nonoverlapping(NonNull::from(VDSO).cast(), VDSO.len());
            code.add(PAGE_BYTES).cast().as_ref()
        };
        let (host_vdso, free_slots) = (HostVdso::find(VDSO)?, (0..SLOTS).rev().collect());
        Ok(Self { code_id, slots_id, page, host_vdso, slots: slots.cast(), free_slots })
    }

    /// Puts a value in a free slot, and returns that slot's number.
    pub fn fill_slot(&mut self, value: Slot) -> Option<usize> {
        let slot = self.free_slots.pop()?;
        // SAFETY: every free number is below `SLOTS`, and no thread is using that slot.
        unsafe { self.slots.add(slot).write_volatile(value) };
        Some(slot)
    }

    pub fn free_slot(&mut self, slot: usize) {
        self.free_slots.push(slot);
    }

    /// The address of a slot for a thread that sees the slots at `slots`.
    pub fn slot_address(slots: u64, slot: usize) -> u64 {
        slots + (slot * size_of::<Slot>()) as u64
    }

    /// The address of a system call instruction for a thread that sees the slots at `slots`.
    pub fn syscall_instruction(slots: u64) -> u64 {
        let offset = memchr::memmem::find(VDSO, SYSCALL_INSTRUCTION).expect("the replacement has one");
        slots - SLOTS_AT + CODE_AT + offset as u64
    }

    /// Returns the address of the slots in a thread's process, if it has them.
    pub fn find_slots(&self, thread: Pid) -> Option<u64> {
        let maps = std::fs::read(format!("/proc/{thread}/maps")).ok()?;
        // A System V segment shows its id as its inode.
        let is_ours =
            |mapping: &Mapping| mapping.path.starts_with(b"/SYSV") && mapping.inode == self.slots_id as u64;
        mappings(&maps, true).find(is_ours).map(|mapping| mapping.addresses.start)
    }
}

/// Makes and attaches a segment, which is removed when its last user detaches.
fn segment(bytes: usize, mode: i32) -> nix::Result<(i32, NonNull<u8>)> {
    // SAFETY: the kernel picks the address, so the segment aliases nothing.
    unsafe {
        let id = Errno::result(libc::shmget(libc::IPC_PRIVATE, bytes, mode))?;
        let address = Errno::result(libc::shmat(id, std::ptr::null(), 0))?;
        Errno::result(libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()))?;
        Ok((id, NonNull::new_unchecked(address.cast())))
    }
}
