//! What a folder would hold after a loss of power, and how to make it hold just that.
//!
//! A file's bytes are those of its own last sync. Names, modes and owners are those of the last sync of
//! anything, because ext4 and XFS keep them in one journal, which is committed in order. So the names are
//! always some that the folder really had at one time. Files are known by inode, which tmpfs never reuses.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Result};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::content::Content;
use super::filter;

/// Renames wait for the agent, so listings that still differ after so many differ only in passing files.
const MOST_LISTINGS: usize = 4;

/// Every path from the root down. A folder sorts before what it holds.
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
    root: PathBuf,
    names: Names,
    contents: HashMap<u64, Content>,
    /// Files whose writes sync themselves, unseen. They are held open, since they may lose their names.
    written_through: HashMap<u64, File>,
    /// Paths at which such a file is about to be made.
    expected: BTreeSet<PathBuf>,
}

impl Durable {
    /// Takes all that the folder holds as durable.
    pub fn of(root: &Path) -> Result<Self> {
        let mut durable = Self {
            root: root.to_owned(),
            names: Names::new(),
            contents: HashMap::new(),
            written_through: HashMap::new(),
            expected: BTreeSet::new(),
        };
        durable.sync_inodes(|_| true)?;
        Ok(durable)
    }

    /// Syncs a file or a folder.
    pub fn sync(&mut self, file: &File) -> Result<()> {
        let metadata = file.metadata()?;
        if metadata.is_file() {
            self.contents.entry(metadata.ino()).or_default().refresh(file)?;
        }
        self.commit()
    }

    pub fn sync_inodes(&mut self, is_wanted: impl Fn(u64) -> bool) -> Result<()> {
        self.commit()?;
        for (path, entry) in self.names.iter().filter(|(_, entry)| is_wanted(entry.inode)) {
            if let Some(file) = open_file(path, entry)? {
                self.contents.entry(file.metadata()?.ino()).or_default().refresh(&file)?;
            }
        }
        Ok(())
    }

    /// From now on, all that is written to the file at `path` is durable. It need not exist yet.
    pub fn write_through(&mut self, path: PathBuf) -> Result<()> {
        self.expected.insert(path);
        self.find_expected()
    }

    fn find_expected(&mut self) -> Result<()> {
        for path in std::mem::take(&mut self.expected) {
            match unless_gone(open(&path))? {
                Some(file) => self.write_through_file(file)?,
                None => drop(self.expected.insert(path)),
            }
        }
        Ok(())
    }

    pub fn write_through_file(&mut self, file: File) -> Result<()> {
        let metadata = file.metadata()?;
        self.written_through.extend(metadata.is_file().then(|| (metadata.ino(), file)));
        Ok(())
    }

    /// Takes in the writes that synced themselves. Nobody knows when the last was, so it counts as just now.
    ///
    /// It must be called before each rename, or an expected file could slip away under another name.
    pub fn catch_up(&mut self) -> Result<()> {
        self.find_expected()?;
        let mut has_synced = false;
        for (inode, file) in &self.written_through {
            let (now, kept) = (Content::of(file)?, self.contents.entry(*inode).or_default());
            has_synced |= !now.has_same_bytes(kept);
            *kept = now;
        }
        if has_synced { self.commit() } else { Ok(()) }
    }

    /// How many paths are not as they are here, or are missing.
    pub fn differences(&self) -> Result<usize> {
        let (now, empty) = (list(&self.root)?, Content::default());
        let mut count = self.names.keys().filter(|path| !now.contains_key(*path)).count();
        for (path, entry) in &now {
            let is_same = match (self.names.get(path), open_file(path, entry)?) {
                (None, _) => false,
                (Some(kept), None) => (kept.mode, &kept.target) == (entry.mode, &entry.target),
                (Some(kept), Some(file)) => {
                    let content = self.contents.get(&kept.inode).unwrap_or(&empty);
                    kept.mode == entry.mode && Content::of(&file)?.has_same_bytes(content)
                }
            };
            count += usize::from(!is_same);
        }
        Ok(count)
    }

    /// Makes the folder hold what is durable, and nothing else. No program may be running.
    /// Every file gets a new inode, so this view does not follow the folder any further.
    pub fn restore(&self) -> Result<()> {
        for found in fs::read_dir(&self.root)? {
            let found = found?;
            let remove = if found.file_type()?.is_dir() { fs::remove_dir_all } else { fs::remove_file };
            remove(found.path())?;
        }
        let mut made: HashMap<u64, &Path> = HashMap::new();
        for (path, entry) in &self.names {
            match (entry.kind(), &entry.target, made.insert(entry.inode, path)) {
                (SFlag::S_IFDIR, ..) => fs::create_dir_all(path)?,
                (_, _, Some(twin)) => filter::link_unseen(twin, path)?,
                (_, Some(target), _) => symlink(target, path)?,
                (SFlag::S_IFREG, ..) => {
                    let file = File::create_new(path)?;
                    self.contents.get(&entry.inode).map_or(Ok(()), |content| content.write_to(&file))?;
                }
                (kind, ..) => mknod(path, kind, Mode::empty(), 0)?,
            }
        }
        // From the leaves up, since a mode may shut a folder.
        for (path, entry) in self.names.iter().rev() {
            lchown(path, Some(entry.owner.0), Some(entry.owner.1))?;
            if entry.target.is_none() {
                fs::set_permissions(path, Permissions::from_mode(entry.mode))?;
            }
        }
        Ok(())
    }

    /// Makes the names durable as they are now.
    fn commit(&mut self) -> Result<()> {
        self.find_expected()?;
        let inodes = |names: &Names| names.values().map(|entry| entry.inode).collect::<HashSet<u64>>();
        let mut before = None;
        // A listing can miss a file that is being renamed, so a change is believed once it is seen twice.
        for _ in 0..MOST_LISTINGS {
            let names = list(&self.root)?;
            if names == self.names {
                break;
            }
            before.get_or_insert_with(|| inodes(&self.names));
            self.names = names;
        }
        // A file that has never had a name is kept, since it may be given one.
        for gone in before.map(|before| &before - &inodes(&self.names)).unwrap_or_default() {
            self.contents.remove(&gone);
            self.written_through.remove(&gone);
        }
        Ok(())
    }
}

fn list(root: &Path) -> Result<Names> {
    let (mut names, mut unseen) = (Names::new(), vec![root.to_owned()]);
    while let Some(path) = unseen.pop() {
        let Some(metadata) = unless_gone(fs::symlink_metadata(&path))? else { continue };
        if metadata.is_dir() {
            let inside = unless_gone(fs::read_dir(&path))?.into_iter().flatten();
            unseen.extend(inside.flatten().map(|found| found.path()));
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

/// Opens for reading, with no wait even if it has become a pipe.
pub fn open(path: &Path) -> Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

fn open_file(path: &Path, entry: &Entry) -> Result<Option<File>> {
    if entry.kind() == SFlag::S_IFREG { unless_gone(open(path)) } else { Ok(None) }
}

/// Programs go on while the agent looks, so whatever it has just seen may be gone.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        outcome => outcome.map(Some),
    }
}
