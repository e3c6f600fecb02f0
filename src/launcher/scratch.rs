//! Removes the directory of a run that is not kept. Files that somebody else has put there stay.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::reports;
use crate::workload::Workload;

const LOGS: &str = "logs";

pub struct TempRunDir {
    /// `None` once the directory is kept.
    dir: Option<PathBuf>,
    /// The files that the run wrote.
    files: Vec<PathBuf>,
}

impl TempRunDir {
    /// Takes a directory that has just been begun, so that every file in it is the run's. Only logs are added later.
    pub fn new(dir: &Path, workload: &Workload) -> Self {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let begun = entries.map(|entry| entry.path()).filter(|path| path.is_file());
        let logs = workload.containers().map(|member| dir.join(LOGS).join(format!("{}.log", member.name)));
        Self { dir: Some(dir.to_owned()), files: begun.chain(logs).collect() }
    }

    /// Keeps the directory. Only the first call returns its path.
    pub fn keep(&mut self) -> Option<PathBuf> {
        self.dir.take()
    }
}

impl Drop for TempRunDir {
    fn drop(&mut self) {
        let Some(dir) = &self.dir else { return };
        // `dethrone report` may have written reports for the run.
        let reports = reports::OF_RUN.iter().map(|(name, document)| (dir.join(name), document));
        let reports = reports.filter(|(path, document)| document.is_at(path)).map(|(path, _)| path);
        let files = self.files.iter().cloned().chain(reports).filter(|path| !path.is_symlink());
        let dirs = [dir.join(LOGS), dir.clone()];
        let removals = files.map(fs::remove_file).chain(dirs.iter().map(fs::remove_dir));
        for error in removals.filter_map(Result::err) {
            if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) {
                tracing::warn!(%error, "cannot remove a run's directory");
            }
        }
    }
}
