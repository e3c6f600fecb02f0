//! The bytes of each file as they were at its last sync. Files are known by inode.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rand::Rng;

use super::content::{Content, WHOLE, open, unless_gone};

#[derive(Default)]
pub struct Copies {
    contents: HashMap<u64, Content>,
    /// Only a tmpfs never reuses an inode. Elsewhere a file is held open for as long as it has a copy.
    held: HashMap<u64, File>,
    /// Files with synchronous writes, which the agent cannot intercept. They are held open, since they may be unlinked.
    written_through: HashMap<u64, File>,
    /// Paths at which such a file is about to be made.
    expected: BTreeSet<PathBuf>,
}

impl Copies {
    /// `None` if the file has never been synced.
    pub fn get(&self, inode: u64) -> Option<&Content> {
        self.contents.get(&inode)
    }

    /// Makes a range of a file durable. A directory has no bytes to keep.
    pub fn sync(&mut self, file: &File, range: Range<u64>) -> Result<()> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        if !self.contents.contains_key(&metadata.ino()) && fstatfs(file)?.filesystem_type() != TMPFS_MAGIC {
            self.held.insert(metadata.ino(), file.try_clone()?);
        }
        self.contents.entry(metadata.ino()).or_default().refresh_range(file, range)
    }

    /// Does what a failed sync does to a range of a file.
    pub fn drop_unsynced(&mut self, file: &File, range: Range<u64>) -> Result<()> {
        self.find_expected()?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || self.written_through.contains_key(&metadata.ino()) {
            return Ok(());
        }
        self.get(metadata.ino()).unwrap_or(&Content::default()).undo_changes(file, range)
    }

    /// Makes a random part of a file's unsynced changes durable. Returns whether it had any.
    pub fn tear(&mut self, file: &File, random: &mut impl Rng) -> Result<bool> {
        let inode = file.metadata()?.ino();
        let torn = self.get(inode).unwrap_or(&Content::default()).torn(&Content::of(file)?, random);
        let Some(torn) = torn else { return Ok(false) };
        self.sync(file, WHOLE)?;
        self.contents.insert(inode, torn);
        Ok(true)
    }

    pub fn forget(&mut self, inode: u64) {
        self.contents.remove(&inode);
        self.held.remove(&inode);
        self.written_through.remove(&inode);
    }

    /// Returns the inodes of the held files that have no name.
    pub fn unlinked(&self) -> Vec<u64> {
        let is_unlinked = |file: &File| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0);
        self.held.iter().filter(|(_, file)| is_unlinked(file)).map(|(inode, _)| *inode).collect()
    }

    /// From now on, all that is written to the file at `path` is durable. It need not exist yet.
    pub fn write_through(&mut self, path: PathBuf) -> Result<()> {
        self.expected.insert(path);
        self.find_expected()
    }

    pub fn write_through_file(&mut self, file: File) -> Result<()> {
        let metadata = file.metadata()?;
        self.written_through.extend(metadata.is_file().then(|| (metadata.ino(), file)));
        Ok(())
    }

    pub fn find_expected(&mut self) -> Result<()> {
        for path in std::mem::take(&mut self.expected) {
            match unless_gone(open(&path))? {
                Some(file) => self.write_through_file(file)?,
                None => drop(self.expected.insert(path)),
            }
        }
        Ok(())
    }

    /// Copies the files that have synchronous writes. Returns whether any of them had changed.
    pub fn catch_up(&mut self) -> Result<bool> {
        self.find_expected()?;
        let mut has_synced = false;
        for (inode, file) in &self.written_through {
            let (now, kept) = (Content::of(file)?, self.contents.entry(*inode).or_default());
            has_synced |= !now.has_same_bytes(kept);
            *kept = now;
        }
        Ok(has_synced)
    }
}
