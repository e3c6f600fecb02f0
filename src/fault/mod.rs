//! Faults as plain data.

mod clock;
mod kind;
pub mod network;

pub use clock::{ClockChange, ClockReading};
pub use kind::FaultKind;
