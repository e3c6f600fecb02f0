//! Reads the formats that have an event on each line: process, type, f, value, and perhaps an error.

use std::io::BufRead;

use memchr::memmem;

use super::Entry;
use super::edn::{ScanError, Scanner};
use crate::history::file;
use crate::history::line_error::LineError;
use crate::model::text::excerpt_of_bytes;

const EXPECTED: &str = "an event is a process, a type, an f and a value, as in `3 :ok :read 7`";

/// The prefixes that mark an event in a Jepsen log.
const LOGGERS: [&[u8]; 4] = [b"jepsen.util - ", b"jepsen.util: ", b"jepsen.print - ", b"jepsen.print: "];

/// Splits off the first word.
fn word(text: &[u8]) -> (&[u8], &[u8]) {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace).unwrap_or(text.len()));
    (word, rest.trim_ascii_start())
}

fn is_number(word: &[u8]) -> bool {
    !word.is_empty() && word.iter().all(u8::is_ascii_digit)
}

/// Whether a line starts like an event. A client's line counts even if its type is damaged, so that it is not skipped.
pub fn is_event(line: &[u8]) -> bool {
    let (process, rest) = word(line);
    let (phase, rest) = word(rest);
    let is_type = matches!(phase.strip_prefix(b":").unwrap_or(phase), b"invoke" | b"ok" | b"fail" | b"info");
    match phase.starts_with(b":") {
        true => is_type || is_number(process),
        false => is_number(process) && (is_type || rest.starts_with(b":")),
    }
}

/// Calls `push` with each event and its line.
pub fn read(
    mut source: impl BufRead,
    is_log: bool,
    mut push: impl FnMut(usize, &Entry) -> Result<(), String>,
) -> Result<(), LineError> {
    let loggers = LOGGERS.map(memmem::Finder::new);
    // Jepsen prints an error unescaped, so it may continue for several lines.
    let (mut bytes, mut may_continue) = (Vec::new(), false);
    for line in 1.. {
        let at_line = |message| LineError { line, message };
        if !file::next_line(&mut source, &mut bytes, EXPECTED).map_err(at_line)? {
            break;
        }
        let has_event =
            |part: &[u8]| is_event(part) || loggers.iter().any(|logger| logger.find(part).is_some());
        if bytes.split(|byte| *byte == b'\r').skip(1).any(has_event) {
            return Err(at_line("lines end with CR alone; save the file with LF or CRLF".into()));
        }
        let logged =
            || loggers.iter().filter_map(|logger| Some(logger.find(&bytes)? + logger.needle().len())).min();
        let Some(start) = (if is_log { logged() } else { Some(0) }) else { continue };
        let text = bytes[start..].trim_ascii();
        if is_event(text) {
            let entry;
            (entry, may_continue) = event(text).map_err(|cause| at_line(format!("{cause}; {EXPECTED}")))?;
            let ends_file = !may_continue && bytes.last().is_some_and(u8::is_ascii_alphanumeric);
            push(line, &Entry { ends_file, ..entry }).map_err(at_line)?;
        } else if !(is_log || may_continue || text.is_empty()) {
            return Err(at_line(format!("`{}` is not an event; {EXPECTED}", excerpt_of_bytes(text, 40))));
        }
    }
    Ok(())
}

/// Parses an event, and says whether it ends with free text.
fn event(text: &[u8]) -> Result<(Entry<'_>, bool), String> {
    let (process, rest) = word(text);
    let (phase, rest) = word(rest);
    let (f, rest) = word(rest);
    let entry = Entry { process: Some(process), phase: Some(phase), f: Some(f), ..Entry::default() };
    if !is_number(process) {
        return Ok((Entry { value: Some(rest), ..entry }, true));
    }
    let mut scanner = Scanner::new(rest, false);
    match scanner.form(0) {
        Ok(value) => Ok((Entry { value: Some(value), ..entry }, !scanner.rest().is_empty())),
        Err(ScanError::Incomplete) => Err("the line ends before its value does".into()),
        Err(ScanError::Invalid(cause)) => Err(cause),
    }
}
