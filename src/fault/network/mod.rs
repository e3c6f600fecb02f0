//! Faults of the network: which links each covers, and what happens to their frames.

mod faults;
mod intercept;
mod links;
mod rule;
mod shape;

pub use faults::{CutOptions, NetworkFault, NetworkHeal, SlowOptions};
pub use intercept::{InterceptOptions, MATCHED_BYTES, message_pattern};
pub use rule::{Connectivity, Cut, Degradation, End, Fate, Interception, LinkEffect, Rule};
