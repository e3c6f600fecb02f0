//! Where the program speaks: results on standard output, all else on standard error, and the summary of a CI job.

use std::fs::OpenOptions;
use std::io::{self, Write};

use anyhow::Context;

use super::Failure;
use crate::launcher::reports::Refusal;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::bad_input(refusal)
    }
}

/// Prints a result. A reader that has seen enough, such as `head`, changes nothing: the exit code
/// still gives the verdict.
pub fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result to standard output"),
    }
}

/// Prints a line for a person. If standard error is closed, the exit code is all that is left.
pub fn remark(line: &str) {
    _ = writeln!(io::stderr(), "{line}");
}

/// Adds Markdown to the summary of a job of GitHub Actions, if this is one. A verdict does not depend on that.
pub fn tell_github(markdown: impl FnOnce() -> String) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let file = OpenOptions::new().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(format!("{}\n", markdown()).as_bytes())) {
        remark(&format!("warning: cannot add to the file that GITHUB_STEP_SUMMARY names: {error}"));
    }
}
