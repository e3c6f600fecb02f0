//! Reads the histories of Jepsen and its relatives. They are ordered by position, not by time.

mod edn;
mod entries;
mod entry;
mod lines;
mod operations;
mod value;

use std::io::BufRead;
use std::path::Path;

use super::line_error::LineError;
use super::{History, Model};
use edn::Scanner;
use entry::Entry;
use operations::Operations;

pub use entry::Import;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Maps, one after the other or in a vector or a list.
    Edn,
    /// An array of objects.
    Json,
    /// `history.txt`: process, type, f and value on each line.
    Table,
    /// The lines of a table among other log output.
    Log,
}

impl Format {
    /// Detects the format from the start of a file, if it is one of Jepsen's.
    pub fn of(start: &[u8]) -> Option<Self> {
        let mut scanner = Scanner::new(start, false);
        let first_bytes = Vec::from_iter((0..3).map_while(|_| scanner.next_byte()));
        match first_bytes[..] {
            [b'[', b'{', b'"' | b'}'] => Some(Self::Json),
            [b'{', b':', ..] | [b'#', b'a'..=b'z' | b'A'..=b'Z', ..] => Some(Self::Edn),
            [b'[' | b'('] | [b'[' | b'(', b'{' | b'#' | b'[' | b'(' | b']' | b')', ..] => Some(Self::Edn),
            [b'{', ..] => None,
            _ if lines::is_event(start.trim_ascii_start()) => Some(Self::Table),
            _ => memchr::memmem::find(start, b"jepsen.").map(|_| Self::Log),
        }
    }
}

/// If no `model` is given, it is inferred from the operations.
pub fn parse(
    path: &Path,
    source: impl BufRead,
    format: Format,
    model: Option<Model>,
) -> Result<History, LineError> {
    let mut operations = Operations::new(format == Format::Json, model);
    let push = |line, entry: &Entry| operations.push(line, entry);
    match format {
        Format::Edn | Format::Json => entries::read(source, format == Format::Json, push)?,
        Format::Table | Format::Log => lines::read(source, format == Format::Log, push)?,
    }
    operations.into_history(path)
}
