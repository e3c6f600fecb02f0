//! Follows the file to which a program writes its assertions, in the format of Antithesis's SDKs.
//!
//! An SDK truncates the file as it starts, so it is read while it grows, and once more before each restart. It cannot
//! be a pipe, since the Go SDK gives up on a file that it cannot truncate.

use std::collections::HashSet;
use std::fs::{self, File, Permissions};
use std::io::{BufRead, BufReader, Read, Result, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, from_slice};

use crate::agent::event::AgentEvent;
use crate::history::{CheckResult, CheckVerdict};
use crate::model::{OwnKind, Property, text};

/// Memory that every runtime lets a node write to, and that no disk fault treats as the node's data.
const PARENT_DIR: &str = "/dev/shm";
const FILE: &str = "sdk.jsonl";

const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_RESULTS: usize = 10_000;

#[derive(Deserialize)]
struct Assertion {
    hit: bool,
    condition: bool,
    display_type: DisplayType,
    message: String,
    #[serde(default)]
    details: Value,
    #[serde(default)]
    location: Value,
}

#[derive(Deserialize)]
enum DisplayType {
    Always,
    AlwaysOrUnreachable,
    Sometimes,
    Reachable,
    Unreachable,
}

impl Assertion {
    /// A line with `hit: false` only declares the assertion.
    fn result(self) -> CheckResult {
        use CheckVerdict::{Inconclusive, Passed, Violated};
        use DisplayType::{Always, AlwaysOrUnreachable, Reachable, Sometimes, Unreachable};
        let (verdict, what) = match (self.display_type, self.hit, self.condition) {
            (Always | AlwaysOrUnreachable, true, false) => (Violated, "the assertion was false"),
            (Unreachable, true, _) => (Violated, "the program reached what should be unreachable"),
            (Always | Sometimes | Reachable, false, _) => (Inconclusive, "the assertion was never reached"),
            (Sometimes, true, false) => (Inconclusive, "the assertion was reached, but never true"),
            (AlwaysOrUnreachable | Unreachable, false, _)
            | (Always | AlwaysOrUnreachable | Sometimes, true, true)
            | (Reachable, true, _) => (Passed, "the assertion held"),
        };
        let mut note = what.to_owned();
        if let Some(file) = self.location["file"].as_str() {
            note += &format!(", at {file}:{}", self.location["begin_line"].as_u64().unwrap_or(0));
        }
        if verdict == Violated && self.details.as_object().is_some_and(|details| !details.is_empty()) {
            note += &format!(", with {}", self.details);
        }
        if verdict == Inconclusive {
            note += "; a hunt or a longer run may get there";
        }
        let label =
            if self.message.is_empty() { "unnamed".to_owned() } else { text::excerpt(&self.message, 200) };
        CheckResult::new(Property::own(OwnKind::Assert, &label), verdict, text::excerpt(&note, 600))
    }
}

#[derive(Debug)]
pub struct AssertionFile {
    dir: PathBuf,
    offset: u64,
    /// The name and the verdict of each result that has been reported, and whether its assertion was hit.
    reported: HashSet<(&'static str, u8, bool)>,
}

impl AssertionFile {
    /// The file of the node's program with this number.
    pub fn new(number: usize) -> Self {
        let dir = Path::new(PARENT_DIR).join(format!("dethrone-assertions-{number}"));
        Self { dir, offset: 0, reported: HashSet::new() }
    }

    /// Clears the file for a new start of the program. Returns the variables that tell the program where it is.
    pub fn reset(&mut self) -> Result<[(String, String); 2]> {
        let path = self.dir.join(FILE);
        fs::create_dir_all(&self.dir)?;
        File::create(&path)?.set_permissions(Permissions::from_mode(0o666))?;
        self.offset = 0;
        let variables = [("ANTITHESIS_SDK_LOCAL_OUTPUT", &path), ("ANTITHESIS_OUTPUT_DIR", &self.dir)];
        Ok(variables.map(|(name, path)| (name.to_owned(), path.display().to_string())))
    }

    /// Reads the whole lines that are new, and a last object with no line break. The file is missing while its node has no power.
    pub fn drain(&mut self, events: &mut Vec<AgentEvent>) -> Result<()> {
        let mut file = File::options().read(true).write(true).open(self.dir.join(FILE))?;
        let length = file.metadata()?.len();
        if length == self.offset {
            return Ok(());
        }
        self.offset = file.seek(SeekFrom::Start(if length < self.offset { 0 } else { self.offset }))?;
        let (mut lines, mut line) = (BufReader::new(&file).take(length - self.offset), Vec::new());
        while let count @ 1.. = (&mut lines).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?
            && (line.ends_with(b"\n")
                || count as u64 == MAX_LINE_BYTES
                || from_slice::<IgnoredAny>(&line).is_ok())
        {
            self.offset += count as u64;
            events.extend(self.read_line(&std::mem::take(&mut line)).map(AgentEvent::Assertion));
        }
        // What has been read is freed, so that a program which reports every evaluation cannot fill the memory.
        let free = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&file, free, 0, self.offset as i64)?)
    }

    pub(super) fn read_line(&mut self, line: &[u8]) -> Option<CheckResult> {
        // A writer that kept its position while another truncated the file leaves zeros before its next line.
        let line = line.rsplit(|byte| *byte == 0).next()?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
        let assertion = from_slice(line).and_then(|mut line: Value| {
            serde_json::from_value::<Option<Assertion>>(
                line.get_mut("antithesis_assert").map(Value::take).into(),
            )
        });
        let error =
            |label, note| CheckResult::new(Property::own(OwnKind::Assert, label), CheckVerdict::Error, note);
        let (was_hit, result) = match assertion {
            _ if line.is_empty() => return None,
            Ok(None) => return None,
            // A name is kept for the life of the agent, so none is made past the limit.
            _ if self.reported.len() >= MAX_RESULTS => {
                let advice = "give each assertion a fixed message";
                (true, error("too-many", format!("the program has over {MAX_RESULTS} results; {advice}")))
            }
            Ok(Some(assertion)) => (assertion.hit, assertion.result()),
            Err(cause) => {
                let (line, cause) =
                    (text::excerpt_of_bytes(line, 100), text::excerpt(&cause.to_string(), 200));
                let advice =
                    "write one JSON object on each line, of less than 1 MiB, as Antithesis's SDKs do";
                (true, error("unreadable", format!("`{line}` is no assertion ({cause}); {advice}")))
            }
        };
        self.reported.insert((result.name.name(), result.verdict as u8, was_hit)).then_some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(message: &str) -> String {
        let fields = r#""hit": true, "condition": true, "display_type": "Always""#;
        format!(r#"{{"antithesis_assert": {{{fields}, "message": "{message}"}}}}"#)
    }

    #[test]
    fn results_past_the_limit_become_one_error() {
        let mut file = AssertionFile::new(0);
        let lines = (0..MAX_RESULTS + 5).map(|number| line(&number.to_string()));
        let results = lines.filter_map(|line| file.read_line(line.as_bytes())).skip(MAX_RESULTS);
        assert_eq!(Vec::from_iter(results.map(|result| result.name.name())), ["assert:too-many"]);
    }

    #[test]
    fn a_first_assertion_may_follow_a_byte_order_mark() {
        let result =
            AssertionFile::new(0).read_line(format!("\u{feff}{}\r\n", line("holds")).as_bytes()).unwrap();
        assert_eq!((result.name.name(), result.verdict), ("assert:holds", CheckVerdict::Passed));
    }
}
