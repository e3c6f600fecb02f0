//! A hunt: many runs on fresh clusters, in search of a violation, and the shrinking of the plans that find one.

mod agenda;
mod candidate;
mod generate;
mod hunter;
mod outcome;
mod ready_made;
mod reductions;
mod results;
mod saved;
mod search;
mod shard;
mod shrink;
mod states;
#[cfg(test)]
mod tests;

pub use hunter::{HuntOptions, Hunter};
pub use results::{FILE, Hunt, SHRUNK, Sought, shrunk_lines};
pub use saved::RecordedRun;
pub use search::{Search, Strategy};
pub use shard::{Shard, ci_run};
pub use shrink::Shrinker;
