//! A node's disk, which is its data folder. `docs/disks.md` says what survives a loss of power, and why.

mod call;
mod content;
mod durable;
mod filter;
mod syncs;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::workload::DATA_DIR;
use durable::Durable;
use syncs::Syncs;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum DiskOrder {
    /// Intercept the syncs of every program that starts from now on. All but `Wipe` need this first.
    Intercept,
    /// Count what the data folder holds now as installed, and as synced.
    Prepared,
    Set(Health),
    /// Say how many syncs have met the present health.
    Count,
    /// Take away what was not synced. No program may be running.
    LosePower,
    /// Put back what was installed. No program may be running.
    Wipe,
}

/// What becomes of a sync.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Health {
    Sound,
    /// It takes this long, in real time.
    Slow(Duration),
    Stalled,
    Failing,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DiskEffect {
    pub syncs: usize,
    /// How many files and folders were changed, removed or brought back.
    pub reverted: usize,
    /// Whether the programs had left any trace in the data folder. If not, their state is elsewhere.
    pub was_used: bool,
}

#[derive(Default)]
pub struct Disk {
    installed: Option<Durable>,
    syncs: Option<Syncs>,
}

impl Disk {
    /// Remembers the data folder as it is before the first start.
    pub fn note_installed(&mut self) -> Result<()> {
        self.installed = Some(Durable::of(Path::new(DATA_DIR)).context("cannot read the data folder")?);
        Ok(())
    }

    /// What becomes readable when a program waits for [`Self::receive`].
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.syncs.as_ref().map(Syncs::source)
    }

    pub fn receive(&mut self) {
        self.syncs.iter_mut().for_each(Syncs::receive);
    }

    /// Does what is due. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        self.syncs.as_mut()?.tick()
    }

    pub fn obey(&mut self, order: DiskOrder) -> Result<DiskEffect> {
        let mut effect = DiskEffect::default();
        let installed = self.installed.as_ref().context("nothing has been installed")?;
        let syncs = self.syncs.as_mut().context("the node's syncs are not intercepted");
        match order {
            DiskOrder::Intercept => self.syncs = Some(Syncs::intercept()?),
            DiskOrder::Prepared => {
                if let Ok(syncs) = syncs {
                    syncs.durable = Durable::of(Path::new(DATA_DIR))?;
                }
                self.note_installed()?;
            }
            DiskOrder::Set(health) => syncs?.set_health(health),
            DiskOrder::Count => effect.syncs = syncs?.met,
            DiskOrder::LosePower => {
                let syncs = syncs?;
                syncs.settle()?;
                effect.was_used = installed.differences()? > 0;
                effect.reverted = revert(&syncs.durable)?;
                syncs.durable = Durable::of(Path::new(DATA_DIR))?;
            }
            DiskOrder::Wipe => {
                effect.reverted = revert(installed)?;
                effect.was_used = effect.reverted > 0;
                if let Ok(syncs) = syncs {
                    syncs.durable = Durable::of(Path::new(DATA_DIR))?;
                }
            }
        }
        Ok(effect)
    }
}

fn revert(to: &Durable) -> Result<usize> {
    let differences = to.differences().context("cannot read the data folder")?;
    to.restore().context("cannot rebuild the data folder")?;
    Ok(differences)
}

#[cfg(test)]
mod tests;
