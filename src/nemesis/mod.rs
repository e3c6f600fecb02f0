//! The nemesis: plays a plan, injects its faults and sees them land.

mod awaits;
mod backend;
mod context;
mod executor;
mod expect;
mod fencing;
mod injector;
mod named_faults;
mod recovery;
mod round;
mod serve;
mod survey;
#[cfg(test)]
mod tests;
mod trials;
mod waits;

pub use context::Nemesis;
pub use executor::PlayTime;
pub use recovery::RecoveryWait;
#[cfg(any(test, feature = "fuzzing"))]
pub use serve::read_step;
pub use survey::Survey;
pub use trials::{TrialFault, TrialSpec, Trials};
