//! Remembers the lines of a program's output that a pattern finds, so that a probe can be answered from them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use regex::Regex;

use crate::agent::protocol::LogMatches;
use crate::model::text;

/// How many lines may pass between two questions before the earliest are forgotten.
const KEPT: usize = 64;

#[derive(Debug)]
pub struct Watcher {
    pub pattern: Regex,
    /// The latest lines. An empty one stands for a start of the program.
    lines: VecDeque<String>,
    count: u64,
    /// When the program was resumed, if it has printed no such line since.
    woke: Option<Instant>,
}

impl Watcher {
    pub fn new(pattern: &str) -> Result<Self> {
        Ok(Self {
            pattern: text::pattern(pattern).map_err(|why| anyhow!(why))?,
            lines: VecDeque::new(),
            count: 0,
            woke: None,
        })
    }

    pub fn see(&mut self, line: &str) {
        if self.pattern.is_match(line) {
            self.keep(line);
        }
    }

    /// What the last life of the program said does not hold for this one.
    pub fn see_start(&mut self) {
        self.keep("");
    }

    pub fn see_resume(&mut self) {
        self.woke = Some(Instant::now());
    }

    fn keep(&mut self, line: &str) {
        self.woke = None;
        self.lines.push_back(line.to_owned());
        self.lines.drain(..self.lines.len().saturating_sub(KEPT));
        self.count += 1;
    }

    /// The last line, and those before it that came after the first `known`. A program that is `silent`,
    /// for that reason, no longer stands by its last line. One that wakes from a pause has `grace` to take it back.
    pub fn recall(&self, known: Option<u64>, silent: Option<&str>, grace: Duration) -> LogMatches {
        let silent = silent.or(self
            .woke
            .filter(|woke| woke.elapsed() < grace)
            .map(|_| "the process has only just been resumed"));
        let news = known.map_or(0, |known| (self.count - known).min(self.lines.len() as u64) as usize);
        let mut passed = Vec::from_iter(self.lines.range(self.lines.len() - news..).cloned());
        let present = match silent {
            Some(why) => Err(why.to_owned()),
            None => {
                passed.pop();
                Ok(self.lines.back().cloned().unwrap_or_default())
            }
        };
        LogMatches { count: self.count, passed, present }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(600);

    #[test]
    fn lines_between_two_questions_are_told_once_and_a_start_forgets_the_last() {
        let mut watcher = Watcher::new("won|lost").unwrap();
        watcher.see_start();
        let known = Some(watcher.recall(None, None, GRACE).count);
        ["won 1", "noise", "lost 1"].into_iter().for_each(|line| watcher.see(line));
        let told = watcher.recall(known, None, GRACE);
        assert_eq!((told.passed, told.present), (vec!["won 1".to_owned()], Ok("lost 1".to_owned())));

        watcher.see("won 2");
        let told = watcher.recall(Some(told.count), Some("paused"), GRACE);
        assert_eq!((told.passed, told.present), (vec!["won 2".to_owned()], Err("paused".to_owned())));

        watcher.see_start();
        let told = watcher.recall(Some(told.count), None, GRACE);
        assert_eq!((told.passed, told.present), (Vec::new(), Ok(String::new())));
    }

    #[test]
    fn a_program_that_wakes_has_time_to_take_its_last_line_back() {
        let mut watcher = Watcher::new("won|lost").unwrap();
        watcher.see("won");
        watcher.see_resume();
        assert!(watcher.recall(None, None, GRACE).present.is_err());
        assert_eq!(watcher.recall(None, None, Duration::ZERO).present, Ok("won".to_owned()));
        watcher.see("lost");
        assert_eq!(watcher.recall(None, None, GRACE).present, Ok("lost".to_owned()));
    }
}
