//! The life of a node's processes. Each change returns only once the kernel shows that it happened.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::Surroundings;
use super::census::Census;
use super::clock::{NodeClock, Origin, READER_COMMAND};
use super::output::Output;
use super::protocol::Report;
use crate::model::{ClockFault, ClockReading};
use crate::workload::{DATA_DIR, Program, Start};

/// How long the kernel gets to stop, continue or kill everything, on however busy a machine.
const PATIENCE: Duration = Duration::from_secs(20);

const GLANCE: Duration = Duration::from_micros(500);

/// Traced threads may stop as fast as they are let go, and orders and output must get their turn.
const REAPED_AT_ONCE: usize = 256;

#[derive(Debug)]
struct Child {
    program: Program,
    output: Output,
    pid: Option<Pid>,
}

/// The node's programs, and through `/proc` all that they have started.
pub struct Processes {
    surroundings: Surroundings,
    children: Vec<Child>,
    clock: Option<NodeClock>,
    changes: SignalFd,
    /// Whether the last reaping stopped at its limit.
    has_backlog: bool,
    reports: Vec<Report>,
}

impl Processes {
    pub fn new(surroundings: Surroundings) -> Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        let changes = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self {
            surroundings,
            children: Vec::new(),
            clock: None,
            changes,
            has_backlog: false,
            reports: Vec::new(),
        })
    }

    pub fn install(
        &mut self,
        programs: Vec<Program>,
        files: &BTreeMap<String, String>,
        clock: Option<Origin>,
    ) -> Result<()> {
        self.clock = clock.map(NodeClock::new).transpose()?;
        self.surroundings.hand_over(Path::new(DATA_DIR))?;
        for (name, text) in files {
            let path = Path::new(DATA_DIR).join(name);
            path.parent().map(std::fs::create_dir_all).transpose()?;
            std::fs::write(&path, text).with_context(|| format!("cannot write the file {name}"))?;
            let mut made = path.ancestors().take_while(|path| *path != Path::new(DATA_DIR));
            made.try_for_each(|path| self.surroundings.hand_over(path))?;
        }
        for program in programs {
            self.children.push(Child { output: Output::new(&program.name)?, program, pid: None });
        }
        Ok(())
    }

    /// What becomes readable when a process has stopped or ended.
    pub fn changes(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    pub fn outputs(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.children.iter().map(|child| child.output.source())
    }

    /// Does what is due. Returns how long the agent may sleep if nothing happens.
    pub fn tick(&mut self) -> Option<Duration> {
        let limit = self.clock.as_mut().and_then(NodeClock::tick);
        if self.has_backlog { Some(Duration::ZERO) } else { limit }
    }

    /// What has happened since the last call.
    pub fn collect(&mut self, has_output: bool) -> Result<Vec<Report>> {
        self.reap()?;
        for child in self.children.iter_mut().filter(|_| has_output) {
            child.output.drain(&mut self.reports);
        }
        self.reports.extend(self.clock.as_mut().and_then(NodeClock::take_lateness).map(Report::Late));
        Ok(std::mem::take(&mut self.reports))
    }

    pub fn start(&mut self) -> Result<usize> {
        self.reap()?;
        let mut started = 0;
        for child in self.children.iter_mut().filter(|child| child.pid.is_none()) {
            child.pid = Some(self.surroundings.spawn(&child.program, &child.output, self.clock.as_mut())?);
            started += 1;
        }
        Ok(started)
    }

    pub fn pause(&mut self) -> Result<usize> {
        self.signal_until(Signal::SIGSTOP, |census| {
            // The kernel hands a process's signal to one thread, which may be blocked. With one of its own
            // waiting for it, a blocked thread is as good as stopped.
            for (pid, tid) in &census.unstopped {
                // SAFETY: this takes no pointers.
                unsafe { libc::syscall(libc::SYS_tgkill, *pid, *tid, libc::SIGSTOP) };
            }
            census.running_threads == 0
        })
    }

    pub fn resume(&mut self) -> Result<usize> {
        self.signal_until(Signal::SIGCONT, |census| census.stopped_threads == 0)
    }

    pub fn crash(&mut self) -> Result<usize> {
        self.reap()?;
        // Freeze first, or a child could see its parent die and hand over gracefully.
        signal_all(Signal::SIGSTOP)?;
        let killed = self.census()?.processes;
        self.children.iter_mut().for_each(|child| child.pid = None);
        self.signal_until(Signal::SIGKILL, |census| census.processes == 0)?;
        for child in &mut self.children {
            child.output.drain(&mut self.reports);
            child.output.flush(&mut self.reports);
        }
        Ok(killed)
    }

    /// Changes the clock, then has a new process of the node read it, even if the others are paused.
    pub fn set_clock(&mut self, fault: ClockFault) -> Result<ClockReading> {
        self.until("set a timer", |this| Ok((!this.clock()?.is_busy()).then_some(())))?;
        self.clock()?.apply(fault);
        let words = vec!["dethrone".to_owned(), READER_COMMAND.to_owned(), self.clock()?.reader_argument()];
        // A library that the image preloads is not for our binary.
        let env = BTreeMap::from([("LD_PRELOAD".to_owned(), String::new())]);
        let reader = Program { name: "clock".to_owned(), start: Start::Command(words), env };
        let mut output = Output::new(&reader.name)?;
        let pid = self.surroundings.spawn(&reader, &output, self.clock.as_mut())?;
        self.until("read the clock", |_| Ok(kill(pid, None).err()))?;
        let mut lines = Vec::new();
        output.drain(&mut lines);
        let printed = if let Some(Report::Log { text, .. }) = lines.last() { text.as_str() } else { "" };
        self.clock()?.verify(printed)
    }

    fn clock(&mut self) -> Result<&mut NodeClock> {
        self.clock.as_mut().context("the node has no clock of its own")
    }

    fn census(&self) -> std::io::Result<Census> {
        Census::take(|thread| self.clock.as_ref().is_none_or(|clock| clock.is_paused(Pid::from_raw(thread))))
    }

    fn signal_until(&mut self, signal: Signal, landed: fn(&Census) -> bool) -> Result<usize> {
        self.until(&format!("obey {signal}"), |this| {
            signal_all(signal)?;
            this.reap()?;
            Ok(Some(this.census()?).filter(landed).map(|census| census.processes))
        })
    }

    /// Goes on reaping until `seen` sees something.
    fn until<T>(&mut self, task: &str, seen: impl Fn(&mut Self) -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(found) = seen(self)? {
                return Ok(found);
            }
            if Instant::now() > deadline {
                bail!(
                    "a process did not {task} within {} s; see whether the machine is overloaded",
                    PATIENCE.as_secs()
                );
            }
            let glance = if self.has_backlog { Duration::ZERO } else { GLANCE };
            _ = ppoll(&mut [PollFd::new(self.changes(), PollFlags::POLLIN)], Some(glance.into()), None);
            self.reap()?;
        }
    }

    /// Reaps every process that has ended, orphans too: programs wait for ever on a zombie. It also lets
    /// traced threads go on from their stops.
    fn reap(&mut self) -> Result<()> {
        self.changes.read_signal()?;
        for _ in 0..REAPED_AT_ONCE {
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
            if let Some(child) = self.children.iter_mut().find(|child| child.pid == Some(Pid::from_raw(pid)))
            {
                child.pid = None;
                child.output.drain(&mut self.reports);
                child.output.flush(&mut self.reports);
                let how = describe(ExitStatus::from_raw(status));
                self.reports.push(Report::Exit { program: child.program.name.clone(), how });
            }
        }
        Ok(())
    }
}

/// Signals every process in the node but the agent, whatever its group or session.
fn signal_all(signal: Signal) -> nix::Result<()> {
    kill(Pid::from_raw(-1), signal).or_else(|error| if error == Errno::ESRCH { Ok(()) } else { Err(error) })
}

fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {status}"),
    }
}
