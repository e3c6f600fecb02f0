//! The seccomp filter that intercepts a node's syncs, and the descriptor on which the agent receives them.
//!
//! The agent puts itself under the filter, and every program inherits it. So the agent must make none of
//! these calls: it would wait for its own answer. Reads and writes are the exception: the filter knows the agent's own
//! by the address from which they are made.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, anyhow};
use libc::c_long;
use nix::NixPath;
use nix::errno::Errno;

use super::assembler;
use super::assembler::Condition::{self, CalledOutside, HasAnyBit, Not, OneOf};
use crate::agent::arch::sys;
use crate::agent::proc::mappings;

/// In the sixth argument, which `linkat` does not have, this marks the call as the agent's own.
const OWN_CALL: u32 = 0xd15c_11f5;

/// `sync_file_range` is not here. It writes no metadata and flushes no disk's cache, so it makes nothing durable.
const INTERCEPTED: &[(c_long, &[Condition])] = &[
    (libc::SYS_fsync, &[]),
    (libc::SYS_fdatasync, &[]),
    (libc::SYS_sync, &[]),
    (libc::SYS_syncfs, &[]),
    (libc::SYS_msync, &[HasAnyBit(2, libc::MS_SYNC)]),
    (libc::SYS_pwritev2, &[HasAnyBit(5, SYNCING_WRITE)]),
    // The requests of a watchdog device have the type `W`.
    (libc::SYS_ioctl, &[OneOf(1, 0xff00, &[&[0x5700]])]),
    // `O_SYNC` includes this bit.
    (libc::SYS_openat, &[HasAnyBit(2, libc::O_DSYNC)]),
    (libc::SYS_openat2, &[]),
    (libc::SYS_linkat, &[Not(5, OWN_CALL)]),
    (sys::OPEN, &[HasAnyBit(1, libc::O_DSYNC)]),
    (sys::LINK, &[]),
];

pub const RENAMES: &[c_long] = &[libc::SYS_renameat2, sys::RENAMEAT, sys::RENAME];

pub const SYNCING_WRITE: i32 = libc::RWF_DSYNC | libc::RWF_SYNC;

/// The calls that a full disk fails, each with the index of the argument that is the descriptor of its file.
pub const WRITES: [(c_long, usize); 9] = [
    (libc::SYS_write, 0),
    (libc::SYS_writev, 0),
    (libc::SYS_pwrite64, 0),
    (libc::SYS_pwritev, 0),
    (libc::SYS_pwritev2, 0),
    (libc::SYS_fallocate, 0),
    (sys::SENDFILE, 0),
    (libc::SYS_splice, 2),
    (libc::SYS_copy_file_range, 2),
];

/// The calls that only send, and those that receive. `recvmmsg` is left to the clock's filter.
pub const SENDS: [c_long; 3] = [libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg];
pub const RECEIVES: [c_long; 4] = [libc::SYS_read, libc::SYS_readv, libc::SYS_recvfrom, libc::SYS_recvmsg];

/// A program that is being loaded reads its libraries from this descriptor. The agent waits for some programs without
/// answering their calls, so those reads must not be intercepted.
const LOADERS_DESCRIPTOR: u32 = 3;

/// A `write` with this as a fourth argument, which the kernel ignores, is not intercepted. The clock's reader needs that,
/// and cannot use `vmsplice`, which some engines forbid.
pub const UNSEEN_WRITE: u32 = 0x6d1c_93a7;

/// These calls fail with `ENOSYS`, since each opens a way to sync that no filter sees.
const DISABLED: &[(c_long, &[Condition])] = &[(libc::SYS_io_uring_setup, &[]), (libc::SYS_io_setup, &[])];

/// The agent's reply to an intercepted call.
#[derive(Clone, Copy)]
pub enum FilterReply {
    /// The kernel executes the call.
    Proceed,
    Succeed,
    Fail(Errno),
}

