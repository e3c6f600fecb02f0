//! A sandboxed node's files: the host's, read-only, without its devices and sockets, and a few directories of its own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{chdir, chroot};

use super::spec::NodeSpec;
use crate::workload::DATA_DIR;

/// The directories that a node has to itself. The host's are hidden behind them. `/dev` comes first, since
/// [`STAGE`] is needed for those that the host lacks, as a bare image does.
const PRIVATE: [&str; 5] = ["/dev", "/tmp", "/var/tmp", "/run", "/dev/shm"];

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Parts of `/proc` through which the host's root could change the whole machine.
const PROC_READ_ONLY: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

/// Where the controller mounts the directory that nodes share. Every kernel has this one, and no node needs the host's.
const SHARED_SOURCE: &str = "/proc/fs";

/// Where a copy of one of the host's directories is put together.
const STAGE: &str = "/dev/.stage";

/// Makes the directory that nodes share. Only the calling thread, and the nodes that it starts, can see it.
pub fn make_shared_dir() -> nix::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
    mount_tmpfs(Path::new(SHARED_SOURCE), "mode=777,size=10%")
}

/// Where nodes see the workload's directory: at its own path, unless that is one of their private directories, or
/// the workload is built in and has none.
pub fn dir_in_nodes(dir: Option<&Path>) -> &Path {
    dir.filter(|dir| !PRIVATE.map(Path::new).contains(dir)).unwrap_or(Path::new("/run/workload"))
}

/// Returns the directory to expose so that `path` can be reached, if a private directory hides it. That is the path's
/// whole top directory, so that `../target/node` works as it does elsewhere.
fn hidden_top(path: &Path) -> Option<PathBuf> {
    let private =
        PRIVATE.iter().rev().filter(|private| **private != "/dev").find(|top| path.starts_with(top))?;
    Some(Path::new(private).join(path.strip_prefix(private).ok()?.iter().next()?))
}

pub fn build(spec: &NodeSpec) -> Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
        .context("cannot make mounts private")?;
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let wanted = spec.dir.iter().chain(&spec.programs).cloned().chain(std::env::split_paths(&search_path));
    let tops: BTreeSet<PathBuf> = wanted.filter_map(|path| hidden_top(&path)).collect();
    let moved = spec.dir.as_deref().filter(|dir| dir_in_nodes(Some(dir)) != *dir);
    let exposed = (tops.iter().map(PathBuf::as_path).chain(DEVICES.map(Path::new)).map(|path| (path, path)))
        .chain(moved.map(|dir| (dir, dir_in_nodes(Some(dir)))));
    // Open the paths now, before the private directories hide them.
    let hold = |path: &Path| open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok();
    let exposed = Vec::from_iter(exposed.filter_map(|(from, to)| Some((hold(from)?, to))));
    let shared = spec.shared_dir.as_ref().and_then(|dir| Some((hold(Path::new(SHARED_SOURCE))?, dir)));

    let locked = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_attributes(Path::new("/"), libc::AT_RECURSIVE, locked, 0)
        .context("cannot make the host's files read-only, which needs Linux 5.12")?;
    mount_kernel_views()?;
    for dir in PRIVATE.iter().chain(&[DATA_DIR]).map(Path::new) {
        let mode = match dir.to_str() {
            Some(DATA_DIR) => "mode=700,size=25%",
            Some("/dev" | "/run") => "mode=755,size=10%",
            _ => "mode=1777,size=10%",
        };
        make_mount_point(dir)
            .and_then(|()| Ok(mount_tmpfs(dir, mode)?))
            .with_context(|| format!("cannot mount a tmpfs on {}", dir.display()))?;
    }
    for (held, path) in &exposed {
        expose(held, path).with_context(|| format!("cannot show {} in the node", path.display()))?;
    }
    for device in DEVICES.map(Path::new).into_iter().filter(|device| device.exists()) {
        set_attributes(device, 0, 0, libc::MOUNT_ATTR_NODEV).context("cannot allow a device")?;
    }
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].into_iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), format!("/dev/{name}"))?;
    }
    for socket in &spec.host_sockets {
        if fs::metadata(socket).is_ok_and(|found| found.file_type().is_socket()) {
            // A socket that has gone meanwhile needs no hiding.
            bind("/dev/null", socket)
                .or_else(|error| if error == Errno::ENOENT { Ok(()) } else { Err(error) })?;
        }
    }
    for (name, text) in &spec.helpers {
        fs::create_dir_all(dir_in_nodes(None))?;
        fs::write(dir_in_nodes(None).join(name), text)?;
    }
    for name in ["hosts", "resolv.conf"] {
        own_file(name).with_context(|| format!("cannot mount the node's own /etc/{name}"))?;
    }
    let cannot_make = |dir: &Path| format!("cannot make {} in the node", dir.display());
    for dir in &spec.data_dirs {
        let made = make_mount_point(dir).and_then(|()| Ok(mount_tmpfs(dir, "mode=755,size=25%")?));
        made.with_context(|| cannot_make(dir))?;
    }
    if let Some((held, dir)) = shared {
        make_mount_point(dir).and_then(|()| expose(&held, dir)).with_context(|| cannot_make(dir))?;
        set_attributes(dir, 0, 0, libc::MOUNT_ATTR_RDONLY).with_context(|| cannot_make(dir))?;
    }
    Ok(())
}

