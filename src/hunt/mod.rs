//! A hunt: many rounds on many clusters, in search of a violation, and the shrinking of the plans that find one.

mod accepted;
mod built_in;
mod candidate;
mod cluster;
mod composer;
mod corpus;
mod corpus_file;
mod explorer;
#[cfg(test)]
mod explorer_tests;
mod finds;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod generate;
mod hunter;
pub mod known;
mod matrix;
mod moments;
mod outcome;
mod pairs;
mod record;
mod recorded_run;
mod reductions;
mod required;
mod results;
mod scenario;
mod script;
mod search;
mod shard;
mod shrink;
mod signals;
mod speed;
mod states;
mod suspects;
#[cfg(test)]
mod tests;

pub use hunter::{HuntOptions, Hunter};
pub use recorded_run::RecordedRun;
pub use results::{FILE, Hunt, KNOWN, SHRUNK, SearchSpec, shrunk_lines};
pub use search::{Search, Strategy};
pub use shard::{Shard, ci_run_id};
pub use shrink::{Shrinker, Sought};
