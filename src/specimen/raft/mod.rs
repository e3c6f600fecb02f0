//! The Raft specimen's command: its flags, which start the algorithm in `node` on a host.

mod durable;
mod flaw;
mod message;
mod node;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::host::{Host, Placement};
use flaw::Flaw;
use node::{Config, Node};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    placement: Placement,
    /// The shortest election timeout; heartbeats come three times as often
    #[arg(long, value_name = "MS", default_value_t = 150)]
    timeout_min_ms: u32,
    /// The longest election timeout
    #[arg(long, value_name = "MS", default_value_t = 300)]
    timeout_max_ms: u32,
    /// Ask whether an election could be won before starting one
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pre_vote: bool,
    /// Give up the lead when no majority answers
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    check_quorum: bool,
    /// The bug to plant
    #[arg(long, value_enum, default_value_t = Flaw::None)]
    flaw: Flaw,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let Arguments { placement, timeout_min_ms, timeout_max_ms, pre_vote, check_quorum, flaw } = arguments;
    let timeout = timeout_range(timeout_min_ms, timeout_max_ms)?;
    let config = Config {
        id: placement.id(),
        cluster_size: placement.cluster_size(),
        timeout,
        pre_vote,
        check_quorum,
        flaw,
    };
    let (host, records) = Host::open(&placement, flaw.durability())?;
    let node = Node::start(config, records, ChaCha8Rng::from_seed(rand::random()), host.now().monotonic);
    host.run(node).await
}

fn timeout_range(min_ms: u32, max_ms: u32) -> Result<RangeInclusive<Duration>> {
    ensure!(min_ms > 0, "--timeout-min-ms must be at least 1, or no leader has time to be heard");
    ensure!(
        min_ms <= max_ms,
        "the timeout range is empty: --timeout-min-ms {min_ms} is above --timeout-max-ms {max_ms}"
    );
    Ok(Duration::from_millis(min_ms.into())..=Duration::from_millis(max_ms.into()))
}
