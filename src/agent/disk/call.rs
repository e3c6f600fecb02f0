//! Works out what an intercepted system call means for the node's files.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Error, Result};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use globset::GlobMatcher;

use super::content::{WHOLE, open, unless_gone};
use super::stores::{StoreId, Stores};
use crate::agent::arch::{AUDIT_ARCH, sys};
use crate::agent::proc::mappings;
use crate::agent::syscall::disk_filter::{RECEIVES, SENDS, SYNCING_WRITE, WRITES};

pub enum DiskCall {
    Sync(SyncScope),
    RenameOrLink,
    /// A write to a disk that is full.
    RefusedWrite,
    /// An `ioctl` that may be for the watchdog.
    WatchdogControl,
    /// The call does not concern the node's own files.
    Other,
}

/// What a sync covers.
pub enum SyncScope {
    Ranges(Vec<(StoreId, File, Range<u64>)>),
    FileSystem(StoreId),
    Everything,
    /// The call opens this path with `O_SYNC` or `O_DSYNC`.
    OpenSynced(StoreId, PathBuf),
    /// The call writes to this file with `RWF_SYNC` or `RWF_DSYNC`.
    WriteSynced(StoreId, File),
}

impl DiskCall {
    /// Looks into the calling thread. An error means that a sync may have gone unseen.
    pub fn read(
        notification: &libc::seccomp_notif,
        stores: &mut Stores,
        full_files: &[GlobMatcher],
    ) -> Result<Self> {
        let mut caller = Caller { proc: format!("/proc/{}", notification.pid).into(), stores };
        if notification.data.arch != AUDIT_ARCH {
            return Err(Error::other("it is a 32-bit program"));
        }
        let (number, arguments @ [first, second, third, .., sixth]) =
            (notification.data.nr.into(), notification.data.args);
        if let Some((_, descriptor)) = WRITES.iter().find(|(write, _)| *write == number) {
            if !full_files.is_empty()
                && unless_gone(caller.is_among(arguments[*descriptor], full_files))? == Some(true)
            {
                return Ok(Self::RefusedWrite);
            }
            if number != libc::SYS_pwritev2 || sixth as i32 & SYNCING_WRITE == 0 {
                return Ok(Self::Other);
            }
        }
        let scope = match number {
            _ if SENDS.contains(&number) || RECEIVES.contains(&number) => return Ok(Self::Other),
            libc::SYS_ioctl => return Ok(Self::WatchdogControl),
            libc::SYS_fsync | libc::SYS_fdatasync => {
                caller.file(first, |id, file| SyncScope::Ranges(vec![(id, file, WHOLE)]))
            }
            libc::SYS_syncfs => caller.file(first, |id, _| SyncScope::FileSystem(id)),
            libc::SYS_sync => Ok(Some(SyncScope::Everything)),
            libc::SYS_msync => {
                let length = second.checked_next_multiple_of(procfs::page_size()).unwrap_or(u64::MAX);
                caller.mapped(first..first.saturating_add(length))
            }
            libc::SYS_pwritev2 => caller.file(first, SyncScope::WriteSynced),
            sys::OPEN => caller.opening(libc::AT_FDCWD, first, second),
            libc::SYS_openat => caller.opening(first as i32, second, third),
            libc::SYS_openat2 => caller.memory(third, size_of::<u64>()).and_then(|description| {
                caller.opening(first as i32, second, description.try_into().map_or(0, u64::from_ne_bytes))
            }),
            // The filter intercepts nothing else.
            _ => return Ok(Self::RenameOrLink),
        };
        Ok(unless_gone(scope)?.flatten().map_or(Self::Other, Self::Sync))
    }
}

struct Caller<'a> {
    proc: PathBuf,
    stores: &'a mut Stores,
}

impl Caller<'_> {
    /// The scope of the file or directory behind a descriptor, if it is one of the node's own.
    fn file(&self, descriptor: u64, scope: fn(StoreId, File) -> SyncScope) -> Result<Option<SyncScope>> {
        let link = self.proc.join(format!("fd/{}", descriptor as i32));
        let found = fs::metadata(&link)?;
        let store = self.stores.locate(Some(found.dev()), &fs::read_link(&link)?);
        store.filter(|_| found.is_file() || found.is_dir()).map(|id| Ok(scope(id, open(&link)?))).transpose()
    }

    /// Whether a descriptor is that of a file on the node's disk which matches one of `patterns`.
    fn is_among(&self, descriptor: u64, patterns: &[GlobMatcher]) -> Result<bool> {
        let link = self.proc.join(format!("fd/{}", descriptor as i32));
        let (found, path) = (fs::metadata(&link)?, fs::read_link(&link)?);
        let is_on_disk =
            self.stores.locate(Some(found.dev()), &path).is_some_and(|id| self.stores.is_on_disk(id));
        // The path of a `memfd` begins with a slash too, but it has no name in any directory.
        Ok(found.is_file() && found.nlink() > 0 && is_on_disk && patterns.iter().any(|it| it.is_match(&path)))
    }

    /// The ranges of files that are mapped, shared, at some addresses.
    fn mapped(&mut self, addresses: Range<u64>) -> Result<Option<SyncScope>> {
        let (maps, mut ranges) = (fs::read(self.proc.join("maps"))?, Vec::new());
        for mapping in mappings(&maps, true) {
            let path = Path::new(OsStr::from_bytes(mapping.path));
            let (start, end) =
                (addresses.start.max(mapping.addresses.start), addresses.end.min(mapping.addresses.end));
            let Some(id) = self.stores.locate(Some(mapping.device), path).filter(|_| start < end) else {
                continue;
            };
            // The path is marked as deleted if the file has lost that name, though it may have another.
            let is_file = unless_gone(fs::metadata(path))?.is_some_and(|found| found.is_file());
            let file = if is_file { unless_gone(open(path))? } else { None };
            let file = if file.is_some() { file } else { self.stores.get(id).find(mapping.inode)? };
            let offset = mapping.offset + (start - mapping.addresses.start);
            ranges.extend(file.map(|file| (id, file, offset..offset + (end - start))));
        }
        Ok((!ranges.is_empty()).then_some(SyncScope::Ranges(ranges)))
    }

    fn opening(&self, dir: i32, name: u64, flags: u64) -> Result<Option<SyncScope>> {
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
            Err(_) if dir == libc::AT_FDCWD => self.proc.join("cwd").join(name),
            Err(_) => self.proc.join(format!("fd/{dir}")).join(name),
        };
        // A new file has only its directory so far. If not even that is found, the call will fail.
        let in_dir = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let path = path.canonicalize().ok().or_else(in_dir);
        let is_file_or_new =
            |path: &PathBuf| fs::metadata(path).map_or(true, |found| found.is_file() || found.is_dir());
        let found =
            path.filter(is_file_or_new).and_then(|path| Some((self.stores.locate(None, &path)?, path)));
        if found.is_some() && flags & libc::O_TMPFILE == libc::O_TMPFILE {
            return Err(Error::other("it opens a file with both O_TMPFILE and O_SYNC"));
        }
        Ok(found.map(|(id, path)| SyncScope::OpenSynced(id, path)))
    }

    /// Reads up to `length` bytes of the caller's memory.
    fn memory(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = File::open(self.proc.join("mem"))?.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(count);
        Ok(bytes)
    }
}
