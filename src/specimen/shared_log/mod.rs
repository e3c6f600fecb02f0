//! The flags of the shared-log specimen, which starts either a `candidate` or the `log`.

mod candidate;
mod flaw;
mod log;
mod message;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Result, ensure};

use super::contract::{Durability, NodeId, Roster};
use super::host::{Host, NodeFlags};
use candidate::{Candidate, Config};
use flaw::Flaw;
use log::Log;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node_flags: NodeFlags,
    /// How long each entry keeps its author the leader; renewals come six times as often
    #[arg(long, value_name = "MS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    lease_ms: u32,
    /// How long the log must be silent before another candidate competes; longer than the lease
    #[arg(long, value_name = "MS", default_value_t = 450)]
    backoff_ms: u32,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(Arguments { node_flags, lease_ms, backoff_ms, flaw }: Arguments) -> Result<()> {
    let Roster { own_id, size } = node_flags.roster();
    ensure!(size >= 2, "--cluster has one address: list the candidates, and then the log");
    ensure!(
        backoff_ms > lease_ms,
        "--backoff-ms {backoff_ms} would let a candidate compete during a lease: make it more than {lease_ms}"
    );
    let [lease, backoff] = [lease_ms, backoff_ms].map(|ms| Duration::from_millis(ms.into()));
    let config = Config { own_id, log: NodeId(size), lease, backoff, flaw };
    let (host, records) = Host::open(&node_flags, Durability::Synced)?;
    if own_id == config.log {
        host.run(Log::start(records)).await
    } else {
        let candidate = Candidate::start(config, rand::make_rng(), host.now().monotonic);
        host.run(candidate).await
    }
}
