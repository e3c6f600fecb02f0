//! The flags of the lease specimen, which starts either a `candidate` or the `store`.
//!
//! A lock service lets one candidate lead for a time, and gives it a fencing token. That prevents two leaders only
//! while clocks agree, and a paused holder resumes its work unaware that its lease has expired. The resource keeps the
//! data safe, by refusing any token lower than one that it has seen.

mod candidate;
mod flaw;
mod lock;
mod message;
mod resource;
mod store;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, ensure};

use super::contract::{Durability, NodeId, Roster};
use super::host::{Host, NodeFlags};
use candidate::{Candidate, Config};
use flaw::Flaw;
use store::Store;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node_flags: NodeFlags,
    /// How long a lease lasts, the same on every node; renewals come four times as often
    #[arg(long, value_name = "MS", default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..))]
    lease_ms: u32,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(Arguments { node_flags, lease_ms, flaw }: Arguments) -> Result<()> {
    let Roster { own_id, size } = node_flags.roster();
    ensure!(size >= 2, "--cluster has one address: list the candidates, and then the store");
    let config = Config { store: NodeId(size), lease: Duration::from_millis(lease_ms.into()), flaw };
    let (host, records) = Host::open(&node_flags, Durability::Synced)?;
    let now = host.now();
    if own_id == config.store {
        host.run(Store::start(config.lease, flaw, records, now)).await
    } else {
        host.run(Candidate::start(config, own_id, rand::make_rng(), now)).await
    }
}
