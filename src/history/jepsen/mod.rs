//! Reads the histories of Jepsen and its relatives. They are ordered by position, not by time.

mod edn;
mod entries;
mod entry;
mod lines;
mod operations;
mod value;

use std::io::BufRead;
use std::path::Path;

use super::damage::Damage;
use super::{History, Model};
use edn::Scanner;
use entry::Entry;
use operations::Operations;

pub use entry::Import;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Maps, one after the other or in a vector or a list.
    Edn,
    /// An array of objects.
    Json,
    /// `history.txt`: process, type, f and value on each line.
    Table,
    /// Such lines among other logging.
    Log,
}

impl Form {
    /// The form of a file that begins so, if it is one of Jepsen's.
    pub fn of(start: &[u8]) -> Option<Self> {
        let mut scanner = Scanner::new(start, false);
        let signs = Vec::from_iter((0..3).map_while(|_| scanner.next_sign()));
        match signs[..] {
            [b'[', b'{', b'"' | b'}'] => Some(Self::Json),
            [b'{', b':', ..] | [b'#', b'a'..=b'z' | b'A'..=b'Z', ..] => Some(Self::Edn),
            [b'[' | b'('] | [b'[' | b'(', b'{' | b'#' | b'[' | b'(' | b']' | b')', ..] => Some(Self::Edn),
            [b'{', ..] => None,
            _ if lines::is_event(start.trim_ascii_start()) => Some(Self::Table),
            _ => memchr::memmem::find(start, b"jepsen.").map(|_| Self::Log),
        }
    }
}

/// Without a `model`, the operations tell which it is.
pub fn parse(path: &Path, source: impl BufRead, form: Form, model: Option<Model>) -> Result<History, Damage> {
    let mut operations = Operations::new(form == Form::Json, model);
    let push = |line, entry: &Entry| operations.push(line, entry);
    match form {
        Form::Edn | Form::Json => entries::read(source, form == Form::Json, push)?,
        Form::Table | Form::Log => lines::read(source, form == Form::Log, push)?,
    }
    operations.into_history(path)
}
