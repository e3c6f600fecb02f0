//! The Viewstamped Replication specimen's command: its flags, which start the algorithm in `node` on a host.

mod durable;
mod flaw;
mod message;
mod node;
#[cfg(test)]
mod tests;

use anyhow::Result;

use super::contract::Durability;
use super::host::{Host, Placement};
use super::parts::PatienceFlags;
use flaw::Flaw;
use node::Node;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    patience: PatienceFlags,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(Arguments { placement, patience, flaw }: Arguments) -> Result<()> {
    let detector = patience.detector()?;
    let (host, records) = Host::open(&placement, Durability::Synced)?;
    let node = Node::start(placement.roster(), detector, flaw, records, host.now().monotonic);
    host.run(node).await
}
