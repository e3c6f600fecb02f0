//! The effects of a power loss on a node, apart from its files: all state in the kernel is lost.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};

use super::process::Processes;
use super::watchdog::Watchdog;
use crate::network::snapshot::{self, Snapshot};

#[derive(Default)]
pub struct Power {
    /// The network with which the node starts. A driver has no network of its own.
    network: Option<Snapshot>,
    pub watchdog: Option<Watchdog>,
}

impl Power {
    pub fn save_network(&mut self) -> Result<()> {
        self.network = Some(Snapshot::take().context("cannot read the node's network")?);
        Ok(())
    }

    /// Saves the network again after `prepare`, whose changes must survive because it does not run again.
    pub fn save_prepared_network(&mut self) -> Result<()> {
        if self.network.is_some() { self.save_network() } else { Ok(()) }
    }

    /// The node has its new address once its power has been cut.
    pub fn replace_address(&mut self, old: Ipv4Addr, new: Ipv4Addr) {
        self.network.iter_mut().for_each(|network| network.replace_address(old, new));
    }

    /// Returns how many processes it killed.
    pub fn cut(&mut self, processes: &mut Processes) -> Result<usize> {
        let network = self.network.as_ref().context("the node has no network of its own")?;
        processes.pause(None)?;
        // With no address left, the kernel cannot tell the peers that the sockets are closing.
        network.clear().context("cannot clear the node's network")?;
        let killed = processes.crash(None)?;
        snapshot::destroy_sockets();
        network.restore().context("cannot restore the node's network")?;
        remove_shared_memory();
        self.watchdog.iter_mut().for_each(Watchdog::reset);
        Ok(killed)
    }
}

/// Removes all System V objects that it can. The clock's memory stays for as long as the agent has it attached.
fn remove_shared_memory() {
    let ids = |kind: &str| {
        let table = std::fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap_or_default();
        Vec::from_iter(table.lines().filter_map(|line| line.split_whitespace().nth(1)?.parse::<i32>().ok()))
    };
    // SAFETY: `IPC_RMID` uses no buffer.
    unsafe {
        ids("shm").into_iter().for_each(|id| _ = libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()));
        ids("msg").into_iter().for_each(|id| _ = libc::msgctl(id, libc::IPC_RMID, std::ptr::null_mut()));
        ids("sem").into_iter().for_each(|id| _ = libc::semctl(id, 0, libc::IPC_RMID));
    }
}
