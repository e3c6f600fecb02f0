//! Writes the files that explain a result, for every command that has one.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use super::output::remark;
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

/// Writes a run's reports into its folder.
pub fn write_all(folder: &Path, history: &History, findings: &Findings, digest: &Digest) -> Result<()> {
    write(&folder.join(JUNIT), &report::junit(&[digest]))?;
    write(&folder.join(MARKDOWN), &report::markdown(digest))?;
    write(&folder.join(PAGE), &report::page(history, findings, digest))
}

/// Adds Markdown to the summary of a job of GitHub Actions, if this is one. A verdict does not depend on that.
pub fn tell_github(markdown: impl FnOnce() -> String) {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return };
    let file = OpenOptions::new().append(true).create(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(format!("{}\n", markdown()).as_bytes())) {
        remark(&format!("warning: cannot add to the file that GITHUB_STEP_SUMMARY names: {error}"));
    }
}
