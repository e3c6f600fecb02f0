//! A shard is one of several hunts that divide a search between them without communicating.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Shards are numbered from 1.
    pub number: usize,
    pub count: usize,
}

const MAX_SHARDS: usize = 100_000;

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };
}

/// Reads `I/N`. Some schedulers count from 0 and some from 1, so shard 0 is shard N.
impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((number, count @ 1..=MAX_SHARDS)) if number <= count => {
                Ok(Self { number: if number == 0 { count } else { number }, count })
            }
            _ => Err(format!(
                "write I/N, as in 2/4, with I from 1 to N or from 0 to N - 1, and N at most {MAX_SHARDS}"
            )),
        }
    }
}

/// The variables by which CI services name a run. Each has one value in all jobs of the run, and keeps it when a
/// failed job is run again, so that the shards which passed the first time still count.
const RUN_VARIABLES: [&str; 12] = [
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "BUILDKITE_BUILD_ID",
    // `CIRCLE_WORKFLOW_ID` changes when the failed jobs are run again.
    "CIRCLE_WORKFLOW_WORKSPACE_ID",
    "CIRCLE_WORKFLOW_ID",
    "BUILD_BUILDID",
    "BITBUCKET_BUILD_NUMBER",
    "TRAVIS_BUILD_ID",
    "SEMAPHORE_WORKFLOW_ID",
    "DRONE_BUILD_NUMBER",
    "CI_PIPELINE_NUMBER",
    JENKINS_VARIABLE,
];

const JENKINS_VARIABLE: &str = "BUILD_TAG";

/// The id of the CI run that this process is part of, as `VARIABLE=VALUE`.
pub fn ci_run_id() -> Option<String> {
    // Outside Jenkins, people use that name for an image's tag, which may be the same every day.
    let is_jenkins = std::env::var_os("JENKINS_URL").is_some();
    RUN_VARIABLES.iter().filter(|name| **name != JENKINS_VARIABLE || is_jenkins).find_map(|name| {
        std::env::var(name).ok().filter(|value| !value.is_empty()).map(|value| format!("{name}={value}"))
    })
}
