//! The basic types that every layer shares. Nothing here depends on tokio or Linux.

pub mod duration;
mod epoch;
mod exit;
mod node;
mod promise;
pub mod speed;
pub mod text;

pub use epoch::Epoch;
pub use exit::ExitCause;
pub use node::{Node, Process};
pub use promise::{Promise, Promises, Property};
