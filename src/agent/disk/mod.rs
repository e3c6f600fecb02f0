//! A node's disk, which is every file system that it can write to. `docs/reference/disks.md` says what survives a loss of power, and why.

mod call;
mod content;
mod copies;
mod corruption;
mod durable;
mod image;
mod mounts;
mod store;
mod stores;
mod syncs;
mod traps;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::power::Power;
use super::process::Processes;
use super::watchdog::Watchdog;
use crate::fault::disk::{Damage, file_pattern};
use corruption::Corruption;
use stores::Stores;
use syncs::Syncs;

pub use super::event::DiskResponse;
pub use mounts::Mounts;
pub use syncs::Health;
pub use traps::TrapRequest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DiskRequest {
    /// Intercept the syncs of every program that starts from now on. `Set`, `Count` and `LosePower` need this first, and
    /// `Fill` needs the writes too.
    Intercept {
        with_writes: bool,
        with_sockets: bool,
    },
    Trap(TrapRequest),
    /// Count what the node's files hold now as installed, and as synced.
    Prepared,
    Set(Health),
    /// Refuse the writes to the files that match a pattern, or to all.
    Fill(Option<String>),
    FreeSpace,
    /// Count the syncs that the current health has affected, and the writes that a full disk has refused.
    Count,
    /// Cut the power, and discard what was not synced. With a seed, a random part of that is kept.
    LosePower {
        tear_seed: Option<u64>,
    },
    /// Take copies of the files that match a pattern, or of all that the programs have written.
    TakeCopies(Option<String>),
    /// Crash the node, and damage one of those files.
    Corrupt {
        file: Option<String>,
        how: Damage,
        seed: u64,
    },
    Repair,
    /// Crash the node, and restore its files as they were installed.
    Wipe,
}

#[derive(Default)]
pub struct Disk {
    stores: Option<Stores>,
    syncs: Option<Syncs>,
    corruption: Corruption,
    /// The workload's files that have been written again since they were installed.
    replaced_files: BTreeMap<String, String>,
    pub data_dirs: Vec<PathBuf>,
    pub shared_dirs: Vec<PathBuf>,
}

impl Disk {
    /// Remembers the node's files as they are before the first start.
    pub fn save_installed(&mut self) -> Result<()> {
        let stores = Stores::as_installed(&self.shared_dirs);
        self.stores = Some(stores.context("cannot read the node's files")?);
        Ok(())
    }

    /// Remembers the root file system as a new image has left it.
    pub fn save_image(&mut self) {
        self.stores.iter_mut().for_each(Stores::save_image);
    }

    /// Writes some of the workload's files again. They last through a power loss and a wipe.
    pub fn replace_files(&mut self, files: BTreeMap<String, String>, processes: &Processes) -> Result<()> {
        processes.write_files(&files)?;
        self.replaced_files.extend(files);
        self.flush()
    }

    /// Keeps all that has been written, except in the temporary directories.
    pub fn reboot(&mut self) -> Result<()> {
        let stores = self.stores.iter_mut().flat_map(Stores::with_roots);
        let mut stores = stores.filter(|(root, _)| !self.data_dirs.iter().any(|dir| dir == root));
        stores.try_for_each(|(_, store)| store.empty_temporary_dirs())?;
        drop(stores);
        self.flush()
    }

    /// Makes everything durable, if the run can lose what is not.
    fn flush(&mut self) -> Result<()> {
        let mut stores = self.stores.iter_mut().filter(|_| self.syncs.is_some()).flat_map(Stores::on_disk);
        Ok(stores.try_for_each(|store| store.sync_all())?)
    }

    /// A descriptor that becomes readable when a program waits for [`Self::receive`].
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        self.syncs.as_ref().map(Syncs::source)
    }

    pub fn receive(&mut self, watchdog: Option<&mut Watchdog>) {
        if let Some((syncs, stores)) = self.syncs.as_mut().zip(self.stores.as_mut()) {
            syncs.receive(stores, watchdog);
        }
    }

    /// The description of a call that a trap has caught since the last look.
    pub fn take_caught(&mut self) -> Option<String> {
        self.syncs.as_mut()?.traps.news.take()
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
            DiskRequest::Intercept { with_writes, with_sockets } => {
                self.syncs = Some(Syncs::intercept(with_writes, with_sockets)?)
            }
            DiskRequest::Trap(request) => {
                response.seen = syncs?.trap(request, stores, power.watchdog.as_mut())?
            }
            DiskRequest::Fill(file) => {
                let (syncs, pattern) = (syncs?, file_pattern(file.as_deref().unwrap_or("/**")));
                syncs.full_files.push(pattern.map_err(anyhow::Error::msg)?);
                syncs.refused_writes = 0;
            }
            DiskRequest::FreeSpace => syncs?.full_files.clear(),
            DiskRequest::Prepared => {
                power.save_prepared_network()?;
                self.save_installed()?;
            }
            DiskRequest::Set(health) => syncs?.set_health(health, stores),
            DiskRequest::Count => {
                let syncs = syncs?;
                (response.syncs, response.missed) = (syncs.affected, syncs.untracked_writer(stores));
                response.refused_writes = syncs.refused_writes;
            }
            DiskRequest::TakeCopies(file) => self.corruption.take_copies(files(stores, file)?)?,
            DiskRequest::Corrupt { file, how, seed } => {
                processes.crash(None)?;
                let random = &mut ChaCha8Rng::seed_from_u64(seed);
                response.damage = self.corruption.damage(files(stores, file)?, how, random)?;
                self.flush()?;
            }
            DiskRequest::Repair => {
                response.reverted = self.corruption.repair(processes.have_ended())?;
                if response.reverted > 0 {
                    self.flush()?;
                }
            }
            DiskRequest::LosePower { tear_seed } => {
                // The node may have been down already, but a client's command may be using its files.
                power.cut(processes)?;
                if let Some(error) = &syncs?.tracking_error {
                    response.missed = Some(format!("nothing was taken away, since {error}"));
                } else {
                    stores.each(|store| store.catch_up()).context("cannot read the node's files")?;
                    let torn = tear_seed.map_or(Ok(0), |seed| tear(stores, seed))?;
                    response = DiskResponse { torn, ..stores.revert(|store| store.lose_power())? };
                }
            }
            DiskRequest::Wipe => {
                processes.crash(None)?;
                response = stores.revert(|store| store.wipe())?;
                if !self.replaced_files.is_empty() {
                    self.replace_files(self.replaced_files.clone(), processes)?;
                }
            }
        }
        Ok(response)
    }
}

/// The node's own files that match a pattern, or with no pattern those that its programs have written outside `/tmp`.
fn files(stores: &mut Stores, pattern: Option<String>) -> Result<Vec<PathBuf>> {
    let pattern = pattern.as_deref().map(file_pattern).transpose().map_err(anyhow::Error::msg)?;
    let mut files = Vec::new();
    for store in stores.on_disk() {
        files.extend(store.files(pattern.is_some())?);
    }
    files.retain(|path| pattern.as_ref().map_or(!path.starts_with("/tmp"), |pattern| pattern.is_match(path)));
    Ok(files)
}

/// Makes a random part of each file's unsynced changes durable. Returns how many files had any.
fn tear(stores: &mut Stores, seed: u64) -> Result<usize> {
    let (mut random, mut torn) = (ChaCha8Rng::seed_from_u64(seed), 0);
    for store in stores.on_disk() {
        for path in store.files(false)? {
            torn += usize::from(store.copies().tear(&content::open(&path)?, &mut random)?);
        }
    }
    Ok(torn)
}

#[cfg(test)]
mod tests;
