//! Many runs, side by side on fresh clusters: to search for a violation, to see it again, and to shrink its plan.

mod crew;
mod draft;
mod generate;
mod hunt;
mod reductions;
mod repeat;
mod saved;
mod search;
mod shard;
mod shrink;
mod states;
#[cfg(test)]
mod tests;
mod throttle;

pub use crew::{Crew, Ran};
pub use hunt::{Hunter, Orders};
pub use repeat::repeat;
pub use saved::Saved;
pub use search::{Search, Strategy};
pub use shard::Shard;
pub use shrink::Shrinker;
