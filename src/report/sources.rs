//! What a report reads besides the parsed history: its raw lines, and the files of the run's directory.
//!
//! Whatever is missing or damaged is left out, since a report must come of any history that could be checked.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::check::Violation;
use crate::history::{History, as_text};
use crate::model::text;

const LONGEST_TEXT: usize = 500;
/// How many of a node's last log lines a violation shows, and for how many nodes.
const LAST_LINES: usize = 10;
const MOST_LOGS: usize = 3;
const LARGEST_FILE_BYTES: u64 = 64 << 10;

/// What an operation's line says for a person.
#[derive(Default)]
pub struct Raw {
    pub request: Option<String>,
    /// The reply, or else why there was none.
    pub reply: Option<String>,
    /// The line itself, where it has neither.
    pub line: Option<String>,
}

/// Calls `see` with each line of a file and its number, until that returns false. A pipe cannot be read again.
fn each_line(path: &Path, mut see: impl FnMut(usize, &[u8]) -> bool) {
    let Some(file) = path.is_file().then(|| File::open(path).and_then(as_text).ok()).flatten() else {
        return;
    };
    let (mut source, mut bytes) = (BufReader::with_capacity(1 << 16, file), Vec::new());
    for number in 1.. {
        bytes.clear();
        if source.read_until(b'\n', &mut bytes).unwrap_or(0) == 0 || !see(number, bytes.trim_ascii_end()) {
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
    let words = |raw: &RawValue| {
        text::excerpt(
            &serde_json::from_str::<String>(raw.get()).unwrap_or_else(|_| raw.get().to_owned()),
            LONGEST_TEXT,
        )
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
                    let reply = reply.map(words).or(error.map(|error| format!("none: {}", words(error))));
                    Raw { request: request.map(words), reply, line: None }
                }
                _ => Raw { line: Some(text::excerpt(&line, LONGEST_TEXT)), ..Raw::default() },
            };
            found.insert(number, raw);
        }
        !wanted.is_empty()
    });
    found
}

/// The directory of a history that a run of ours wrote.
fn dir(history: &History) -> Option<&Path> {
    history.setup.run.as_ref().and(history.path.parent())
}

/// The beginning of a file in the run's directory.
pub fn saved(history: &History, name: &str) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(dir(history)?.join(name)).ok()?.take(LARGEST_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    let more = if bytes.len() as u64 == LARGEST_FILE_BYTES { "…" } else { "" };
    Some(format!("{}{more}", String::from_utf8_lossy(&bytes)))
}

/// Calls `see` with the node, the time and the text of each line of the run's logs.
pub fn each_log_line(history: &History, mut see: impl FnMut(&str, u64, &str)) {
    for (node, log) in logs(history) {
        each_stamped_line(&log, |time, text| see(&node, time, text));
    }
}

/// For the nodes that a violation names, the last lines that each had printed by its end. A line that only repeats the
/// one before it is left out, since a crash loop would otherwise show nothing else.
pub fn last_log_lines(history: &History, violation: &Violation) -> Vec<(String, Vec<String>)> {
    if violation.logs_of.is_empty() {
        return Vec::new();
    }
    // The log has its times to the microsecond.
    let end = violation.time.saturating_add(violation.duration.unwrap_or(0)).saturating_add(1000);
    let named = logs(history).filter(|(node, _)| violation.logs_of.iter().any(|own| own.as_str() == node));
    let tail = |(node, log): (String, PathBuf)| {
        let mut lines = VecDeque::<String>::new();
        each_stamped_line(&log, |time, text| {
            let text = text::excerpt(text, LONGEST_TEXT);
            if time <= end && lines.back() != Some(&text) {
                lines.push_back(text);
                lines.drain(..lines.len().saturating_sub(LAST_LINES));
            }
        });
        (!lines.is_empty()).then(|| (node, lines.into()))
    };
    named.filter_map(tail).take(MOST_LOGS).collect()
}

/// Each node that has a log, with its file.
fn logs(history: &History) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = dir(history).and_then(|dir| dir.join("logs").read_dir().ok());
    let mut logs: Vec<PathBuf> = entries.into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    logs.sort();
    logs.into_iter().map(|log| (log.file_stem().unwrap_or_default().to_string_lossy().into_owned(), log))
}

fn each_stamped_line(log: &Path, mut see: impl FnMut(u64, &str)) {
    let mut time = 0;
    each_line(log, |_, bytes| {
        let line = String::from_utf8_lossy(bytes);
        let stamped = line
            .trim_start()
            .split_once(' ')
            .and_then(|(stamp, rest)| Some((stamp.parse::<f64>().ok()?, rest)));
        time = stamped.map_or(time, |(seconds, _)| (seconds * 1e9).round() as u64);
        let rest = stamped.map_or(&*line, |(_, rest)| rest);
        see(time, rest.strip_prefix("main | ").unwrap_or(rest));
        true
    });
}
