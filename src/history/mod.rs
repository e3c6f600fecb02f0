//! The history: the one interface between a run and everything that judges it.

mod call;
mod clients;
mod event;
mod fields;
mod file;
mod jepsen;
mod line;
mod model;
mod nemesis;
mod reader;
mod record;
mod redirect;
mod setup;
mod symbol;
mod traffic;

pub use call::{Call, Kind};
pub use event::{Function, Header, Operation, Phase, RunInfo};
pub use file::as_text;
pub use model::Model;
pub use nemesis::{Change, Note};
pub use reader::{History, ReadError};
pub use record::{Action, Detail, Ending, Record, TrialMark};
pub use redirect::Redirect;
pub use symbol::Symbol;
pub use traffic::{Carried, Traffic};
