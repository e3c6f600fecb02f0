//! Built-in election algorithms, which run as the nodes' programs. Imports nothing else of ours.
//!
//! An algorithm is a state machine with no I/O. It speaks the words of `contract` to a `host`, which
//! owns the sockets, the clock and the disk.

mod contract;
mod host;
mod lease;
mod raft;
#[cfg(test)]
mod simulation;

/// The specimen to run.
#[derive(Debug, clap::Subcommand)]
pub enum Specimen {
    /// One node of a Raft cluster that keeps a set of numbers
    Raft(raft::Arguments),
    /// One node of a cluster that elects by lease: the store if it is last in --cluster, else a candidate
    Lease(lease::Arguments),
}

/// Runs one node until it is killed.
pub fn run(specimen: Specimen) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    match specimen {
        Specimen::Raft(arguments) => runtime.block_on(raft::run(arguments)),
        Specimen::Lease(arguments) => runtime.block_on(lease::run(arguments)),
    }
}
