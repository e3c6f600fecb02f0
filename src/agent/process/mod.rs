//! Starts, signals and reaps a node's processes. Each change returns only once the kernel shows that it happened.

mod child;
mod exec_probe;
mod exit;
mod log_watcher;
mod output;
pub mod snapshot;
pub mod spawn;
pub mod targets;
pub mod thread_limit;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::clock::{NodeClock, Origin, READER_COMMAND};
use super::event::Event;
use crate::fault::{ClockChange, ClockReading};
use crate::model::ExitCause;
use crate::transport::{LogMatches, Watch};
use crate::workload::{DATA_DIR, Program, Start};
use child::{Child, describe};
use exec_probe::ExecProbe;
use log_watcher::LogWatcher;
use output::Output;
use snapshot::ProcessSnapshot;
use spawn::SpawnConfig;
use targets::Targets;

pub use child::DRIVER_SOCKET;
pub use exec_probe::ExecRequest;

/// How long the kernel gets to stop, continue or kill everything, on however busy a machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// How long running timers get to follow a change of the clock. A process that waits for a stalled disk cannot
/// set them, and does so later.
const TIMER_TIMEOUT: Duration = Duration::from_secs(2);

const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// Traced threads may stop again as fast as they are resumed, and requests and output must get their turn.
const MAX_REAP_BATCH: usize = 256;

/// The node's programs. Their descendants are found through `/proc`.
pub struct Processes {
    spawn_config: SpawnConfig,
    children: Vec<Child>,
    probes: Vec<ExecProbe>,
    clock: Option<NodeClock>,
    changes: SignalFd,
    /// Whether the last reaping stopped at its limit.
    has_backlog: bool,
    events: Vec<Event>,
}

