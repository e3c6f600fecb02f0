//! The flags of the commands that play a saved run again.

use std::path::PathBuf;

use super::{Failure, test_options, typed};
use crate::hunt::Saved;

#[derive(Debug, clap::Args)]
pub struct SavedRun {
    /// A run's folder
    #[arg(value_name = "RUN")]
    pub folder: PathBuf,
    /// Give the value of a secret parameter, which the run did not save
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = test_options::setting)]
    secrets: Vec<(String, String)>,
    /// Where the programs beside the workload are, if they have moved
    #[arg(long, value_name = "DIR")]
    workload_dir: Option<PathBuf>,
    /// Where the new runs' folders are made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

impl SavedRun {
    pub fn open(&self) -> Result<Saved, Failure> {
        let Self { folder, secrets, workload_dir, results } = self;
        let saved = Saved::open(folder, workload_dir.as_deref(), results.clone(), secrets)?;
        typed::hide_secrets_of(&saved.run.subject);
        saved.run.check_needs()?;
        Ok(saved)
    }
}
