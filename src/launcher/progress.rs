//! Progress on standard error: one live line on a terminal, and elsewhere plain lines as things change.

use std::io::{IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};

use crate::journal::Progress;
use crate::model::text;

/// The least time between plain lines, and the most: even where nothing changes, the run is alive.
const BUSY_NANOS: u64 = 500_000_000;
const QUIET_NANOS: u64 = 10_000_000_000;

pub enum Display {
    Live(ProgressBar),
    Plain { state: String, time: Option<u64> },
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

    pub fn show(&mut self, progress: &Progress) {
        let now = text::printable(&format!("{} | {}", progress.doing, progress.leaders));
        let line = format!("{:5.1} s  {now} | {}", progress.time as f64 / 1e9, progress.counts);
        match self {
            Self::Live(bar) => {
                bar.set_message(line);
                bar.tick();
            }
            Self::Plain { state, time } => {
                let gap = if *state == now { QUIET_NANOS } else { BUSY_NANOS };
                if time.is_none_or(|time| progress.time > time + gap) {
                    (*state, *time) = (now, Some(progress.time));
                    self.say(&line);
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
