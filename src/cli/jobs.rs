//! The flags that the commands with many runs share.

use crate::hunt;

#[derive(Debug, clap::Args)]
pub struct Jobs {
    /// How many runs go side by side [default: as many as the machine carries]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    jobs: Option<u16>,
}

impl Jobs {
    pub fn count(&self) -> Option<usize> {
        self.jobs.map(Into::into)
    }
}

#[derive(Debug, clap::Args)]
pub struct HuntId {
    /// What the shards of one hunt have in common, and those of an earlier one do not [default: the CI run's id]
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    hunt_id: Option<String>,
}

impl HuntId {
    pub fn given(&self) -> Option<String> {
        self.hunt_id.clone()
    }

    pub fn given_or_default(&self) -> Option<String> {
        self.given().or_else(hunt::ci_run)
    }
}
