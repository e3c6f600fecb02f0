//! Writes the index of several runs and hunts.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::check::Verdict;
use crate::cli::Failure;
use crate::cli::output::{add_job_summary, status};
use crate::history::History;
use crate::hunt::{self, Hunt};
use crate::launcher::reports::{self, Document, JUNIT, MARKDOWN};
use crate::model::text::counted;
use crate::report::{self, Digest, IndexRow};

const PAGE: &str = "index.html";
const HUNTS: &str = "hunts.json";
const ADVICE: &str = "name another directory with --results";

/// A hunt, and where its page is.
pub struct ListedHunt {
    pub hunt: Hunt,
    /// Whether the page in the hunt's own directory shows this result. If not, it gets one beside the index.
    pub has_own_page: bool,
    pub page: PathBuf,
}

impl ListedHunt {
    /// `number` counts the hunts of the index in `dir`, from 1.
    pub fn new(hunt: Hunt, has_own_page: bool, number: usize, dir: &Path) -> Self {
        let page = match has_own_page {
            true => hunt.dir.join(reports::PAGE),
            false => dir.join(format!("hunt-{number}.html")),
        };
        Self { hunt, has_own_page, page }
    }
}

/// Writes the index, with the runs that need attention first. Each digest comes with the file that it links to.
pub fn write(
    mut digests: Vec<(Digest, PathBuf)>,
    hunts: &[ListedHunt],
    dir: &Path,
) -> Result<PathBuf, Failure> {
    let base = std::fs::create_dir_all(dir).and_then(|()| dir.canonicalize());
    let base = base.with_context(|| format!("cannot write to {} ({ADVICE})", dir.display()))?;
    if base.join(History::FILE).exists() || base.join(hunt::FILE).exists() {
        return Err(Failure::broken(format!("an index there would replace a run's own reports; {ADVICE}")));
    }
    let mut files = vec![(JUNIT, Document::JUnit), (MARKDOWN, Document::Overview), (PAGE, Document::Page)];
    files.extend(hunts.first().map(|_| (HUNTS, Document::Hunts)));
    reports::check_overwrites(dir, &files, ADVICE)?;
    let without_page = || hunts.iter().filter(|listed| !listed.has_own_page);
    without_page().try_for_each(|listed| Document::Page.check_overwrite(&listed.page, ADVICE))?;
    without_page().try_for_each(|listed| reports::write(&listed.page, &listed.hunt.page(dir)))?;

    digests.sort_by_key(|(it, _)| (it.outcome != Verdict::Violated, it.outcome == Verdict::Passed));
    let runs = digests.into_iter().map(|(digest, page)| {
        let page = page.strip_prefix(dir).map_or(page.clone(), |name| base.join(name));
        IndexRow::new(digest, &page, &base)
    });
    let runs = Vec::from_iter(runs);
    let overview = report::overview(&runs);
    reports::write(&dir.join(JUNIT), &report::junit(&Vec::from_iter(runs.iter().map(|run| &run.digest))))?;
    reports::write(&dir.join(MARKDOWN), &overview)?;
    reports::write(&dir.join(PAGE), &report::index(&runs))?;
    let mut listed = counted(runs.len() - hunts.len(), "run");
    if !hunts.is_empty() {
        let json = serde_json::Value::from_iter(hunts.iter().map(|listed| listed.hunt.json()));
        reports::write(&dir.join(HUNTS), &format!("{json:#}\n"))?;
        listed += &format!(" and {}", counted(hunts.len(), "hunt"));
    }
    add_job_summary(|| overview);
    for listed in hunts {
        status!("The page of a hunt is {}", listed.page.display());
    }
    status!("Wrote the reports of {listed}, and their index");
    Ok(dir.join(PAGE))
}
