//! The life of a node's processes. Each change returns only once the kernel shows that it happened.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::Surroundings;
use super::census::Census;
use super::output::Output;
use super::protocol::Report;
use crate::workload::{DATA_DIR, Program};

/// How long the kernel gets to stop, continue or kill everything.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug)]
struct Child {
    program: Program,
    output: Output,
    pid: Option<Pid>,
}

/// The node's programs, and through `/proc` all that they have started.
#[derive(Debug)]
pub struct Processes {
    surroundings: Surroundings,
    children: Vec<Child>,
    deaths: SignalFd,
    reports: Vec<Report>,
}

impl Processes {
    pub fn new(surroundings: Surroundings) -> Result<Self> {
        let signals = SigSet::from(Signal::SIGCHLD);
        signals.thread_block()?;
        let deaths = SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { surroundings, children: Vec::new(), deaths, reports: Vec::new() })
    }

    pub fn install(&mut self, programs: Vec<Program>, files: &BTreeMap<String, String>) -> Result<()> {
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

    /// What becomes readable when there is something to collect.
    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        std::iter::once(self.deaths.as_fd()).chain(self.children.iter().map(|child| child.output.source()))
    }

    /// The output and the exits since the last call.
    pub fn collect(&mut self) -> Result<Vec<Report>> {
        self.reap()?;
        for child in &mut self.children {
            child.output.drain(&mut self.reports);
        }
        Ok(std::mem::take(&mut self.reports))
    }

    pub fn start(&mut self) -> Result<usize> {
        self.reap()?;
        let mut started = 0;
        for child in self.children.iter_mut().filter(|child| child.pid.is_none()) {
            child.pid = Some(self.surroundings.spawn(&child.program, &child.output)?);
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
        let killed = Census::take()?.processes;
        self.children.iter_mut().for_each(|child| child.pid = None);
        self.signal_until(Signal::SIGKILL, |census| census.processes == 0)?;
        for child in &mut self.children {
            child.output.drain(&mut self.reports);
            child.output.flush(&mut self.reports);
        }
        Ok(killed)
    }

    fn signal_until(&mut self, signal: Signal, landed: fn(&Census) -> bool) -> Result<usize> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            signal_all(signal)?;
            self.reap()?;
            let census = Census::take()?;
            if landed(&census) {
                return Ok(census.processes);
            }
            if Instant::now() > deadline {
                bail!("some processes did not obey {signal} within {} s", PATIENCE.as_secs());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Reaps every process that has ended, orphans too: programs wait for ever on a zombie.
    fn reap(&mut self) -> Result<()> {
        while self.deaths.read_signal()?.is_some() {}
        loop {
            let mut status = 0;
            // SAFETY: `status` is valid for the call. The wrapper in nix fails on real-time signals.
            let pid = unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) };
            if pid <= 0 {
                return Ok(());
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
