//! The nemesis: plays a plan, injects its faults and sees them land.

mod executor;
mod faults;
mod ledger;
mod recovery;
mod trials;
mod waiting;

pub use executor::{Length, Nemesis};
pub use faults::Faults;
pub use recovery::Wait;
pub use trials::{TrialFault, TrialSpec};
