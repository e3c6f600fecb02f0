//! Supervises a node's processes: it reads their output, reaps them, and restarts those whose exit is allowed.

mod assertions;
mod child;
mod exec_probe;
mod exit;
pub mod faults;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod log_watcher;
mod output;
pub mod snapshot;
pub mod spawn;
pub mod targets;
pub mod thread_limit;
mod throttle;
mod work_watcher;

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::clock::{ClockOrigin, NodeClock, READER_COMMAND};
use super::event::AgentEvent;
use crate::fault::{ClockChange, ClockReading};
use crate::model::ExitCause;
use crate::transport::{LogMatches, Watch};
use crate::workload::{DATA_DIR, Program, Start, TLS_DIR};
use assertions::AssertionFile;
use child::Child;
use exec_probe::ExecProbe;
use log_watcher::LogWatcher;
use spawn::SpawnConfig;
use throttle::Throttle;
use work_watcher::WorkWatcher;

pub use child::DRIVER_SOCKET;
pub use exec_probe::ExecRequest;
pub use output::{Output, host_time};
pub use throttle::DutyCycle;

/// How long the kernel gets to stop, continue or kill everything, even under heavy load.
const WAIT_TIMEOUT: Duration = Duration::from_secs(20);

/// The timeout for re-arming timers after a clock change. A process that waits for a stalled disk re-arms them later.
const TIMER_TIMEOUT: Duration = Duration::from_secs(2);

const POLL_INTERVAL: Duration = Duration::from_micros(500);

/// How often an output is read that [needs polling](Output::needs_polling).
const OUTPUT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The most `waitpid` calls in one pass. Traced threads may stop as fast as they are resumed, which would block all else.
const MAX_REAP_BATCH: usize = 256;

/// The node's programs. Their descendants are found through `/proc`.
pub struct Processes {
    pub spawn_config: SpawnConfig,
    throttle: Option<Throttle>,
    children: Vec<Child>,
    exec_probes: Vec<ExecProbe>,
    clock: Option<NodeClock>,
    sigchld_fd: SignalFd,
    /// Whether the last reaping stopped at its limit.
    has_backlog: bool,
    events: Vec<AgentEvent>,
}

