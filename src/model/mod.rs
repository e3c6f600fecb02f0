//! The basic types that every layer shares. Nothing here depends on tokio or Linux.

pub mod duration;
mod epoch;
mod exit;
mod node;
mod own_check;
mod promise;
pub mod speed;
pub mod symptom;
pub mod text;

pub use epoch::Epoch;
pub use exit::{AFTER_PRINTING, ExitCause, crash_pattern};
pub use node::{DOMAIN, Node, Process};
pub use own_check::{OwnCheck, OwnKind};
pub use promise::{Promise, Promises, Property, Terms};
