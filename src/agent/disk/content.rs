//! A copy of one file's bytes. Holes cost nothing, so a preallocated log costs only what was written to it.

use std::fs::File;
use std::io::Result;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};

#[derive(Debug, Default, PartialEq)]
pub struct Content {
    length: u64,
    /// The stretches that are not holes, each behind its offset.
    extents: Vec<(u64, Vec<u8>)>,
    modified: Option<SystemTime>,
}

impl Content {
    pub fn of(file: &File) -> Result<Self> {
        let mut content = Self::default();
        content.refresh(file)?;
        Ok(content)
    }

    /// Reads the whole file again, since nothing says which part was written. It may be changing meanwhile.
    pub fn refresh(&mut self, file: &File) -> Result<()> {
        let metadata = file.metadata()?;
        (self.length, self.modified) = (metadata.len(), metadata.modified().ok());
        // Fresh memory would cost several times as much as the copy.
        let mut buffers = std::mem::take(&mut self.extents).into_iter().map(|(_, bytes)| bytes);
        let mut offset = 0;
        while let Some(start) = seek(file, offset, Whence::SeekData)?.filter(|start| *start < self.length) {
            let end = seek(file, start, Whence::SeekHole)?.unwrap_or(start).min(self.length);
            let mut bytes = buffers.next().unwrap_or_default();
            bytes.resize((end - start) as usize, 0);
            let mut filled = 0;
            while let count @ 1.. = file.read_at(&mut bytes[filled..], start + filled as u64)? {
                filled += count;
            }
            bytes.truncate(filled);
            self.extents.push((start, bytes));
            offset = end.max(start + 1);
        }
        Ok(())
    }

    pub fn has_same_bytes(&self, other: &Self) -> bool {
        (self.length, &self.extents) == (other.length, &other.extents)
    }

    /// Fills an empty file.
    pub fn write_to(&self, file: &File) -> Result<()> {
        file.set_len(self.length)?;
        self.extents.iter().try_for_each(|(offset, bytes)| file.write_all_at(bytes, *offset))?;
        self.modified.map_or(Ok(()), |time| file.set_modified(time))
    }
}

fn seek(file: &File, offset: u64, whence: Whence) -> Result<Option<u64>> {
    match lseek(file, offset as _, whence) {
        Ok(found) => Ok(Some(found as u64)),
        Err(Errno::ENXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
