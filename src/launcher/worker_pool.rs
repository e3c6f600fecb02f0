//! Executes as many runs in parallel as the machine has room for, and returns them as they end.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use tokio::sync::oneshot;

use super::machine::Machine;
use super::scratch::TempRunDir;
use super::throttle::{self, Clusters, Throttle};
use super::worker::{Worker, WorkerEvent};
use super::{FinishedRun, Interlude, ProgressDisplay, Run, RunDir, TestConfig};
use crate::controller::RunSpec;
use crate::model::{ExitCause, Property, text};

/// How long [`WorkerPool::next`] waits, and the time between two readings of the machine.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The machine has too much to do if a run's harness was starved for longer than its duration divided by this.
const STARVED_DIVISOR: u64 = 20;

/// A system is too heavy once this many runs in a row have starved alone, with the processors to themselves.
const MAX_STARVED_ALONE: usize = 3;

struct Running {
    tag: usize,
    speed: f64,
    /// Dropping it abandons the run.
    abandon: Option<oneshot::Sender<()>>,
    has_started: bool,
    has_had_company: bool,
    is_evicted: bool,
}

pub struct WorkerPool {
    /// Where the runs' directories are made.
    home: PathBuf,
    /// The number of runs at once, if the user has fixed it.
    jobs: Option<usize>,
    machine: Machine,
    read_at: Instant,
    throttle: Throttle,
    /// The key counts the runs in the order of their start.
    running: BTreeMap<usize, Running>,
    started: usize,
    start_up: Option<Duration>,
    starved_alone: usize,
    events: (mpsc::Sender<WorkerEvent>, mpsc::Receiver<WorkerEvent>),
    /// The notices that have been shown.
    notices: HashSet<String>,
    /// The open-ended runs that wait for their next round.
    pub interludes: Vec<Interlude>,
    pub display: ProgressDisplay,
    pub is_interrupted: bool,
}

