//! The flags of the Viewstamped Replication specimen. The algorithm is in `node`.

mod durable;
mod flaw;
mod message;
mod node;
#[cfg(test)]
mod tests;

use anyhow::Result;

use super::contract::Durability;
use super::host::{Host, NodeFlags};
use super::parts::FixedTimeoutFlags;
use flaw::Flaw;
use node::Node;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node_flags: NodeFlags,
    #[command(flatten)]
    timeout: FixedTimeoutFlags,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(Arguments { node_flags, timeout, flaw }: Arguments) -> Result<()> {
    let detector = timeout.detector()?;
    let (host, records) = Host::open(&node_flags, Durability::Synced)?;
    let node = Node::start(node_flags.roster(), detector, flaw, records, host.now().monotonic);
    host.run(node).await
}
