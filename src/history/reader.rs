//! Reads a history's file. A truncated last line is ignored, and any other invalid line is an error.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::Path;

use serde::de::IgnoredAny;

use super::clients::ClientLines;
use super::fields::{self, Fields};
use super::jepsen::{self, Format};
use super::line::Line;
use super::line_error::LineError;
use super::nemesis_lines::NemesisLines;
use super::parsed::History;
use super::setup::Setup;
use super::symbol::Symbols;
use super::{Model, file, shape};
use crate::model::text;

/// How much of the start of a file may be needed to detect its format.
const DETECTION_BYTES: u64 = 256 << 10;

/// Why a history could not be read. Its message gives the file, the line, the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct ReadError(String);

impl History {
    /// The history's file name in a run's directory.
    pub(crate) const FILE: &str = "history.jsonl";
    pub(crate) const JEPSEN_FILE: &str = "history.edn";

    /// Reads a history in JSON Lines or any of Jepsen's formats, gzipped or not. If `path` is a directory, this reads
    /// the `history.jsonl` or `history.edn` in it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReadError> {
        Self::open_as(path.as_ref(), None)
    }

    /// Like [`Self::open`], with a model to use if the history does not name one.
    pub(crate) fn open_as(path: &Path, model: Option<Model>) -> Result<Self, ReadError> {
        let mut inside = [Self::FILE, Self::JEPSEN_FILE].into_iter().map(|name| path.join(name));
        let path = match path.is_dir() {
            true => inside.find(|path| path.try_exists().unwrap_or(true)).ok_or_else(|| {
                let (dir, ours, jepsens) = (path.display(), Self::FILE, Self::JEPSEN_FILE);
                let cause = "name a history file or a run's directory";
                ReadError(format!("{dir}: there is no {ours} or {jepsens} in it; {cause}. {}", shape::SHAPES))
            })?,
            false => path.to_owned(),
        };
        let file = File::open(&path).map_err(|error| {
            ReadError(format!("{}: {error}; name a history file or a run's directory", path.display()))
        })?;
        Self::read(&path, file, model)
    }

    /// Reads a history from `source`, calling it `path`.
    pub(crate) fn read(path: &Path, source: impl Read, model: Option<Model>) -> Result<Self, ReadError> {
        detect_and_parse(path, source, model).map_err(|LineError { line, message }| {
            ReadError(format!("{}:{line}: {}", path.display(), text::excerpt(&message, 800)))
        })
    }
}

fn detect_and_parse(path: &Path, source: impl Read, model: Option<Model>) -> Result<History, LineError> {
    let mut start = Vec::new();
    let rest = file::as_text(source)
        .and_then(|mut text| text.by_ref().take(DETECTION_BYTES).read_to_end(&mut start).map(|_| text))
        .map_err(|error| {
            LineError::new(start.split(|byte| *byte == b'\n').count(), file::unreadable(error))
        })?;
    let source = BufReader::with_capacity(1 << 16, Cursor::new(&start).chain(rest));
    let parsed = match Format::of(&start) {
        Some(format) => jepsen::parse(path, source, format, model),
        None => parse(path, source, model),
    };
    let history = parsed.map_err(|error| shape::explain(&start, error))?;
    if history.clients.calls.is_empty() {
        shape::refuse_nested_events(&start)?;
    }
    Ok(history)
}

