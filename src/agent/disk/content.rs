//! A copy of one file's bytes. Holes cost nothing, so a preallocated log costs only what was written to it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::unistd::{Whence, lseek};
use rand::{Rng, RngExt};

/// The range that covers all of a file.
pub const WHOLE: Range<u64> = 0..u64::MAX;

const PAGE_BYTES: usize = 4096;

/// A disk writes this much whole or not at all, and systems rely on that.
const SECTOR_BYTES: u64 = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    length: u64,
    /// The ranges that are not holes, each with its offset.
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
    fn refresh(&mut self, file: &File) -> Result<()> {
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

    /// Copies the file's length, and its bytes in `range`.
    pub fn refresh_range(&mut self, file: &File, range: Range<u64>) -> Result<()> {
        if range.start == 0 && range.end >= file.metadata()?.len() {
            return self.refresh(file);
        }
        let now = Self::of(file)?;
        let (before, after) = (0..range.start.min(now.length), range.end..now.length);
        let mut extents: Vec<(u64, Vec<u8>)> = Vec::new();
        for (offset, bytes) in self.within(before).chain(now.within(range)).chain(self.within(after)) {
            match extents.last_mut().filter(|(start, last)| start + last.len() as u64 == offset) {
                Some((_, last)) => last.extend(bytes),
                None => extents.push((offset, bytes.to_vec())),
            }
        }
        *self = Self { extents, ..now };
        Ok(())
    }

    /// The parts of the extents that lie in `range`.
    fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, &[u8])> {
        let passed =
            self.extents.partition_point(|(offset, bytes)| offset + bytes.len() as u64 <= range.start);
        let end = range.end;
        self.extents[passed..].iter().take_while(move |(offset, _)| *offset < end).filter_map(
            move |(offset, bytes)| {
                let (start, end) = (range.start.max(*offset), range.end.min(offset + bytes.len() as u64));
                (start < end).then(|| (start, &bytes[(start - offset) as usize..(end - offset) as usize]))
            },
        )
    }

    /// Overwrites what has been written to `range` of the file since this copy was taken. The length stays.
    ///
    /// When a sync fails, Linux marks the pages clean, and may evict them at any time. To evict them at once
    /// means that whatever is written again is saved by the next sync, even if it is the same bytes as before.
    pub fn undo_changes(&self, file: &File, range: Range<u64>) -> Result<()> {
        let now = Self::of(file)?;
        let file = File::options().write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let filler = filler(&Vec::from_iter(
            now.within(self.length..now.length).flat_map(|(_, bytes)| bytes).copied(),
        ));
        for (start, bytes) in now.within(range) {
            for (offset, page) in (start..).step_by(PAGE_BYTES).zip(bytes.chunks(PAGE_BYTES)) {
                let mut old = vec![filler; page.len()];
                old[..self.length.saturating_sub(offset).min(page.len() as u64) as usize].fill(0);
                for (at, kept) in self.within(offset..offset + page.len() as u64) {
                    old[(at - offset) as usize..][..kept.len()].copy_from_slice(kept);
                }
                // Another thread may be writing to the rest of the page.
                let differs = |index: &usize| old[*index] != page[*index];
                if let Some((first, last)) = (0..page.len()).find(differs).zip((0..page.len()).rfind(differs))
                {
                    file.write_all_at(&old[first..=last], offset + first as u64)?;
                }
            }
        }
        Ok(())
    }

    fn sector(&self, start: u64) -> [u8; SECTOR_BYTES as usize] {
        let mut sector = [0; SECTOR_BYTES as usize];
        for (at, bytes) in self.within(start..start + SECTOR_BYTES) {
            sector[(at - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        sector
    }

    /// What a disk may hold if it loses power while it writes `newer` over this content: the changes up to some sector,
    /// some of the changed sectors, or only the new length. It is `None` if nothing has changed.
    pub fn torn(&self, newer: &Self, random: &mut impl Rng) -> Option<Self> {
        let extents = self.within(0..newer.length).chain(newer.within(WHOLE));
        let numbers = extents
            .flat_map(|(at, bytes)| at / SECTOR_BYTES..(at + bytes.len() as u64).div_ceil(SECTOR_BYTES));
        let starts = BTreeSet::from_iter(numbers.map(|number| number * SECTOR_BYTES));
        let mut saved =
            Vec::from_iter(starts.iter().copied().filter(|at| self.sector(*at) != newer.sector(*at)));
        if saved.is_empty() && self.length == newer.length {
            return None;
        }
        let mut length = newer.length;
        match random.random_range(0..3) {
            0 => {
                saved.truncate(random.random_range(1..=saved.len().max(1)));
                length = length.min(self.length.max(saved.last().map_or(0, |last| last + SECTOR_BYTES)));
            }
            1 => saved.retain(|_| random.random()),
            _ => saved.clear(),
        }
        let extents = starts.range(..length).map(|&start| {
            let sector = if saved.binary_search(&start).is_ok() { newer } else { self }.sector(start);
            (start, sector[..SECTOR_BYTES.min(length - start) as usize].to_vec())
        });
        Some(Self { length, extents: extents.collect(), modified: newer.modified })
    }

    /// The offset of a random byte that is not zero. Zeros are mostly room that a program has set aside, and never reads.
    pub fn random_offset(&self, random: &mut impl Rng) -> Option<u64> {
        let bytes = || self.extents.iter().flat_map(|(start, bytes)| (*start..).zip(bytes));
        let offsets = || bytes().filter(|(_, byte)| **byte != 0).map(|(offset, _)| offset);
        offsets().nth(random.random_range(0..offsets().count().max(1)))
    }

    pub fn with_bit_flipped(&self, offset: u64, random: &mut impl Rng) -> Self {
        let mut flipped = self.clone();
        if let Some((start, bytes)) = flipped.extents.iter_mut().rfind(|(start, _)| *start <= offset) {
            bytes[(offset - *start) as usize] ^= 1 << random.random_range(0..8);
        }
        flipped
    }

    pub fn truncated(&self, length: u64) -> Self {
        let extents = self.within(0..length).map(|(offset, bytes)| (offset, bytes.to_vec())).collect();
        Self { length, extents, modified: self.modified }
    }

    /// Makes the file at `path` hold these bytes. Returns whether that changed it.
    pub fn restore(&self, path: &Path) -> Result<bool> {
        let differs = !Self::of(&File::open(path)?)?.has_same_bytes(self);
        if differs {
            self.write_to(&File::create(path)?)?;
        }
        Ok(differs)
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

/// Chooses the byte that replaces appended data which never reached the disk. Linux leaves that undefined. Lines of
/// text become spaces, so that their loss shows as missing records. Those prove a lost write, whereas a file that
/// cannot be parsed proves nothing.
fn filler(appended: &[u8]) -> u8 {
    let is_text = appended.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    if is_text && matches!(appended.last(), Some(b'\n' | b' ')) { b' ' } else { 0 }
}

fn seek(file: &File, offset: u64, whence: Whence) -> Result<Option<u64>> {
    match lseek(file, offset as _, whence) {
        Ok(found) => Ok(Some(found as u64)),
        Err(Errno::ENXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Opens a file for reading, without blocking even if it has become a pipe.
pub fn open(path: &Path) -> Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Turns "not found" into `None`. Programs keep running while the agent looks, so anything may be gone.
pub fn unless_gone<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        outcome => outcome.map(Some),
    }
}