pub struct Listener(OwnedFd);

impl Listener {
    /// Puts this process, and all that it will start, under the filter.
    pub fn install(with_writes: bool, with_sockets: bool) -> Result<Self> {
        let (notify, disable) = (libc::SECCOMP_RET_USER_NOTIF, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
        // Calls of another architecture have other numbers. The agent must learn that it is missing some.
        let is_a_programs = [outside_own_library()?];
        let is_no_readers = [is_a_programs[0], Not(3, UNSEEN_WRITE)];
        let writes = WRITES.map(|(number, _)| match number {
            libc::SYS_write => (number, &is_no_readers[..]),
            _ => (number, &is_a_programs[..]),
        });
        let writes = if with_writes { &writes[..] } else { &[] };
        let is_no_loaders = [is_a_programs[0], Not(0, LOADERS_DESCRIPTOR)];
        let sockets = SENDS.into_iter().chain(RECEIVES).filter(|_| with_sockets);
        let sockets = Vec::from_iter(sockets.map(|number| match number {
            libc::SYS_read => (number, &is_no_loaders[..]),
            _ => (number, &is_a_programs[..]),
        }));
        let renames = Vec::from_iter(RENAMES.iter().map(|number| (*number, &[][..])));
        let rules = [
            (notify, writes),
            (notify, &sockets),
            (notify, &renames),
            (notify, INTERCEPTED),
            (disable, DISABLED),
        ];
        let program = assembler::assemble(notify, &rules);
        // Without the second flag a signal would end a stalled sync with EINTR, which no real one gives.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let install = || assembler::install(&program, flags);
        let installed = match install() {
            Err(Errno::EACCES) => nix::sys::prctl::set_no_new_privs().and_then(|()| install()),
            installed => installed,
        };
        let descriptor = installed.map_err(|error| {
            let need = match error {
                Errno::EBUSY => "to be alone in intercepting system calls; run outside whatever else does",
                _ => "Linux 5.19 or later, with seccomp filters allowed",
            };
            anyhow!("cannot intercept syncs ({error}): disk faults other than `wipe` need {need}")
        })?;
        // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Returns the next call, unless its thread has been interrupted. It blocks unless [`Self::source`] was readable.
    pub fn receive(&self) -> Option<libc::seccomp_notif> {
        // SAFETY: it is all integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: `call` is what this request fills.
        let outcome =
            unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) };
        (outcome == 0).then_some(call)
    }

    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    /// A thread that has been killed meanwhile needs no answer.
    pub fn reply(&self, id: u64, reply: FilterReply) {
        let (error, flags) = match reply {
            FilterReply::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            FilterReply::Succeed => (0, 0),
            FilterReply::Fail(error) => (-(error as i32), 0),
        };
        let response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: `response` is what this request reads.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
}

/// Holds for the calls that are not made by the agent's C library. Every program maps its own at a random address.
fn outside_own_library() -> Result<Condition> {
    let (maps, write) = (std::fs::read("/proc/self/maps")?, libc::write as *const () as u64);
    let code = mappings(&maps, false).find(|mapping| mapping.addresses.contains(&write));
    let code = code.ok_or_else(|| anyhow!("cannot find the agent's own code"))?.addresses;
    Ok(CalledOutside(code.start, code.end))
}

/// Makes a hard link in a way that the filter lets through.
pub fn link_unfiltered(original: &Path, link: &Path) -> nix::Result<()> {
    let (here, own) = (c_long::from(libc::AT_FDCWD), c_long::from(OWN_CALL));
    let outcome = original.with_nix_path(|original| {
        // SAFETY: both paths are terminated, and outlive the call.
        link.with_nix_path(|link| unsafe {
            libc::syscall(libc::SYS_linkat, here, original.as_ptr(), here, link.as_ptr(), 0_i64, own)
        })
    })??;
    Errno::result(outcome).map(drop)
}
