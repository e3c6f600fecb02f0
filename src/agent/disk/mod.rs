//! A node's disk, which is every file system that it can write to. `docs/disks.md` says what survives a loss of power, and why.

mod call;
mod content;
mod copies;
mod durable;

mod image;
mod mounts;
mod stores;
mod syncs;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use mounts::Mounts;
use stores::{Reverted, Stores};
use syncs::Syncs;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum DiskRequest {
    /// Intercept the syncs of every program that starts from now on. All but `Wipe` need this first.
    Intercept,
    /// Count what the node's files hold now as installed, and as synced.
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
pub struct DiskResponse {
    pub syncs: usize,
    /// How many files and directories were changed, removed or brought back.
    pub reverted: usize,
    /// Why the fault does not reach all of the node's state or syncs.
    pub missed: Option<String>,
}

#[derive(Default)]
pub struct Disk {
    stores: Option<Stores>,
    syncs: Option<Syncs>,
}

impl Disk {
    /// Remembers the node's files as they are before the first start.
    pub fn save_installed(&mut self) -> Result<()> {
        self.stores = Some(Stores::as_installed().context("cannot read the node's files")?);
        Ok(())
    }

    /// What becomes readable when a program waits for [`Self::receive`].
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.syncs.as_ref().map(Syncs::source)
    }

    pub fn receive(&mut self) {
        self.syncs.iter_mut().zip(&mut self.stores).for_each(|(syncs, stores)| syncs.receive(stores));
    }

    /// Does what is due. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        self.syncs.as_mut()?.tick(self.stores.as_mut()?)
    }

    pub fn handle(&mut self, request: DiskRequest) -> Result<DiskResponse> {
        let mut response = DiskResponse::default();
        let stores = self.stores.as_mut().context("nothing has been installed")?;
        let syncs = self.syncs.as_mut().context("the node's syncs are not intercepted");
        match request {
            DiskRequest::Intercept => self.syncs = Some(Syncs::intercept()?),
            DiskRequest::Prepared => self.save_installed()?,
            DiskRequest::Set(health) => syncs?.set_health(health, stores),
            DiskRequest::Count => {
                let syncs = syncs?;
                (response.syncs, response.missed) = (syncs.affected, syncs.untracked_writer(stores));
            }
            DiskRequest::LosePower => match &syncs?.tracking_error {
                Some(tracking_error) => {
                    response.missed = Some(format!("nothing was taken away, since {tracking_error}"))
                }
                None => {
                    response =
                        reverted(stores.revert(|store| store.catch_up().and_then(|()| store.lose_power())))?
                }
            },
            DiskRequest::Wipe => response = reverted(stores.revert(|store| store.wipe()))?,
        }
        Ok(response)
    }
}

fn reverted(outcome: std::io::Result<Reverted>) -> Result<DiskResponse> {
    let Reverted { count, missed } = outcome.context("cannot rebuild the node's files")?;
    Ok(DiskResponse { syncs: 0, reverted: count, missed })
}

#[cfg(test)]
mod tests;
