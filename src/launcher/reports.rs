//! Writes the files that explain a result.

mod document;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::check::Findings;
use crate::history::History;
use crate::model::text;
use crate::report::{self, Digest};

pub use document::{Document, Refusal};

pub const PAGE: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const MARKDOWN: &str = "summary.md";
pub const RESULT: &str = "result.json";

/// The reports in a run's directory.
pub const OF_RUN: [(&str, Document); 3] =
    [(JUNIT, Document::JUnit), (MARKDOWN, Document::Summary), (PAGE, Document::Page)];

/// Refuses if one of the `files` would replace something in `dir` that dethrone did not write.
pub fn check_places(dir: &Path, files: &[(&str, Document)], otherwise: &str) -> Result<(), Refusal> {
    files.iter().try_for_each(|(name, document)| document.check_place(&dir.join(name), otherwise))
}

/// Replaces whatever is at `path`. Outside a directory that this command has made, call [`Document::check_place`] first.
pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| {
        format!(
            "cannot write {} (see to its directory and the free space)",
            text::printable(&path.to_string_lossy())
        )
    })
}

/// Writes what CI reads.
pub fn write_digest(dir: &Path, digest: &Digest) -> Result<()> {
    write(&dir.join(JUNIT), &report::junit(&[digest]))?;
    write(&dir.join(MARKDOWN), &report::markdown(digest))
}

/// Writes a run's reports into its directory. After a [`Refusal`], none has been written.
pub fn write_all(dir: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    check_places(dir, &OF_RUN, "write the page elsewhere with `dethrone check RUN --html FILE`")?;
    write_digest(dir, digest)?;
    write(&dir.join(PAGE), &report::page(history, findings, digest))
}

/// Writes the result of a run that has just ended, and its reports.
pub fn conclude(dir: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    check_places(dir, &[(RESULT, Document::Result)], "print the result with `dethrone check RUN --json`")?;
    write(&dir.join(RESULT), &format!("{:#}\n", report::json(history, findings)))?;
    write_all(dir, history, findings, digest)
}
