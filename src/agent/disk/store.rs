//! The interface to the durable state of one file system.

use std::fs::File;
use std::io::Result;
use std::path::PathBuf;

use super::copies::Copies;
use crate::agent::event::DiskResponse;

/// What is durable in one file system.
pub trait Store {
    fn copies(&mut self) -> &mut Copies;
    /// Makes the names durable as they are now.
    fn commit(&mut self) -> Result<()>;
    /// Syncs every file.
    fn sync_all(&mut self) -> Result<()>;
    /// Opens a file by its inode, if that can be done.
    fn find(&self, inode: u64) -> Result<Option<File>>;
    /// The regular files that differ from what was installed, or with `also_installed` all that can be listed.
    fn files(&self, also_installed: bool) -> Result<Vec<PathBuf>>;
    /// Removes what has been made in the directories that a boot empties. No program may be running.
    fn empty_temporary_dirs(&mut self) -> Result<()>;
    /// Discards what was not synced. No program may be running.
    fn lose_power(&mut self) -> Result<DiskResponse>;
    /// Restores the files as they were installed. No program may be running.
    fn wipe(&mut self) -> Result<DiskResponse>;

    /// Records the synchronous writes as durable. The time of the last one is unknown, so it counts as now.
    ///
    /// It must be called before each rename, or an expected file could slip away under another name.
    fn catch_up(&mut self) -> Result<()> {
        if self.copies().catch_up()? { self.commit() } else { Ok(()) }
    }
}
