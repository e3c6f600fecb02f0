//! The program's two streams: results on standard output, all else on standard error.

use std::io::{self, Write};

use anyhow::Context;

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
