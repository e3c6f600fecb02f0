//! Finds the runs, hunts and measurements at or below a directory, including those whose main file is missing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use walkdir::WalkDir;

use crate::cli::exit::{Failure, reject};
use crate::history::History;
use crate::launcher::reports::{self, Document};
use crate::{hunt, measure};

/// The name of a directory that dethrone made: the time, and a label that tells what is in it.
static OWN_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let name = r"^[0-9]{8}T[0-9]{6}\.[0-9]{3}Z-(?:(?<hunt>[0-9]+-hunt)|(?<measure>measure-[0-9]+)|[0-9]+)$";
    Regex::new(name).expect("the pattern is valid")
});

/// The directories that were found. Their paths are canonical, so that a link such as `latest` adds no duplicate.
#[derive(Default)]
pub struct Records {
    pub runs: BTreeSet<PathBuf>,
    pub hunts: BTreeSet<PathBuf>,
    pub measurements: BTreeSet<PathBuf>,
    /// The directories that cannot be listed or have lost their main file, each with the cause and the next step.
    pub unreadable: BTreeMap<PathBuf, String>,
}

impl Records {
    /// Adds everything at or below `path`. It is an error if there is nothing.
    pub fn search(&mut self, path: &Path) -> Result<(), Failure> {
        let name = path.display();
        let root = match path.canonicalize() {
            Ok(root) if root.is_dir() => root,
            Ok(_) => reject!(
                "{name}: this is a file; name a run's directory, or use `dethrone check FILE --html PAGE`"
            ),
            Err(error) => reject!("{name}: {error}; name a run's directory"),
        };
        let mut has_any = false;
        // Only root can list the `lost+found` of a volume.
        for entry in WalkDir::new(&root).into_iter().filter_entry(|entry| entry.file_name() != "lost+found") {
            has_any |= match entry {
                // A link to a run counts, but the search does not descend through it.
                Ok(entry) if entry.path().is_dir() => {
                    self.visit(entry.path().canonicalize().unwrap_or(entry.into_path()))
                }
                Ok(_) => false,
                Err(error) => {
                    let dir = error.path().unwrap_or(&root).to_owned();
                    // A hunt in progress removes its runs as they end.
                    let exists = dir.try_exists().unwrap_or(true);
                    let cause = error.io_error().map_or(error.to_string(), ToString::to_string);
                    let why = format!("{cause}; make it readable, since there may be runs in it");
                    self.unreadable.extend(exists.then_some((dir, why)));
                    exists
                }
            };
        }
        if !has_any {
            reject!("{name}: there is no history.jsonl in or below it; name a run's directory");
        }
        Ok(())
    }

    /// Adds the directory if it belongs to a run, a hunt or a measurement, and returns whether it does.
    fn visit(&mut self, dir: PathBuf) -> bool {
        let kinds = [
            (History::FILE, &mut self.runs),
            (hunt::FILE, &mut self.hunts),
            (measure::FILE, &mut self.measurements),
        ];
        let mut has_record = false;
        for (_, dirs) in kinds.into_iter().filter(|(file, _)| dir.join(file).symlink_metadata().is_ok()) {
            dirs.insert(dir.clone());
            has_record = true;
        }
        let Some(file) = missing_file(&dir).filter(|_| !has_record) else { return has_record };
        self.unreadable.insert(dir, format!("its {file} is missing; restore that, or remove the directory"));
        true
    }
}

/// The main file that a directory must once have had, judging by its name or its other files.
fn missing_file(dir: &Path) -> Option<&'static str> {
    let has = |name, document: Document| document.is_at(&dir.join(name));
    if has(reports::RESULT, Document::Result) && dir.join("workload.toml").exists() {
        return Some(History::FILE);
    }
    // A killed hunt or measurement leaves partial runs behind. Its own results already report that it was killed.
    if [hunt::FILE, measure::FILE].iter().any(|file| dir.with_file_name(file).exists()) {
        return None;
    }
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    match OWN_NAME.captures(&name) {
        Some(label) if label.name("hunt").is_some() => Some(hunt::FILE),
        Some(label) if label.name("measure").is_some() => Some(measure::FILE),
        Some(_) => Some(History::FILE),
        None if has(reports::PAGE, Document::HuntPage) => Some(hunt::FILE),
        None if has(reports::MARKDOWN, Document::Summary) => {
            Some(if has(reports::PAGE, Document::Page) { History::FILE } else { hunt::FILE })
        }
        None if dir.join("trials.csv").exists() && has(reports::PAGE, Document::Page) => Some(measure::FILE),
        None => None,
    }
}
