//! Damages one file of a node, and repairs it if the node refuses to run on it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Result;
use std::path::PathBuf;

use rand::Rng;
use rand::seq::SliceRandom;

use super::content::{Content, open, unless_gone};
use crate::fault::disk::Damage;

struct DamagedFile {
    path: PathBuf,
    intact: Content,
    damaged: Content,
}

#[derive(Default)]
pub struct Corruption {
    /// The copies from which [`Damage::OlderCopy`] takes one.
    older: BTreeMap<PathBuf, Content>,
    damaged: Vec<DamagedFile>,
}

impl Corruption {
    pub fn take_copies(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        for path in paths {
            let content = unless_gone(open(&path))?.map(|file| Content::of(&file)).transpose()?;
            self.older.extend(content.map(|content| (path, content)));
        }
        Ok(())
    }

    /// Damages a random one of `paths` that can take such damage. Returns what it did. No program may be running.
    pub fn damage(
        &mut self,
        mut paths: Vec<PathBuf>,
        how: Damage,
        random: &mut impl Rng,
    ) -> Result<Option<String>> {
        let mut older = std::mem::take(&mut self.older);
        paths.shuffle(random);
        for path in paths {
            let (intact, name) = (Content::of(&open(&path)?)?, path.display());
            let (damaged, what) = match (how, intact.random_offset(random), older.remove(&path)) {
                (Damage::FlipBit, Some(offset), _) => (
                    intact.with_bit_flipped(offset, random),
                    format!("a bit of byte {offset} of {name} was flipped"),
                ),
                (Damage::Truncate, Some(offset), _) => {
                    (intact.truncated(offset), format!("{name} was cut to {offset} bytes"))
                }
                (Damage::OlderCopy, _, Some(older)) if !older.has_same_bytes(&intact) => {
                    (older, format!("{name} was replaced by an older copy"))
                }
                _ => continue,
            };
            damaged.write_to(&File::create(&path)?)?;
            self.damaged.push(DamagedFile { damaged: Content::of(&open(&path)?)?, path, intact });
            return Ok(Some(what));
        }
        Ok(None)
    }

    /// If the node `has_stopped`, puts back each damaged file that it has not written since. Returns how many those are.
    /// To change a file that a program has accepted would be another corruption.
    pub fn repair(&mut self, has_stopped: bool) -> Result<usize> {
        let mut repaired = 0;
        for DamagedFile { path, intact, damaged } in self.damaged.drain(..).rev().filter(|_| has_stopped) {
            let now = unless_gone(open(&path))?.map(|file| Content::of(&file)).transpose()?;
            if now.is_some_and(|now| now.has_same_bytes(&damaged)) {
                repaired += usize::from(intact.restore(&path)?);
            }
        }
        Ok(repaired)
    }
}
