//! Remembers the lines of a program's output that match a pattern, so that a probe can be answered from them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use regex::Regex;

use crate::model::text;
use crate::transport::LogMatches;

/// How many matching lines are kept between two queries.
const MAX_LINES: usize = 64;

#[derive(Debug)]
pub struct LogWatcher {
    pub pattern: Regex,
    /// The latest lines. An empty one stands for a start of the program.
    lines: VecDeque<String>,
    count: u64,
    /// When the program was resumed, if it has printed no matching line since.
    resumed_at: Option<Instant>,
}

impl LogWatcher {
    pub fn new(pattern: &str) -> Result<Self> {
        let pattern = text::compile_regex(pattern).map_err(|why| anyhow!(why))?;
        Ok(Self { pattern, lines: VecDeque::new(), count: 0, resumed_at: None })
    }

    pub fn on_line(&mut self, line: &str) {
        if self.pattern.is_match(line) {
            self.keep(line);
        }
    }

    /// A line from before a restart says nothing about the new process.
    pub fn on_start(&mut self) {
        self.keep("");
    }

    pub fn on_resume(&mut self) {
        self.resumed_at = Some(Instant::now());
    }

    fn keep(&mut self, line: &str) {
        self.resumed_at = None;
        self.lines.push_back(line.to_owned());
        self.lines.drain(..self.lines.len().saturating_sub(MAX_LINES));
        self.count += 1;
    }

    /// Returns the last matching line, and the others after the first `known`. The last line does not count as the
    /// present state if the program is `unavailable`, or within `grace` of a resume, when it may still correct it.
    pub fn query(&self, known: Option<u64>, unavailable: Option<&str>, grace: Duration) -> LogMatches {
        let just_resumed = self.resumed_at.is_some_and(|resumed_at| resumed_at.elapsed() < grace);
        let unavailable = unavailable.or(just_resumed.then_some("the process has only just been resumed"));
        let new_lines = known.map_or(0, |known| (self.count - known).min(self.lines.len() as u64) as usize);
        let mut superseded = Vec::from_iter(self.lines.range(self.lines.len() - new_lines..).cloned());
        let last = match unavailable {
            Some(why) => Err(why.to_owned()),
            None => {
                superseded.pop();
                Ok(self.lines.back().cloned().unwrap_or_default())
            }
        };
        LogMatches { count: self.count, superseded, last }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(600);

    #[test]
    fn lines_between_two_queries_are_returned_once_and_a_start_forgets_the_last() {
        let mut watcher = LogWatcher::new("won|lost").unwrap();
        watcher.on_start();
        let known = Some(watcher.query(None, None, GRACE).count);
        ["won 1", "noise", "lost 1"].into_iter().for_each(|line| watcher.on_line(line));
        let matches = watcher.query(known, None, GRACE);
        assert_eq!((matches.superseded, matches.last), (vec!["won 1".to_owned()], Ok("lost 1".to_owned())));

        watcher.on_line("won 2");
        let matches = watcher.query(Some(matches.count), Some("paused"), GRACE);
        assert_eq!((matches.superseded, matches.last), (vec!["won 2".to_owned()], Err("paused".to_owned())));

        watcher.on_start();
        let matches = watcher.query(Some(matches.count), None, GRACE);
        assert_eq!((matches.superseded, matches.last), (Vec::new(), Ok(String::new())));
    }

    #[test]
    fn a_program_that_wakes_has_time_to_take_its_last_line_back() {
        let mut watcher = LogWatcher::new("won|lost").unwrap();
        watcher.on_line("won");
        watcher.on_resume();
        assert!(watcher.query(None, None, GRACE).last.is_err());
        assert_eq!(watcher.query(None, None, Duration::ZERO).last, Ok("won".to_owned()));
        watcher.on_line("lost");
        assert_eq!(watcher.query(None, None, GRACE).last, Ok("lost".to_owned()));
    }
}
