//! The seccomp filter that hands a node's syncs to the agent, and the descriptor on which they arrive.
//!
//! The agent puts itself under the filter, and every program inherits it. So the agent must make none of
//! these calls: it would wait for its own answer.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use libc::{BPF_JEQ, BPF_JSET, BPF_RET, c_long, sock_filter};
use nix::NixPath;
use nix::errno::Errno;

use super::assembler::{ALLOW, ARCHITECTURE, ARGUMENTS, NUMBER, jump, load, statement};

/// How seccomp names the agent's own architecture, if it is one whose calls are listed here.
pub const OWN_ARCHITECTURE: Option<u32> = match std::env::consts::ARCH.as_bytes() {
    b"x86_64" => Some(0xc000_003e),
    b"aarch64" => Some(0xc000_00b7),
    _ => None,
};

/// In the sixth argument, which `linkat` does not have, this marks the call as the agent's own.
const OWN_CALL: u32 = 0xd15c_11f5;

const NOTIFY: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_USER_NOTIF);

enum Rule {
    Always,
    /// When this argument has one of these bits.
    Flagged(u32, u32),
    UnlessOwn,
    /// The call seems not to exist, since it opens a way to sync that no filter sees.
    Absent,
}

/// `sync_file_range` is not here. It writes no metadata and flushes no disk's cache, so it makes nothing durable.
const RULES: &[(c_long, Rule)] = &[
    (libc::SYS_fsync, Rule::Always),
    (libc::SYS_fdatasync, Rule::Always),
    (libc::SYS_sync, Rule::Always),
    (libc::SYS_syncfs, Rule::Always),
    (libc::SYS_msync, Rule::Flagged(2, libc::MS_SYNC as u32)),
    (libc::SYS_pwritev2, Rule::Flagged(5, (libc::RWF_DSYNC | libc::RWF_SYNC) as u32)),
    // `O_SYNC` includes this bit.
    (libc::SYS_openat, Rule::Flagged(2, libc::O_DSYNC as u32)),
    (libc::SYS_openat2, Rule::Always),
    (libc::SYS_renameat2, Rule::Always),
    (libc::SYS_linkat, Rule::UnlessOwn),
    (libc::SYS_io_uring_setup, Rule::Absent),
    (libc::SYS_io_setup, Rule::Absent),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, Rule::Flagged(1, libc::O_DSYNC as u32)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, Rule::Always),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_renameat, Rule::Always),
    #[cfg(target_arch = "aarch64")]
    (38, Rule::Always), // `renameat`, which libc does not name for every target
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, Rule::Always),
];

/// How a call that was handed over ends.
#[derive(Clone, Copy)]
pub enum Reply {
    /// The kernel carries it out.
    Proceed,
    Succeed,
    Fail(Errno),
}

pub struct Listener(OwnedFd);

impl Listener {
    /// Puts this process, and all that it will start, under the filter.
    pub fn install() -> Result<Self> {
        let Some(architecture) = OWN_ARCHITECTURE else { bail!("disk faults need x86-64 or AArch64") };
        let mut program = assemble(architecture);
        let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
        // Without the second flag a signal would end a stalled sync with EINTR, which no real one gives.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
        let install = || {
            // SAFETY: the program outlives the call, which copies it.
            Errno::result(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
            })
        };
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

    /// The next call, unless its thread has given up. It blocks unless [`Self::source`] was readable.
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
    pub fn reply(&self, id: u64, reply: Reply) {
        let (error, flags) = match reply {
            Reply::Proceed => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Succeed => (0, 0),
            Reply::Fail(error) => (-(error as i32), 0),
        };
        let response = libc::seccomp_notif_resp { id, val: 0, error, flags };
        // SAFETY: `response` is what this request reads.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
    }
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

fn assemble(architecture: u32) -> Vec<sock_filter> {
    // Calls of another architecture have other numbers. The agent must learn that it is missing some.
    let mut program = vec![load(ARCHITECTURE), jump(BPF_JEQ, architecture, 1, 0), NOTIFY, load(NUMBER)];
    let argument = |index: u32| load(ARGUMENTS + 8 * index);
    for (number, rule) in RULES {
        let block = match *rule {
            Rule::Always => vec![NOTIFY],
            Rule::Flagged(index, bits) => vec![argument(index), jump(BPF_JSET, bits, 0, 1), NOTIFY, ALLOW],
            Rule::UnlessOwn => vec![argument(5), jump(BPF_JEQ, OWN_CALL, 1, 0), NOTIFY, ALLOW],
            Rule::Absent => vec![statement(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32)],
        };
        program.push(jump(BPF_JEQ, *number as u32, 0, block.len()));
        program.extend(block);
    }
    program.push(ALLOW);
    program
}
