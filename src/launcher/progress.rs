//! Progress on standard error: one live line on a terminal, and elsewhere plain lines as things change.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::journal::Progress;
use crate::model::text;

/// The time between plain lines while the state changes.
const MIN_INTERVAL: Duration = Duration::from_millis(500);
/// The time after which an unchanged state is printed again, to show that the run is alive.
const MAX_INTERVAL: Duration = Duration::from_secs(10);

pub enum ProgressDisplay {
    /// The bar clears its line when it is dropped.
    Live(ProgressBar),
    Plain {
        last_state: String,
        last_printed: Option<Instant>,
    },
    Hidden,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        if !std::io::stderr().is_terminal() || !std::env::var("TERM").is_ok_and(|term| term != "dumb") {
            return Self::Plain { last_state: String::new(), last_printed: None };
        }
        let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid");
        Self::Live(ProgressBar::new_spinner().with_style(style))
    }

    /// Shows a step of the start-up, however recently the last line was printed.
    pub fn milestone(&mut self, step: &str) {
        if let Self::Plain { last_printed, .. } = self {
            *last_printed = None;
        }
        self.update(step, step);
    }

    pub fn show(&mut self, progress: &Progress) {
        let state = format!("{} | {}", progress.faults, progress.leaders);
        self.update(&state, &format!("{:5.1} s  {state} | {}", progress.time as f64 / 1e9, progress.counts));
    }

    /// `state` is the part of `line` whose change deserves a new plain line.
    pub fn update(&mut self, state: &str, line: &str) {
        match self {
            Self::Live(bar) => {
                bar.set_message(text::printable(line));
                bar.tick();
            }
            Self::Plain { last_state, last_printed } => {
                let interval = if last_state == state { MAX_INTERVAL } else { MIN_INTERVAL };
                if last_printed.is_none_or(|time| time.elapsed() > interval) {
                    (*last_state, *last_printed) = (state.to_owned(), Some(Instant::now()));
                    self.say(&text::printable(line));
                }
            }
            Self::Hidden => {}
        }
    }

    /// Prints a line that the live line does not overwrite.
    pub fn say(&self, line: &str) {
        // Progress that cannot be shown is no reason to lose a run.
        let print = || drop(writeln!(std::io::stderr(), "{line}"));
        match self {
            Self::Live(bar) => bar.suspend(print),
            _ => print(),
        }
    }
}
