//! What a directory would hold after a loss of power, and how to make it hold just that.
//!
//! A file's bytes are those of its own last sync. Names, modes and owners are those of the last sync of
//! anything, because ext4 and XFS keep them in one journal, which is committed in order. So the names are
//! always some that the directory really had at one time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::Result;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::content::{Content, WHOLE, open, unless_gone};
use super::copies::Copies;
use super::mounts::Mounts;
use crate::agent::syscall::disk_filter;

/// Renames wait for the agent, so after this many listings any difference is only in short-lived files.
const MAX_LISTINGS: usize = 4;

/// A file system's times may lag by a tick of the kernel, so a change this recent may not show in a later one.
pub const TICK: Duration = Duration::from_millis(20);

/// Every path from the root down. A directory sorts before what it holds.
type Names = BTreeMap<PathBuf, Entry>;

#[derive(Debug, PartialEq)]
struct Entry {
    inode: u64,
    mode: u32,
    owner: (u32, u32),
    /// Where a symbolic link leads.
    target: Option<PathBuf>,
}

impl Entry {
    fn kind(&self) -> SFlag {
        SFlag::from_bits_truncate(self.mode & libc::S_IFMT)
    }
}

pub struct Durable {
    pub root: PathBuf,
    /// What is mounted inside the directory is no part of it.
    mounts: Mounts,
    names: Names,
    /// The change time of each directory at the last listing, if none had changed within a tick before it.
    unchanged_dirs: Option<Vec<(PathBuf, Duration)>>,
    /// Whether a sync has come since the last listing, so that modes and owners may be durable that it lacks.
    is_listing_old: bool,
    pub copies: Copies,
}

impl Durable {
    /// Records everything that the directory holds now as durable.
    pub fn of(root: &Path) -> Result<Self> {
        let mut durable = Self {
            root: root.to_owned(),
            mounts: Mounts::read()?,
            names: Names::new(),
            unchanged_dirs: None,
            is_listing_old: false,
            copies: Copies::default(),
        };
        durable.sync_all()?;
        Ok(durable)
    }

    pub fn sync_all(&mut self) -> Result<()> {
        self.commit()?;
        for (path, entry) in &self.names {
            open_file(path, entry)?.map_or(Ok(()), |file| self.copies.sync(&file, WHOLE))?;
        }
        Ok(())
    }

    /// Opens a file by its inode.
    pub fn find(&self, inode: u64) -> Result<Option<File>> {
        let found = self.list()?.into_iter().find(|(_, entry)| entry.inode == inode);
        found.map_or(Ok(None), |(path, entry)| open_file(&path, &entry))
    }

    /// The regular files that the directory holds now, each with whether its bytes differ from the durable ones.
    pub fn files(&self) -> Result<Vec<(PathBuf, bool)>> {
        let mut files = Vec::new();
        for (path, entry) in self.list()? {
            let Some(file) = open_file(&path, &entry)? else { continue };
            let kept = self.names.get(&path).and_then(|kept| self.copies.get(kept.inode));
            let is_same =
                kept.map(|kept| Content::of(&file).map(|now| now.has_same_bytes(kept))).transpose()?;
            files.push((path, is_same != Some(true)));
        }
        Ok(files)
    }

    /// Records the current modes and owners, if a sync that skipped the listing may have made them durable.
    pub fn catch_up_on_modes(&mut self) -> Result<()> {
        let now = if self.is_listing_old { self.list()? } else { Names::new() };
        let modes = HashMap::<u64, &Entry>::from_iter(now.values().map(|entry| (entry.inode, entry)));
        for kept in self.names.values_mut() {
            if let Some(found) = modes.get(&kept.inode).filter(|found| found.kind() == kept.kind()) {
                (kept.mode, kept.owner) = (found.mode, found.owner);
            }
        }
        Ok(())
    }

    /// A machine starts with no pid files or sockets in the directories that it keeps in memory, not even empty ones.
    pub fn forget_volatile_files(&mut self) {
        self.names.retain(|_, entry| {
            let was_synced = self.copies.get(entry.inode).is_some();
            !is_in_memory(&self.root)
                || was_synced
                || ![SFlag::S_IFREG, SFlag::S_IFSOCK].contains(&entry.kind())
        });
    }

