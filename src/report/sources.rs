//! What a report reads besides the parsed history: its raw lines, and the files of the run's directory.
//!
//! Anything missing or damaged is left out, since every history that can be checked must get a report.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::check::Violation;
use crate::history::{History, as_text};
use crate::model::text::excerpt;

pub const MAX_TEXT_CHARS: usize = 500;
/// A violation shows this many of a node's last log lines, for at most `MAX_LOGS` nodes.
const LAST_LINES: usize = 10;
const MAX_LOGS: usize = 3;
const MAX_FILE_BYTES: u64 = 64 << 10;

/// The text that an operation's line in the history has for people.
#[derive(Clone, Default, Serialize)]
pub struct Raw {
    pub request: Option<String>,
    /// The reply, or the reason why there was none.
    pub reply: Option<String>,
    /// The whole line, if it has no request and no reply.
    pub line: Option<String>,
}

/// Calls `visit` with each line and its number, until it returns false. A pipe is skipped: it cannot be read twice.
fn each_line(path: &Path, mut visit: impl FnMut(usize, &[u8]) -> bool) {
    let Some(file) = path.is_file().then(|| File::open(path).and_then(as_text).ok()).flatten() else {
        return;
    };
    let (mut source, mut bytes) = (BufReader::with_capacity(1 << 16, file), Vec::new());
    for number in 1.. {
        bytes.clear();
        if source.read_until(b'\n', &mut bytes).unwrap_or(0) == 0 || !visit(number, bytes.trim_ascii_end()) {
            return;
        }
    }
}

pub fn raw_lines(history: &History, mut wanted: BTreeSet<usize>) -> HashMap<usize, Raw> {
    #[derive(Deserialize)]
    struct Fields<'a> {
        #[serde(borrow)]
        request: Option<&'a RawValue>,
        reply: Option<&'a RawValue>,
        error: Option<&'a RawValue>,
    }
    let text = |raw: &RawValue| {
        let unquoted: String = serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
        excerpt(&unquoted, MAX_TEXT_CHARS)
    };
    let mut found = HashMap::new();
    if history.import.as_ref().is_some_and(|import| import.is_numbered) {
        return found;
    }
    each_line(&history.path, |number, bytes| {
        if wanted.first() == Some(&number) {
            wanted.pop_first();
            let line = String::from_utf8_lossy(bytes);
            let raw = match serde_json::from_str(&line) {
                Ok(Fields { request, reply, error }) if request.or(reply).is_some() => {
                    let reply = reply.map(text).or(error.map(|error| format!("none: {}", text(error))));
                    Raw { request: request.map(text), reply, line: None }
                }
                _ => Raw { line: Some(excerpt(&line, MAX_TEXT_CHARS)), ..Raw::default() },
            };
            found.insert(number, raw);
        }
        !wanted.is_empty()
    });
    found
}

/// The directory of the history, if one of our runs wrote it.
fn run_dir(history: &History) -> Option<&Path> {
    history.setup.run.as_ref().and(history.path.parent())
}

/// The beginning of a file in the run's directory.
pub fn saved_file(history: &History, name: &str) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(run_dir(history)?.join(name)).ok()?.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let more = if bytes.len() as u64 == MAX_FILE_BYTES { "…" } else { "" };
    Some(format!("{}{more}", String::from_utf8_lossy(&bytes)))
}

/// For each node that a violation names, the last lines that it had printed when the violation ended. Repeated lines
/// are left out, since a crash loop would otherwise show nothing else.
pub fn last_log_lines(history: &History, violation: &Violation) -> Vec<(String, Vec<String>)> {
    if violation.logs_of.is_empty() {
        return Vec::new();
    }
    // Times in a log are rounded to the microsecond.
    let end = violation.time.saturating_add(violation.duration.unwrap_or(0)).saturating_add(1000);
    let named =
        logs(history).filter(|(node, _)| violation.logs_of.iter().any(|wanted| wanted.as_str() == node));
    let tail = |(node, log): (String, PathBuf)| {
        let mut lines = VecDeque::<String>::new();
        each_log_line(&log, |time, text| {
            let text = excerpt(text, MAX_TEXT_CHARS);
            if time <= end && lines.back() != Some(&text) {
                lines.push_back(text);
                lines.drain(..lines.len().saturating_sub(LAST_LINES));
            }
        });
        (!lines.is_empty()).then(|| (node, lines.into()))
    };
    named.filter_map(tail).take(MAX_LOGS).collect()
}

/// Whether some node has printed a line that `matches`.
pub fn any_log_line(history: &History, matches: impl Fn(&str) -> bool) -> bool {
    logs(history).any(|(_, log)| {
        let mut has_matched = false;
        each_log_line(&log, |_, text| has_matched = has_matched || matches(text));
        has_matched
    })
}

/// Each node that has a log, with the log's path.
pub fn logs(history: &History) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = run_dir(history).and_then(|dir| dir.join("logs").read_dir().ok());
    let logs = BTreeSet::from_iter(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
    logs.into_iter().map(|log| (log.file_stem().unwrap_or_default().to_string_lossy().into_owned(), log))
}

/// Calls `visit` with the time and the text of each line. A line without a time has that of the line before it.
pub fn each_log_line(log: &Path, mut visit: impl FnMut(u64, &str)) {
    let mut time = 0;
    each_line(log, |_, bytes| {
        let line = String::from_utf8_lossy(bytes);
        let mut text = &*line;
        if let Some((stamp, rest)) = line.trim_start().split_once(' ')
            && let Ok(seconds) = stamp.parse::<f64>()
        {
            (time, text) = ((seconds * 1e9).round() as u64, rest);
        }
        visit(time, text.strip_prefix("main | ").unwrap_or(text));
        true
    });
}
