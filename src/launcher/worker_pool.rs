//! Executes runs in parallel, each on a thread of its own, and returns them as they end.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tokio::sync::oneshot;

use super::scratch::TempRunDir;
use super::throttle::Throttle;
use super::{Mode, ProgressDisplay, Run, RunDir, RunOutcome, TestConfig, reports};
use crate::check::{self, Findings};
use crate::controller::RunSpec;
use crate::history::History;
use crate::model::text;
use crate::report::Digest;

/// How long [`WorkerPool::next`] waits.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A run that has ended. Dropping it removes its directory, unless that has been kept.
pub struct FinishedRun {
    /// The number that the caller gave to [`WorkerPool::start`].
    pub tag: usize,
    pub history: History,
    pub findings: Findings,
    /// Why the run could not continue.
    pub failure: Option<String>,
    /// Whether it was ended early, so that only a safety violation in it counts.
    pub is_abandoned: bool,
    dir: TempRunDir,
}

impl FinishedRun {
    /// Writes the run's reports, and keeps its directory.
    pub fn keep(&mut self) -> Result<PathBuf> {
        let path = self.dir.keep().context("a run is kept only once")?;
        let digest = Digest::new(&self.history, &self.findings, &[]);
        reports::write_result(&path, &self.history, &self.findings, &digest).map(|()| path)
    }

    /// Why the cluster never got as far as its first fault, if it did not.
    pub fn startup_failure(&self) -> Option<String> {
        let nemesis = &self.history.nemesis;
        if self.is_abandoned || !nemesis.rounds.is_empty() {
            return None;
        }
        let unmet = || nemesis.unmet.first().map(|wait| wait.note.as_str());
        self.failure.clone().or_else(|| Some(text::printable(unmet()?)))
    }
}

enum WorkerEvent {
    Ended(usize, Box<Result<FinishedRun>>),
    Notice(String),
    Interrupted,
}

pub struct WorkerPool {
    /// Where the runs' directories are made.
    home: PathBuf,
    throttle: Throttle,
    /// Each run's tag, and the sender whose drop abandons the run. The key counts the runs in the order of their start.
    running: HashMap<usize, (usize, Option<oneshot::Sender<()>>)>,
    started: usize,
    events: (mpsc::Sender<WorkerEvent>, mpsc::Receiver<WorkerEvent>),
    /// The notices that have been shown.
    notices: HashSet<String>,
    pub display: ProgressDisplay,
    pub is_interrupted: bool,
}

impl WorkerPool {
    /// From now on, an interruption only sets `is_interrupted`.
    pub fn new(home: PathBuf, jobs: Option<usize>) -> Result<Self> {
        let events = mpsc::channel();
        let sender = events.0.clone();
        super::on_interruption(move || drop(sender.send(WorkerEvent::Interrupted)))?;
        Ok(Self {
            home,
            throttle: Throttle::new(jobs),
            running: HashMap::new(),
            started: 0,
            events,
            notices: HashSet::new(),
            display: ProgressDisplay::new(),
            is_interrupted: false,
        })
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn has_room(&mut self) -> bool {
        !self.is_interrupted && self.throttle.admits(self.running.len())
    }

    pub fn start(&mut self, run: &Run, tag: usize) -> Result<()> {
        self.start_in(run.begin(&self.home, None)?, &run.config, run.spec(), tag)
    }

    /// Starts a run whose history has been begun in `dir`.
    pub fn start_in(&mut self, dir: RunDir, config: &TestConfig, spec: RunSpec, tag: usize) -> Result<()> {
        let (abandon, cancelled) = oneshot::channel();
        let (number, events) = (self.started, self.events.0.clone());
        let (runtime, scratch) = (config.runtime, TempRunDir::new(&dir.path, &config.workload));
        let work = move |mut dir: RunDir, events: &mpsc::Sender<WorkerEvent>| {
            let notify = &|notice| drop(events.send(WorkerEvent::Notice(notice)));
            let mode = Mode::Background { notify, cancelled };
            let RunOutcome { failure, interrupted } = super::launch(runtime, &spec, Some(&mut dir), mode);
            dir.flush()?;
            let history = dir.read_history()?;
            let findings = check::check(&history, &[]);
            Ok(FinishedRun { tag, history, findings, failure, is_abandoned: interrupted, dir: scratch })
        };
        let thread = std::thread::Builder::new().spawn(move || {
            let finished = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(dir, &events)));
            let finished =
                finished.unwrap_or_else(|_| Err(anyhow!("a run's thread panicked, as shown above")));
            _ = events.send(WorkerEvent::Ended(number, Box::new(finished)));
        });
        thread.context("cannot start a thread; lower --jobs")?;
        self.running.insert(number, (tag, Some(abandon)));
        self.started += 1;
        Ok(())
    }

    /// Waits briefly for a run to end.
    pub fn next(&mut self) -> Result<Option<FinishedRun>> {
        match self.events.1.recv_timeout(POLL_INTERVAL) {
            Ok(WorkerEvent::Ended(number, finished)) => {
                self.running.remove(&number);
                let finished = (*finished)?;
                if !finished.is_abandoned {
                    self.throttle.adjust(&finished.findings.measures, self.running.len());
                }
                return Ok(Some(finished));
            }
            // Every run sends the same notices, so each is shown once.
            Ok(WorkerEvent::Notice(notice)) if self.notices.insert(notice.clone()) => {
                self.display.say(&text::printable_lines(&notice));
            }
            Ok(WorkerEvent::Interrupted) => {
                self.is_interrupted = true;
                self.abandon(|_| true);
            }
            Ok(WorkerEvent::Notice(_)) | Err(_) => {}
        }
        Ok(None)
    }

    /// Ends the runs with a matching tag at once. [`Self::next`] still returns them.
    pub fn abandon(&mut self, matches: impl Fn(usize) -> bool) {
        self.running.values_mut().filter(|(tag, _)| matches(*tag)).for_each(|(_, abandon)| *abandon = None);
    }

    /// Ends every run, and discards its result.
    pub fn clear(&mut self) {
        self.abandon(|_| true);
        while self.running() > 0 {
            _ = self.next();
        }
    }

    /// Ends every run and removes the progress line. Returns whether the user has interrupted.
    pub fn finish(&mut self) -> bool {
        self.clear();
        self.display = ProgressDisplay::Hidden;
        self.is_interrupted
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Executes `runs` until they are done, the `deadline` has passed or the user interrupts. `on_finish` gets each run that
/// was not abandoned, and returns the progress to show after `label`.
pub fn repeat<'r>(
    workers: &mut WorkerPool,
    runs: impl IntoIterator<Item = &'r Run>,
    deadline: Option<Instant>,
    label: &str,
    mut on_finish: impl FnMut(FinishedRun) -> Result<String>,
) -> Result<()> {
    let (mut runs, mut line) = (runs.into_iter().peekable(), label.to_owned());
    while !workers.is_interrupted
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && (runs.peek().is_some() || workers.running() > 0)
    {
        while let Some(run) = runs.next_if(|_| workers.has_room()) {
            workers.start(run, 0)?;
        }
        if let Some(finished) = workers.next()?.filter(|finished| !finished.is_abandoned) {
            line = format!("{label} | {}", on_finish(finished)?);
        }
        workers.display.update(label, &line);
    }
    workers.clear();
    Ok(())
}
