//! Built-in election algorithms, which run as the nodes' programs. Imports nothing else of ours.

/// The specimen to run.
#[derive(Debug, clap::Subcommand)]
pub enum Specimen {}

/// Runs one node until it is killed.
pub fn run(specimen: Specimen) -> anyhow::Result<()> {
    match specimen {}
}
