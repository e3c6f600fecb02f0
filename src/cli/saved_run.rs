//! The flags of the commands that play a saved run again.

use std::path::PathBuf;

use super::{Failure, test_options, typed};
use crate::hunt::RecordedRun;

#[derive(Debug, clap::Args)]
pub struct SavedRun {
    /// A run's directory
    #[arg(value_name = "RUN")]
    pub dir: PathBuf,
    /// Give the value of a secret parameter, which the run did not save
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = test_options::setting)]
    secrets: Vec<(String, String)>,
    /// Where the programs beside the workload are, if they have moved
    #[arg(long, value_name = "DIR")]
    workload_dir: Option<PathBuf>,
    /// Where the new runs' directories are made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

impl SavedRun {
    pub fn open(&self) -> Result<RecordedRun, Failure> {
        let Self { dir, secrets, workload_dir, results } = self;
        let saved = RecordedRun::open(dir, workload_dir.as_deref(), results.clone(), secrets)?;
        typed::hide_secrets_of(&saved.run.config);
        saved.run.check_needs()?;
        Ok(saved)
    }
}
