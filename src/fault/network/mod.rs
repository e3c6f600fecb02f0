//! Network faults.

mod rule;
pub mod shape;

pub use rule::{Cut, Degradation, Effect, End, Rule};
