//! The network of a run. Each node has one link, and the controller forwards every frame.

mod backlog;
mod forwarder;
mod ring;
mod switch;
pub mod wiring;

pub use forwarder::Network;
