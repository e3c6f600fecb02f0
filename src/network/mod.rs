//! The network of a run. Each node has one link, and the controller forwards every frame.

mod backlog;
pub mod classes;
mod delay;
pub mod dns;
mod forwarder;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod interceptor;
mod meter;
pub mod netlink;
mod packet;
mod ring;
pub mod snapshot;
mod switch;
pub mod sysctls;
pub mod wiring;

pub use forwarder::Network;
pub use packet::DISCARD_PORT;
pub use switch::RuleId;

/// A direction between two ports of the switch: the sender's, then the receiver's.
type Link = (usize, usize);

#[cfg(test)]
mod tests;
