//! The flags of the Raft specimen. The algorithm is in `node`.

mod durable;
mod flaw;
mod message;
mod node;
mod registers;
#[cfg(test)]
mod tests;

use anyhow::Result;
use futures_util::future::try_join_all;

use super::host::{Host, NodeFlags};
use super::parts::RandomTimeoutFlags;
use flaw::Flaw;
use node::{Config, Node};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    node_flags: NodeFlags,
    #[command(flatten)]
    timeouts: RandomTimeoutFlags,
    /// Run this many independent groups, of which shard K, from 0, has UDP port 7000+K and HTTP port 8000+K
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=64))]
    shards: u16,
    /// Ask whether an election could be won before starting one
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pre_vote: bool,
    /// Give up leadership when no majority answers
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    check_quorum: bool,
    /// As leader, keep this many followers one entry behind, so that they cannot win the next election
    #[arg(long, value_name = "N", default_value_t = 0)]
    laggards: usize,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { node_flags, timeouts, shards, pre_vote, check_quorum, laggards, flaw } = arguments;
    let config = Config {
        roster: node_flags.roster(),
        timeouts: timeouts.checked()?,
        pre_vote,
        check_quorum,
        laggards,
        flaw,
    };
    let run_shard = |shard| {
        let node_flags = if shards == 1 { node_flags.clone() } else { node_flags.shard(shard) };
        async move {
            let (host, records) = Host::open(&node_flags, flaw.durability())?;
            let node = Node::start(config, records, rand::make_rng(), host.now().monotonic);
            host.run(node).await
        }
    };
    try_join_all((0..shards).map(run_shard)).await.map(drop)
}