fn parse(path: &Path, mut source: impl BufRead, model: Option<Model>) -> Result<History, LineError> {
    // A set's operations need no model, and may stand beside a register's.
    let model = model.filter(|model| model.has_order());
    let (mut setup, mut symbols) = (Setup { model, ..Setup::default() }, Symbols::default());
    let (mut clients, mut nemesis) = (ClientLines::default(), NemesisLines::default());
    let (mut is_first, mut truncated_line) = (true, None);
    let mut bytes = Vec::new();
    for line in 1.. {
        let at_line = |message| LineError { line, message };
        if !file::next_line(&mut source, &mut bytes, ONE_PER_LINE).map_err(at_line)? {
            break;
        }
        if bytes.trim_ascii().is_empty() {
            continue;
        }
        let repaired = repair_utf8(&bytes);
        let json = object(repaired.as_ref().map_or(&bytes, String::as_bytes));
        if let Some(operation) = json.as_ref().ok().and_then(|json| Line::parse(json, &setup)) {
            clients.push(line, &operation, &setup, &mut symbols).map_err(at_line)?;
            is_first = false;
            continue;
        }
        let (json, fields) = match json.and_then(split) {
            Ok(parsed) => parsed,
            Err(_) if !is_first && is_truncated(&bytes) => {
                truncated_line = Some(line);
                break;
            }
            Err(message) if is_first => return Err(at_line(shape::refusal(&message))),
            Err(message) => return Err(at_line(message)),
        };
        match fields.process {
            Some(process) if process.get() == r#""nemesis""# => nemesis.push(line, &fields, &setup),
            None if fields.format.is_some() && is_first => Setup::parse(json).map(|header| {
                // A run leaves out its model only where it has two.
                let model = header.model.or(model.filter(|_| header.run.is_none()));
                setup = Setup { model, ..header };
            }),
            None if fields.format.is_some() => {
                Err("a header belongs on the first line; keep each history in a file of its own".into())
            }
            None if fields.promises.is_some() => Err("a header needs `\"format\":1`; add it".into()),
            _ => Line::from_fields(&fields, &setup)
                .and_then(|operation| clients.push(line, &operation, &setup, &mut symbols)),
        }
        .map_err(at_line)?;
        is_first = false;
    }
    if is_first {
        return Err(LineError::new(1, "the file is empty; name a history that a run has written"));
    }
    let clients = clients.join(&setup, &mut symbols)?;
    let nemesis = nemesis.join(&setup)?;
    Ok(History { path: path.to_owned(), setup, symbols, clients, nemesis, truncated_line, import: None })
}

const ONE_PER_LINE: &str = "a history is JSON Lines, with one whole object on each line";

/// Replaces a line's invalid UTF-8, if it occurs only in fields that no check reads, such as a raw reply. Replacing it
/// in a name or a value could make two of them equal.
fn repair_utf8(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).err()?;
    let text = String::from_utf8_lossy(bytes).into_owned();
    let Fields { node, value, leader, group, key, format, .. } = serde_json::from_str(&text).ok()?;
    let checked = [node, value, leader, group, key];
    let is_corrupt = checked.iter().flatten().any(|raw| raw.get().contains(char::REPLACEMENT_CHARACTER));
    (format.is_none() && !is_corrupt).then_some(text)
}

/// The text of a line that begins as a JSON object.
fn object(bytes: &[u8]) -> Result<&str, String> {
    let json = str::from_utf8(bytes.trim_ascii_end())
        .map_err(|_| "the line is not UTF-8 text; unpack the file, or save it as UTF-8")?;
    // Serde would also accept a list, and read it as the fields in order.
    if !json.trim_ascii_start().starts_with('{') {
        return Err(format!("`{}` is not a JSON object; {ONE_PER_LINE}", text::excerpt(json, 40)));
    }
    Ok(json)
}

fn split(json: &str) -> Result<(&str, Fields<'_>), String> {
    match serde_json::from_str(json) {
        Ok(fields) => Ok((json, fields)),
        Err(error) => Err(format!("{} at column {}; {ONE_PER_LINE}", fields::cause(&error), error.column())),
    }
}

/// Whether a line that does not parse is the start of one that would, and the file ends there.
fn is_truncated(bytes: &[u8]) -> bool {
    let ends_early = |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).is_err_and(|it| it.is_eof());
    // A number that stops after its sign or its point counts as invalid, not as unfinished.
    !bytes.ends_with(b"\n")
        && bytes.trim_ascii_start().starts_with(b"{")
        && (ends_early(bytes) || ends_early(&[bytes, b"0"].concat()))
}
