//! A hunt: many runs on fresh clusters, in search of a violation, and the shrinking of the plans that find one.

mod built_in;
mod candidate;
mod generate;
mod hunter;
mod outcome;
mod recorded_run;
mod reductions;
mod required;
mod results;
mod search;
mod shard;
mod shrink;
mod states;
#[cfg(test)]
mod tests;

pub use hunter::{HuntOptions, Hunter};
pub use recorded_run::RecordedRun;
pub use results::{FILE, Hunt, SHRUNK, SearchSpec, shrunk_lines};
pub use search::{Search, Strategy};
pub use shard::{Shard, ci_run_id};
pub use shrink::Shrinker;
