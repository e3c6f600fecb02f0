//! The history: the one interface between a run and everything that judges it.

mod call;
mod clients;
mod event;
mod fields;
mod line;
mod nemesis;
mod reader;
mod record;
mod setup;
mod symbol;
mod traffic;

pub use call::{Call, Kind};
pub use event::{Function, Header, Operation, Phase, RunInfo};
pub use nemesis::{Change, Note};
pub use reader::{History, ReadError};
pub use record::{Action, Detail, Ending, Record};
pub use symbol::Symbol;
pub use traffic::{Carried, Traffic};
