//! One run in the background, on a thread of its own: what it tells its pool on the way, and what it leaves.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::runtime::Controller;
use super::scratch::TempRunDir;
use super::{Run, RunDir, Runtime, reports};
use crate::check::{self, Findings, Verdict};
use crate::controller::{Instruction, RunSpec};
use crate::fault::occurrence::Activity;
use crate::history::{Ending, History, RunEnd};
use crate::journal::Message;
use crate::model::{Property, text};
use crate::report::Digest;

/// A run that has ended. Dropping it removes its directory, unless that has been kept.
pub struct FinishedRun {
    /// The number that the caller gave to [`super::WorkerPool::start`].
    pub tag: usize,
    pub history: History,
    pub findings: Findings,
    /// What the nodes did in the rounds, if the run had a survey.
    pub activity: Vec<Activity>,
    /// Why the run could not continue.
    pub failure: Option<String>,
    /// Whether it was ended early, so that only a safety violation in it counts.
    pub is_abandoned: bool,
    /// Whether the pool itself ended it, since the machine was short of memory or processes. It says nothing of the system.
    pub is_evicted: bool,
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

/// An open-ended run has healed its cluster after a round, and waits for the next. Dropping this lets it finish.
pub struct Interlude {
    pub tag: usize,
    /// How long the cluster took to be ready for its first fault, in real time.
    pub start_up: Duration,
    /// What the checks find in the history so far. They run only when it has grown enough to be worth their time.
    pub findings: Option<Findings>,
    next: oneshot::Sender<Run>,
}

impl Interlude {
    /// Plays the only round of `run` on the waiting cluster.
    pub fn go_on_with(self, run: Run) {
        _ = self.next.send(run);
    }
}

pub enum WorkerEvent {
    /// The cluster of the run with this number is ready for its first fault, after this long.
    Started(usize, Duration),
    Interlude(Box<Interlude>),
    Ended(usize, Box<Result<FinishedRun>>),
    Notice(String),
    Interrupted,
}

pub struct Worker {
    /// Counts the pool's runs in the order of their start.
    number: usize,
    tag: usize,
    events: mpsc::Sender<WorkerEvent>,
    /// The run is stopped as soon as its history shows a violation of this.
    stop_on: Option<Property>,
    /// `None` until the cluster has started.
    start_up: Option<Duration>,
    /// How many lines the history has, and how many it had at the last check.
    lines: usize,
    checked_lines: usize,
    activity: Vec<Activity>,
}

impl Worker {
    pub(super) fn new(
        number: usize,
        tag: usize,
        stop_on: Option<Property>,
        events: mpsc::Sender<WorkerEvent>,
    ) -> Self {
        Self {
            number,
            tag,
            events,
            stop_on,
            start_up: None,
            lines: 0,
            checked_lines: 0,
            activity: Vec::new(),
        }
    }

    /// Executes the run. It ends at once when the sender of `cancelled` is dropped.
    pub(super) fn run(
        mut self,
        runtime: Runtime,
        spec: &RunSpec,
        (mut dir, scratch): (RunDir, TempRunDir),
        cancelled: oneshot::Receiver<()>,
    ) -> Result<FinishedRun> {
        let mut is_abandoned = false;
        let follow = async |controller: &mut Controller<'_>| {
            tokio::select! {
                result = self.follow(controller) => result,
                _ = cancelled => {
                    is_abandoned = true;
                    Ok(None)
                }
            }
        };
        let failure = super::execute(runtime, spec, Some(&mut dir), follow);
        dir.flush()?;
        let history = dir.read_history()?;
        let findings = check::check(&history, &[]);
        let (tag, activity) = (self.tag, self.activity);
        Ok(FinishedRun {
            tag,
            history,
            findings,
            activity,
            failure,
            is_abandoned,
            is_evicted: false,
            dir: scratch,
        })
    }

    /// Returns the failure that the controller reports at the end, if any.
    async fn follow(&mut self, controller: &mut Controller<'_>) -> Result<Option<String>> {
        let began = Instant::now();
        controller.send_spec().await?;
        loop {
            match controller.receive().await? {
                Message::Over { failure } => return Ok(failure),
                Message::Event(_) => self.lines += 1,
                Message::Activity(activity) => self.activity.push(activity),
                Message::Milestone(step) => self.send(WorkerEvent::Notice(step)),
                Message::Warning(warning) => self.send(WorkerEvent::Notice(format!("warning: {warning}"))),
                Message::Started => {
                    self.start_up = Some(began.elapsed());
                    self.send(WorkerEvent::Started(self.number, began.elapsed()));
                }
                Message::Progress(_) if self.has_shown_violation(controller)? => {
                    self.stop_on = None;
                    controller.instruct(Instruction::Stop).await;
                }
                Message::OutOfRounds => {
                    let next = self.next_round(dir_of(controller)).await?;
                    controller.instruct(Instruction::Play(next.map(|run| Box::new(run.source)))).await;
                }
                _ => {}
            }
        }
    }

    fn has_shown_violation(&mut self, controller: &mut Controller) -> Result<bool> {
        let Some((property, _)) = self.stop_on.zip(self.start_up) else { return Ok(false) };
        let findings = self.check_so_far(dir_of(controller))?;
        Ok(findings.is_some_and(|findings| findings.verdict_of(property) == Verdict::Violated))
    }

    async fn next_round(&mut self, dir: &mut RunDir) -> Result<Option<Run>> {
        let (findings, (next, answer)) = (self.check_so_far(dir)?, oneshot::channel());
        let (tag, start_up) = (self.tag, self.start_up.unwrap_or_default());
        self.send(WorkerEvent::Interlude(Box::new(Interlude { tag, start_up, findings, next })));
        let Ok(run) = answer.await else { return Ok(None) };
        dir.save_round(&run.plan.rounds[0])?;
        Ok(Some(run))
    }

    /// Each check reads the whole history. Waiting until that has grown by a third keeps their total cost linear.
    fn check_so_far(&mut self, dir: &mut RunDir) -> Result<Option<Findings>> {
        if self.lines * 3 < self.checked_lines * 4 {
            return Ok(None);
        }
        self.checked_lines = self.lines;
        dir.flush()?;
        let mut history = dir.read_history()?;
        // Liveness is judged only in a run that has finished. Whatever shows here is checked again once it has.
        history.nemesis.end = Some(RunEnd { ending: Some(Ending::Finished), note: None });
        Ok(Some(check::check(&history, &[])))
    }

    fn send(&self, event: WorkerEvent) {
        _ = self.events.send(event);
    }
}

fn dir_of<'c>(controller: &'c mut Controller) -> &'c mut RunDir {
    controller.dir.as_mut().expect("a run in the background has a directory")
}
