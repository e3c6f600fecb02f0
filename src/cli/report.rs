//! `dethrone report`: writes the reports of runs and the pages of hunts again, and an index if there are several. It
//! joins the shards of each hunt.

mod index;
mod records;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::exit::{Exit, Failure, reject};
use super::options::HuntId;
use super::output::{add_job_summary, print_line, print_stderr, status};
use crate::check::{self, Findings, Verdict};
use crate::history::History;
use crate::hunt::{self, Hunt};
use crate::launcher::reports::{self, Document};
use crate::measure;
use crate::model::text::{self, printable};
use crate::report::{self, Digest};
use crate::source::ConfigError;
use index::ListedHunt;
use records::Records;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A run's directory, or a directory that has runs or hunts below it
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Where the index of several runs is written
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// Exit with 1 if any run or hunt is violated, and otherwise with 3 if any is inconclusive
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    id: HuntId,
}

/// The runs, hunts and measurements that have been read so far.
#[derive(Default)]
struct Listing {
    /// Each digest comes with the file that the index links to.
    digests: Vec<(Digest, PathBuf)>,
    /// Whether something could not be read, or a user's file was in the way of a report.
    has_bad_input: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let mut records = Records::default();
    arguments.runs.iter().try_for_each(|path| records.search(path))?;
    // A script that names the results directory gets its index however many runs there happen to be.
    let is_single = matches!(&arguments.runs[..], [only] if only.join(History::FILE).is_file());
    let mut listing = Listing::default();
    records.runs.iter().try_for_each(|dir| listing.add_run(dir, is_single))?;
    records.measurements.iter().for_each(|dir| listing.add_measurement(dir));
    for (dir, why) in &records.unreadable {
        listing.add_unreadable(dir, dir, why);
    }
    let hunts = listing.add_hunts(&records.hunts, &arguments.id, &arguments.results);

    let Listing { digests, has_bad_input } = listing;
    let any_has = |verdict| digests.iter().any(|(digest, _)| digest.outcome == verdict);
    let exit = match (has_bad_input, arguments.exit_code) {
        (true, _) => Exit::BadInput,
        (false, true) => Verdict::of_promises(any_has, false).into(),
        (false, false) => Exit::Passed,
    };
    // A job's log must show what failed the gate.
    for (digest, link) in digests.iter().filter(|it| arguments.exit_code && it.0.outcome != Verdict::Passed) {
        status!("{}: {}", digest.outcome.name(), link.display());
    }
    let page = match &digests[..] {
        [] => reject!("only `dethrone try` or `measure` has written there; use `dethrone run` first"),
        [_] if is_single && has_bad_input => return Ok(exit),
        [(digest, _)] if is_single => {
            add_job_summary(|| report::markdown(digest));
            arguments.runs[0].join(reports::PAGE)
        }
        _ => index::write(digests, &hunts, &arguments.results)?,
    };
    print_line(printable(&page.to_string_lossy()))?;
    Ok(exit)
}

impl Listing {
    fn add_unreadable(&mut self, dir: &Path, file: &Path, why: &str) {
        self.add_error(dir, file, &format!("{}: {why}", file.display()));
    }

    fn add_error(&mut self, dir: &Path, file: &Path, message: &str) {
        self.has_bad_input = true;
        status!("error: {message}");
        self.digests.push((Digest::unreadable(&dir.to_string_lossy(), printable(message)), file.to_owned()));
    }

    /// Lists something that could be read, but is incomplete.
    fn add_incomplete(&mut self, dir: &Path, file: PathBuf, why: &str) {
        status!("{}: {why}", file.display());
        self.digests.push((Digest::unreadable(&dir.to_string_lossy(), printable(why)), file));
    }

    /// Checks a run again and writes its reports. `is_single` says whether it is the only run that the user named.
    fn add_run(&mut self, dir: &Path, is_single: bool) -> anyhow::Result<()> {
        let file = dir.join(History::FILE);
        let history = match History::open(&file) {
            Ok(history) => history,
            Err(error) => {
                self.add_error(dir, &file, &error.to_string());
                return Ok(());
            }
        };
        // A run of `dethrone try` has no faults, so it would count as a run that proved nothing.
        let command = history.setup.run.as_ref().and_then(|run| run.command.first());
        if !is_single && command.is_some_and(|command| command == "try") {
            return Ok(());
        }
        let findings = check::check(&history, &[]);
        let digest =
            Digest::new(&history, &findings, &["check".to_owned(), dir.to_string_lossy().into_owned()]);
        if let Err(error) = reports::write_all(dir, &history, &findings, &digest) {
            status!("error: {}", error.downcast::<ConfigError>()?);
            self.has_bad_input = true;
        }
        // A hunt or a measurement counts its own inconclusive runs, so they are not listed separately.
        let is_in_measurement = dir.with_file_name(measure::FILE).exists();
        let has_parent = !is_single && (is_in_measurement || dir.with_file_name(hunt::FILE).exists());
        // Only a hunt knows whether a violation that fast clocks may have caused has held at real speed.
        let stands =
            findings.earliest(|it| it.promised && findings.stands_at_any_speed(it.property)).is_some();
        let may_be_due_to_speed =
            history.setup.speed() > 1.0 && !stands && digest.outcome == Verdict::Violated;
        let is_counted_by_parent =
            has_parent && (digest.outcome == Verdict::Inconclusive || may_be_due_to_speed);
        if digest.outcome == Verdict::Passed && history.truncated_line.is_some() {
            self.add_incomplete(dir, file, "its last line was cut off; restore the whole history");
        } else if !is_counted_by_parent {
            self.digests.push((digest, dir.join(reports::PAGE)));
        } else if is_truncated(dir, &findings) {
            self.add_incomplete(dir, file, "it was cut short after its run; restore the whole history");
        } else if is_in_measurement && !dir.join(reports::RESULT).exists() {
            self.add_incomplete(dir, file, "its measurement has not ended, or was killed; let it finish");
        }
        Ok(())
    }

