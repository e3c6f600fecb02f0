//! Holds the trials of a sweep, row after row, on as many fresh clusters as that takes.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::json;

use super::results::{self, Measurement, Row};
use super::sweep::Setting;
use crate::check;
use crate::controller::{RunSpec, Task};
use crate::launcher::{self, FinishedRun, RunDir, WorkerPool, reports};
use crate::model::Property;
use crate::model::duration::nanoseconds;
use crate::model::text::{counted, excerpt};
use crate::nemesis::{TrialFault, TrialSpec};

/// No one cluster's quirks decide a row, and progress shows.
const TRIALS_PER_CLUSTER: usize = 25;

/// The first cluster holds only these, so that the time left is soon known. No other holds fewer while more are wanted.
const FIRST_TRIALS: usize = 5;

/// A row is given up after so many clusters, one after the other, that held no trial.
const MOST_BARREN: usize = 3;

/// How a row's work stands.
#[derive(Clone, Default)]
struct Work {
    /// The trials that running clusters have been asked for.
    promised: usize,
    barren: usize,
    spent: Duration,
}

pub struct Measurer<'a> {
    settings: &'a [Setting],
    pub account: Measurement,
    pub dir: PathBuf,
    workers: WorkerPool,
    jobs: usize,
    work: Vec<Work>,
    /// By tag: each running cluster's row, its trials and when it began.
    running: HashMap<usize, (usize, usize, Instant)>,
    started: usize,
}

impl Setting {
    pub fn row(&self) -> Row {
        let (Self { config, protocol, .. }, workload) = (self, &self.config.workload);
        let setting = json!({
            "workload": config.options.source.name,
            "variant": config.options.choices.variant,
            "runtime": config.runtime.name(),
            "nodes": config.size(),
            "params": workload.params,
            "fault": protocol.fault,
            "limit_ns": nanoseconds(protocol.limit),
            "delay_ns": nanoseconds(protocol.delay),
            "jitter_ns": nanoseconds(protocol.jitter),
            "loss": protocol.loss,
            "sync_ns": nanoseconds(protocol.sync),
            "idle": protocol.is_idle,
        });
        Row {
            values: self.values.clone(),
            setting,
            has_fault: protocol.fault != TrialFault::None,
            has_writes: workload.has_writes(),
            limit: nanoseconds(protocol.limit),
            ..Row::default()
        }
    }
}

impl<'a> Measurer<'a> {
    /// `account` has a row for each of `settings`.
    pub fn new(settings: &'a [Setting], account: Measurement, jobs: usize) -> Result<Self> {
        let config = &settings[0].config;
        let dir = RunDir::reserve(&config.home(), &format!("measure-{}", account.seed))?;
        launcher::link_latest(&config.options.results, &dir);
        let (workers, work) =
            (WorkerPool::new(dir.clone(), Some(jobs))?, vec![Work::default(); settings.len()]);
        Ok(Self { settings, account, dir, workers, jobs, work, running: HashMap::new(), started: 0 })
    }

    /// What has been measured is saved however this ends.
    pub fn measure(&mut self) -> Result<()> {
        let measured = self.hold_trials();
        self.account.is_interrupted = self.workers.is_interrupted;
        self.workers.clear();
        self.workers.display = launcher::Display::Hidden;
        measured.and(self.save())
    }

    fn hold_trials(&mut self) -> Result<()> {
        loop {
            while let Some(row) =
                (0..self.work.len()).find(|&row| self.lacking(row) > self.work[row].promised)
            {
                if !self.workers.has_room() {
                    break;
                }
                self.start(row)?;
            }
            if self.running.is_empty() {
                return Ok(());
            }
            let (now, line) = self.progress();
            self.workers.display.update(&now, &line);
            if let Some(finished) = self.workers.next()? {
                self.take_in(finished)?;
                self.save()?;
            }
        }
    }

    /// How many trials a row is still to get.
    fn lacking(&self, row: usize) -> usize {
        match self.work[row].barren < MOST_BARREN {
            true => self.account.wanted.saturating_sub(self.account.rows[row].trials.len()),
            false => 0,
        }
    }

