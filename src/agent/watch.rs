//! Remembers the lines of a program's output that a pattern finds, so that a probe can be answered from them.

use std::collections::VecDeque;

use anyhow::{Result, anyhow};
use regex::Regex;

use super::protocol::Recollection;
use crate::model::text;

/// How many lines may pass between two questions before the earliest are forgotten.
const KEPT: usize = 64;

#[derive(Debug)]
pub struct Watcher {
    pub pattern: Regex,
    /// The latest lines. An empty one stands for a start of the program.
    lines: VecDeque<String>,
    count: u64,
}

impl Watcher {
    pub fn new(pattern: &str) -> Result<Self> {
        Ok(Self {
            pattern: text::pattern(pattern).map_err(|why| anyhow!(why))?,
            lines: VecDeque::new(),
            count: 0,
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

    fn keep(&mut self, line: &str) {
        self.lines.push_back(line.to_owned());
        self.lines.drain(..self.lines.len().saturating_sub(KEPT));
        self.count += 1;
    }

    /// The last line, and those before it that came after the first `known`. A program that is `silent`,
    /// for that reason, no longer stands by its last line.
    pub fn recall(&self, known: Option<u64>, silent: Option<&str>) -> Recollection {
        let news = known.map_or(0, |known| (self.count - known).min(self.lines.len() as u64) as usize);
        let mut passed = Vec::from_iter(self.lines.range(self.lines.len() - news..).cloned());
        let present = match silent {
            Some(why) => Err(why.to_owned()),
            None => {
                passed.pop();
                Ok(self.lines.back().cloned().unwrap_or_default())
            }
        };
        Recollection { count: self.count, passed, present }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_between_two_questions_are_told_once_and_a_start_forgets_the_last() {
        let mut watcher = Watcher::new("won|lost").unwrap();
        watcher.see_start();
        let known = Some(watcher.recall(None, None).count);
        ["won 1", "noise", "lost 1"].into_iter().for_each(|line| watcher.see(line));
        let told = watcher.recall(known, None);
        assert_eq!((told.passed, told.present), (vec!["won 1".to_owned()], Ok("lost 1".to_owned())));

        watcher.see("won 2");
        let told = watcher.recall(Some(told.count), Some("paused"));
        assert_eq!((told.passed, told.present), (vec!["won 2".to_owned()], Err("paused".to_owned())));

        watcher.see_start();
        let told = watcher.recall(Some(told.count), None);
        assert_eq!((told.passed, told.present), (Vec::new(), Ok(String::new())));
    }
}
