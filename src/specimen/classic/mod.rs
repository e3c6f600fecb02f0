//! The classic algorithms that need no quorum, and their commands. A node's rank is its number.
//!
//! They put liveness before safety: any surviving nodes elect a leader, so a partition can have several. They have no
//! epochs and keep no data. All that they promise is one leader again, some time after a heal.

mod bully;
mod candidate_ordinary;
mod election;
mod invitation;
mod next_in_line;
mod ring;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::contract::Durability;
use super::host::{Host, NodeFlags};
use super::parts::FixedTimeoutFlags;
use bully::Bully;
use candidate_ordinary::CandidateOrdinary;
use election::{Election, Node};
use invitation::Invitation;
use next_in_line::NextInLine;
use ring::Ring;

#[derive(Debug, clap::Subcommand)]
pub enum ClassicSpecimen {
    /// One node under the Bully algorithm: the highest that is alive leads
    Bully(Common),
    /// One node under Bully with a list of successors
    NextInLine {
        #[command(flatten)]
        common: Common,
        /// How many successors a leader names
        #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=200))]
        successors: u8,
    },
    /// One node of a cluster in which ordinary nodes pick the leader from among the candidates
    CandidateOrdinary {
        #[command(flatten)]
        common: Common,
        /// How many of the highest nodes are candidates; 0 for half of all, rounded up
        #[arg(long, value_name = "N", default_value_t = 0)]
        candidates: usize,
        /// How much longer each ordinary node waits than the one above it
        #[arg(long, value_name = "MS", default_value_t = 75)]
        delta_ms: u32,
    },
    /// One node under the invitation algorithm: groups merge until one is left
    Invitation(Common),
    /// One node of a ring, round which a token collects the nodes that are alive
    Ring(Common),
}

#[derive(Debug, clap::Args)]
pub struct Common {
    #[command(flatten)]
    node_flags: NodeFlags,
    #[command(flatten)]
    timeout: FixedTimeoutFlags,
}

pub async fn run(specimen: ClassicSpecimen) -> Result<()> {
    match specimen {
        ClassicSpecimen::Bully(common) => host(common, Bully::default()).await,
        ClassicSpecimen::NextInLine { common, successors } => {
            host(common, NextInLine::new(successors.into())).await
        }
        ClassicSpecimen::CandidateOrdinary { common, candidates, delta_ms } => {
            let (roster, delta) = (common.node_flags.roster(), Duration::from_millis(delta_ms.into()));
            host(common, CandidateOrdinary::new(roster, candidates, delta)?).await
        }
        ClassicSpecimen::Invitation(common) => host(common, Invitation::default()).await,
        ClassicSpecimen::Ring(common) => host(common, Ring::default()).await,
    }
}

async fn host(common: Common, election: impl Election<Message: Serialize + DeserializeOwned>) -> Result<()> {
    let detector = common.timeout.detector()?;
    let (host, _) = Host::open(&common.node_flags, Durability::Written)?;
    let node = Node::start(common.node_flags.roster(), detector, election, host.now().monotonic);
    host.run(node).await
}
