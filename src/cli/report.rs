//! `dethrone report`: writes the reports of runs again, and for several, one index of all, with the shards of each hunt joined.

mod index;
mod records;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::jobs::HuntId;
use super::output::{print, remark, tell_github};
use super::{Exit, Failure};
use crate::check::{self, Findings, Verdict};
use crate::history::History;
use crate::hunt::{self, Hunt};
use crate::launcher::reports::{self, Refusal};
use crate::measure;
use crate::model::text::{self, printable};
use crate::report::{self, Digest};
use records::Records;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A run's directory, or a directory that has runs or hunts below it
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// Where the index of several runs is written
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// Exit with 1 if any run or hunt is violated, or else with 3 if any is inconclusive
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    id: HuntId,
}

/// What has been read so far.
#[derive(Default)]
struct Listing {
    /// Each with the file that the index links to.
    digests: Vec<(Digest, PathBuf)>,
    /// Whether something could not be read, or was in the way of a report.
    has_bad_input: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let mut records = Records::default();
    arguments.runs.iter().try_for_each(|place| records.search(place))?;
    // A script that names the results directory gets its index however many runs there happen to be.
    let is_one = matches!(&arguments.runs[..], [only] if only.join(History::FILE).is_file());
    let mut listing = Listing::default();
    records.runs.iter().try_for_each(|dir| listing.add_run(dir, is_one))?;
    records.measurements.iter().for_each(|dir| listing.add_measurement(dir));
    for (dir, why) in &records.unreadable {
        listing.add_unreadable(dir, dir.clone(), &format!("{}: {why}", dir.display()));
    }
    let hunts = listing.add_hunts(&records.hunts, &arguments.id);

    let Listing { digests, has_bad_input } = listing;
    let any_has = |verdict| digests.iter().any(|(digest, _)| digest.outcome == verdict);
    let exit = match (has_bad_input, arguments.exit_code) {
        (true, _) => Exit::BadInput,
        (false, true) => Verdict::of_promises(any_has, false).into(),
        (false, false) => Exit::Passed,
    };
    // A job's log must show what failed the gate.
    for (digest, link) in
        digests.iter().filter(|(digest, _)| arguments.exit_code && digest.outcome != Verdict::Passed)
    {
        remark(&printable(&format!("{}: {}", digest.outcome.name(), link.display())));
    }
    let page = match &digests[..] {
        [] => {
            return Err(Failure::bad_input(
                "only `dethrone try` or `measure` has written there; use `dethrone run` first",
            ));
        }
        [_] if is_one && has_bad_input => return Ok(exit),
        [(digest, _)] if is_one => {
            tell_github(|| report::markdown(digest));
            arguments.runs[0].join(reports::PAGE)
        }
        _ => index::write(digests, &hunts, &arguments.results)?,
    };
    print(&format!("{}\n", printable(&page.to_string_lossy())))?;
    Ok(exit)
}

impl Listing {
    fn add_unreadable(&mut self, dir: &Path, link: PathBuf, why: &str) {
        self.has_bad_input = true;
        remark(&printable(&format!("error: {why}")));
        self.digests.push((Digest::unreadable(&dir.to_string_lossy(), printable(why)), link));
    }

    /// Lists something that could be read, but is not whole.
    fn add_incomplete(&mut self, file: PathBuf, why: &str) {
        remark(&printable(&format!("{}: {why}", file.display())));
        let dir = file.parent().unwrap_or(&file).to_string_lossy();
        self.digests.push((Digest::unreadable(&dir, printable(why)), file.clone()));
    }

