//! Writes the index of several runs and hunts.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::check::Verdict;
use crate::cli::Failure;
use crate::cli::output::{remark, tell_github};
use crate::history::History;
use crate::hunt::{self, Hunt};
use crate::launcher::reports::{self, Document};
use crate::model::text::counted;
use crate::report::{self, Digest, Listed};

const PAGE: &str = "index.html";
const HUNTS: &str = "hunts.json";

/// Writes the index, with the runs that need attention first. Each digest comes with the file that it links to.
pub fn write(mut digests: Vec<(Digest, PathBuf)>, hunts: &[Hunt], dir: &Path) -> Result<PathBuf, Failure> {
    let home = std::fs::create_dir_all(dir).and_then(|()| dir.canonicalize());
    let home = home.with_context(|| {
        format!("cannot write to {} (name another directory with --results)", dir.display())
    })?;
    if home.join(History::FILE).exists() || home.join(hunt::FILE).exists() {
        let why = "an index there would replace a run's own reports; name another directory with --results";
        return Err(anyhow::anyhow!(why).into());
    }
    let mut files = vec![
        (reports::JUNIT, Document::JUnit),
        (reports::MARKDOWN, Document::Overview),
        (PAGE, Document::Page),
    ];
    files.extend(hunts.first().map(|_| (HUNTS, Document::Hunts)));
    reports::check_places(dir, &files, "name another directory with --results")?;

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
        &dir.join(reports::JUNIT),
        &report::junit(&Vec::from_iter(runs.iter().map(|run| &run.digest))),
    )?;
    reports::write(&dir.join(reports::MARKDOWN), &overview)?;
    reports::write(&dir.join(PAGE), &report::index(&runs))?;
    let mut listed = counted(runs.len() - hunts.len(), "run");
    if !hunts.is_empty() {
        let accounts = serde_json::Value::from_iter(hunts.iter().map(Hunt::json));
        reports::write(&dir.join(HUNTS), &format!("{accounts:#}\n"))?;
        listed += &format!(" and {}", counted(hunts.len(), "hunt"));
    }
    tell_github(|| overview);
    remark(&format!("Wrote the reports of {listed}, and their index"));
    Ok(dir.join(PAGE))
}

/// The way from `home` to `path`. Both are real paths.
fn relative(path: &Path, home: &Path) -> PathBuf {
    let shared = path.iter().zip(home).take_while(|(a, b)| a == b).count();
    home.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}
