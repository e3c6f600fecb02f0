//! What a system call that the filter has handed over means for the data folder.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Error, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::stat::{major, minor};

use super::durable::{open, unless_gone};
use super::filter::OWN_ARCHITECTURE;

pub enum Call {
    Sync(Scope),
    /// Opens this path so that each write syncs itself.
    OpenSynced(PathBuf),
    /// A write to this file that syncs itself.
    WriteSynced(File),
    /// A rename or a hard link.
    Naming,
    /// Something that does not concern the data folder.
    Other,
}

/// What a sync covers.
pub enum Scope {
    File(File),
    Inodes(Vec<u64>),
    Everything,
}

impl Call {
    /// Looks into the calling thread. An error means that a sync may have gone unseen.
    pub fn read(notice: &libc::seccomp_notif, root: &Path, device: u64) -> Result<Self> {
        let caller = Caller { proc: format!("/proc/{}", notice.pid).into(), root, device };
        if Some(notice.data.arch) != OWN_ARCHITECTURE {
            return Err(Error::other("it is a 32-bit program"));
        }
        let [first, second, third, ..] = notice.data.args;
        let call = match notice.data.nr.into() {
            libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_sync_file_range => {
                caller.file(first).map(|file| file.map(|file| Self::Sync(Scope::File(file))))
            }
            libc::SYS_syncfs => caller.file(first).map(|file| file.map(|_| Self::Sync(Scope::Everything))),
            libc::SYS_sync => Ok(Some(Self::Sync(Scope::Everything))),
            libc::SYS_msync => caller.mapped(first, second),
            libc::SYS_pwritev2 => caller.file(first).map(|file| file.map(Self::WriteSynced)),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => caller.opening(libc::AT_FDCWD, first, second),
            libc::SYS_openat => caller.opening(first as i32, second, third),
            libc::SYS_openat2 => caller.memory(third, size_of::<u64>()).and_then(|how| {
                caller.opening(first as i32, second, how.try_into().map_or(0, u64::from_ne_bytes))
            }),
            // The filter hands over nothing else.
            _ => Ok(Some(Self::Naming)),
        };
        Ok(unless_gone(call)?.flatten().unwrap_or(Self::Other))
    }
}

struct Caller<'a> {
    proc: PathBuf,
    root: &'a Path,
    device: u64,
}

impl Caller<'_> {
    /// The file or folder behind a descriptor, if it is in the data folder.
    fn file(&self, descriptor: u64) -> Result<Option<File>> {
        let path = self.proc.join(format!("fd/{}", descriptor as i32));
        let found = fs::metadata(&path)?;
        (found.dev() == self.device && (found.is_file() || found.is_dir())).then(|| open(&path)).transpose()
    }

    /// A sync of the data folder's files that are mapped, shared, in a range of addresses.
    fn mapped(&self, start: u64, length: u64) -> Result<Option<Call>> {
        let device = format!("{:02x}:{:02x}", major(self.device), minor(self.device));
        let inode = |line: &str| {
            let [range, access, _, on, inode, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (from, to) = range.split_once('-')?;
            let (from, to) = (u64::from_str_radix(from, 16).ok()?, u64::from_str_radix(to, 16).ok()?);
            let overlaps = from < start.saturating_add(length) && start < to;
            inode.parse().ok().filter(|_| overlaps && access.ends_with('s') && on == device)
        };
        let maps = fs::read(self.proc.join("maps"))?;
        let inodes: Vec<u64> = String::from_utf8_lossy(&maps).lines().filter_map(inode).collect();
        Ok((!inodes.is_empty()).then_some(Call::Sync(Scope::Inodes(inodes))))
    }

    fn opening(&self, folder: i32, name: u64, flags: u64) -> Result<Option<Call>> {
        let flags = flags as i32;
        if flags & libc::O_DSYNC == 0 || flags & libc::O_ACCMODE == libc::O_RDONLY {
            return Ok(None);
        }
        let name = self.memory(name, libc::PATH_MAX as usize)?;
        let name = Path::new(OsStr::from_bytes(name.split(|byte| *byte == 0).next().unwrap_or_default()));
        let path = match name.strip_prefix("/") {
            Ok(rest) => match rest.strip_prefix("proc/self") {
                Ok(own) => self.proc.join(own),
                Err(_) => self.proc.join("root").join(rest),
            },
            Err(_) if folder == libc::AT_FDCWD => self.proc.join("cwd").join(name),
            Err(_) => self.proc.join(format!("fd/{folder}")).join(name),
        };
        // A new file has only its folder so far. If not even that is found, the call will fail.
        let in_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let path = path.canonicalize().ok().or_else(in_folder).filter(|path| path.starts_with(self.root));
        if path.is_some() && flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return Err(Error::other("it opens a file with both O_TMPFILE and O_SYNC"));
        }
        Ok(path.map(Call::OpenSynced))
    }

    /// As many of these bytes as are mapped.
    fn memory(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = File::open(self.proc.join("mem"))?.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(count);
        Ok(bytes)
    }
}
