//! The nemesis: reads a plan, picks targets by role, applies faults and sees them land.

mod agenda;
mod amount;
mod executor;
mod faults;
mod file;
mod ledger;
mod load;
mod plan;
mod recovery;
mod schedule;
mod shape;
mod target;
mod trials;
mod verbs;
mod waiting;

use include_dir::include_dir;

use crate::source::Shelf;

pub use amount::span;
pub use executor::{Length, Nemesis};
pub use faults::Faults;
pub use plan::{Omission, Plan};
pub use recovery::Wait;
pub use trials::{Blow, Protocol};
pub use verbs::is_verb;

/// The plans inside the binary.
pub static BUILT_IN: Shelf = Shelf { kind: "plan", files: include_dir!("$CARGO_MANIFEST_DIR/nemesis") };

#[cfg(test)]
mod tests;
