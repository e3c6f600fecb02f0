//! A node's write-ahead log: an append-only file with one JSON record on each line.
//!
//! A crash may cut the last line short. That line is dropped: its sync never returned, so the node never acted on it.
//! Damage anywhere else is an error.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::specimen::contract::Durability;

const FILE_NAME: &str = "journal.jsonl";

pub struct WriteAheadLog<R> {
    file: File,
    path: PathBuf,
    durability: Durability,
    record: PhantomData<R>,
}

impl<R: Serialize + DeserializeOwned> WriteAheadLog<R> {
    /// Opens or creates the log in `dir`, and returns its records, oldest first.
    pub fn open(dir: &Path, durability: Durability) -> Result<(Self, Vec<R>)> {
        let path = dir.join(FILE_NAME);
        let (file, lines) = recover(dir, &path).with_context(|| format!("cannot open {}", path.display()))?;
        if durability == Durability::Synced {
            // The previous process may have died between a write and its sync, and this one will act on what it read.
            sync_with_dirs(&file, dir).with_context(|| format!("cannot sync {}", path.display()))?;
        }
        let records = (1..).zip(lines.split_inclusive(|&byte| byte == b'\n')).map(|(number, line)| {
            serde_json::from_slice(line).with_context(|| format!("{}:{number} is damaged", path.display()))
        });
        let records = records.collect::<Result<_>>()?;
        Ok((Self { file, path, durability, record: PhantomData }, records))
    }

    /// Returns once the records are on disk.
    pub fn append(&mut self, records: &[R]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for record in records {
            serde_json::to_writer(&mut lines, record)?;
            lines.push(b'\n');
        }
        let written = self.file.write_all(&lines).and_then(|()| match self.durability {
            Durability::Synced => self.file.sync_data(),
            Durability::Written => Ok(()),
        });
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Opens the file and truncates a partial last line. Returns the file and its complete lines.
fn recover(dir: &Path, path: &Path) -> std::io::Result<(File, Vec<u8>)> {
    fs::create_dir_all(dir)?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let mut lines = Vec::new();
    file.read_to_end(&mut lines)?;
    lines.truncate(lines.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    file.set_len(lines.len() as u64)?;
    Ok((file, lines))
}

/// A directory entry is durable only once its directory is synced, and any directory on the path may be new.
fn sync_with_dirs(file: &File, dir: &Path) -> std::io::Result<()> {
    file.sync_all()?;
    let (dir, device) = (dir.canonicalize()?, file.metadata()?.dev());
    File::open(&dir)?.sync_all()?;
    // This node created no entry in a directory that is on another file system, or that it cannot open.
    for parent in dir.ancestors().skip(1).map_while(|parent| File::open(parent).ok()) {
        if parent.metadata()?.dev() != device {
            break;
        }
        match parent.sync_all() {
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::ReadOnlyFilesystem) => {
                break;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tail_torn_at_any_byte_is_dropped_and_appending_goes_on() {
        let dir = tempfile::tempdir().unwrap();
        let open = || WriteAheadLog::<u64>::open(dir.path(), Durability::Synced).unwrap();
        open().0.append(&[11, 22]).unwrap();
        let path = dir.path().join(FILE_NAME);
        let whole = fs::read(&path).unwrap();
        for length in 0..=whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            let survivors = &[11, 22][..length / "11\n".len()];
            let (mut wal, records) = open();
            assert_eq!(records, survivors);
            wal.append(&[33]).unwrap();
            assert_eq!(open().1, [survivors, &[33]].concat());
        }
    }

    #[test]
    fn damage_before_the_tail_is_refused_with_its_line() {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(FILE_NAME), "1\n?\n3\n").unwrap();
        let error = WriteAheadLog::<u64>::open(dir.path(), Durability::Synced).err().unwrap();
        assert!(error.to_string().ends_with("journal.jsonl:2 is damaged"), "{error}");
    }
}
