//! Reads `/proc`, and the descriptors of other processes.
//!
//! A program chooses its name and its paths, which may hold any bytes. `procfs` accepts those in `stat`, but fails on
//! them in `status`, `maps`, `mountinfo` and `net/unix`, so we parse these four ourselves.

use std::fs;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use procfs::FromRead;
use procfs::process::Stat;

const PIDFD_THREAD: i32 = libc::O_EXCL;

/// Lists the entries of a directory whose names are numbers. Unlike `procfs`, it does not open each one.
pub fn numbered(dir: &Path) -> std::io::Result<impl Iterator<Item = (i32, PathBuf)> + use<>> {
    Ok(fs::read_dir(dir)?
        .flatten()
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))))
}

/// Lists the id and the directory of each process.
pub fn processes() -> std::io::Result<impl Iterator<Item = (i32, PathBuf)>> {
    numbered(Path::new("/proc"))
}

/// Reads the `stat` of a process, unless the process has gone.
pub fn stat(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// Reads the `stat` of each thread of a process. Its `pid` is the id of the thread.
pub fn threads(pid: i32) -> impl Iterator<Item = Stat> {
    let threads = numbered(format!("/proc/{pid}/task").as_ref()).into_iter().flatten();
    threads.filter_map(|(_, dir)| Stat::from_file(dir.join("stat")).ok())
}

/// Reads a file of a process or thread as text. The text is empty if the file cannot be read.
pub fn text(pid: impl std::fmt::Display, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

/// Returns the value after `key` in the text of a `status` or `fdinfo` file.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The id of a thread's process, or that of the thread if it has gone.
pub fn process_of(thread: i32) -> i32 {
    field(&text(thread, "status"), "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(thread)
}

/// Duplicates a thread's descriptor. Before Linux 6.9 this works only for a process's first thread.
pub fn duplicate(process: i32, thread: i32, fd: i32) -> nix::Result<OwnedFd> {
    let from = |owner: nix::Result<OwnedFd>| descriptor(libc::SYS_pidfd_getfd, owner?.as_raw_fd(), fd);
    match from(descriptor(libc::SYS_pidfd_open, process, 0)) {
        Err(_) if thread != process => from(descriptor(libc::SYS_pidfd_open, thread, PIDFD_THREAD)),
        outcome => outcome,
    }
}

/// Makes a call that takes numbers and returns a new descriptor.
fn descriptor(call: libc::c_long, first: i32, second: i32) -> nix::Result<OwnedFd> {
    // SAFETY: such a call takes no pointers, and nothing else owns what it returns.
    unsafe { Errno::result(libc::syscall(call, first, second, 0)).map(|fd| OwnedFd::from_raw_fd(fd as i32)) }
}

/// A line of `/proc/PID/maps`.
pub struct Mapping<'a> {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
    pub path: &'a [u8],
}

/// Parses the shared mappings in a `maps` file, or the private ones if `shared` is false.
pub fn mappings(maps: &[u8], shared: bool) -> impl Iterator<Item = Mapping<'_>> {
    maps.split(|byte| *byte == b'\n').filter_map(move |line| {
        let mut words = line.splitn(6, |byte| *byte == b' ');
        let mut word = || str::from_utf8(words.next()?).ok();
        let hex = |word: &str| u64::from_str_radix(word, 16).ok();
        let (start, end) = word()?.split_once('-')?;
        word().filter(|permissions| permissions.ends_with('s') == shared)?;
        let (offset, (major, minor)) = (hex(word()?)?, word()?.split_once(':')?);
        let device = nix::sys::stat::makedev(hex(major)?, hex(minor)?);
        let (inode, path) = (word()?.parse().ok()?, words.next()?.trim_ascii_start());
        Some(Mapping { addresses: hex(start)?..hex(end)?, offset, device, inode, path })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_cannot_hide_or_fake_its_state_with_its_name() {
        let pid = std::process::id() as i32;
        for name in [&b"a) T (b"[..], b"\xff\xfe) Z 9 ", b"a\nTgid: 1"] {
            fs::write("/proc/thread-self/comm", name).unwrap();
            let id = nix::unistd::gettid().as_raw();
            let this_thread = threads(pid).find(|thread| thread.pid == id).unwrap();
            assert_eq!((this_thread.state, this_thread.ppid), ('R', nix::unistd::getppid().as_raw()));
            assert!(this_thread.starttime >= stat(pid).unwrap().starttime);
            assert_eq!(field(&text(id, "status"), "Tgid:"), Some(&*pid.to_string()));
        }
    }

    #[test]
    fn a_mapped_path_may_hold_any_bytes() {
        let maps = b"1000-2000 r-xp 00000000 00:00 0   [vdso]\n3000-5000 rw-s 00001000 00:1a 7   /a \xff\n";
        let [shared, private] = [true, false].map(|shared| Vec::from_iter(mappings(maps, shared)));
        assert_eq!((shared.len(), private.len(), private[0].path), (1, 1, &b"[vdso]"[..]));
        let Mapping { addresses, offset, inode, path, .. } = &shared[0];
        assert_eq!((addresses, *offset, *inode, *path), (&(0x3000..0x5000), 0x1000, 7, &b"/a \xff"[..]));
    }
}