    /// A measurement has no verdict of its own, so it is listed only if something is wrong with it.
    fn add_measurement(&mut self, dir: &Path) {
        #[derive(Deserialize)]
        struct Saved {
            trials: usize,
            interrupted: bool,
            rows: Vec<Row>,
        }
        #[derive(Deserialize)]
        struct Row {
            trials: usize,
            violated: Option<String>,
        }
        let file = dir.join(measure::FILE);
        let advise = |error| format!("{error}; use the file as the measurement wrote it");
        let saved = match read(&file).and_then(|text| serde_json::from_str::<Saved>(&text).map_err(advise)) {
            Ok(saved) => saved,
            Err(why) => return self.add_unreadable(dir, &file, &why),
        };
        let is_short = saved.rows.is_empty() || saved.rows.iter().any(|row| row.trials < saved.trials);
        if let Some(promise) = saved.rows.iter().find_map(|row| row.violated.as_ref()) {
            let mut runs = self.digests.iter().filter(|(_, page)| page.starts_with(dir));
            if !runs.any(|(digest, _)| digest.outcome == Verdict::Violated) {
                let why =
                    format!("no run here shows the violation of {promise} that it saw; restore that run");
                self.add_unreadable(dir, &file, &why);
            }
        } else if saved.interrupted || is_short {
            let why = "the measurement did not hold all its trials; run it again, or remove it";
            self.add_incomplete(dir, file, why);
        }
    }

    /// Reads the results of hunts, writes the page of each, and joins their shards. The index goes to `results`.
    fn add_hunts(&mut self, dirs: &BTreeSet<PathBuf>, id: &HuntId, results: &Path) -> Vec<ListedHunt> {
        let mut hunts = Vec::new();
        for dir in dirs {
            let file = dir.join(hunt::FILE);
            match read(&file).and_then(|text| Hunt::parse(&text, dir)) {
                Ok(hunt) => hunts.push(hunt),
                Err(why) => self.add_unreadable(dir, &file, &why),
            }
        }
        let with_page =
            BTreeSet::from_iter(hunts.iter().filter(|it| self.write_page(it)).map(|it| it.dir.clone()));
        let mut hunts = Hunt::join(hunts);
        if let Some(wanted) = id.or_default() {
            Hunt::mark_stale(&mut hunts, &wanted, id.given.is_some());
        }
        let list = |(hunt, number): (Hunt, usize)| {
            print_stderr(hunt.summary());
            let has_own_page = hunt.is_as_saved() && with_page.contains(&hunt.dir);
            let listed = ListedHunt::new(hunt, has_own_page, number, results);
            self.digests.push((Digest::of_hunt(&listed.hunt), listed.page.clone()));
            listed
        };
        hunts.into_iter().zip(1..).map(list).collect()
    }

    /// Writes a hunt's page into its directory, and says whether it could. The directory may well be read-only, or
    /// belong to the user of a container, which must not fail a gate.
    fn write_page(&mut self, hunt: &Hunt) -> bool {
        let page = hunt.dir.join(reports::PAGE);
        if let Err(error) = Document::Page.check_overwrite(&page, "leave this hunt out") {
            status!("error: {error}");
            self.has_bad_input = true;
            return false;
        }
        reports::write(&page, &hunt.page(&hunt.dir))
            .inspect_err(|error| status!("warning: {error:#}"))
            .is_ok()
    }
}

fn read(file: &Path) -> Result<String, String> {
    const MAX_MIB: u64 = 64;
    let text = std::fs::File::open(file).and_then(|file| text::read_text(file, MAX_MIB));
    text.map_err(|error| format!("{error}; restore the file, or make it readable"))
}

/// Whether a run's history has fewer probes than its saved result counted.
fn is_truncated(dir: &Path, findings: &Findings) -> bool {
    let result = read(&dir.join(reports::RESULT)).ok();
    let result: Value = result.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    result["measures"]["probes"].as_u64().is_some_and(|probes| probes > findings.measures.probes as u64)
}
