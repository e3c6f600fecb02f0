//! Every file system that the node can write to. Each has its own journal, so a sync in one does nothing for another.

use std::fs::File;
use std::io::Result;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use walkdir::WalkDir;

use super::copies::Copies;
use super::durable::Durable;
use super::image::Image;
use super::mounts::Mounts;

/// What a loss of power or a wipe has done.
#[derive(Debug, Default)]
pub struct Reverted {
    /// How many files and directories were changed, removed or brought back.
    pub count: usize,
    /// Why some state was out of its reach.
    pub missed: Option<String>,
}

/// What is durable in one file system.
pub trait Store {
    fn copies(&mut self) -> &mut Copies;
    /// Makes the names durable as they are now.
    fn commit(&mut self) -> Result<()>;
    /// Syncs every file.
    fn sync_all(&mut self) -> Result<()>;
    /// Opens a file by its inode, if that can be done.
    fn find(&self, inode: u64) -> Result<Option<File>>;
    /// Takes away what was not synced. No program may be running.
    fn lose_power(&mut self) -> Result<Reverted>;
    /// Puts back what was installed. No program may be running.
    fn wipe(&mut self) -> Result<Reverted>;

    /// Takes in the writes that synced themselves. Nobody knows when the last was, so it counts as just now.
    ///
    /// It must be called before each rename, or an expected file could slip away under another name.
    fn catch_up(&mut self) -> Result<()> {
        if self.copies().catch_up()? { self.commit() } else { Ok(()) }
    }
}

/// A file system that is small enough to copy: a tmpfs, or a volume.
struct Copied {
    installed: Durable,
    durable: Durable,
}

impl Store for Copied {
    fn copies(&mut self) -> &mut Copies {
        &mut self.durable.copies
    }

    fn commit(&mut self) -> Result<()> {
        self.durable.commit()
    }

    fn sync_all(&mut self) -> Result<()> {
        self.durable.sync_all()
    }

    fn find(&self, inode: u64) -> Result<Option<File>> {
        self.durable.find(inode)
    }

    fn lose_power(&mut self) -> Result<Reverted> {
        // `/dev/shm` is memory on every machine, so no sync saves what it holds.
        if self.durable.root().starts_with("/dev") {
            return self.wipe();
        }
        self.durable.catch_up_on_modes()?;
        self.durable.forget_volatile_files();
        let count = self.durable.restore()?;
        self.durable = Durable::of(self.durable.root())?;
        Ok(Reverted { count, missed: None })
    }

    fn wipe(&mut self) -> Result<Reverted> {
        let count = self.installed.restore()?;
        self.durable = Durable::of(self.durable.root())?;
        Ok(Reverted { count, missed: None })
    }
}

/// A volume that comes with more than this is not copied.
const MAX_COPIED_BYTES: u64 = 128 << 20;

fn is_too_large_to_copy(root: &Path) -> Result<bool> {
    if statfs(root)?.filesystem_type() == TMPFS_MAGIC {
        return Ok(false);
    }
    let files = WalkDir::new(root).same_file_system(true).into_iter().flatten();
    let sizes = files.filter_map(|file| file.path().symlink_metadata().ok()).map(|metadata| metadata.len());
    Ok(root.parent().is_none() || sizes.fold(0, u64::saturating_add) > MAX_COPIED_BYTES)
}

/// The position of a store among [`Stores`].
pub type StoreId = usize;

pub struct Stores {
    mounts: Mounts,
    /// The mount point and the device of each store.
    roots: Vec<(PathBuf, u64)>,
    stores: Vec<Box<dyn Store>>,
}

impl Stores {
    /// Takes all that the node's file systems hold now as installed, and as synced.
    pub fn as_installed() -> Result<Self> {
        let (mounts, mut roots, mut stores) = (Mounts::read()?, Vec::new(), Vec::<Box<dyn Store>>::new());
        for root in mounts.writable() {
            roots.push((root.to_owned(), root.metadata()?.dev()));
            stores.push(match is_too_large_to_copy(root)? {
                true => Box::new(Image::of(root)),
                false => Box::new(Copied { installed: Durable::of(root)?, durable: Durable::of(root)? }),
            });
        }
        Ok(Self { mounts, roots, stores })
    }

    /// The store of a file on `device`. Volumes may share a device, and then the path decides.
    pub fn locate(&self, device: Option<u64>, path: &Path) -> Option<StoreId> {
        let mut on_device = (0..self.roots.len()).filter(|id| Some(self.roots[*id].1) == device);
        on_device.next().filter(|_| on_device.next().is_none()).or_else(|| {
            let point = self.mounts.mount_point_of(path)?;
            self.roots.iter().position(|(root, _)| root == point)
        })
    }

    pub fn get(&mut self, id: StoreId) -> &mut dyn Store {
        self.stores[id].as_mut()
    }

    pub fn each(&mut self, mut change: impl FnMut(&mut dyn Store) -> Result<()>) -> Result<()> {
        self.stores.iter_mut().try_for_each(|store| change(store.as_mut()))
    }

    pub fn revert(&mut self, revert: fn(&mut dyn Store) -> Result<Reverted>) -> Result<Reverted> {
        let mut total = Reverted::default();
        self.each(|store| {
            let Reverted { count, missed } = revert(store)?;
            (total.count, total.missed) = (total.count + count, total.missed.take().or(missed));
            Ok(())
        })?;
        Ok(total)
    }
}
