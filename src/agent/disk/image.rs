//! The root file system of a container, or a volume that starts with much data. Such a file system is too large to
//! copy, or to list at every sync.
//!
//! So its names are all durable once anything in it has been synced, and none is before. Files that the node has
//! made lose their unsynced bytes as elsewhere. A file of the image has no copy until it is synced, so a change
//! to one cannot be undone, and the fault then counts as not landed.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{Error, Result};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use walkdir::WalkDir;

use super::content::{Content, WHOLE, open, unless_gone};
use super::copies::Copies;
use super::durable::remove;
use super::mounts::Mounts;
use super::store::Store;
use crate::agent::event::DiskResponse;

/// How long one listing may take.
const LISTING_TIMEOUT: Duration = Duration::from_secs(15);

/// The copies of removed files are looked for once in so many syncs.
const SYNCS_BETWEEN_CLEANUPS: usize = 64;

/// A file's length and modification time, which show whether it has been written. A directory has none.
type Stamp = Option<(u64, Option<SystemTime>)>;

fn stamp(metadata: &Metadata) -> Stamp {
    (!metadata.is_dir()).then(|| (metadata.len(), metadata.modified().ok()))
}

pub struct DiskImage {
    root: PathBuf,
    /// Every path as it was installed, or why there is no such list.
    installed: std::result::Result<BTreeMap<PathBuf, Stamp>, String>,
    copies: Copies,
    syncs: usize,
    /// The files that had no name at the last clean-up.
    unlinked: Vec<u64>,
}

impl DiskImage {
    pub fn of(root: &Path) -> Self {
        let stamps = |listing: BTreeMap<PathBuf, Metadata>| {
            listing.into_iter().map(|(path, metadata)| (path, stamp(&metadata))).collect()
        };
        Self {
            root: root.to_owned(),
            installed: list(root).map(stamps).map_err(|error| error.to_string()),
            copies: Copies::default(),
            syncs: 0,
            unlinked: Vec::new(),
        }
    }

    /// The paths that are new or have been written, and the installed paths that are missing.
    fn changes(&self) -> Result<(BTreeMap<PathBuf, Metadata>, Vec<&PathBuf>)> {
        let installed = self.installed.as_ref().map_err(|why| Error::other(why.clone()))?;
        let mut now = list(&self.root)?;
        let missing = installed.keys().filter(|path| !now.contains_key(*path)).collect();
        now.retain(|path, metadata| installed.get(path) != Some(&stamp(metadata)));
        Ok((now, missing))
    }

    /// Undoes what is not durable. On an error it changes nothing. With `keeps_names` false, nothing is durable.
    fn revert(&self, keeps_names: bool) -> Result<usize> {
        let (changed, missing) = self.changes()?;
        let installed = |path: &Path| self.installed.as_ref().ok()?.get(path).copied();
        let copy = |metadata: &Metadata| self.copies.get(metadata.ino()).filter(|_| keeps_names);
        let moved = HashSet::<Stamp>::from_iter(missing.iter().filter_map(|path| installed(path)));
        let lacks_original = |(path, metadata): &(&PathBuf, &Metadata)| {
            let was_empty = matches!(installed(path), None | Some(Some((0, _))));
            !was_empty && copy(metadata).is_none() && (metadata.is_file() || !keeps_names)
        };
        let lost = changed.iter().find(lacks_original).map(|(path, _)| path);
        if let Some(path) = lost.or(missing.first().copied().filter(|_| !keeps_names)) {
            let path = path.display();
            return Err(Error::other(format!("{path} came with the image, and has been changed")));
        }
        let (mut count, empty) = (0, Content::default());
        // Go from the leaves up, so that a directory comes after its contents.
        for (path, metadata) in changed.iter().rev() {
            let is_own = !metadata.is_dir() && !moved.contains(&stamp(metadata));
            let is_volatile = is_own && path.starts_with("/run") && copy(metadata).is_none();
            if installed(path).is_none() && (!keeps_names || is_volatile) {
                remove(path)?;
                count += 1;
            } else if is_own && metadata.is_file() {
                count += usize::from(copy(metadata).unwrap_or(&empty).restore(path)?);
            }
        }
        Ok(count)
    }

