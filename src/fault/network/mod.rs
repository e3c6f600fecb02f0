//! Faults of the network: which links each covers, and what happens to their frames.

mod faults;
mod links;
mod rule;
mod shape;

pub use faults::{CutOptions, NetworkFault, NetworkHeal, SlowOptions};
pub use rule::{Connectivity, Cut, Degradation, End, LinkEffect, Rule};
