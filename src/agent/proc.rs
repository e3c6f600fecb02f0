//! Reads `/proc`: which processes and threads there are, and the `stat` of each.

use std::fs;
use std::path::{Path, PathBuf};

/// The entries of a directory whose names are numbers.
pub fn numbered(dir: &Path) -> std::io::Result<impl Iterator<Item = (i32, PathBuf)> + use<>> {
    Ok(fs::read_dir(dir)?
        .flatten()
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path()))))
}

#[derive(Debug, PartialEq)]
pub struct Stat {
    pub state: u8,
    pub parent: i32,
    /// When it began, in ticks since the boot.
    pub started: u64,
}

impl Stat {
    /// Of the process or thread with this directory, unless it has gone.
    pub fn read(dir: &Path) -> Option<Self> {
        Self::parse(&String::from_utf8_lossy(&fs::read(dir.join("stat")).ok()?))
    }

    fn parse(text: &str) -> Option<Self> {
        Some(Self {
            state: field(text, 3)?.bytes().next()?,
            parent: field(text, 4)?.parse().ok()?,
            started: field(text, 22)?.parse().ok()?,
        })
    }
}

/// A field of a `stat`, numbered as in proc(5). The second is the name, which is in brackets and may hold anything.
pub fn field(text: &str, number: usize) -> Option<&str> {
    text.rsplit_once(") ")?.1.split(' ').nth(number.checked_sub(3)?)
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_process_cannot_fake_its_state_with_its_name() {
        let text = "7 (a) T (b) S 1 7 7 0 -1 4194560 90 0 0 0 0 0 0 0 20 0 1 0 4321 2535424";
        assert_eq!(Stat::parse(text), Some(Stat { state: b'S', parent: 1, started: 4321 }));
    }
}
