//! Faults as plain data, and the state of a cluster that results from them. Nothing here touches a cluster.
//!
//! Each family of faults has a file, which says all that plans, hunts, checks and reports know about its faults.

mod any;
pub mod call;
mod change;
pub mod clock;
pub mod command;
pub mod disk;
mod family;
mod kind;
pub mod load;
pub mod machine;
pub mod membership;
pub mod network;
pub mod occurrence;
mod options;
pub mod process;
mod sampler;
mod state;
#[cfg(test)]
mod tests;
mod view;

pub use any::{Fault, FaultFamily, Heal};
pub use change::{Action, Change, ChangeId, Membership, PoweredOffBy};
pub use clock::{ClockChange, ClockReading};
pub use family::{Description, Impact, Need};
pub use kind::{Device, FaultKind};
pub use options::{Length, Ordinal, Ports, Share, Targets};
pub use sampler::{Aim, Sampler};
pub use state::{ActiveFault, ClusterState, Exemption, StateEvent};
pub use view::{Assume, ClusterView};
