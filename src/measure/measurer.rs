//! Runs the trials of a measurement, row after row, on as many fresh clusters as that takes.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::results::{self, Measurement, Row};
use crate::check;
use crate::controller::{RunSpec, Task};
use crate::fault::Device;
use crate::launcher::{self, FinishedRun, RunDir, WorkerPool, reports};
use crate::model::Property;
use crate::model::duration::nanoseconds;
use crate::model::text::{counted, excerpt};

/// Trials are spread over several clusters, so that no single cluster's quirks decide a row, and so that progress shows.
const MAX_TRIALS_PER_CLUSTER: usize = 25;

/// The first cluster runs only this many trials, so that the remaining time can soon be estimated.
const MIN_TRIALS_PER_CLUSTER: usize = 5;

/// A row is given up after this many consecutive clusters that completed no trial.
const MAX_FAILED_CLUSTERS: usize = 3;

#[derive(Clone, Default)]
struct RowProgress {
    /// The number of trials that running clusters have been asked for.
    pending: usize,
    /// The number of consecutive clusters that completed no trial.
    failed_clusters: usize,
    spent: Duration,
}

pub struct Measurer<'a> {
    results: &'a mut Measurement,
    pub dir: PathBuf,
    workers: WorkerPool,
    jobs: usize,
    progress: Vec<RowProgress>,
    /// Each running cluster's row, number of trials and start time, by its tag.
    running: HashMap<usize, (usize, usize, Instant)>,
    started: usize,
}

impl<'a> Measurer<'a> {
    pub fn new(results: &'a mut Measurement, jobs: usize) -> Result<Self> {
        let config = &results.rows[0].config;
        let dir = RunDir::reserve(&config.runs_dir(), &format!("measure-{}", results.seed))?;
        launcher::link_latest(&config.options.results, &dir);
        let workers = WorkerPool::new(dir.clone(), Some(jobs))?;
        let progress = vec![RowProgress::default(); results.rows.len()];
        Ok(Self { results, dir, workers, jobs, progress, running: HashMap::new(), started: 0 })
    }

    /// Saves the results so far even if it fails.
    pub fn measure(mut self) -> Result<()> {
        let outcome = self.run_trials();
        self.results.is_interrupted = self.workers.finish();
        outcome.and(self.save())
    }

    fn run_trials(&mut self) -> Result<()> {
        loop {
            while let Some(row) = (0..self.progress.len()).find(|&row| self.unassigned(row) > 0)
                && self.workers.has_room()
            {
                self.start(row)?;
            }
            if self.running.is_empty() {
                return Ok(());
            }
            self.show_progress();
            if let Some(finished) = self.workers.next()? {
                self.record(finished)?;
                self.save()?;
            }
        }
    }

    /// The number of trials that a row still needs.
    fn remaining(&self, row: usize) -> usize {
        let missing = self.results.trials_per_row.saturating_sub(self.results.rows[row].trials.len());
        if self.progress[row].failed_clusters < MAX_FAILED_CLUSTERS { missing } else { 0 }
    }

    fn unassigned(&self, row: usize) -> usize {
        self.remaining(row).saturating_sub(self.progress[row].pending)
    }

    fn start(&mut self, row: usize) -> Result<()> {
        let Row { config, spec, .. } = &self.results.rows[row];
        let share = if self.started == 0 { 0 } else { self.results.trials_per_row.div_ceil(self.jobs) };
        let trials = self.unassigned(row).min(share.clamp(MIN_TRIALS_PER_CLUSTER, MAX_TRIALS_PER_CLUSTER));
        let seed = self.results.seed.wrapping_add(self.started as u64);
        let mut header = config.header("measure", Duration::ZERO, seed);
        header.run.command = self.results.command.clone();
        // A measurement deliberately includes settings at which the system is slow or unstable.
        let may_fail = |it: &Property| it.is_liveness() || *it == Property::NoUnplannedExits;
        Property::built_in().filter(may_fail).for_each(|it| header.promises.withdraw(it));
        let path = RunDir::reserve(&self.dir, &seed.to_string())?;
        let dir = RunDir::begin(path, &header, &config.options.source)?;
        let task = Task::Measure { protocol: *spec, trials };
        let devices = (!spec.sync.is_zero()).then_some(Device::Syncs).into_iter().collect();
        let spec = RunSpec { devices, seed, ..config.spec(task) };
        self.workers.start_in(dir, config, spec, self.started, None)?;
        self.running.insert(self.started, (row, trials, Instant::now()));
        self.progress[row].pending += trials;
        self.started += 1;
        Ok(())
    }