/// Puts a file that the agent can write in the place of one in `/etc`, if the host has that.
fn own_file(name: &str) -> std::io::Result<()> {
    let (own, hosts) = (Path::new("/run").join(name), Path::new("/etc").join(name));
    if hosts.exists() {
        File::create(&own)?;
        bind(own, hosts)?;
    } else if let Ok(target) = fs::read_link(&hosts) {
        // The link leads into the host's `/run`, which the node's own hides.
        Path::new("/etc").join(target).parent().map(fs::create_dir_all).transpose()?;
    }
    Ok(())
}

/// Makes a directory, even among the host's read-only files. The nearest directory that exists is then covered by a
/// copy, which has all its entries mounted in it.
fn make_mount_point(dir: &Path) -> std::io::Result<()> {
    match fs::create_dir_all(dir) {
        Err(error) if matches!(error.kind(), ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied) => {
        }
        outcome => return outcome,
    }
    let existing = dir.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(dir);
    let (missing, stage) = (dir.strip_prefix(existing).unwrap_or(dir), Path::new(STAGE));
    let existing = existing.canonicalize()?;
    fs::create_dir(stage)?;
    mount_tmpfs(stage, "mode=755")?;
    // A copy of `/dev` must not hold the stage again.
    mount(NONE, stage, NONE, MsFlags::MS_UNBINDABLE, NONE)?;
    // The node could not have listed a directory that we cannot.
    for entry in fs::read_dir(&existing).into_iter().flatten() {
        let (original, copy) = entry.map(|entry| (entry.path(), stage.join(entry.file_name())))?;
        match fs::read_link(&original) {
            Ok(target) => symlink(target, copy)?,
            Err(_) => mount_at(&original, &copy)?,
        }
    }
    fs::create_dir_all(stage.join(missing))?;
    mount(NONE, stage, NONE, MsFlags::MS_PRIVATE, NONE)?;
    set_attributes(stage, 0, libc::MOUNT_ATTR_RDONLY, 0)?;
    chdir(stage)?;
    mount(Some(stage), &existing, NONE, MsFlags::MS_MOVE, NONE)?;
    if existing.parent().is_none() {
        chroot(".")?;
    }
    chdir("/")?;
    fs::remove_dir(stage)
}

fn mount_tmpfs(dir: &Path, options: &str) -> nix::Result<()> {
    mount(Some("tmpfs"), dir, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options))
}

const NONE: Option<&str> = None;

fn mount_kernel_views() -> Result<()> {
    let plain = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), plain, NONE).context("cannot mount a node's own /proc")?;
    // The network's settings are the node's own, and stay writable.
    bind("/proc/sys/net", "/proc/sys/net").context("cannot bind /proc/sys/net")?;
    for part in PROC_READ_ONLY.map(Path::new).into_iter().filter(|part| part.exists()) {
        let protected = bind(part, part).and_then(|()| set_attributes(part, 0, libc::MOUNT_ATTR_RDONLY, 0));
        protected.with_context(|| format!("cannot protect {}", part.display()))?;
    }
    // Where a container masks parts of /sys, the kernel refuses a fresh one. The host's is read-only by now.
    if let Err(error) = mount(Some("sysfs"), "/sys", Some("sysfs"), plain | MsFlags::MS_RDONLY, NONE) {
        tracing::debug!(%error, "the node keeps the host's /sys");
    }
    Ok(())
}

/// Mounts a file or directory of the host inside a private directory. It stays read-only.
fn expose(held: &OwnedFd, path: &Path) -> std::io::Result<()> {
    mount_at(Path::new(&format!("/proc/self/fd/{}", held.as_raw_fd())), path)
}

/// Makes a file or a directory at `path`, and mounts `source` on it.
fn mount_at(source: &Path, path: &Path) -> std::io::Result<()> {
    if source.is_dir() { fs::create_dir_all(path) } else { File::create(path).map(drop) }?;
    Ok(bind(source, path)?)
}

fn bind(from: impl AsRef<Path>, to: impl AsRef<Path>) -> nix::Result<()> {
    mount(Some(from.as_ref()), to.as_ref(), NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

/// Sets and clears attributes of the mount at `path`.
fn set_attributes(path: &Path, flags: libc::c_int, set: u64, clear: u64) -> nix::Result<()> {
    let attributes = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let size = size_of_val(&attributes);
    let (here, attributes) = (libc::AT_FDCWD, &raw const attributes);
    // SAFETY: the path is terminated, and the attributes are valid for the size given with them.
    let outcome = path.with_nix_path(|path| unsafe {
        libc::syscall(libc::SYS_mount_setattr, here, path.as_ptr(), flags, attributes, size)
    })?;
    Errno::result(outcome).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_in_private_dirs_are_shown_again_and_by_their_top_dir() {
        let top = |path| hidden_top(Path::new(path));
        assert_eq!(top("/tmp/project/tests/chaos"), Some("/tmp/project".into()));
        assert_eq!(top("/dev/shm/project/node"), Some("/dev/shm/project".into()));
        for elsewhere in ["/tmp", "/tmpfiles/node", "/home/project", "python3", "/dev/sda"] {
            assert_eq!(top(elsewhere), None, "{elsewhere}");
        }
    }
}