    /// Checks a run anew and writes its reports. `is_one` says whether it was named alone.
    fn add_run(&mut self, dir: &Path, is_one: bool) -> anyhow::Result<()> {
        let file = dir.join(History::FILE);
        let history = match History::open(&file) {
            // It had no faults, so it would count as a run that proved nothing.
            Ok(history) if !is_one && is_of("try", &history) => return Ok(()),
            Ok(history) => history,
            Err(error) => {
                self.add_unreadable(dir, file, &error.to_string());
                return Ok(());
            }
        };
        let findings = check::check(&history, &[]);
        let again = ["check".to_owned(), dir.to_string_lossy().into_owned()];
        let digest = Digest::new(&history, &findings, &again);
        if let Err(error) = reports::write_all(dir, &history, &findings, &digest) {
            remark(&format!("error: {}", error.downcast::<Refusal>()?));
            self.has_bad_input = true;
        }
        // A hunt counts its own broken runs, as does a measurement, and they do not decide it.
        let is_in_hunt = dir.with_file_name(hunt::FILE).exists();
        let is_in_measurement = dir.with_file_name(measure::FILE).exists();
        let is_counted = !is_one && (is_in_hunt || is_in_measurement);
        match digest.outcome {
            Verdict::Passed if history.cut_off.is_some() => {
                self.add_incomplete(file, "its last line was cut off; restore the whole history");
            }
            Verdict::Inconclusive if is_counted && has_shrunk(dir, &findings) => {
                self.add_incomplete(file, "it was cut short after its run; restore the whole history");
            }
            Verdict::Inconclusive
                if is_counted && is_in_measurement && !dir.join(reports::RESULT).exists() =>
            {
                self.add_incomplete(file, "its measurement has not ended, or was killed; let it finish");
            }
            Verdict::Inconclusive if is_counted => {}
            _ => self.digests.push((digest, dir.join(reports::PAGE))),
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
        let refuse = |error| format!("{error}; use the file as the measurement wrote it");
        let saved = match read(&file).and_then(|text| serde_json::from_str::<Saved>(&text).map_err(refuse)) {
            Ok(saved) => saved,
            Err(why) => {
                return self.add_unreadable(dir, file.clone(), &format!("{}: {why}", file.display()));
            }
        };
        let is_short = saved.rows.is_empty() || saved.rows.iter().any(|row| row.trials < saved.trials);
        let is_listed =
            |(digest, page): &(Digest, PathBuf)| digest.outcome == Verdict::Violated && page.starts_with(dir);
        match saved.rows.iter().find_map(|row| row.violated.as_ref()) {
            Some(_) if self.digests.iter().any(is_listed) => {}
            Some(promise) => {
                let why =
                    format!("no run here shows the violation of {promise} that it saw; restore that run");
                self.add_unreadable(dir, file.clone(), &format!("{}: {why}", file.display()));
            }
            None if saved.interrupted || is_short => {
                self.add_incomplete(
                    file,
                    "the measurement did not hold all its trials; run it again, or remove it",
                );
            }
            None => {}
        }
    }

    /// Reads the accounts of hunts, joins their shards, and lists each beside the report of its first find.
    fn add_hunts(&mut self, dirs: &BTreeSet<PathBuf>, id: &HuntId) -> Vec<Hunt> {
        let mut hunts = Vec::new();
        for dir in dirs {
            let file = dir.join(hunt::FILE);
            match read(&file).and_then(|text| Hunt::parse(&text, dir)) {
                Ok(hunt) => hunts.push(hunt),
                Err(why) => self.add_unreadable(dir, file.clone(), &format!("{}: {why}", file.display())),
            }
        }
        let mut hunts = Hunt::join(hunts);
        if let Some(wanted) = id.given_or_default() {
            Hunt::demand_id(&mut hunts, &wanted, id.given().is_some());
        }
        for hunt in &hunts {
            remark(&hunt.summary());
            let run = hunt.finds.iter().find_map(|find| find.runs.first());
            let page = run.map_or(hunt.dir.join(hunt::FILE), |run| run.join(reports::PAGE));
            self.digests.push((Digest::of_hunt(hunt), page));
        }
        hunts
    }
}

fn read(file: &Path) -> Result<String, String> {
    let text = std::fs::File::open(file).and_then(|file| std::io::read_to_string(text::decoded(file)));
    text.map_err(|error| format!("{error}; restore the file, or make it readable"))
}

/// Whether a run's history has fewer probes than its saved result counted.
fn has_shrunk(dir: &Path, findings: &Findings) -> bool {
    let result = read(&dir.join(reports::RESULT)).ok();
    let result: Value = result.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    result["measures"]["probes"].as_u64().is_some_and(|probes| probes > findings.measures.probes as u64)
}

fn is_of(command: &str, history: &History) -> bool {
    history.setup.run.as_ref().and_then(|run| run.command.first()).is_some_and(|word| word == command)
}
