//! `dethrone measure`: fails the leader many times, and reports the failovers as distributions.

mod measurer;
mod page;
mod plots;
mod results;
mod sheets;
mod statistics;
pub mod sweep;
mod tables;

pub use measurer::Measurer;
pub use results::{FILE, Measurement};
