//! Finds the lines in which a program reports its work, and bounds the time at which it printed each.

use std::time::Duration;

use anyhow::{Result, anyhow};
use regex::Regex;

use crate::agent::event::{AgentEvent, WorkLine};
use crate::history::WorkEvent;
use crate::model::text;

/// The smallest of the usual buffers, that of the C library, holds 4 KiB.
const BUFFER_BYTES: usize = 4000;

const MAX_NOTE_CHARS: usize = 200;

#[derive(Debug, Default)]
pub struct WorkWatcher {
    /// The first pattern that matches a line decides.
    patterns: Vec<(WorkEvent, Regex)>,
    /// The lines that have matched since they were last reported.
    found: Vec<WorkLine>,
}

impl WorkWatcher {
    pub fn new(patterns: &[(WorkEvent, String)]) -> Result<Self> {
        let compiled = patterns.iter().map(|(event, pattern)| Ok((*event, text::compile_regex(pattern)?)));
        let patterns = compiled.collect::<Result<_, String>>().map_err(|why| anyhow!(why))?;
        Ok(Self { patterns, found: Vec::new() })
    }

    pub fn is_watching(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// `since` is a reading of the host's monotonic clock from before the program began to print the line.
    pub fn on_line(&mut self, program: &str, line: &str, since: Duration) {
        let mut matches = self.patterns.iter().filter_map(|(event, it)| Some((*event, it.captures(line)?)));
        self.found.extend(matches.next().map(|(event, captures)| WorkLine {
            program: program.to_owned(),
            event,
            key: captures.name("key").map(|key| key.as_str().to_owned()),
            text: text::excerpt(line, MAX_NOTE_CHARS),
            since,
            is_batched: false,
        }));
    }

    /// Reports the lines that were found in one read of this many bytes.
    pub fn report(&mut self, bytes: usize, events: &mut Vec<AgentEvent>) {
        let is_batched = bytes >= BUFFER_BYTES && self.found.len() > 1;
        events.extend(self.found.drain(..).map(|line| AgentEvent::Work(WorkLine { is_batched, ..line })));
    }
}
