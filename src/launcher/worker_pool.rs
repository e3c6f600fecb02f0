//! Carries out runs side by side, a thread for each, and hands them back as they end.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::scratch::Scratch;
use super::throttle::Throttle;
use super::{Audience, Display, Run, RunDir, TestConfig, reports};
use crate::check::{self, Findings};
use crate::controller::RunSpec;
use crate::history::History;
use crate::model::text;
use crate::report::Digest;

/// How long [`WorkerPool::next`] waits.
const TICK: Duration = Duration::from_millis(20);

/// A run that has ended. Its directory goes with it, unless it is kept.
pub struct FinishedRun {
    /// What it was started with.
    pub tag: usize,
    pub history: History,
    pub findings: Findings,
    /// Why it could not go on.
    pub failure: Option<String>,
    /// Whether it was ended early, so that only a violation of safety in it counts.
    pub is_abandoned: bool,
    dir: Scratch,
}

impl FinishedRun {
    /// Writes its reports, and leaves its directory for good.
    pub fn keep(&mut self) -> Result<PathBuf> {
        let path = self.dir.keep().context("a run is kept only once")?;
        let digest = Digest::new(&self.history, &self.findings, &[]);
        reports::conclude(&path, &self.history, &self.findings, &digest).map(|()| path)
    }

    /// Why the cluster never got as far as its first fault, if it did not.
    pub fn false_start(&self) -> Option<String> {
        let nemesis = &self.history.nemesis;
        if self.is_abandoned || !nemesis.rounds.is_empty() {
            return None;
        }
        let unmet = || nemesis.unmet.first().map(|wait| wait.note.as_str());
        self.failure.clone().or_else(|| Some(text::printable(unmet()?)))
    }
}

enum Event {
    Ended(usize, Box<Result<FinishedRun>>),
    Heard(String),
    Interrupted,
}

pub struct WorkerPool {
    /// Where the runs' directories are made.
    home: PathBuf,
    throttle: Throttle,
    /// By the number of its start: each run's tag, and what abandons it when dropped.
    running: HashMap<usize, (usize, Option<oneshot::Sender<()>>)>,
    started: usize,
    events: (mpsc::Sender<Event>, mpsc::Receiver<Event>),
    heard: HashSet<String>,
    pub display: Display,
    pub is_interrupted: bool,
}

impl WorkerPool {
    /// From here on, an interruption only sets `is_interrupted`.
    pub fn new(home: PathBuf, jobs: Option<usize>) -> Result<Self> {
        let events = mpsc::channel();
        let sender = events.0.clone();
        super::on_interruption(move || drop(sender.send(Event::Interrupted)))?;
        Ok(Self {
            home,
            throttle: Throttle::new(jobs),
            running: HashMap::new(),
            started: 0,
            events,
            heard: HashSet::new(),
            display: Display::new(true),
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
        self.assign(run.begin(&self.home, None)?, &run.config, run.spec(), tag)
    }

    /// Starts a run whose history has been begun in `dir`.
    pub fn assign(&mut self, dir: RunDir, config: &TestConfig, spec: RunSpec, tag: usize) -> Result<()> {
        let (number, events, (abandon, wanted)) = (self.started, self.events.0.clone(), oneshot::channel());
        let (runtime, scratch) = (config.runtime, Scratch::new(&dir.path, &config.workload));
        let work = move |mut dir: RunDir, events: &mpsc::Sender<Event>| {
            let hear = &|words| drop(events.send(Event::Heard(words)));
            let outcome = super::launch(runtime, &spec, Some(&mut dir), Audience::Campaign { hear, wanted });
            dir.flush()?;
            let history = History::open(dir.history_path()).context("cannot read back a history")?;
            let (findings, failure) = (check::check(&history, &[]), outcome.failure);
            Ok(FinishedRun {
                tag,
                history,
                findings,
                failure,
                is_abandoned: outcome.interrupted,
                dir: scratch,
            })
        };
        let thread = std::thread::Builder::new().spawn(move || {
            let finished = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(dir, &events)));
            let finished =
                finished.unwrap_or_else(|_| Err(anyhow::anyhow!("a run's thread panicked, as shown above")));
            _ = events.send(Event::Ended(number, Box::new(finished)));
        });
        thread.context("cannot start a thread; lower --jobs")?;
        self.running.insert(number, (tag, Some(abandon)));
        self.started += 1;
        Ok(())
    }

    /// Waits a moment for a run to end.
    pub fn next(&mut self) -> Result<Option<FinishedRun>> {
        match self.events.1.recv_timeout(TICK) {
            Ok(Event::Ended(number, finished)) => {
                self.running.remove(&number);
                let finished = (*finished)?;
                if !finished.is_abandoned {
                    self.throttle.learn(&finished.findings.measures, self.running.len());
                }
                return Ok(Some(finished));
            }
            // Every run would say the same.
            Ok(Event::Heard(words)) if self.heard.insert(words.clone()) => {
                self.display.say(&text::printable_lines(&words));
            }
            Ok(Event::Interrupted) => {
                self.is_interrupted = true;
                self.abandon(|_| true);
            }
            Ok(Event::Heard(_)) | Err(_) => {}
        }
        Ok(None)
    }

    /// Ends the runs with such a tag at once. They still come from [`Self::next`].
    pub fn abandon(&mut self, is_meant: impl Fn(usize) -> bool) {
        self.running.values_mut().filter(|(tag, _)| is_meant(*tag)).for_each(|(_, abandon)| *abandon = None);
    }

    /// Ends every run, and forgets it.
    pub fn clear(&mut self) {
        self.abandon(|_| true);
        while self.running() > 0 {
            _ = self.next();
        }
    }
}

impl Drop for WorkerPool {
    fn drop(&mut self) {
        self.clear();
    }
}
