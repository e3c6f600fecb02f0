//! The history: the one interface between a run and everything that judges it.

mod event;
mod record;

pub use event::{Function, Header, Operation, Phase, RunInfo};
pub use record::{Action, Detail, Ending, Record};
