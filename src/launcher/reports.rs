//! Writes the files that explain a result.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::check::Findings;
use crate::history::History;
use crate::model::text;
use crate::report::{self, Digest};

pub const PAGE: &str = "report.html";
pub const JUNIT: &str = "junit.xml";
pub const MARKDOWN: &str = "summary.md";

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

/// Writes a run's reports into its folder.
pub fn write_all(folder: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    write_digest(folder, digest)?;
    write(&folder.join(PAGE), &report::page(history, findings, digest))
}

/// Writes the result of a run that has just ended, and its reports.
pub fn conclude(folder: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    write(&folder.join("result.json"), &format!("{:#}\n", report::json(history, findings)))?;
    write_all(folder, history, findings, digest)
}