    fn outcome(&self, keeps_names: bool) -> DiskResponse {
        let outcome = self.revert(keeps_names);
        let hint = "keep such files in a volume or {{ node.dir }}";
        let explain = |error| format!("the container's own files cannot be put back, since {error}; {hint}");
        let missed = outcome.as_ref().err().map(explain);
        DiskResponse { reverted: outcome.unwrap_or(0), missed, ..DiskResponse::default() }
    }
}

impl Store for DiskImage {
    fn copies(&mut self) -> &mut Copies {
        &mut self.copies
    }

    fn commit(&mut self) -> Result<()> {
        self.syncs += 1;
        if self.syncs.is_multiple_of(SYNCS_BETWEEN_CLEANUPS) {
            // A file that has never had a name may be about to get one.
            let before = std::mem::replace(&mut self.unlinked, self.copies.unlinked());
            let still_unlinked = before.into_iter().filter(|inode| self.unlinked.contains(inode));
            still_unlinked.for_each(|inode| self.copies.forget(inode));
        }
        self.copies.find_expected()
    }

    fn sync_all(&mut self) -> Result<()> {
        // With no listing a loss of power changes nothing here.
        let changed = self.changes().map(|(changed, _)| changed).unwrap_or_default();
        for (path, _) in changed.iter().filter(|(_, metadata)| metadata.is_file()) {
            unless_gone(open(path))?.map_or(Ok(()), |file| self.copies.sync(&file, WHOLE))?;
        }
        self.commit()
    }

    fn find(&self, _: u64) -> Result<Option<File>> {
        Ok(None)
    }

    /// A file of the image that has never been synced has no copy, so it is left out unless all are wanted.
    fn files(&self, also_installed: bool) -> Result<Vec<PathBuf>> {
        let is_tracked = |path: &PathBuf, metadata: &Metadata| {
            self.copies.get(metadata.ino()).is_some()
                || self.installed.as_ref().is_ok_and(|it| !it.contains_key(path))
        };
        let changed = self.changes().map(|(changed, _)| changed).unwrap_or_default().into_iter();
        let files = changed.filter(|(path, it)| it.is_file() && (also_installed || is_tracked(path, it)));
        Ok(files.map(|(path, _)| path).filter(|path| !path.starts_with("/run")).collect())
    }

    fn empty_temporary_dirs(&mut self) -> Result<()> {
        let Ok(installed) = &self.installed else { return Ok(()) };
        let tops = ["/tmp", "/run"].map(Path::new).into_iter().filter(|_| self.root == Path::new("/"));
        let mounts = Mounts::read()?;
        for top in tops.filter(|top| top.is_dir() && !mounts.is_boundary(top, &self.root)) {
            list(top)?
                .into_keys()
                .filter(|path| !installed.contains_key(path))
                .try_for_each(|path| remove(&path))?;
        }
        Ok(())
    }

    fn lose_power(&mut self) -> Result<DiskResponse> {
        Ok(self.outcome(self.syncs > 0))
    }

    fn wipe(&mut self) -> Result<DiskResponse> {
        let reverted = self.outcome(false);
        if reverted.missed.is_none() {
            (self.copies, self.syncs) = (Copies::default(), 0);
        }
        Ok(reverted)
    }
}

fn list(root: &Path) -> Result<BTreeMap<PathBuf, Metadata>> {
    let (mounts, began, mut listing) = (Mounts::read()?, Instant::now(), BTreeMap::new());
    let walk = WalkDir::new(root).into_iter().filter_entry(|found| !mounts.is_boundary(found.path(), root));
    for found in walk.flatten() {
        if began.elapsed() > LISTING_TIMEOUT {
            let seconds = LISTING_TIMEOUT.as_secs();
            return Err(Error::other(format!("they cannot be listed within {seconds} s")));
        }
        let metadata = unless_gone(fs::symlink_metadata(found.path()))?;
        listing.extend(metadata.map(|metadata| (found.into_path(), metadata)));
    }
    Ok(listing)
}