    /// Makes the directory hold what is durable, and nothing else. Returns how many paths that changed. No program
    /// may be running. Files that come back get new inodes, so this view does not follow the directory any further.
    pub fn restore(&self) -> Result<usize> {
        let (mut now, mut changed, empty) = (self.list()?, HashSet::new(), Content::default());
        let stays = |path: &PathBuf, entry: &mut Entry| {
            self.names.get(path).is_some_and(|kept| {
                (kept.kind(), &kept.target) == (entry.kind(), &entry.target)
                    && (kept.inode == entry.inode || kept.kind() != SFlag::S_IFREG)
            })
        };
        for (path, _) in now.extract_if(.., |path, entry| !stays(path, entry)) {
            remove(&path)?;
            changed.insert(path);
        }
        let staying = self.names.iter().filter(|(path, _)| now.contains_key(*path));
        let mut made: HashMap<u64, &Path> =
            staying.map(|(path, entry)| (entry.inode, path.as_path())).collect();
        for (path, entry) in &self.names {
            let content = self.copies.get(entry.inode).unwrap_or(&empty);
            if now.contains_key(path) {
                changed
                    .extend((entry.kind() == SFlag::S_IFREG && content.restore(path)?).then(|| path.clone()));
                continue;
            }
            match (entry.kind(), &entry.target, made.insert(entry.inode, path)) {
                (SFlag::S_IFDIR, ..) => fs::create_dir_all(path)?,
                (_, Some(target), _) => symlink(target, path)?,
                (SFlag::S_IFREG, _, Some(other_name)) => disk_filter::link_unfiltered(other_name, path)?,
                (SFlag::S_IFREG, ..) => content.write_to(&File::create(path)?)?,
                (kind, ..) => mknod(path, kind, Mode::empty(), 0)?,
            }
            changed.insert(path.clone());
        }
        // Go from the leaves up, since a mode may make a directory inaccessible.
        for (path, entry) in self.names.iter().rev() {
            if now.get(path).is_none_or(|found| (found.mode, found.owner) != (entry.mode, entry.owner)) {
                lchown(path, Some(entry.owner.0), Some(entry.owner.1))?;
                if entry.target.is_none() {
                    fs::set_permissions(path, Permissions::from_mode(entry.mode))?;
                }
                changed.insert(path.clone());
            }
        }
        Ok(changed.len())
    }

    /// Makes the names durable as they are now.
    pub fn commit(&mut self) -> Result<()> {
        self.copies.find_expected()?;
        // A database that syncs each of its thousand files would otherwise have them all listed a thousand times.
        let is_unchanged = |(dir, then): &(PathBuf, Duration)| last_change(dir) == Some(*then);
        self.is_listing_old = self.unchanged_dirs.as_ref().is_some_and(|dirs| dirs.iter().all(is_unchanged));
        if self.is_listing_old {
            return Ok(());
        }
        let began = UNIX_EPOCH.elapsed().unwrap_or_default();
        let inodes = |names: &Names| names.values().map(|entry| entry.inode).collect::<HashSet<u64>>();
        let mut before = None;
        // A listing can miss a file that is being renamed, so a change is believed once it is seen twice.
        for _ in 0..MAX_LISTINGS {
            let names = self.list()?;
            if names == self.names {
                break;
            }
            before.get_or_insert_with(|| inodes(&self.names));
            self.names = names;
        }
        // A file that has never had a name is kept, since it may be given one.
        for gone in before.map(|before| &before - &inodes(&self.names)).unwrap_or_default() {
            self.copies.forget(gone);
        }
        let dirs = self.names.iter().filter(|(_, entry)| entry.kind() == SFlag::S_IFDIR);
        let if_unchanged =
            |path: &PathBuf| Some((path.clone(), last_change(path).filter(|time| *time + TICK < began)?));
        self.unchanged_dirs = dirs.map(|(path, _)| if_unchanged(path)).collect();
        Ok(())
    }

    fn list(&self) -> Result<Names> {
        let (mut names, mut pending) = (Names::new(), vec![self.root.clone()]);
        while let Some(path) = pending.pop() {
            let Some(metadata) = unless_gone(fs::symlink_metadata(&path))? else { continue };
            if metadata.is_dir() {
                let inside = unless_gone(fs::read_dir(&path))?.into_iter().flatten();
                let children = inside.flatten().map(|entry| entry.path());
                pending.extend(children.filter(|path| !self.mounts.is_boundary(path, &self.root)));
            }
            let target = match metadata.is_symlink().then(|| fs::read_link(&path)) {
                Some(Err(_)) => continue,
                target => target.transpose()?,
            };
            let owner = (metadata.uid(), metadata.gid());
            names.insert(path, Entry { inode: metadata.ino(), mode: metadata.mode(), owner, target });
        }
        Ok(names)
    }
}

/// When a name in a directory was last made, moved or removed, since 1970. Whole seconds would be too coarse.
fn last_change(dir: &Path) -> Option<Duration> {
    let metadata = fs::symlink_metadata(dir).ok().filter(|metadata| metadata.ctime_nsec() != 0)?;
    Some(Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32))
}

/// Whether a real machine would keep the file system with this root in memory.
pub fn is_in_memory(root: &Path) -> bool {
    root == "/run" || root.starts_with("/dev")
}

/// Removes a file, or a directory with all that it holds, unless it is gone already.
pub fn remove(path: &Path) -> Result<()> {
    let removal =
        |found: fs::Metadata| if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    unless_gone(fs::symlink_metadata(path).and_then(removal)).map(drop)
}

fn open_file(path: &Path, entry: &Entry) -> Result<Option<File>> {
    if entry.kind() == SFlag::S_IFREG { unless_gone(open(path)) } else { Ok(None) }
}
