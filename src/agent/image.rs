//! Switches a container to another image in place, so that it keeps its agent, its link and its volumes.

use std::fs::{self, File, Metadata};
use std::io::Result;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::disk::Mounts;
use super::process::spawn::SpawnConfig;

/// An image to which the node can switch.
pub struct NodeImage {
    /// A directory with all its files.
    pub files: PathBuf,
    pub spawn_config: SpawnConfig,
}

impl NodeImage {
    /// Makes the root file system that of a new container of this image. No program may be running.
    pub fn install(&self) -> Result<()> {
        let (mounts, root) = (Mounts::read()?, Path::new("/"));
        let in_image = |path: &Path| self.files.join(path.strip_prefix(root).unwrap_or(path));
        // The directories that hold a mount point must stay, and every node has a `/tmp`.
        let is_needed = |path: &Path| path == "/tmp" || mounts.0.keys().any(|point| point.starts_with(path));
        let mut own = WalkDir::new(root).into_iter().filter_entry(|it| !mounts.is_boundary(it.path(), root));
        while let Some(entry) = own.next() {
            let path = entry?.into_path();
            let found = path.symlink_metadata()?;
            if !is_needed(&path) && !is_same(&path, &found, &in_image(&path))? {
                if found.is_dir() {
                    own.skip_current_dir();
                    fs::remove_dir_all(&path)?;
                } else {
                    fs::remove_file(&path)?;
                }
            }
        }
        let in_node = |path: &Path| root.join(path.strip_prefix(&self.files).unwrap_or(path));
        let is_own = |path: &Path| !mounts.is_boundary(&in_node(path), root);
        for entry in WalkDir::new(&self.files).min_depth(1).into_iter().filter_entry(|it| is_own(it.path())) {
            let original = entry?.into_path();
            copy(&original, &in_node(&original))?;
        }
        Ok(())
    }
}

/// Whether a path of the node is of the same kind as one of the image, and has the same bytes if it is a file.
fn is_same(path: &Path, found: &Metadata, original: &Path) -> Result<bool> {
    let Ok(wanted) = original.symlink_metadata() else { return Ok(false) };
    let may_be_same = found.is_file() && wanted.is_file() && found.len() == wanted.len();
    Ok((found.is_dir() && wanted.is_dir()) || (may_be_same && fs::read(path)? == fs::read(original)?))
}

/// Makes `path` like `original`. If it exists, it has the right content already.
fn copy(original: &Path, path: &Path) -> Result<()> {
    let wanted = original.symlink_metadata()?;
    match path.symlink_metadata() {
        Ok(found)
            if (found.mode(), found.uid(), found.gid()) == (wanted.mode(), wanted.uid(), wanted.gid()) =>
        {
            return Ok(());
        }
        Ok(_) => {}
        Err(_) if wanted.is_dir() => fs::create_dir(path)?,
        Err(_) if wanted.is_symlink() => symlink(fs::read_link(original)?, path)?,
        Err(_) if wanted.is_file() => {
            let mut file = File::create(path)?;
            std::io::copy(&mut File::open(original)?, &mut file)?;
            file.set_modified(wanted.modified()?)?;
        }
        Err(_) => return Ok(()),
    }
    lchown(path, Some(wanted.uid()), Some(wanted.gid()))?;
    if wanted.is_symlink() { Ok(()) } else { fs::set_permissions(path, wanted.permissions()) }
}