impl Processes {
    pub fn new(spawn_config: SpawnConfig) -> Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        let changes = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (children, probes, events) = Default::default();
        Ok(Self { spawn_config, children, probes, clock: None, changes, has_backlog: false, events })
    }

    pub fn install(
        &mut self,
        programs: Vec<Program>,
        files: &BTreeMap<String, String>,
        watches: &[Watch],
        clock: Option<Origin>,
    ) -> Result<()> {
        self.own_clock(clock)?;
        self.spawn_config.chown_to_user(Path::new(DATA_DIR))?;
        for (name, text) in files {
            let path = Path::new(DATA_DIR).join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(&path, text).with_context(|| format!("cannot write the file {name}"))?;
            let mut made = path.ancestors().take_while(|path| *path != Path::new(DATA_DIR));
            made.try_for_each(|path| self.spawn_config.chown_to_user(path))?;
        }
        for program in programs {
            let mut child = Child::new(program, false)?;
            let own = watches.iter().filter(|watch| watch.process == child.program.name);
            child.output.watchers =
                own.map(|watch| LogWatcher::new(&watch.pattern)).collect::<Result<_>>()?;
            self.children.push(child);
        }
        Ok(())
    }

    pub fn own_clock(&mut self, origin: Option<Origin>) -> Result<()> {
        self.clock = origin.map(NodeClock::new).transpose()?;
        Ok(())
    }

    /// A descriptor that becomes readable when a process has stopped or exited.
    pub fn changes(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    pub fn outputs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let children = self.children.iter().map(|child| child.output.source());
        children.chain(self.probes.iter().flat_map(ExecProbe::sources))
    }

    /// Runs the clock's scheduled work. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        let limit = self.clock.as_mut().and_then(NodeClock::tick);
        let restart_at =
            self.children.iter().filter(|child| !child.is_paused).filter_map(|child| child.restart_at);
        let due = restart_at.chain(self.probes.iter().map(|probe| probe.deadline));
        let limit = due.map(|due| due.saturating_duration_since(Instant::now())).chain(limit).min();
        if self.has_backlog { Some(Duration::ZERO) } else { limit }
    }

    /// Reaps processes, reads their output and restarts those that are due. Returns the events since the last call.
    pub fn collect(&mut self, has_output: bool) -> Result<Vec<Event>> {
        self.reap()?;
        for child in self.children.iter_mut().filter(|_| has_output) {
            child.output.drain(&mut self.events);
        }
        self.probes.iter_mut().filter(|_| has_output).for_each(ExecProbe::drain);
        self.events
            .extend(self.probes.extract_if(.., |probe| probe.is_over_limit()).map(|probe| probe.end(None)));
        let is_due = |child: &&mut Child| {
            !child.is_paused && child.restart_at.is_some_and(|due| due <= Instant::now())
        };
        for child in self.children.iter_mut().filter(is_due) {
            if let Err(error) = child.start(&self.spawn_config, self.clock.as_mut()) {
                let (program, how) =
                    (child.program.name.clone(), format!("could not be restarted: {error:#}"));
                self.events.push(Event::Exit { program, how, expected: false, cause: ExitCause::Harness });
            }
        }
        self.events.extend(self.clock.as_mut().and_then(NodeClock::take_lateness).map(Event::Late));
        Ok(std::mem::take(&mut self.events))
    }

    pub fn start(&mut self, name: Option<&str>) -> Result<usize> {
        self.reap()?;
        let mut started = 0;
        for child in self.children.iter_mut().filter(|child| child.is_selected(name) && child.pid.is_none()) {
            child.start(&self.spawn_config, self.clock.as_mut())?;
            started += 1;
        }
        Ok(started)
    }

    /// Starts a command. If an earlier command with the same name still runs, it is killed first.
    pub fn run(&mut self, program: Program) -> Result<()> {
        let name = program.name.clone();
        self.crash(Some(&name))?;
        self.children.retain(|child| child.program.name != name);
        self.children.push(Child::new(program, true)?);
        self.start(Some(&name)).map(drop)
    }

    pub fn exec(&mut self, request: &ExecRequest) -> Result<()> {
        self.probes.push(ExecProbe::begin(request, &self.spawn_config, self.clock.as_mut())?);
        Ok(())
    }

    /// Every line that was printed before this call counts, so that a late one cannot make an old answer look new.
    pub fn query(&mut self, watch: &Watch, known: Option<u64>, grace: Duration) -> Result<LogMatches> {
        self.reap()?;
        let child = self.children.iter_mut().find(|child| child.program.name == watch.process);
        let child = child.context("there is no such process")?;
        child.output.drain(&mut self.events);
        let watcher = child.output.watchers.iter().find(|watcher| watcher.pattern.as_str() == watch.pattern);
        let stopped = child.pid.is_none().then_some("the process is not running");
        let unavailable = stopped.or(child.is_paused.then_some("the process is paused"));
        Ok(watcher.context("no such watch was installed")?.query(known, unavailable, grace))
    }

    /// Ends the exec probes before a fault of the whole node, which would otherwise count their processes. Returns how
    /// many programs are waiting for a restart: the fault affects them, though they have no process.
    fn end_probes_before_fault(&mut self, name: Option<&str>) -> Result<usize> {
        for probe in Vec::from_iter(self.probes.extract_if(.., |_| name.is_none())) {
            let pid = probe.pid;
            self.events.push(probe.end(None));
            self.wait_until("end a client's command", |_| Ok(kill(pid, None).err()))?;
        }
        self.reap()?;
        Ok(self.selected(name).filter(|child| child.restart_at.is_some()).count())
    }

    fn selected(&self, name: Option<&str>) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(move |child| child.is_selected(name))
    }

    fn update_selected(&mut self, name: Option<&str>, change: fn(&mut Child)) {
        self.children.iter_mut().filter(|child| child.is_selected(name)).for_each(change);
    }

    pub fn terminate(&mut self, name: Option<&str>) -> usize {
        let signal = self.spawn_config.stop_signal();
        for child in self.children.iter_mut().filter(|child| child.is_selected(name)) {
            // SAFETY: this takes no pointers. The wrapper in nix knows no real-time signal.
            child.is_terminating =
                child.pid.is_some_and(|pid| unsafe { libc::kill(pid.as_raw(), signal) } == 0);
        }
        self.count(name).0
    }

    /// Returns how many of the selected programs run, and the result of the first one that has exited.
    pub fn count(&self, name: Option<&str>) -> (usize, Option<Result<(), String>>) {
        let outcome = |status: ExitStatus| if status.success() { Ok(()) } else { Err(describe(status)) };
        let exit_status = self.selected(name).find_map(|child| child.exit_status).map(outcome);
        (self.selected(name).filter(|child| child.pid.is_some()).count(), exit_status)
    }

    pub fn pause(&mut self, name: Option<&str>) -> Result<usize> {
        let awaiting_restart = self.end_probes_before_fault(name)?;
        self.update_selected(name, |child| child.is_paused = true);
        let stopped = self.signal_until(self.targets(name), Signal::SIGSTOP, |snapshot| {
            // The kernel delivers a process's signal to one thread, which may be blocked. So each thread gets its own
            // signal: a blocked thread with a pending SIGSTOP is as good as stopped.
            for (pid, tid) in &snapshot.unstopped {
                // SAFETY: this takes no pointers.
                unsafe { libc::syscall(libc::SYS_tgkill, *pid, *tid, libc::SIGSTOP) };
            }
            snapshot.running_threads == 0
        })?;
        Ok(stopped + awaiting_restart)
    }

    pub fn resume(&mut self, name: Option<&str>) -> Result<usize> {
        self.update_selected(name, Child::on_resume);
        self.signal_until(self.targets(name), Signal::SIGCONT, |snapshot| snapshot.stopped_threads == 0)
    }

    pub fn crash(&mut self, name: Option<&str>) -> Result<usize> {
        let awaiting_restart = self.end_probes_before_fault(name)?;
        self.update_selected(name, |child| child.restart_at = None);
        let mut targets = self.targets(name);
        // Freeze first, or a child could see its parent die and hand over gracefully.
        targets.signal(Signal::SIGSTOP)?;
        let killed = self.snapshot(&targets)?.processes;
        self.children.iter_mut().for_each(|child| _ = child.pid.take_if(|pid| targets.has(pid.as_raw())));
        self.signal_until(targets, Signal::SIGKILL, |snapshot| snapshot.processes == 0)?;
        for child in &mut self.children {
            child.output.drain(&mut self.events);
            child.output.flush(&mut self.events);
        }
        Ok(killed + awaiting_restart)
    }

    /// Changes the clock. Returns what a process then reads, and why the change misses a program, if it does.
    pub fn set_clock(&mut self, fault: ClockChange) -> Result<(Option<ClockReading>, Option<String>)> {
        self.wait_until("set a timer", |this| Ok((!this.clock()?.is_busy()).then_some(())))?;
        self.clock()?.apply(fault);
        let deadline = Instant::now() + TIMER_TIMEOUT;
        let lagging = self.wait_until("set a timer", |this| {
            let lagging = this.clock()?.lagging_timer();
            Ok((lagging.is_none() || Instant::now() > deadline).then_some(lagging))
        })?;
        let reading = self.read_clock();
        match self.clock()?.escape(fault) {
            // The reader may be on the host's clock for the same reason.
            Some(escape) => Ok((reading.ok(), Some(escape))),
            None => Ok((Some(reading?), lagging.filter(|_| fault != ClockChange::Reset))),
        }
    }

    /// Has a new process of the node read the clock, even if the others are paused.
    fn read_clock(&mut self) -> Result<ClockReading> {
        let argv = vec!["dethrone".to_owned(), READER_COMMAND.to_owned(), self.clock()?.reader_argument()];
        // A library that the image preloads is not for our binary.
        let env = BTreeMap::from([("LD_PRELOAD".to_owned(), String::new())]);
        let reader = Program::new("clock", Start::Command(argv), env);
        let mut output = Output::new(&reader.name)?;
        let pid = self.spawn_config.spawn(&reader, output.streams()?, self.clock.as_mut())?;
        self.wait_until("read the clock", |_| Ok(kill(pid, None).err()))?;
        let mut lines = Vec::new();
        output.drain(&mut lines);
        let printed = if let Some(Event::Log { text, .. }) = lines.last() { text.as_str() } else { "" };
        self.clock()?.verify(printed)
    }

    fn clock(&mut self) -> Result<&mut NodeClock> {
        self.clock.as_mut().context("the node has no clock of its own")
    }

    /// Selects the program with this name and its descendants, or with no name the whole node.
    pub fn targets(&self, name: Option<&str>) -> Targets {
        let first = self.selected(name).filter_map(|child| child.pid);
        name.map_or(Targets::Node, |_| Targets::Tree(first.map(Pid::as_raw).collect()))
    }

    fn snapshot(&self, targets: &Targets) -> std::io::Result<ProcessSnapshot> {
        ProcessSnapshot::take(targets, |thread| {
            self.clock.as_ref().is_none_or(|clock| clock.is_paused(Pid::from_raw(thread)))
        })
    }

    /// Sends a signal again and again until `landed` holds. Returns how many of the targets are alive then.
    pub fn signal_until(
        &mut self,
        mut targets: Targets,
        signal: Signal,
        landed: fn(&ProcessSnapshot) -> bool,
    ) -> Result<usize> {
        // A tree is counted twice, since a child that was being forked may be missing from the first count.
        let mut last = None;
        self.wait_until(&format!("act on {signal}"), |this| {
            targets.signal(signal)?;
            this.reap()?;
            let count = Some(this.snapshot(&targets)?).filter(landed).map(|snapshot| snapshot.processes);
            Ok(count.filter(|count| matches!(targets, Targets::Node) || last.replace(*count) == Some(*count)))
        })
    }

    /// Keeps reaping until `poll` returns a value.
    fn wait_until<T>(
        &mut self,
        task: &str,
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        loop {
            if let Some(found) = poll(self)? {
                return Ok(found);
            }
            if Instant::now() > deadline {
                let seconds = WAIT_TIMEOUT.as_secs();
                bail!("a process did not {task} within {seconds} s; see whether the machine is overloaded");
            }
            let timeout = if self.has_backlog { Duration::ZERO } else { POLL_INTERVAL };
            _ = ppoll(&mut [PollFd::new(self.changes(), PollFlags::POLLIN)], Some(timeout.into()), None);
            self.reap()?;
        }
    }

    /// Reaps every process that has exited, including orphans, since programs may wait for ever on a zombie. It also
    /// resumes traced threads from their ptrace stops.
    fn reap(&mut self) -> Result<()> {
        self.changes.read_signal()?;
        self.clock.iter_mut().for_each(NodeClock::check_in);
        for _ in 0..MAX_REAP_BATCH {
            let mut status = 0;
            // SAFETY: `status` is valid for the call. The wrapper in nix fails on real-time signals.
            let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
            self.has_backlog = pid > 0;
            if pid <= 0 {
                break;
            }
            if let Some(clock) = &mut self.clock {
                clock.handle(Pid::from_raw(pid), status);
            }
            if libc::WIFSTOPPED(status) {
                continue;
            }
            let (pid, status) = (Pid::from_raw(pid), ExitStatus::from_raw(status));
            if let Some(child) = self.children.iter_mut().find(|child| child.pid == Some(pid)) {
                child.on_exit(status, &mut self.events);
            }
            let ended = self.probes.extract_if(.., |probe| probe.pid == pid);
            self.events.extend(ended.map(|probe| probe.end(Some(status))));
        }
        Ok(())
    }
}
