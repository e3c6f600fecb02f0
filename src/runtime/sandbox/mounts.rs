//! A sandboxed node's files: the host's, read-only, without its devices and sockets, and a few directories of its own.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::NixPath;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::Mode;

use super::spec::NodeSpec;
use crate::workload::DATA_DIR;

/// The directories that a node has to itself. The host's are hidden behind them.
const PRIVATE: [&str; 5] = ["/tmp", "/var/tmp", "/run", "/dev", "/dev/shm"];

const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// Parts of `/proc` through which the host's root could change the whole machine.
const PROC_READ_ONLY: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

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

    let locked = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;
    set_attributes(Path::new("/"), libc::AT_RECURSIVE, locked, 0)
        .context("cannot make the host's files read-only, which needs Linux 5.12")?;
    mount_kernel_views()?;
    for dir in PRIVATE.iter().chain(&[DATA_DIR]).map(Path::new) {
        if dir.is_dir() || fs::create_dir(dir).is_ok() {
            let mode = match dir.to_str() {
                Some(DATA_DIR) => "mode=700,size=25%",
                Some("/dev" | "/run") => "mode=755,size=10%",
                _ => "mode=1777,size=10%",
            };
            mount(Some("tmpfs"), dir, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(mode))
                .with_context(|| format!("cannot mount a tmpfs on {}", dir.display()))?;
        }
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
    fs::write("/run/hosts", &spec.hosts)?;
    bind("/run/hosts", "/etc/hosts").context("cannot mount the node's own /etc/hosts")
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
    let source = PathBuf::from(format!("/proc/self/fd/{}", held.as_raw_fd()));
    if source.is_dir() { fs::create_dir_all(path) } else { File::create(path).map(drop) }?;
    Ok(bind(&source, path)?)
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
