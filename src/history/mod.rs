//! The history: the one interface between a run and everything that checks or reports it.

mod call;
mod clients;
mod event;
mod fields;
mod file;
mod jepsen;
mod line;
mod line_error;
mod migrate;
mod model;
mod nemesis;
mod nemesis_lines;
mod note;
mod parsed;
mod reader;
mod record;
mod setup;
mod shape;
mod symbol;
mod traffic;
mod work;

pub use call::{Call, Kind, Phase};
pub use event::{Header, Operation, Redirect, RunInfo};
pub use file::as_text;
pub use model::Model;
pub use nemesis::{Noted, RecordedChange};
pub use note::{
    CheckResult, CheckVerdict, Ending, Exit, LateLanding, Note, Omission, Remark, RoundStart, RunEnd,
    Starvation, TrialEnd, TrialMark,
};
pub use parsed::History;
pub use reader::ReadError;
pub use record::{Completion, Record};
pub use symbol::Symbol;
pub use traffic::{PacketCounts, Traffic};
pub use work::{WorkEvent, WorkInfo, WorkReport};