    fn start(&mut self, row: usize) -> Result<()> {
        let Setting { config, protocol, .. } = &self.settings[row];
        let share = if self.started == 0 { FIRST_TRIALS } else { self.account.wanted.div_ceil(self.jobs) };
        let trials =
            (self.lacking(row) - self.work[row].promised).min(share.clamp(FIRST_TRIALS, TRIALS_PER_CLUSTER));
        let seed = self.account.seed.wrapping_add(self.started as u64);
        let mut header = config.header("measure", Duration::ZERO, seed);
        header.run.command = self.account.command.clone();
        // A sweep goes on purpose to settings at which the system is slow or restless.
        let is_about_peace = |it: &Property| it.is_liveness() || *it == Property::NoUnplannedExits;
        Property::ALL.into_iter().filter(is_about_peace).for_each(|it| header.promises.withdraw(it));
        let dir =
            RunDir::begin(RunDir::reserve(&self.dir, &seed.to_string())?, &header, &config.options.source)?;
        let task = Task::Measure { protocol: *protocol, trials };
        let spec = RunSpec { has_disks: !protocol.sync.is_zero(), seed, ..config.spec(task) };
        self.workers.assign(dir, config, spec, self.started)?;
        self.running.insert(self.started, (row, trials, Instant::now()));
        self.work[row].promised += trials;
        self.started += 1;
        Ok(())
    }

    fn take_in(&mut self, mut finished: FinishedRun) -> Result<()> {
        let (number, asked, began) = self.running.remove(&finished.tag).expect("each run was started here");
        let TrialSpec { limit, .. } = self.settings[number].protocol;
        let (trials, nemesis) =
            (check::trials(&finished.history, nanoseconds(limit)), &finished.history.nemesis);
        let is_first = self.account.begun().next().is_none();
        if let Some(why) = finished.failure.as_ref().filter(|_| is_first && trials.is_empty()).cloned() {
            finished.keep()?;
            bail!("{why}");
        }

        let (work, row) = (&mut self.work[number], &mut self.account.rows[number]);
        (work.promised, work.spent) = (work.promised - asked, work.spent + began.elapsed());
        work.barren = if trials.is_empty() { work.barren + 1 } else { 0 };
        row.trials.extend(trials);
        let unmet = nemesis.unmet.iter().map(|wait| format!("dethrone {}", wait.note));
        let missed = nemesis.faults().filter(|fault| fault.ended.is_some() && !fault.landed()).map(|fault| {
            let (what, why) = (finished.history.describe(fault).summary, fault.completion.note.as_deref());
            format!("`{what}` did not land: {}", why.unwrap_or_default())
        });
        let failure = finished
            .failure
            .iter()
            .map(|why| format!("the run broke: {}", why.lines().next().unwrap_or_default()));
        let troubles = BTreeSet::from_iter(unmet.chain(missed).chain(failure));
        row.troubles.extend(troubles.iter().map(|trouble| excerpt(trouble, 300)));
        let broken =
            finished.findings.earliest(|finding| finding.promised).map(|(property, _)| property.name());
        if let Some(promise) = broken.filter(|_| row.violation.is_none()) {
            row.violation = Some((promise, finished.keep()?.join(reports::PAGE)));
        } else if work.barren == MOST_BARREN && !finished.is_abandoned {
            row.troubles.push(format!("the logs were kept in {}", finished.keep()?.display()));
        }
        Ok(())
    }

    /// What is being done, and a line that also says how far it has come.
    fn progress(&self) -> (String, String) {
        let (rows, number) =
            (&self.account.rows, self.running.values().map(|(row, ..)| *row).min().unwrap_or(0));
        let done: usize = rows.iter().map(|row| row.trials.len()).sum();
        let each = |spent: Duration, trials: usize| spent.checked_div(trials as u32);
        let usual = each(self.work.iter().map(|work| work.spent).sum(), done);
        let left = rows.iter().zip(&self.work).enumerate().map(|(number, (row, work))| {
            Some(each(work.spent, row.trials.len()).or(usual)? * self.lacking(number) as u32)
        });
        let under_way = self.running.values().map(|(.., began)| began.elapsed()).sum();
        let left =
            left.sum::<Option<Duration>>().map_or("the time left is not known yet".to_owned(), |left| {
                let seconds = (left.saturating_sub(under_way) / self.jobs as u32).as_secs().max(1);
                format!("about {} left", humantime::format_duration(Duration::from_secs(seconds)))
            });
        let (name, all) =
            (self.account.name(&rows[number]), counted(self.account.wanted * rows.len(), "trial"));
        let now = format!("row {} of {}: {name}", number + 1, rows.len());
        let line = format!("{now} | {done} of {all} | {left}");
        (now, line)
    }

    fn save(&self) -> Result<()> {
        let (account, plots) = (&self.account, self.account.plots());
        let files = [
            (results::FILE, format!("{:#}\n", account.json())),
            ("rows.csv", account.rows_csv()),
            ("trials.csv", account.trials_csv()),
            (reports::PAGE, super::page::measurement_page(account, &plots)),
        ];
        let mut files = files.into_iter().chain(plots.into_iter().map(|plot| (plot.file, plot.svg)));
        files.try_for_each(|(name, text)| reports::write(&self.dir.join(name), &text))
    }
}
