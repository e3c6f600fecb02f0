//! Progress on standard error: one live line on a terminal, and elsewhere plain lines as things change.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::journal::Progress;
use crate::model::text;

/// The least time between plain lines, and the most: even where nothing changes, the run is alive.
const BUSY: Duration = Duration::from_millis(500);
const QUIET: Duration = Duration::from_secs(10);

pub enum Display {
    Live(ProgressBar),
    Plain { state: String, time: Option<Instant> },
    Hidden,
}

impl Display {
    pub fn new(wanted: bool) -> Self {
        let capable =
            std::io::stderr().is_terminal() && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        match (wanted, capable) {
            (false, _) => Self::Hidden,
            (true, false) => Self::Plain { state: String::new(), time: None },
            (true, true) => {
                let style =
                    ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
                Self::Live(ProgressBar::new_spinner().with_style(style))
            }
        }
    }

    /// Shows what is being done before the run can begin. A milestone is never left out.
    pub fn prepare(&mut self, doing: &str, is_milestone: bool) {
        if let (Self::Plain { time, .. }, true) = (&mut *self, is_milestone) {
            *time = None;
        }
        self.update(doing, doing);
    }

    pub fn show(&mut self, progress: &Progress) {
        let state = format!("{} | {}", progress.doing, progress.leaders);
        self.update(&state, &format!("{:5.1} s  {state} | {}", progress.time as f64 / 1e9, progress.counts));
    }

    /// `now` is the part of `line` whose change is news.
    pub fn update(&mut self, now: &str, line: &str) {
        match self {
            Self::Live(bar) => {
                bar.set_message(text::printable(line));
                bar.tick();
            }
            Self::Plain { state, time } => {
                if time.is_none_or(|time| time.elapsed() > if state == now { QUIET } else { BUSY }) {
                    (*state, *time) = (now.to_owned(), Some(Instant::now()));
                    self.say(&text::printable(line));
                }
            }
            Self::Hidden => {}
        }
    }

    /// Prints a line that stays.
    pub fn say(&self, line: &str) {
        // Progress that cannot be shown is no reason to lose a run.
        let print = || drop(writeln!(std::io::stderr(), "{line}"));
        match self {
            Self::Live(bar) => bar.suspend(print),
            _ => print(),
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Self::Live(bar) = self {
            bar.finish_and_clear();
        }
    }
}
