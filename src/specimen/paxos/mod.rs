//! The flags of the Paxos specimen. The algorithm is in `node`.

mod acceptor;
mod message;
mod node;
mod quorums;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};

use super::contract::Durability;
use super::host::{Host, NodeFlags};
use super::parts::RandomTimeoutFlags;
use acceptor::BALLOTS_PER_ROUND;
use node::{Config, Node};
use quorums::{Flaw, Quorums};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node_flags: NodeFlags,
    #[command(flatten)]
    timeouts: RandomTimeoutFlags,
    /// How many promises it takes to lead; 0 for a majority
    #[arg(long, value_name = "N", default_value_t = 0)]
    q1: usize,
    /// How many acceptances it takes to choose a value; 0 for a majority
    #[arg(long, value_name = "N", default_value_t = 0)]
    q2: usize,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(Arguments { node_flags, timeouts, q1, q2, flaw }: Arguments) -> Result<()> {
    let roster = node_flags.roster();
    ensure!(
        (roster.size as u64) < BALLOTS_PER_ROUND,
        "list fewer than {BALLOTS_PER_ROUND} nodes in --cluster"
    );
    let config =
        Config { roster, timeouts: timeouts.checked()?, quorums: Quorums::new(roster, q1, q2, flaw)? };
    let (host, records) = Host::open(&node_flags, Durability::Synced)?;
    let node = Node::start(config, records, rand::make_rng(), host.now().monotonic);
    host.run(node).await
}
