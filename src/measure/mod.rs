//! `dethrone measure`: fails the leader many times, and reports the failovers as distributions.

mod csv;
mod measurer;
mod plots;
mod results;
mod statistics;
pub mod sweep;
mod tables;

pub use measurer::Measurer;
pub use results::{FILE, Measurement, Row};
