//! Output: results go to standard output, everything else to standard error, and a summary to the CI job.

use std::fmt::Display;
use std::fs::OpenOptions;
use std::io::{self, Write};

use anyhow::{Context, Result};

/// Prints a result. A reader that closes the pipe early, such as `head`, is no error: the exit code still gives the
/// verdict.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result to standard output"),
    }
}

pub fn print_line(line: impl Display) -> Result<()> {
    print(&format!("{line}\n"))
}

/// Unlike `eprintln!`, this does not panic if standard error is closed. The text must be safe for a terminal.
pub fn print_stderr(text: impl Display) {
    _ = writeln!(io::stderr(), "{text}");
}

/// Formats one line, escapes its control characters, and prints it to standard error.
macro_rules! status {
    ($($format:tt)*) => {
        $crate::cli::output::print_stderr($crate::model::text::printable(&format!($($format)*)))
    };
}
pub(super) use status;

/// Under GitHub Actions, appends Markdown to the job's summary. A failure to do so does not affect the verdict.
pub fn add_job_summary(markdown: impl FnOnce() -> String) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let file = OpenOptions::new().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(format!("{}\n", markdown()).as_bytes())) {
        status!("warning: cannot add to the file that GITHUB_STEP_SUMMARY names: {error}");
    }
}
