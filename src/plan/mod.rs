//! Plans: which faults to inject, aimed at whom, and in what order. Nothing here touches a cluster.

pub mod agenda;
mod amount;
mod file;
mod load;
pub mod schedule;
pub mod steps;
pub mod target;
#[cfg(test)]
mod tests;
mod verbs;

use include_dir::include_dir;

use crate::source::Builtins;

pub use amount::span;
pub use steps::{Omission, Plan};
pub use verbs::is_verb;

/// The plans inside the binary.
pub static BUILT_IN: Builtins = Builtins { kind: "plan", files: include_dir!("$CARGO_MANIFEST_DIR/nemesis") };
