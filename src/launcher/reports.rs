//! Writes the files that explain a result.

mod document;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::check::Findings;
use crate::history::History;
use crate::model::text;
use crate::report::{self, Digest};
use crate::source::ConfigError;

pub use document::Document;

pub const PAGE: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const MARKDOWN: &str = "summary.md";
pub const RESULT: &str = "result.json";

/// The reports in a run's directory.
pub const OF_RUN: [(&str, Document); 3] =
    [(JUNIT, Document::JUnit), (MARKDOWN, Document::Summary), (PAGE, Document::Page)];

/// Fails if one of the `files` would replace something in `dir` that dethrone did not write.
pub fn check_overwrites(dir: &Path, files: &[(&str, Document)], advice: &str) -> Result<(), ConfigError> {
    files.iter().try_for_each(|(name, document)| document.check_overwrite(&dir.join(name), advice))
}

/// Replaces whatever is at `path`. Outside a directory that this command has made, call [`Document::check_overwrite`] first.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let name = || text::printable(&path.to_string_lossy());
    fs::write(path, text)
        .with_context(|| format!("cannot write {} (check its directory and the free space)", name()))
}

/// Writes the JUnit and Markdown reports, which CI reads.
pub fn write_digest(dir: &Path, digest: &Digest) -> Result<()> {
    write(&dir.join(JUNIT), &report::junit(&[digest]))?;
    write(&dir.join(MARKDOWN), &report::markdown(digest))
}

/// Writes a run's reports into its directory. If a user's file is in the way, it writes none and returns a
/// [`ConfigError`].
pub fn write_all(dir: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    check_overwrites(dir, &OF_RUN, "write the page elsewhere with `dethrone check RUN --html FILE`")?;
    write_digest(dir, digest)?;
    write(&dir.join(PAGE), &report::page(history, findings, digest))
}

/// Writes the result of a run that has just ended, and its reports.
pub fn write_result(dir: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    let path = dir.join(RESULT);
    Document::Result.check_overwrite(&path, "print the result with `dethrone check RUN --json`")?;
    write(&path, &format!("{:#}\n", report::json(history, findings)))?;
    write_all(dir, history, findings, digest)
}
