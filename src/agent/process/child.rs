//! One program of a node, across all its lives.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::exit::{self, ExitWatcher, SHELL_SIGNAL_BASE};
use super::log_watcher::Watcher;
use super::output::Output;
use super::spawn::Surroundings;
use crate::agent::clock::NodeClock;
use crate::agent::protocol::{DRIVER_SOCKET, Event};
use crate::model::{ExitCause, text};
use crate::workload::Program;

#[derive(Debug)]
pub struct Child {
    pub program: Program,
    pub output: Output,
    pub pid: Option<Pid>,
    /// Whether it is a command that runs once, and whether it has been asked to end.
    runs_once: bool,
    pub is_leaving: bool,
    pub is_paused: bool,
    pub ending: Option<ExitStatus>,
    /// When it is to be started again, after an exit that is by design.
    pub returns: Option<Instant>,
}

impl Child {
    pub fn new(program: Program, runs_once: bool) -> Result<Self> {
        Ok(Self {
            output: Output::new(&program.name)?,
            program,
            pid: None,
            runs_once,
            is_leaving: false,
            is_paused: false,
            ending: None,
            returns: None,
        })
    }

    /// Whether an order about this name, or about the node's own programs, means it.
    pub fn is_meant(&self, name: Option<&str>) -> bool {
        name.map_or(!self.runs_once, |name| self.program.name == name)
    }

    pub fn start(&mut self, surroundings: &Surroundings, clock: Option<&mut NodeClock>) -> Result<()> {
        (self.is_leaving, self.is_paused, self.ending, self.returns) = (false, false, None, None);
        let mut streams = self.output.streams()?;
        if self.program.is_driver {
            let wire = UnixStream::connect_addr(&SocketAddr::from_abstract_name(DRIVER_SOCKET)?)
                .context("cannot reach the clients")?;
            (streams.input, streams.output) = (Some(wire.try_clone()?.into()), wire.into());
        }
        self.output.watchers.iter_mut().for_each(Watcher::see_start);
        self.output.exit_watcher = ExitWatcher::start();
        self.pid = Some(surroundings.spawn(&self.program, streams, clock)?);
        Ok(())
    }

    pub fn see_resume(&mut self) {
        if std::mem::take(&mut self.is_paused) {
            self.output.watchers.iter_mut().for_each(Watcher::see_resume);
        }
    }

    /// Takes in the end of its first process.
    pub fn see_end(&mut self, status: ExitStatus, reports: &mut Vec<Event>) {
        let group = self.pid.take();
        self.ending = Some(status);
        self.output.drain(reports);
        self.output.flush(reports);
        if self.runs_once {
            return;
        }
        let (cause, panic) = self.output.exit_watcher.cause(status);
        let code = status.code().or(status.signal().map(|signal| SHELL_SIGNAL_BASE + signal));
        let expected = cause != ExitCause::OutOfMemory
            && self.program.exits.iter().any(|allowed| code == Some((*allowed).into()));
        // A program that was asked to end may do so in any way but by crashing.
        if self.is_leaving && (expected || (panic.is_none() && !exit::is_crash_signal(status))) {
            return;
        }
        // What it leaves behind would hold its ports, and print into its next life.
        _ = group.filter(|_| expected).map(|group| killpg(group, Signal::SIGKILL));
        self.returns = expected.then(|| Instant::now() + self.program.restart_after);
        let how = match (cause, panic) {
            (ExitCause::OutOfMemory, _) => "was killed by the kernel for lack of memory".to_owned(),
            (ExitCause::Harness, _) => {
                format!("{} after it met a limit on its files or its processor time", describe(status))
            }
            (ExitCause::Signal, _) if status.code().is_some() => {
                format!("{}, as a shell does whose command died of a fatal signal", describe(status))
            }
            (_, Some(line)) => format!("{} after printing `{}`", describe(status), text::excerpt(line, 200)),
            (_, None) => describe(status),
        };
        reports.push(Event::Exit { program: self.program.name.clone(), how, expected, cause });
    }

    /// Why it cannot be taken to stand by what it last printed.
    pub fn silence(&self) -> Option<&'static str> {
        match self.pid {
            None => Some("the process is not running"),
            Some(_) => self.is_paused.then_some("the process is paused"),
        }
    }
}

pub fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with code {code}"),
        None => format!("was ended by {status}"),
    }
}
