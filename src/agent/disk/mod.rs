//! A node's disk, which is every file system that it can write to. `docs/disks.md` says what survives a loss of power, and why.

mod call;
mod content;
mod copies;
mod durable;
mod image;
mod mounts;
mod store;
mod stores;
mod syncs;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::power::Power;
use super::process::Processes;
use stores::Stores;
use syncs::Syncs;

pub use super::event::DiskResponse;
pub use mounts::Mounts;
pub use syncs::Health;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum DiskRequest {
    /// Intercept the syncs of every program that starts from now on. `Set`, `Count` and `LosePower` need this first.
    Intercept,
    /// Count what the node's files hold now as installed, and as synced.
    Prepared,
    Set(Health),
    /// Count the syncs that the current health has affected.
    Count,
    /// Cut the power, and discard what was not synced.
    LosePower,
    /// Crash the node, and restore its files as they were installed.
    Wipe,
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

    /// A descriptor that becomes readable when a program waits for [`Self::receive`].
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.syncs.as_ref().map(Syncs::source)
    }

    pub fn receive(&mut self) {
        self.syncs.iter_mut().zip(&mut self.stores).for_each(|(syncs, stores)| syncs.receive(stores));
    }

    /// Replies to the syncs that are due. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        self.syncs.as_mut()?.tick(self.stores.as_mut()?)
    }

    pub(super) fn handle(
        &mut self,
        request: DiskRequest,
        processes: &mut Processes,
        power: &mut Power,
    ) -> Result<DiskResponse> {
        let mut response = DiskResponse::default();
        let stores = self.stores.as_mut().context("nothing has been installed")?;
        let syncs = self.syncs.as_mut().context("the node's syncs are not intercepted");
        match request {
            DiskRequest::Intercept => self.syncs = Some(Syncs::intercept()?),
            DiskRequest::Prepared => {
                power.save_prepared_network()?;
                self.save_installed()?;
            }
            DiskRequest::Set(health) => syncs?.set_health(health, stores),
            DiskRequest::Count => {
                let syncs = syncs?;
                (response.syncs, response.missed) = (syncs.affected, syncs.untracked_writer(stores));
            }
            DiskRequest::LosePower => {
                // The node may have been down already, but a client's command may be using its files.
                power.cut(processes)?;
                if let Some(error) = &syncs?.tracking_error {
                    response.missed = Some(format!("nothing was taken away, since {error}"));
                } else {
                    response = stores.revert(|store| store.catch_up().and_then(|()| store.lose_power()))?;
                }
            }
            DiskRequest::Wipe => {
                processes.crash(None)?;
                response = stores.revert(|store| store.wipe())?;
            }
        }
        Ok(response)
    }
}

#[cfg(test)]
mod tests;
