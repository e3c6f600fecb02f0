//! The node's mounts, as `/proc/self/mountinfo` lists them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

pub struct Mount {
    /// The device of its file system, as `MAJOR:MINOR`.
    pub device: String,
    is_writable: bool,
}

/// The topmost mount at each mount point.
pub struct Mounts(pub BTreeMap<PathBuf, Mount>);

impl Mounts {
    pub fn read() -> Result<Self> {
        Ok(Self::parse(&std::fs::read("/proc/self/mountinfo")?))
    }

    fn parse(table: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let words = Vec::from_iter(line.split(|byte| *byte == b' '));
            let [_, _, device, _, point, options, ..] = words[..] else { return None };
            let device = String::from_utf8_lossy(device).into_owned();
            Some((unescape(point), Mount { device, is_writable: options.starts_with(b"rw") }))
        };
        Self(table.split(|byte| *byte == b'\n').filter_map(mount).collect())
    }

    /// The mounted directories in which a program can keep files.
    pub fn writable(&self) -> impl Iterator<Item = &Path> {
        let is_the_kernels = |point: &Path| {
            ["/proc", "/sys", "/dev/pts", "/dev/mqueue"].iter().any(|top| point.starts_with(top))
        };
        let points = self.0.iter().filter(|(_, mount)| mount.is_writable).map(|(point, _)| point.as_path());
        points.filter(move |point| !is_the_kernels(point) && point.is_dir())
    }

    /// The mount point that a path lies under.
    pub fn mount_point_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.ancestors().find(|ancestor| self.0.contains_key(*ancestor))
    }

    /// Whether another mount begins at `path`, for a walk that began at `root`.
    pub fn is_boundary(&self, path: &Path, root: &Path) -> bool {
        path != root && self.0.contains_key(path)
    }
}

/// The kernel writes a space, a tab, a line end and a backslash as a backslash and three octal digits.
fn unescape(word: &[u8]) -> PathBuf {
    let mut pieces = word.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_belongs_to_the_longest_mount_point_even_with_a_space_in_it() {
        let mounts = Mounts::parse(b"1 0 0:1 / /tmp rw - tmpfs\n2 1 8:1 /a /tmp/my\\040project ro - ext4\n");
        assert_eq!(mounts.mount_point_of("/tmp/my project/file".as_ref()), Some("/tmp/my project".as_ref()));
        assert_eq!(Vec::from_iter(mounts.writable()), [Path::new("/tmp")]);
    }
}
