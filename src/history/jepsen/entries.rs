//! Reads EDN maps or JSON objects one at a time, regardless of line breaks, with little more than one in memory.

use std::io::Read;

use serde::Deserialize;

use super::Entry;
use super::edn::{ScanError, Scanner, closing_bracket};
use crate::history::fields::{self, Field};
use crate::history::file::{LONGEST_LINE_BYTES, unreadable};
use crate::history::line_error::LineError;
use crate::model::text::excerpt_of_bytes;

const READ_BYTES_MIN: usize = 1 << 18;

const ADVICE: &str = "fix the file, or save the history again";

/// The reader's position in the structure of the file.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    /// Among the entries. It holds the bracket that opened their list, if there is one.
    Within(Option<u8>),
    End,
}

/// Calls `push` with each entry and the line on which it begins.
pub fn read(
    mut source: impl Read,
    is_json: bool,
    mut push: impl FnMut(usize, &Entry) -> Result<(), String>,
) -> Result<(), LineError> {
    let (mut buffer, mut stage, mut line) = (Vec::new(), Stage::Start, 1);
    loop {
        // An entry that did not fit is scanned again, so the buffer doubles.
        let wanted = buffer.len().max(READ_BYTES_MIN);
        let read = source.by_ref().take(wanted as u64).read_to_end(&mut buffer);
        // `line` is the line number at offset `counted`. All input before offset `done` has been processed.
        let (mut scanner, mut done, mut counted) = (Scanner::new(&buffer, false), 0, 0);
        let mut line_of = |offset: usize| {
            line += memchr::memchr_iter(b'\n', &buffer[counted..offset]).count();
            counted = offset;
            line
        };
        // `begun` is the offset of the incomplete entry, if there is one.
        let (error, begun) = loop {
            let byte = match scanner.peek(0) {
                Ok(byte) => byte,
                Err(error) => break (error, Some(scanner.at).filter(|at| *at < buffer.len())),
            };
            let start = scanner.at;
            match (stage, byte) {
                (Stage::Start, b'[' | b'(') => (stage, scanner.at) = (Stage::Within(Some(byte)), start + 1),
                (Stage::Start, _) => stage = Stage::Within(None),
                (Stage::Within(Some(opener)), _) if closing_bracket(opener) == Some(byte) => {
                    (stage, scanner.at) = (Stage::End, start + 1);
                }
                (Stage::Within(_), _) => match if is_json { object(&mut scanner) } else { map(&mut scanner) }
                {
                    Ok(entry) => {
                        let line = line_of(start);
                        push(line, &entry).map_err(|message| LineError { line, message })?;
                    }
                    Err(error) => break (error, Some(start)),
                },
                (Stage::End, _) => {
                    let cause = "more follows the bracket that ends the history";
                    break (ScanError::Invalid(cause.into()), None);
                }
            }
            done = scanner.at;
        };
        let last = buffer.trim_ascii_end().len().max(done);
        let (offset, cause) = match (error, read, stage) {
            (ScanError::Invalid(cause), ..) => (begun.unwrap_or(scanner.at), cause),
            (_, Err(error), _) => return Err(LineError::new(line_of(last), unreadable(error))),
            _ if buffer.len() - done >= LONGEST_LINE_BYTES => {
                (begun.unwrap_or(done), format!("no event ends within {} MiB", LONGEST_LINE_BYTES >> 20))
            }
            (_, Ok(1..), _) => {
                line_of(done);
                buffer.drain(..done);
                continue;
            }
            _ if begun.is_some() => {
                (begun.unwrap_or(done), "a bracket or a quote of this event is never closed".into())
            }
            (_, _, Stage::Within(Some(_))) => {
                (last, "the file ends before its first bracket is closed".into())
            }
            _ => return Ok(()),
        };
        return Err(LineError::new(line_of(offset), format!("{cause}; {ADVICE}")));
    }
}

fn not_an_event(form: &[u8], wanted: &str) -> ScanError {
    ScanError::Invalid(format!("`{}` is not an event, which is {wanted}", excerpt_of_bytes(form, 40)))
}

fn map<'a>(scanner: &mut Scanner<'a>) -> Result<Entry<'a>, ScanError> {
    if scanner.skip_tag(0)? != b'{' {
        let form = scanner.form(0)?;
        // A word that reaches the end of the bytes may be a tag.
        let may_continue = scanner.rest().is_empty() && form.starts_with(b"#");
        return Err(if may_continue { ScanError::Incomplete } else { not_an_event(form, "a map") });
    }
    scanner.at += 1;
    let mut entry = Entry::default();
    while scanner.next_item_or_close(b'{', 0)? {
        let name = scanner.form(1)?;
        if scanner.peek(1)? == b'}' {
            return Err(ScanError::Invalid("the event has a key without a value".into()));
        }
        let value = scanner.form(1)?;
        let field = match name {
            b":process" => &mut entry.process,
            b":type" => &mut entry.phase,
            b":f" => &mut entry.f,
            b":value" => &mut entry.value,
            b":key" => &mut entry.key,
            b":time" => &mut entry.time,
            [b'{', ..] => {
                return Err(ScanError::Invalid("the event is not closed before the next begins".into()));
            }
            _ => continue,
        };
        if field.replace(value).is_some() {
            let name = String::from_utf8_lossy(name);
            return Err(ScanError::Invalid(format!("the event has `{name}` twice")));
        }
    }
    Ok(entry)
}

fn object<'a>(scanner: &mut Scanner<'a>) -> Result<Entry<'a>, ScanError> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        process: Field<'a>,
        #[serde(rename = "type")]
        phase: Field<'a>,
        f: Field<'a>,
        #[serde(default, deserialize_with = "fields::even_null")]
        value: Field<'a>,
        key: Field<'a>,
        time: Field<'a>,
    }
    // The scanner limits the depth of nesting, which serde_json does not do for a value that it skips.
    let form = scanner.form(0)?;
    if !form.starts_with(b"{") {
        return Err(not_an_event(form, "an object"));
    }
    let Object { process, phase, f, value, key, time } =
        serde_json::from_slice(form).map_err(|error| ScanError::Invalid(fields::cause(&error)))?;
    let [process, phase, f, value, key, time] =
        [process, phase, f, value, key, time].map(|field| field.map(|raw| raw.get().as_bytes()));
    Ok(Entry { process, phase, f, value, key, time, ends_file: false })
}