impl Processes {
    pub fn new(spawn_config: SpawnConfig) -> Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        let sigchld_fd = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let (children, exec_probes, events, clock, throttle) = Default::default();
        Ok(Self {
            spawn_config,
            throttle,
            children,
            exec_probes,
            clock,
            sigchld_fd,
            has_backlog: false,
            events,
        })
    }

    pub fn install(
        &mut self,
        programs: Vec<Program>,
        files: &BTreeMap<String, String>,
        watches: &[Watch],
        clock: Option<ClockOrigin>,
    ) -> Result<()> {
        self.set_virtual_clock(clock)?;
        self.spawn_config.chown_to_user(Path::new(DATA_DIR))?;
        self.write_files(files)?;
        for program in programs {
            let mut child = Child::new(program, false)?;
            let program_watches = watches.iter().filter(|watch| watch.process == child.program.name);
            child.output.watchers =
                program_watches.map(|watch| LogWatcher::new(&watch.pattern)).collect::<Result<_>>()?;
            child.output.work_watcher = WorkWatcher::new(&child.program.work_patterns)?;
            child.output.assertions =
                child.program.has_assertions.then(|| AssertionFile::new(self.children.len()));
            self.children.push(child);
        }
        Ok(())
    }

    pub fn write_files(&self, files: &BTreeMap<String, String>) -> Result<()> {
        for (name, text) in files {
            let path = Path::new(DATA_DIR).join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(&path, text).with_context(|| format!("cannot write the file {name}"))?;
            if Path::new(name).starts_with(TLS_DIR) {
                // Some servers refuse a key that others can read.
                std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))?;
            }
            let mut created_paths = path.ancestors().take_while(|path| *path != Path::new(DATA_DIR));
            created_paths.try_for_each(|path| self.spawn_config.chown_to_user(path))?;
        }
        Ok(())
    }

    /// Each of `programs` replaces the one of its name, from the next start.
    pub fn replace_programs(&mut self, programs: Vec<Program>) {
        for program in programs {
            if let Some(child) = self.children.iter_mut().find(|child| child.program.name == program.name) {
                child.program = program;
            }
        }
    }

    /// Whether every program has ended.
    pub fn have_ended(&self) -> bool {
        self.children.iter().all(|child| !child.is_selected(None) || child.pid.is_none())
    }

    /// Makes the monotonic clock start again, if the node has a clock of its own. Returns the reason if a program does
    /// not follow that clock.
    pub fn restart_uptime(&mut self) -> Result<Option<String>> {
        let Some(clock) = &mut self.clock else { return Ok(None) };
        clock.restart_uptime();
        let reading = self.read_clock();
        let escape = self.clock()?.why_unaffected(ClockChange::Reset);
        if escape.is_some() { Ok(escape) } else { reading.map(|_| None) }
    }

    pub fn set_virtual_clock(&mut self, origin: Option<ClockOrigin>) -> Result<()> {
        self.clock = origin.map(NodeClock::new).transpose()?;
        Ok(())
    }

    /// A descriptor that becomes readable when a process has stopped or exited.
    pub fn sigchld_fd(&self) -> BorrowedFd<'_> {
        self.sigchld_fd.as_fd()
    }

    pub fn outputs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let children = self.children.iter().map(|child| child.output.source());
        children.chain(self.exec_probes.iter().flat_map(ExecProbe::sources))
    }

    /// Runs the clock's scheduled work. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        let limit = self.clock.as_mut().and_then(NodeClock::tick);
        let restart_at =
            self.children.iter().filter(|child| !child.is_paused).filter_map(|child| child.restart_at);
        let due = restart_at.chain(self.exec_probes.iter().map(|probe| probe.deadline));
        let limit =
            due.min().map(|due| due.saturating_duration_since(Instant::now())).into_iter().chain(limit);
        let may_throttle = !self.has_paused_program();
        let limit = limit.chain(self.throttle.as_mut().filter(|_| may_throttle).map(Throttle::tick));
        let needs_polling = self.children.iter().any(|child| child.output.needs_polling());
        let limit = limit.chain(needs_polling.then_some(OUTPUT_POLL_INTERVAL)).min();
        if self.has_backlog { Some(Duration::ZERO) } else { limit }
    }

    /// Reaps processes, reads their output and restarts those that are due. Returns the events since the last call.
    pub fn poll_events(&mut self, has_output: bool) -> Result<Vec<AgentEvent>> {
        self.reap()?;
        for child in &mut self.children {
            if has_output || child.output.is_due(OUTPUT_POLL_INTERVAL / 2) {
                child.output.drain(&mut self.events);
            }
        }
        if has_output {
            self.exec_probes.iter_mut().for_each(ExecProbe::drain);
        }
        self.events.extend(
            self.exec_probes.extract_if(.., |probe| probe.is_over_limit()).map(|probe| probe.end(None)),
        );
        let is_due = |child: &&mut Child| {
            !child.is_paused && child.restart_at.is_some_and(|due| due <= Instant::now())
        };
        for child in self.children.iter_mut().filter(is_due) {
            if let Err(error) = child.start(&self.spawn_config, self.clock.as_mut()) {
                let (program, description) =
                    (child.program.name.clone(), format!("could not be restarted: {error:#}"));
                self.events.push(AgentEvent::Exit {
                    program,
                    description,
                    expected: false,
                    cause: ExitCause::Harness,
                });
            } else {
                self.events.push(AgentEvent::Started);
            }
        }
        self.events.extend(self.clock.as_mut().and_then(NodeClock::take_lateness).map(AgentEvent::Late));
        Ok(std::mem::take(&mut self.events))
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
        self.exec_probes.push(ExecProbe::begin(request, &self.spawn_config, self.clock.as_mut())?);
        Ok(())
    }

    /// Reads the program's pending output first, so that an old line is not taken for a new one later.
    pub fn query(&mut self, watch: &Watch, known: Option<u64>, grace: Duration) -> Result<LogMatches> {
        self.reap()?;
        let child = self.children.iter_mut().find(|child| child.program.name == watch.process);
        let child = child.context("there is no such process")?;
        child.output.drain(&mut self.events);
        let watcher = child.output.watchers.iter().find(|watcher| watcher.pattern.as_str() == watch.pattern);
        let not_running = child.pid.is_none().then_some("the process is not running");
        let unavailable = not_running.or(child.is_paused.then_some("the process is paused"));
        // A program that is stopped most of the time cannot keep its log up to date.
        let unavailable = unavailable.or(self.throttle.as_ref().map(|_| "the process is throttled"));
        Ok(watcher.context("no such watch was installed")?.query(known, unavailable, grace))
    }

    /// Changes the clock. Returns what a process then reads, and the reason if a program is unaffected by the change.
    pub fn set_clock(&mut self, change: ClockChange) -> Result<(Option<ClockReading>, Option<String>)> {
        self.release_throttle();
        self.wait_until("finish setting a timer", |this| Ok((!this.clock()?.is_busy()).then_some(())))?;
        self.clock()?.apply(change);
        let deadline = Instant::now() + TIMER_TIMEOUT;
        let lagging = self.wait_until("re-arm a timer", |this| {
            let lagging = this.clock()?.lagging_timer();
            Ok((lagging.is_none() || Instant::now() > deadline).then_some(lagging))
        })?;
        let reading = self.read_clock();
        match self.clock()?.why_unaffected(change) {
            // Whatever keeps a program on the host's clock may keep the reader on it too.
            Some(why) => Ok((reading.ok(), Some(why))),
            None => Ok((Some(reading?), lagging.filter(|_| change != ClockChange::Reset))),
        }
    }

    /// Spawns a process that reads the clock. This works even if the node is paused.
    fn read_clock(&mut self) -> Result<ClockReading> {
        let argv = vec!["dethrone".to_owned(), READER_COMMAND.to_owned(), self.clock()?.reader_argument()];
        // Clear the image's `LD_PRELOAD`, whose libraries may not work with our binary.
        let env = BTreeMap::from([("LD_PRELOAD".to_owned(), String::new())]);
        let reader = Program::new("clock", Start::Command(argv), env);
        let mut output = Output::new(&reader.name)?;
        let pid = self.spawn_config.spawn(&reader, output.streams()?, self.clock.as_mut())?;
        self.wait_until("read the clock", |_| Ok(kill(pid, None).err()))?;
        let mut lines = Vec::new();
        output.drain(&mut lines);
        let printed = if let Some(AgentEvent::Log { text, .. }) = lines.last() { text.as_str() } else { "" };
        self.clock()?.verify(printed)
    }

    fn clock(&mut self) -> Result<&mut NodeClock> {
        self.clock.as_mut().context("the node has no clock of its own")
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
            _ = ppoll(&mut [PollFd::new(self.sigchld_fd(), PollFlags::POLLIN)], Some(timeout.into()), None);
            self.reap()?;
        }
    }

    /// Reaps every process that has exited, including orphans, since programs may wait for ever on a zombie. It also
    /// resumes traced threads from their ptrace stops.
    fn reap(&mut self) -> Result<()> {
        self.sigchld_fd.read_signal()?;
        self.clock.iter_mut().for_each(NodeClock::record_poll);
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
            let ended = self.exec_probes.extract_if(.., |probe| probe.pid == pid);
            self.events.extend(ended.map(|probe| probe.end(Some(status))));
        }
        Ok(())
    }
}