impl WorkerPool {
    /// From now on, an interruption only sets `is_interrupted`.
    pub fn new(home: PathBuf, jobs: Option<usize>) -> Result<Self> {
        let (events, machine) = (mpsc::channel(), Machine::new());
        let sender = events.0.clone();
        super::on_interruption(move || drop(sender.send(WorkerEvent::Interrupted)))?;
        let reading = machine.read().context("cannot read /proc/stat or /proc/meminfo; mount /proc")?;
        Ok(Self {
            home,
            jobs,
            throttle: Throttle::new(machine.processors, machine.quota, reading),
            machine,
            read_at: reading.at,
            running: BTreeMap::new(),
            started: 0,
            start_up: None,
            starved_alone: 0,
            events,
            notices: HashSet::new(),
            interludes: Vec::new(),
            display: ProgressDisplay::new(),
            is_interrupted: false,
        })
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// The shortest time in which a cluster has been ready for its first fault.
    pub fn start_up(&self) -> Option<Duration> {
        self.start_up
    }

    /// The highest speed that the processors allow a cluster, going by what the running ones take.
    pub fn affordable_speed(&self) -> f64 {
        self.throttle.affordable_speed()
    }

    fn clusters(&self) -> Clusters {
        Clusters {
            running: self.running(),
            starting: self.running.values().filter(|it| !it.has_started).count(),
            weight: self.running.values().map(|it| throttle::weight(it.speed)).sum(),
        }
    }

    pub fn has_room(&self) -> bool {
        let fits =
            self.jobs.map_or_else(|| self.throttle.admits(self.clusters()), |jobs| self.running() < jobs);
        fits && !self.is_interrupted
    }

    /// Whether the machine is under pressure, so that a cluster that could go on should finish.
    pub fn wants_fewer(&mut self) -> bool {
        self.jobs.is_none() && self.throttle.wants_fewer(self.clusters())
    }

    pub fn start(&mut self, run: &Run, tag: usize) -> Result<()> {
        self.start_in(run.begin(&self.home, None)?, &run.config, run.spec(), tag, None)
    }

    /// Starts a run that is stopped as soon as it shows a violation of `property`, if that stands in a stopped run.
    pub fn start_until(&mut self, run: &Run, tag: usize, property: Property) -> Result<()> {
        let stop_on = Some(property).filter(|property| property.is_safety());
        self.start_in(run.begin(&self.home, None)?, &run.config, run.spec(), tag, stop_on)
    }

    /// Starts a run whose history has been begun in `dir`.
    pub fn start_in(
        &mut self,
        dir: RunDir,
        config: &TestConfig,
        spec: RunSpec,
        tag: usize,
        stop_on: Option<Property>,
    ) -> Result<()> {
        let (abandon, cancelled) = oneshot::channel();
        let (number, events) = (self.started, self.events.0.clone());
        let (runtime, scratch) = (config.runtime, TempRunDir::new(&dir.path, &config.workload));
        let thread = std::thread::Builder::new().spawn(move || {
            let work = || {
                Worker::new(number, tag, stop_on, events.clone()).run(
                    runtime,
                    &spec,
                    (dir, scratch),
                    cancelled,
                )
            };
            let finished = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let finished =
                finished.unwrap_or_else(|_| Err(anyhow!("a run's thread panicked, as shown above")));
            _ = events.send(WorkerEvent::Ended(number, Box::new(finished)));
        });
        thread.context("cannot start a thread; lower --jobs")?;
        self.running.values_mut().for_each(|other| other.has_had_company = true);
        let (abandon, has_had_company) = (Some(abandon), !self.running.is_empty());
        self.running.insert(
            number,
            Running {
                tag,
                speed: config.workload.speed,
                abandon,
                has_started: false,
                has_had_company,
                is_evicted: false,
            },
        );
        self.started += 1;
        Ok(())
    }

    /// Waits briefly for a run to end. It fails if the machine cannot hold even one cluster.
    pub fn next(&mut self) -> Result<Option<FinishedRun>> {
        self.watch_machine();
        match self.events.1.recv_timeout(POLL_INTERVAL) {
            Ok(WorkerEvent::Ended(number, finished)) => {
                let running = self.running.remove(&number).expect("each run ends once");
                return self.learn_from(&running, (*finished)?).map(Some);
            }
            Ok(WorkerEvent::Started(number, took)) => {
                self.running.entry(number).and_modify(|it| it.has_started = true);
                self.start_up = Some(self.start_up.map_or(took, |shortest| shortest.min(took)));
            }
            Ok(WorkerEvent::Interlude(interlude)) => self.interludes.push(*interlude),
            Ok(WorkerEvent::Notice(notice)) => self.notify(notice),
            Ok(WorkerEvent::Interrupted) => {
                self.is_interrupted = true;
                self.abandon(|_| true);
            }
            Err(_) => {}
        }
        Ok(None)
    }

    /// Shows a notice. Many runs may give the same, so each is shown once.
    pub fn notify(&mut self, notice: String) {
        if self.notices.insert(notice.clone()) {
            self.display.say(&text::printable_lines(&notice));
        }
    }

    /// Reads the machine, and ends the youngest run if memory or processes are about to run out.
    fn watch_machine(&mut self) {
        let is_due = self.read_at.elapsed() >= POLL_INTERVAL;
        let Some(reading) = is_due.then(|| self.machine.read()).flatten() else { return };
        self.read_at = reading.at;
        self.throttle.observe(reading, self.clusters());
        let is_relief_near = self.running.values().any(|it| it.abandon.is_none());
        if self.jobs.is_none()
            && !is_relief_near
            && self.throttle.is_exhausted(self.running())
            && let Some(youngest) = self.running.values_mut().next_back()
        {
            (youngest.abandon, youngest.is_evicted) = (None, true);
        }
    }

    fn learn_from(&mut self, running: &Running, mut finished: FinishedRun) -> Result<FinishedRun> {
        let lacked_memory =
            finished.history.nemesis.exits.iter().any(|it| it.cause == Some(ExitCause::OutOfMemory));
        finished.is_evicted =
            running.is_evicted && finished.is_abandoned || lacked_memory && self.jobs.is_none();
        finished.is_abandoned |= finished.is_evicted;
        if finished.is_abandoned && !finished.is_evicted {
            return Ok(finished);
        }
        let measures = &finished.findings.measures;
        // Fast clocks may starve a run on any machine.
        let is_real = running.speed == 1.0;
        let was_starved = is_real && measures.starved > measures.duration / STARVED_DIVISOR;
        self.throttle.adjust(was_starved || finished.is_evicted, self.running());

        let is_overloaded = !running.has_had_company && is_real && self.throttle.is_saturated_by_one();
        self.starved_alone = if is_overloaded && measures.is_starved() { self.starved_alone + 1 } else { 0 };
        if finished.is_evicted && !running.has_had_company || self.starved_alone >= MAX_STARVED_ALONE {
            let run = text::printable(&finished.keep()?.to_string_lossy());
            bail!("{}. The run is in {run}", self.throttle.too_heavy());
        }
        if let Some(why) = finished.startup_failure().filter(|_| is_overloaded) {
            finished.failure = Some(format!("{why}\nIt may be that {}.", self.throttle.too_heavy()));
        }
        Ok(finished)
    }

    /// Ends the runs with a matching tag at once. [`Self::next`] still returns them.
    pub fn abandon(&mut self, matches: impl Fn(usize) -> bool) {
        self.running.values_mut().filter(|it| matches(it.tag)).for_each(|it| it.abandon = None);
    }

    /// Ends every run, and discards its result.
    pub fn clear(&mut self) {
        self.abandon(|_| true);
        while self.running() > 0 {
            _ = self.next();
        }
        self.interludes.clear();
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
    let (mut runs, mut line) = (runs.into_iter().enumerate().peekable(), label.to_owned());
    let (mut running, mut evicted) = (BTreeMap::new(), VecDeque::new());
    while !workers.is_interrupted
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && (runs.peek().is_some() || !evicted.is_empty() || workers.running() > 0)
    {
        while workers.has_room()
            && let Some((tag, run)) = evicted.pop_front().or_else(|| runs.next())
        {
            workers.start(run, tag)?;
            running.insert(tag, run);
        }
        if let Some(finished) = workers.next()? {
            let run = running.remove_entry(&finished.tag);
            match finished.is_abandoned {
                true => evicted.extend(run),
                false => line = format!("{label} | {}", on_finish(finished)?),
            }
        }
        workers.display.update(label, &line);
    }
    workers.clear();
    Ok(())
}
