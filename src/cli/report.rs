//! `dethrone report`: writes the reports of runs again, and for several, one index of all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::WalkDir;

use super::output::{print, remark};
use super::{Exit, Failure, reports};
use crate::check::{self, Verdict};
use crate::history::History;
use crate::model::text::{counted, printable};
use crate::report::{self, Digest, Listed};

const HISTORY: &str = "history.jsonl";

/// How far below a folder runs are looked for. CI's artifacts add a level or two to `WORKLOAD/TIME-SEED`.
const DEEPEST: usize = 6;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A run's folder, or a folder that has runs below it
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Where the index of several runs is written
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let mut folders = BTreeSet::new();
    for place in &arguments.runs {
        folders.extend(runs_in(place)?);
    }
    // A script that names the results folder gets its index however many runs there happen to be.
    let is_one = matches!(&arguments.runs[..], [only] if only.join(HISTORY).is_file());
    let (mut digests, mut exit) = (Vec::new(), Exit::Passed);
    for folder in folders {
        match History::open(&folder) {
            // It had no faults, so it would count as a run that proved nothing.
            Ok(history) if !is_one && is_of_try(&history) => {}
            Ok(history) => {
                let findings = check::check(&history, &[]);
                let digest = Digest::new(
                    &history,
                    &findings,
                    &["check".to_owned(), folder.to_string_lossy().into_owned()],
                );
                reports::write_all(&folder, &history, &findings, &digest)?;
                digests.push((digest, folder.join(reports::PAGE)));
            }
            Err(error) => {
                remark(&format!("error: {error}"));
                exit = Exit::BadInput;
                if !is_one {
                    digests.push((
                        Digest::unreadable(&folder.to_string_lossy(), error.to_string()),
                        folder.join(HISTORY),
                    ));
                }
            }
        }
    }
    let page = match &digests[..] {
        [] if is_one => return Ok(exit),
        [] => {
            return Err(Failure::bad_input("only `dethrone try` has written there; use `dethrone run` first"));
        }
        [(digest, _)] if is_one => {
            reports::tell_github(|| report::markdown(digest));
            arguments.runs[0].join(reports::PAGE)
        }
        _ => index(digests, &arguments.results)?,
    };
    print(&format!("{}\n", printable(&page.to_string_lossy())))?;
    Ok(exit)
}

fn is_of_try(history: &History) -> bool {
    history.setup.run.as_ref().and_then(|run| run.command.first()).is_some_and(|word| word == "try")
}

/// The real paths of the runs at or below a place, so that `latest` adds none.
fn runs_in(place: &Path) -> Result<Vec<PathBuf>, Failure> {
    let refuse = |why: &str| Failure::bad_input(printable(&format!("{}: {why}", place.display())));
    let root = place.canonicalize().map_err(|error| refuse(&format!("{error}; name a run's folder")))?;
    if !root.is_dir() {
        return Err(refuse("this is a file; name a run's folder, or use `dethrone check FILE --html PAGE`"));
    }
    let histories = WalkDir::new(root)
        .max_depth(DEEPEST)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_name() == HISTORY);
    let runs = Vec::from_iter(histories.filter_map(|entry| Some(entry.path().parent()?.to_owned())));
    if runs.is_empty() {
        Err(refuse("there is no history.jsonl in or below it; name a run's folder"))
    } else {
        Ok(runs)
    }
}

/// Writes the index, with the runs that need attention first.
fn index(mut digests: Vec<(Digest, PathBuf)>, folder: &Path) -> anyhow::Result<PathBuf> {
    let home = std::fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    let home = home.with_context(|| {
        format!("cannot write to {} (name another folder with --results)", folder.display())
    })?;
    anyhow::ensure!(
        !home.join(HISTORY).exists(),
        "an index there would replace a run's own reports; name another folder with --results"
    );
    digests.sort_by_key(|(digest, _)| {
        [Verdict::Violated, Verdict::Inconclusive, Verdict::Passed]
            .iter()
            .position(|verdict| *verdict == digest.outcome)
    });
    let runs = Vec::from_iter(
        digests.into_iter().map(|(digest, page)| Listed::new(digest, &relative(&page, &home))),
    );
    let overview = report::overview(&runs);
    reports::write(
        &folder.join(reports::JUNIT),
        &report::junit(&Vec::from_iter(runs.iter().map(|run| &run.digest))),
    )?;
    reports::write(&folder.join(reports::MARKDOWN), &overview)?;
    reports::write(&folder.join("index.html"), &report::index(&runs))?;
    reports::tell_github(|| overview);
    remark(&format!("Wrote the reports of {}, and their index", counted(runs.len(), "run")));
    Ok(folder.join("index.html"))
}

/// The way from `home` to `path`. Both are real paths.
fn relative(path: &Path, home: &Path) -> PathBuf {
    let shared = path.iter().zip(home).take_while(|(a, b)| a == b).count();
    home.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
