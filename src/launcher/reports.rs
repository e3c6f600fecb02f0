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

/// The reports in a run's folder.
pub const OF_RUN: [(&str, Document); 3] =
    [(JUNIT, Document::JUnit), (MARKDOWN, Document::Summary), (PAGE, Document::Page)];

/// Refuses if one of the `files` would replace something in `folder` that dethrone did not write.
pub fn check_places(folder: &Path, files: &[(&str, Document)], otherwise: &str) -> Result<(), Refusal> {
    files.iter().try_for_each(|(name, document)| document.check_place(&folder.join(name), otherwise))
}

/// Replaces whatever is at `path`. Outside a folder that this command has made, call [`Document::check_place`] first.
pub fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| {
        format!(
            "cannot write {} (see to its folder and the free space)",
            text::printable(&path.to_string_lossy())
        )
    })
}

/// Writes what CI reads.
pub fn write_digest(folder: &Path, digest: &Digest) -> Result<()> {
    write(&folder.join(JUNIT), &report::junit(&[digest]))?;
    write(&folder.join(MARKDOWN), &report::markdown(digest))
}

/// Writes a run's reports into its folder. After a [`Refusal`], none has been written.
pub fn write_all(folder: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    check_places(folder, &OF_RUN, "write the page elsewhere with `dethrone check RUN --html FILE`")?;
    write_digest(folder, digest)?;
    write(&folder.join(PAGE), &report::page(history, findings, digest))
}

/// Writes the result of a run that has just ended, and its reports.
pub fn conclude(folder: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    check_places(folder, &[(RESULT, Document::Result)], "print the result with `dethrone check RUN --json`")?;
    write(&folder.join(RESULT), &format!("{:#}\n", report::json(history, findings)))?;
    write_all(folder, history, findings, digest)
}