    fn record(&mut self, mut finished: FinishedRun) -> Result<()> {
        let (index, requested, began) =
            self.running.remove(&finished.tag).expect("each run was started here");
        let is_first = self.results.begun().next().is_none();
        let (progress, row) = (&mut self.progress[index], &mut self.results.rows[index]);
        let trials = check::trials(&finished.history, nanoseconds(row.spec.limit));
        if let Some(why) = finished.failure.clone().filter(|_| is_first && trials.is_empty()) {
            finished.keep()?;
            bail!("{why}");
        }

        progress.pending -= requested;
        progress.spent += began.elapsed();
        progress.failed_clusters = if trials.is_empty() { progress.failed_clusters + 1 } else { 0 };
        row.trials.extend(trials);
        row.problems.extend(problems(&finished).iter().map(|problem| excerpt(problem, 300)));
        let violated = finished.findings.earliest(|it| it.promised).map(|(property, _)| property.name());
        if let Some(promise) = violated.filter(|_| row.violation.is_none()) {
            row.violation = Some((promise, finished.keep()?.join(reports::PAGE)));
        } else if progress.failed_clusters == MAX_FAILED_CLUSTERS && !finished.is_abandoned {
            row.problems.push(format!("the logs were kept in {}", finished.keep()?.display()));
        }
        Ok(())
    }

    /// An estimate from the mean time of a trial in each row, or in all rows for one that has no trial yet.
    fn time_left(&self, done: usize) -> Option<Duration> {
        let mean = self.progress.iter().map(|row| row.spent).sum::<Duration>().checked_div(done as u32)?;
        let left = self.results.rows.iter().enumerate().map(|(index, row)| {
            let each = self.progress[index].spent.checked_div(row.trials.len() as u32).unwrap_or(mean);
            each * self.remaining(index) as u32
        });
        let in_progress = self.running.values().map(|(.., began)| began.elapsed()).sum();
        let left = left.sum::<Duration>().saturating_sub(in_progress) / self.jobs as u32;
        Some(Duration::from_secs(left.as_secs().max(1)))
    }

    fn show_progress(&mut self) {
        let (rows, index) = (&self.results.rows, self.running.values().map(|run| run.0).min().unwrap_or(0));
        let done = rows.iter().map(|row| row.trials.len()).sum();
        let left =
            self.time_left(done).map(|left| format!("about {} left", humantime::format_duration(left)));
        let left = left.as_deref().unwrap_or("the time left is not known yet");
        let all = counted(self.results.trials_per_row * rows.len(), "trial");
        let state = format!("row {} of {}: {}", index + 1, rows.len(), self.results.label(&rows[index]));
        self.workers.display.update(&state, &format!("{state} | {done} of {all} | {left}"));
    }

    fn save(&self) -> Result<()> {
        let write = |name: &str, text: &str| reports::write(&self.dir.join(name), text);
        let plots = self.results.plots();
        write(results::FILE, &format!("{:#}\n", self.results.json()))?;
        write("rows.csv", &self.results.rows_csv())?;
        write("trials.csv", &self.results.trials_csv())?;
        write(reports::PAGE, &self.results.page(&plots))?;
        plots.iter().try_for_each(|plot| write(plot.file, &plot.svg))
    }
}

/// The waits that timed out, the faults that had no effect, and the failure of a run.
fn problems(FinishedRun { history, failure, .. }: &FinishedRun) -> BTreeSet<String> {
    let unmet = history.nemesis.unmet.iter().map(|wait| format!("dethrone {}", wait.note));
    let missed = history.nemesis.faults().filter(|fault| fault.ended.is_some() && !fault.landed());
    let missed = missed.map(|fault| {
        let (what, why) = (history.describe(fault).summary, fault.completion.note.as_deref());
        format!("`{what}` did not land: {}", why.unwrap_or_default())
    });
    let failure = failure.iter().map(|why| format!("the run broke: {}", why.lines().next().unwrap_or("")));
    unmet.chain(missed).chain(failure).collect()
}
