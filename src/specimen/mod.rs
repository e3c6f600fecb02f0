//! Built-in election algorithms, which run as the nodes' programs. This module imports no other part of dethrone.
//!
//! An algorithm is a state machine with no I/O. `contract` is its interface to the `host`, which owns the sockets, the
//! clock and the disk. Code that several algorithms share is in `parts`.

mod classic;
mod contract;
mod host;
mod lease;
mod parts;
mod paxos;
mod raft;
mod shared_log;
#[cfg(test)]
mod simulation;
mod viewstamped;

/// The specimen to run.
#[derive(Debug, clap::Subcommand)]
pub enum Specimen {
    /// One node of a Raft cluster that keeps a set of numbers
    Raft(raft::Arguments),
    /// One node of a Multi-Paxos cluster, with flexible quorums
    Paxos(paxos::Arguments),
    /// One node of a cluster under Viewstamped Replication
    Viewstamped(viewstamped::Arguments),
    /// One node of a cluster that elects by lease: the store if it is last in --cluster, else a candidate
    Lease(lease::Arguments),
    /// One node of a cluster that elects through a log: the log if it is last in --cluster, else a candidate
    SharedLog(shared_log::Arguments),
    #[command(flatten)]
    Classic(classic::ClassicSpecimen),
}

/// Runs one node until it is killed.
pub fn run(specimen: Specimen) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match specimen {
            Specimen::Raft(arguments) => raft::run(arguments).await,
            Specimen::Paxos(arguments) => paxos::run(arguments).await,
            Specimen::Viewstamped(arguments) => viewstamped::run(arguments).await,
            Specimen::Lease(arguments) => lease::run(arguments).await,
            Specimen::SharedLog(arguments) => shared_log::run(arguments).await,
            Specimen::Classic(specimen) => classic::run(specimen).await,
        }
    })
}
