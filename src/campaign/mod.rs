//! Many runs, side by side on fresh clusters: to search for a violation, to see it again, to shrink its plan, and
//! to measure failovers.

mod agenda;
mod crew;
mod draft;
mod generate;
mod hunt;
mod measure;
mod outcome;
mod ready_made;
mod reductions;
mod repeat;
mod saved;
mod scratch;
mod search;
mod shard;
mod shrink;
mod states;
pub mod sweep;
#[cfg(test)]
mod tests;
mod throttle;

pub use crew::{Crew, Ran};
pub use hunt::{Hunter, Orders};
pub use measure::Measurer;
pub use repeat::repeat;
pub use saved::Saved;
pub use search::{Search, Strategy};
pub use shard::{Shard, ci_run};
pub use shrink::Shrinker;
