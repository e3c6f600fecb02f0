//! Finds the files of the Unix sockets that are open on the host. A read-only mount would not stop a connection.
//!
//! The kernel remembers a socket's name as it was given. A relative name is looked for in the working directory
//! of every process. If it is in none, the socket's file system is searched for its inode.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use walkdir::WalkDir;
use walkdir::os::unix::FileTypeExt as _;

use crate::agent::disk::Mounts;
use crate::agent::proc;
use crate::network::netlink::{Netlink, SOCK_DIAG_BY_FAMILY, find_attribute, number};

/// How long the search may delay a run.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct HostSockets {
    found: BTreeSet<PathBuf>,
    /// The inode and the device of each socket with a relative name that has not been found yet.
    missing: BTreeSet<(u32, String)>,
}

impl HostSockets {
    /// Lists the sockets. The caller must still be in the network and user namespaces of the host.
    pub fn list() -> Self {
        let table = fs::read("/proc/net/unix").unwrap_or_default();
        let names = BTreeSet::from_iter(table.split(|byte| *byte == b'\n').skip(1).filter_map(name_in));
        let (relative, absolute): (Vec<&Path>, _) = names.into_iter().partition(|name| is_relative(name));
        let processes = proc::processes().into_iter().flatten().filter(|_| !relative.is_empty());
        let directories =
            BTreeSet::from_iter(processes.filter_map(|(_, process)| fs::read_link(process.join("cwd")).ok()));
        let guesses =
            directories.iter().flat_map(|directory| relative.iter().map(|name| directory.join(name)));
        let found = BTreeSet::from_iter(
            guesses.chain(absolute.into_iter().map(Path::to_owned)).filter(|path| inode(path).is_some()),
        );
        let inodes = BTreeSet::from_iter(found.iter().filter_map(|path| inode(path)));
        let mut missing =
            if relative.is_empty() { BTreeSet::new() } else { relatively_named().unwrap_or_default() };
        missing.retain(|(inode, _)| !inodes.contains(inode));
        Self { found, missing }
    }

    /// The paths to hide. The search begins where a node is most likely to look.
    pub fn paths(&self, workload: Option<&Path>) -> Vec<PathBuf> {
        let (mut found, mut missing, began) = (self.found.clone(), self.missing.clone(), Instant::now());
        let near = [workload.map(Path::to_owned), std::env::current_dir().ok(), std::env::home_dir()];
        let mounts = Mounts::read().into_iter().flat_map(|mounts| mounts.0);
        let far = mounts.filter(|(_, mount)| self.missing.iter().any(|(_, device)| *device == mount.device));
        let roots = near.into_iter().flatten().chain(far.map(|(point, _)| point));
        let mut files = roots.flat_map(|root| WalkDir::new(root).same_file_system(true)).flatten();
        while !missing.is_empty()
            && began.elapsed() < SEARCH_TIMEOUT
            && let Some(file) = files.next()
        {
            if let Some(its) = file.file_type().is_socket().then(|| inode(file.path())).flatten() {
                missing.retain(|(inode, _)| *inode != its);
                found.insert(file.into_path());
            }
        }
        // The paths are sent to the node as JSON, which must be UTF-8.
        found.into_iter().filter(|path| path.to_str().is_some()).collect()
    }
}

/// The name in a line of `/proc/net/unix`, which follows seven columns. An abstract socket has no file.
fn name_in(line: &[u8]) -> Option<&Path> {
    let name =
        (0..7).try_fold(line, |rest, _| rest.trim_ascii_start().splitn(2, |byte| *byte == b' ').nth(1))?;
    (!name.starts_with(b"@")).then(|| Path::new(OsStr::from_bytes(name)))
}

/// Whether a name means something only to the process that gave it, as `/proc/self/fd/3/control` does too.
fn is_relative(name: &Path) -> bool {
    name.is_relative() || name.starts_with("/proc") || name.starts_with("/dev/fd")
}

/// The inode of a socket's file, in the 32 bits that the kernel's list of sockets gives.
fn inode(path: &Path) -> Option<u32> {
    fs::metadata(path).ok().filter(|found| found.file_type().is_socket()).map(|found| found.ino() as u32)
}

fn relatively_named() -> std::io::Result<BTreeSet<(u32, String)>> {
    const SHOW_NAME_AND_FILE: u32 = 3;
    const FIXED_BYTES: usize = 16;
    const NAME: u16 = 0;
    const FILE: u16 = 1;
    // This is a `unix_diag_req` for sockets in any state.
    let request =
        [[libc::AF_UNIX as u8, 0, 0, 0], [0xff; 4], [0; 4], SHOW_NAME_AND_FILE.to_ne_bytes(), [0; 4], [0; 4]];
    let sockets =
        Netlink::open(libc::NETLINK_SOCK_DIAG)?.dump(SOCK_DIAG_BY_FAMILY, request.as_flattened())?;
    let file = |socket: &Vec<u8>| {
        let attribute = |kind| find_attribute(socket.get(FIXED_BYTES..)?, kind);
        let file = attribute(FILE)
            .filter(|_| attribute(NAME).is_some_and(|name| is_relative(OsStr::from_bytes(name).as_ref())))?;
        let device = number(file, 4);
        Some((number(file, 0), format!("{}:{}", device >> 20, device & 0xf_ffff)))
    };
    Ok(sockets.iter().filter_map(file).collect())
}
